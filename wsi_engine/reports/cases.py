"""The page of each case, and the index of the cohort."""

import io
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image
from pydantic_core import to_json

from wsi_engine.annotations.read import read_annotations
from wsi_engine.common.files import remove, replacing
from wsi_engine.reports.pages import jpeg_url, write_page
from wsi_engine.results import pictures
from wsi_engine.results.records import Focus, SlideRecord
from wsi_engine.settings import TumorRule
from wsi_engine.study.cases import REPORTS
from wsi_engine.study.folder import ResultsFolder, Study
from wsi_engine.study.rows import CaseRow
from wsi_engine.study.tables import write_tables
from wsi_engine.vectors.geojson import TUMOR


class Figures(NamedTuple):
    slide: SlideRecord
    map: str
    close_ups: list[tuple[str, Focus, str]]


def write_outputs(folder: ResultsFolder, changed: Collection[str] | None = None) -> Study:
    """Write the index, the tables, and the pages of all cases or of those that hold the `changed` slide files."""
    with folder.lock():
        study, members = folder.read(), defaultdict(list)
        for slide in study.slides:
            members[slide.case].append(slide.model_copy(update={"message": slide.public_message}))
        _remove_former_pages(study)
        for case in study.cases:
            slides = members[case.case]
            if changed is None or not (study.folder / case.report).exists() or any(s.source in changed for s in slides):
                _write_case(study.folder, case, slides)
        write_page(study.folder / "index.html", "index.html", cases=study.cases, members=members)
        write_tables(study)
    return study


def _remove_former_pages(study: Study) -> None:
    """Remove the pages of cases that the last table listed, and that are gone."""
    table = study.folder / "cases.csv"
    listed = re.findall(rf"{REPORTS}/case-[\w-]+\.html", table.read_text("latin-1")) if table.exists() else []
    for page in set(listed) - {case.report for case in study.cases}:
        for suffix in (".html", ".json"):
            remove((study.folder / page).with_suffix(suffix))


def _write_case(folder: Path, case: CaseRow, slides: list[SlideRecord]) -> None:
    page, figures = folder / case.report, [_figures(folder, slide) for slide in slides if _has_map(folder, slide)]
    write_page(page, "case.html", case=case, slides=slides, figures=figures, thresholds=_thresholds(slides))
    records = [slide.model_dump(exclude={"source"}) for slide in slides]
    with replacing(page.with_suffix(".json")) as partial_file:
        partial_file.write_bytes(to_json({"format": 2, **vars(case), "slide_records": records}, indent=2))


def _thresholds(slides: list[SlideRecord]) -> tuple[float, float] | None:
    used = [slide.settings_used for slide in slides if slide.measures and slide.counts]
    return TumorRule(cancer_threshold=float(used[0]["cancer_threshold"])).threshold_range if used else None


def _has_map(folder: Path, slide: SlideRecord) -> bool:
    return slide.counts and bool(slide.measures) and (folder / slide.beside(f"{pictures.MAP}.jpg")).exists()


def _figures(folder: Path, slide: SlideRecord) -> Figures:
    """Gather a slide's pictures. A reviewed one shows the reviewer's outlines, and none of the model's foci."""
    assert slide.measures
    tumor_map = (folder / slide.beside(f"{pictures.MAP}.jpg")).read_bytes()
    if slide.reviewed:
        return Figures(slide, jpeg_url(_with_review(tumor_map, folder / slide.reviewed, slide)), [])
    close_ups = [
        (name, slide.measures.foci[index], jpeg_url(path.read_bytes()))
        for name, index in slide.measures.shown_foci.items()
        if (path := folder / slide.beside(f"{name}.jpg")).exists()
    ]
    return Figures(slide, jpeg_url(tumor_map), close_ups)


def _with_review(tumor_map: bytes, outlines: Path, slide: SlideRecord) -> bytes:
    assert slide.measures and slide.slide_mpp
    image = Image.open(io.BytesIO(tumor_map))
    scale = np.multiply(slide.slide_mpp, pictures.MAP_SIDE / max(slide.measures.size_mm) / 1000)
    for name, geometry, _ in read_annotations(outlines) if outlines.exists() else ():
        pictures.draw_outlines(image, shapely.get_parts(geometry), scale, "black", 5 if name == TUMOR.name else 2)
    return pictures.as_jpeg(image)
