"""The viewer's pictures of one slide, all on the pixel grid of its labels."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import zarr

from wsi_engine.errors import SlideError
from wsi_engine.imaging.boxes import Box
from wsi_engine.labels import Label
from wsi_engine.report.pages import PALETTE
from wsi_engine.results.pyramids import LEVEL_FACTOR
from wsi_engine.results.records import SlideRecord
from wsi_engine.slides.find import fingerprint
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.slides.view import Frame

TILE = 256
LAYERS = "slide", "classes", "probability"
CLASS_COLORS = np.column_stack([PALETTE, [255 * bool(label) for label in Label]]).astype(np.uint8)
PROBABILITY_COLORS = np.column_stack([np.tile((255, 225, 0), (256, 1)), np.arange(256)]).astype(np.uint8)


class SlideTiles:
    def __init__(self, folder: Path, record: SlideRecord) -> None:
        self.store, self.record = folder / record.zarr, record

    @cached_property
    def _pyramids(self) -> dict[str, list[zarr.Array]]:
        groups = {"classes": self.store, "probability": self.store / "probabilities"}
        return {
            layer: sorted(
                zarr.open_group(path, mode="r", zarr_format=2).array_values(), key=lambda level: int(level.name[1:])
            )
            for layer, path in groups.items()
        }

    @cached_property
    def _metadata(self) -> Any:
        return zarr.open_group(self.store, mode="r", zarr_format=2).attrs["wsi_engine"]

    @cached_property
    def _frame(self) -> Frame:
        assert self.record.slide_mpp
        return Frame(tuple(self._metadata["downsample"]), self.record.slide_mpp)

    @cached_property
    def _version(self) -> SlideVersion | None:
        """The slide, if it is still there and still the one that was measured."""
        path = Path(self.record.source)
        return SlideVersion.of(path) if path.is_file() and fingerprint(path) == self.record.fingerprint else None

    def about(self) -> bytes:
        assert self.record.measures
        height, width = self._pyramids["classes"][0].shape
        foci = [
            {"box": np.divide(focus.box, self._frame.downsample * 2).tolist(), "mm": focus.greatest_dimension_mm}
            for focus in self.record.measures.foci
        ]
        return orjson.dumps({"width": width, "height": height, "foci": foci, "hasSlide": bool(self._version)})

    def tile(self, layer: str, level: int, column: int, row: int) -> np.ndarray:
        """RGB of the slide or RGBA of an overlay, 2 ** level times smaller than the labels."""
        box = Box(column, row, column + 1, row + 1).times(TILE)
        if layer == "classes":
            return CLASS_COLORS[self._sample(layer, 1, box, 2**level)]
        if layer == "probability":
            return PROBABILITY_COLORS[self._sample(layer, self._metadata["lattice_step"], box, 2**level)]
        if self._version is None:
            raise SlideError(f"{self.record.source} is gone or has changed.")
        with self._version.view(self._frame.coarser(2**level)) as view:
            return view.read(box)[..., :3]

    def _sample(self, layer: str, step: int, box: Box, shrink: int) -> np.ndarray:
        """Nearest neighbor, from the coarsest level that is fine enough. `step` is the size of a pixel of level 0."""
        levels = self._pyramids[layer]
        index = max(sum(step * LEVEL_FACTOR**level <= shrink for level in range(len(levels))) - 1, 0)
        array, size = levels[index], step * LEVEL_FACTOR**index
        centers = (((np.arange(*ends) + 0.5) * shrink + step // 2) // size for ends in (box[1::2], box[::2]))
        ys, xs = (places[places < side].astype(int) for places, side in zip(centers, array.shape[-2:], strict=True))
        values = np.zeros(box.shape, np.uint8)
        if len(ys) and len(xs):
            part = np.asarray(array[..., ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1])
            plane = part if part.ndim == 2 else part[-1]  # cancer is the last channel
            values[: len(ys), : len(xs)] = plane[np.ix_(ys - ys[0], xs - xs[0])]
        return values
