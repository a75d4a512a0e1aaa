"""The page of each case, and the index of the cohort."""

import io
import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from PIL import Image
from pydantic import TypeAdapter

from wsi_engine import __version__
from wsi_engine.common.errors import InputError
from wsi_engine.common.files import remove, replacing
from wsi_engine.reports.pages import jpeg_url, write_page
from wsi_engine.results import pictures
from wsi_engine.results.objects import read_polygons
from wsi_engine.results.records import Focus
from wsi_engine.settings import TumorRule
from wsi_engine.study.blocks import rank_blocks
from wsi_engine.study.cases import REPORTS, Study
from wsi_engine.study.figures import OTHER_METHOD
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.ledger import Ledger
from wsi_engine.study.reviews import ReviewedSlide
from wsi_engine.study.rows import CaseRow, StudySlide
from wsi_engine.study.tables import write_tables
from wsi_engine.vectors.geojson import TISSUE, TUMOR

PRIVATE = {
    "source",
    "key",
    "unreviewed",
    "awaits_review",
    "revision",
    "checked",
    "outline_ids",
    "is_first_result",
}  # left out of a case's JSON
_SLIDES = TypeAdapter(list[StudySlide])

log = logging.getLogger(__name__)


class CloseUp(NamedTuple):
    name: str
    focus: Focus
    picture: str
    place: tuple[float, float]  # on the map, in hundredths of its width


class Figures(NamedTuple):
    slide: StudySlide
    map: str
    map_size: tuple[int, int]
    close_ups: list[CloseUp]


def write_outputs(folder: ResultsFolder, *, every_page: bool = False) -> Study:
    """Write the tables, the index, and the page of each case whose facts are not those that its page shows."""
    with folder.editing() as ledger:
        study, members = _with_fresh_reviews(folder, ledger), defaultdict(list)
        for slide in study.slides:
            members[slide.case].append(slide)
        _remove_former_pages(study)
        for case in study.cases:
            _write_case(study, case, members[case.case], even_if_same=every_page)
        cases = sorted(study.cases, key=lambda case: (case.tumor_percent is not None, not (case.flags or case.message)))
        overall = study.spot_checks.get(None)
        write_page(
            study.folder / "index.html", "index.html", cases=cases, other_method=OTHER_METHOD, spot_check=overall
        )
        write_tables(study)
    return study


def _with_fresh_reviews(folder: ResultsFolder, ledger: Ledger) -> Study:
    """Read the study, once the figures of each review are those for its slide's present labels."""
    study = folder.read(ledger)
    waiting = {slide.key for slide in study.slides if slide.awaits_review}
    for member in ledger.members if waiting else ():
        if member.key in waiting and (record := folder.result(member)) and folder.review(member):
            try:
                ReviewedSlide(folder, record).refresh()
            except (InputError, FileNotFoundError) as error:
                log.warning("The review of %s cannot be applied: %s", member.name, error)
    return folder.read(ledger) if waiting else study


def _remove_former_pages(study: Study) -> None:
    """Remove the pages of cases that are gone. One of ours is known by the JSON beside it."""
    wanted, pages = {case.report for case in study.cases}, study.folder / REPORTS
    for path in list(pages.iterdir()) if pages.is_dir() else ():
        is_former = re.fullmatch(r"case-[\w-]+\.json", path.name) and f"{REPORTS}/{path.stem}.html" not in wanted
        if is_former and re.match(rb'\{\s*"format"', path.read_bytes()):
            remove(path.with_suffix(".html"))
            remove(path)


def _write_case(study: Study, case: CaseRow, slides: list[StudySlide], *, even_if_same: bool) -> None:
    """Write a case's page, and then its facts as JSON. While those are the same, so is the page."""
    folder, spot_check = study.folder, study.spot_checks.get(case.case)
    page, facts = folder / case.report, (folder / case.report).with_suffix(".json")
    records = _SLIDES.dump_python(slides, mode="json", exclude={"__all__": PRIVATE})
    content = orjson.dumps(
        {"format": 2, "version": __version__, **vars(case), "slide_records": records}, option=orjson.OPT_INDENT_2
    )
    if even_if_same or not (page.exists() and facts.exists() and facts.read_bytes() == content):
        figures = [_figures(folder, slide) for slide in slides if _has_map(folder, slide)]
        _replace(facts, b'{"format": 2}')
        write_page(
            page,
            "case.html",
            case=case,
            slides=slides,
            figures=figures,
            blocks=rank_blocks(slides),
            most_doubtful=_most_doubtful(slides),
            spot_check=spot_check,
            thresholds=_thresholds(slides),
        )
        _replace(facts, content)


def _replace(path: Path, content: bytes) -> None:
    with replacing(path) as partial_file:
        partial_file.write_bytes(content)


def _thresholds(slides: list[StudySlide]) -> tuple[float, float] | None:
    used = [slide.settings_used for slide in slides if slide.measures and slide.counts]
    return TumorRule(cancer_threshold=float(used[0]["cancer_threshold"])).threshold_range if used else None


def _most_doubtful(slides: list[StudySlide]) -> StudySlide | None:
    """Return the slide through which the threshold moves its case's figure most. A reviewed one does not move it."""

    def doubt_mm2(slide: StudySlide) -> float:
        return slide.weight * float(np.ptp(slide.measures.tumor_range_mm2)) if slide.measures and slide.counts else 0

    return max(filter(doubt_mm2, slides), key=doubt_mm2, default=None)


def _has_map(folder: Path, slide: StudySlide) -> bool:
    return slide.counts and bool(slide.measures) and (folder / slide.beside(f"{pictures.MAP}.jpg")).exists()


def _figures(folder: Path, slide: StudySlide) -> Figures:
    """Gather a slide's pictures. A reviewed one shows the reviewer's outlines, and none of the model's foci."""
    assert slide.measures
    tumor_map = (folder / slide.beside(f"{pictures.MAP}.jpg")).read_bytes()
    size = Image.open(io.BytesIO(tumor_map)).size
    if slide.reviewed:
        return Figures(slide, jpeg_url(_with_review(tumor_map, folder / slide.reviewed, slide)), size, [])
    close_ups, scale = [], np.multiply(slide.slide_mpp or 0, 100 / 1000 / max(slide.measures.size_mm))
    for name, index in slide.measures.shown_foci.items():
        if (path := folder / slide.beside(f"{name}.jpg")).exists():
            focus = slide.measures.foci[index]
            x, y = (np.reshape(focus.box, (2, 2)).mean(axis=0) * scale).tolist()
            close_ups.append(CloseUp(name, focus, jpeg_url(path.read_bytes()), (x, y)))
    return Figures(slide, jpeg_url(tumor_map), size, close_ups)


def _with_review(tumor_map: bytes, outlines: Path, slide: StudySlide) -> bytes:
    assert slide.measures and slide.slide_mpp
    image = Image.open(io.BytesIO(tumor_map))
    scale = np.multiply(slide.slide_mpp, pictures.MAP_SIDE / max(slide.measures.size_mm) / 1000)
    for name, polygons in read_polygons(outlines, [TISSUE.name, TUMOR.name]).items() if outlines.exists() else ():
        pictures.draw_outlines(image, polygons, scale, "black", 5 if name == TUMOR.name else 2)
    return pictures.as_jpeg(image)
