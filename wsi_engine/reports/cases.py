"""The page of each case, and the index of the cohort."""

import io
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from PIL import Image
from pydantic_core import to_json

from wsi_engine.annotations.read import read_annotations
from wsi_engine.common.files import replacing
from wsi_engine.reports.pages import jpeg_url, write_page
from wsi_engine.results import pictures
from wsi_engine.results.records import Focus, SlideRecord
from wsi_engine.stages.tumor import TumorRule
from wsi_engine.study.folder import Results
from wsi_engine.vectors.geojson import TUMOR


class Figures(NamedTuple):
    slide: SlideRecord
    map: str
    close_ups: list[tuple[str, Focus, str]]


def write_reports(results: Results, changed: Collection[str] | None = None) -> None:
    """Write the index, and the pages of all cases, or of those that hold these slide files."""
    members = defaultdict(list)
    for slide in results.slides:
        members[slide.case].append(slide)
    for case in results.cases:
        slides, page = members[case.case], results.folder / case.report
        if changed is None or not page.exists() or any(slide.source in changed for slide in slides):
            figures = [_figures(results.folder, slide) for slide in slides if _has_map(results.folder, slide)]
            write_page(page, "case.html", case=case, slides=slides, figures=figures, thresholds=_thresholds(slides))
            with replacing(page.with_suffix(".json")) as draft:
                draft.write_bytes(to_json({"format": 1, **case.model_dump(), "slide_records": slides}, indent=2))
    write_page(results.folder / "index.html", "index.html", cases=results.cases, members=members)


def _thresholds(slides: list[SlideRecord]) -> tuple[float, float] | None:
    used = [slide.settings_used for slide in slides if slide.measures and slide.counts]
    return TumorRule(cancer_threshold=float(used[0]["cancer_threshold"])).threshold_range if used else None


def _has_map(folder: Path, slide: SlideRecord) -> bool:
    return slide.counts and bool(slide.measures) and (folder / slide.beside(f"{pictures.MAP}.jpg")).exists()


def _figures(folder: Path, slide: SlideRecord) -> Figures:
    """A reviewed slide shows the reviewer's outlines, and none of the model's foci."""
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
    image, buffer = Image.open(io.BytesIO(tumor_map)), io.BytesIO()
    scale = np.multiply(slide.slide_mpp, pictures.MAP_SIDE / max(slide.measures.size_mm) / 1000)
    for name, geometry, _ in read_annotations(outlines) if outlines.exists() else ():
        pictures.draw_outlines(image, shapely.get_parts(geometry), scale, "black", 5 if name == TUMOR.name else 2)
    image.save(buffer, "JPEG", **pictures.JPEG)
    return buffer.getvalue()
