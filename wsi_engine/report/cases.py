"""The page of each case."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import zarr
from PIL import Image

from wsi_engine.report.pages import PALETTE, data_url, write_page
from wsi_engine.results.folder import Results

MAP_SIDE = 600


def write_case_reports(results: Results, names: Collection[str]) -> None:
    for case in results.cases:
        if case.case in names:
            slides = [slide for slide in results.slides if slide.case == case.case]
            maps = [_map(results.folder / slide.zarr) if slide.zarr else None for slide in slides]
            write_page(
                results.folder / case.report,
                "case.html",
                case=case,
                slides=list(zip(slides, maps, strict=True)),
            )


def _map(store: Path) -> str | None:
    if not store.exists():
        return None
    group = zarr.open_group(store, mode="r", zarr_format=2)
    levels = sorted(group.array_values(), key=lambda level: level.size)
    level = next((level for level in levels if max(level.shape) >= MAP_SIDE), levels[-1])
    image = Image.fromarray(PALETTE[np.asarray(level[...])])
    image.thumbnail((MAP_SIDE, MAP_SIDE))
    return data_url(np.asarray(image))
