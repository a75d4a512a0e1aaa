"""The page of each case, and the index of the cohort."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import zarr
from PIL import Image, ImageDraw, ImageFont
from pydantic_core import to_json

from wsi_engine.files import replacing
from wsi_engine.report.pages import PALETTE, data_url, write_page
from wsi_engine.results.folder import Results
from wsi_engine.results.records import SlideRecord
from wsi_engine.vectors.annotations import read_annotations
from wsi_engine.vectors.geojson import TUMOR

MAP_SIDE = 640
BAR_LENGTHS_MM = 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20


def write_reports(results: Results, changed: Collection[str] | None = None) -> None:
    """Write the index, and the pages of all cases, or of those that hold these slide files."""
    members = defaultdict(list)
    for slide in results.slides:
        members[slide.case].append(slide)
    for case in results.cases:
        slides, page = members[case.case], results.folder / case.report
        if changed is None or not page.exists() or any(slide.source in changed for slide in slides):
            maps = [(slide, _map(results.folder, slide)) for slide in slides if _has_map(results, slide)]
            write_page(page, "case.html", case=case, slides=slides, maps=maps)
            with replacing(page.with_suffix(".json")) as draft:
                draft.write_bytes(to_json({"format": 1, **case.model_dump(), "slide_records": slides}, indent=2))
    write_page(results.folder / "index.html", "index.html", cases=results.cases, members=members)


def _has_map(results: Results, slide: SlideRecord) -> bool:
    return slide.counts and bool(slide.zarr) and (results.folder / slide.zarr).exists()


def _map(folder: Path, slide: SlideRecord) -> str:
    """The labels and any corrected outlines, with a scale bar below them."""
    group = zarr.open_group(folder / slide.zarr, mode="r", zarr_format=2)
    levels = sorted(group.array_values(), key=lambda level: level.size)
    level = next((level for level in levels if max(level.shape) >= MAP_SIDE), levels[-1])
    metadata: Any = group.attrs["multiscales"]
    scale = metadata[0]["datasets"][int(level.name.strip("/"))]["coordinateTransformations"][0]["scale"]
    height_mm, width_mm = np.multiply(level.shape, scale) / 1000
    pixels_per_mm = MAP_SIDE / max(height_mm, width_mm)
    labels = Image.fromarray(np.asarray(level[...])).convert("P")
    labels.putpalette(PALETTE.tobytes())
    size = max(round(width_mm * pixels_per_mm), 1), max(round(height_mm * pixels_per_mm), 1)
    page = Image.new("RGB", (MAP_SIDE, size[1] + 44), "white")
    page.paste(labels.convert("RGB").resize(size, Image.Resampling.BOX), ((MAP_SIDE - size[0]) // 2, 0))
    bar_mm = max((mm for mm in BAR_LENGTHS_MM if mm * pixels_per_mm <= MAP_SIDE / 3), default=BAR_LENGTHS_MM[0])
    pen, end = ImageDraw.Draw(page), 12 + round(bar_mm * pixels_per_mm)
    if slide.reviewed and slide.slide_mpp and (folder / slide.reviewed).exists():
        for name, geometry, _ in read_annotations(folder / slide.reviewed):
            for ring in shapely.get_rings(geometry):
                points = shapely.get_coordinates(ring) * slide.slide_mpp * pixels_per_mm / 1000
                points[:, 0] += (MAP_SIDE - size[0]) // 2
                pen.line(points.ravel().tolist(), "black", 4 if name == TUMOR.name else 1)
    pen.rectangle((12, size[1] + 20, end, size[1] + 26), "black")
    pen.text((end + 10, size[1] + 8), f"{bar_mm:g} mm", "black", ImageFont.load_default(26))
    return data_url(np.asarray(page))
