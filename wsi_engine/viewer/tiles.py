"""The viewer's pictures of one slide, all on the pixel grid of its labels."""

from functools import cached_property
from pathlib import Path

import numpy as np
import orjson

from wsi_engine.common.errors import SlideError
from wsi_engine.imaging.boxes import Box
from wsi_engine.results.pictures import FLAW_PALETTE, PALETTE
from wsi_engine.results.store import SlideStore
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.study.rows import StudySlide

TILE = 256
LAYERS = "slide", "classes", "probability", "quality"
CLASS_COLORS, FLAW_COLORS = (
    np.insert(palette, 3, 255 * (np.arange(len(palette)) > 0), axis=1) for palette in (PALETTE, FLAW_PALETTE)
)
PROBABILITY_COLORS = np.column_stack([np.tile((255, 225, 0), (256, 1)), np.arange(256)]).astype(np.uint8)


class SlideTiles:
    def __init__(self, folder: Path, record: StudySlide) -> None:
        self.folder, self.record = folder, record

    @cached_property
    def _store(self) -> SlideStore:
        return SlideStore.open(self.folder / self.record.zarr)

    @cached_property
    def _version(self) -> SlideVersion | None:
        return SlideVersion.if_still(self.record.path, self.record.fingerprint)

    def about(self) -> bytes:
        assert self.record.measures
        frame, (height, width) = self._store.geometry.frame, self._store.geometry.extent.shape
        foci = [
            {"box": np.divide(focus.box, frame.downsample * 2).tolist(), "mm": focus.greatest_dimension_mm}
            for focus in self.record.measures.foci
        ]
        return orjson.dumps({"width": width, "height": height, "foci": foci, "hasSlide": bool(self._version)})

    def tile(self, layer: str, level: int, column: int, row: int) -> np.ndarray:
        """Return RGB of the slide or RGBA of an overlay, 2 ** level times smaller than the labels."""
        box = Box(column, row, column + 1, row + 1).times(TILE)
        if layer == "classes":
            return CLASS_COLORS[self._store.sample("labels", box, 2**level)]
        if layer == "quality":
            return FLAW_COLORS[self._store.sample("quality", box, 2**level)]
        if layer == "probability":
            return PROBABILITY_COLORS[self._store.sample("probabilities", box, 2**level)[..., -1]]
        if self._version is None:
            raise SlideError(f"{self.record.source} is gone or has changed.")
        with self._version.view(self._store.geometry.frame.coarser(2**level)) as view:
            return view.read(box)[..., :3]
