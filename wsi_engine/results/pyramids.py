"""OME-Zarr 0.4 pyramids that many tasks write at once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr

from wsi_engine.imaging.boxes import Box, ceil_div
from wsi_engine.results.chunks import ChunkedImage, create_array

LEVEL_FACTOR = 4
BLOCK_LEVELS = 3  # a block's task writes at most these; there are always at least as many
SMALLEST_SIDE = 512


def shrink(image: np.ndarray) -> np.ndarray:
    """The next level, by nearest neighbor: it invents no label, and keeps areas unbiased."""
    for axis in (0, 1):
        size = image.shape[axis]
        centers = np.arange(ceil_div(size, LEVEL_FACTOR)) * LEVEL_FACTOR + LEVEL_FACTOR // 2
        image = image.take(np.minimum(centers, size - 1), axis=axis)
    return image


class Pyramid(NamedTuple):
    levels: list[ChunkedImage]
    block_levels: int

    @classmethod
    def create(
        cls,
        path: Path,
        extent: Box,
        *,
        name: str,
        mpp: tuple[float, float],
        block: int,
        tile: int | None = None,
        first_center: tuple[float, float] = (0, 0),
        channels: Mapping[str, tuple[int, int, int]],
        brightest: int,
        attributes: Mapping[str, Any] | None = None,
    ) -> "Pyramid":
        """An empty pyramid whose chunks nest in squares of `block` pixels, so no two blocks share one."""
        has_channels = len(channels) > 1
        lead = [len(channels)] * has_channels
        group = zarr.open_group(path, mode="a", zarr_format=2)
        block_levels = _block_levels(block)
        levels: list[ChunkedImage] = []
        datasets = []
        while len(levels) < BLOCK_LEVELS or max(levels[-1].shape) > SMALLEST_SIDE:
            level, factor = len(levels), LEVEL_FACTOR ** len(levels)
            chunk = (tile or block) if level == 0 else block // factor if level < block_levels else SMALLEST_SIDE
            array = create_array(path / str(level), [*lead, *extent.cells(factor).shape], [*lead, chunk, chunk])
            levels.append(ChunkedImage.of(path / str(level), array, channels_first=True))
            drift = (factor - 1) / (LEVEL_FACTOR - 1) * (LEVEL_FACTOR // 2)  # of the pixels that `shrink` takes
            scale = [1.0] * has_channels + [side * factor for side in mpp[::-1]]
            shift = [0.0] * has_channels + [first_center[axis] + drift * mpp[axis] for axis in (1, 0)]
            steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": shift}]
            datasets.append({"path": str(level), "coordinateTransformations": steps})
        axes = [{"name": "c", "type": "channel"}] * has_channels
        axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"]
        window = {"min": 0, "max": 255, "start": 0, "end": brightest}
        rendering = [
            {"label": label, "color": bytes(color).hex().upper(), "active": True, "window": window}
            for label, color in channels.items()
        ]
        multiscale = {"version": "0.4", "name": name, "type": "nearest", "axes": axes, "datasets": datasets}
        metadata: dict[str, Any] = {"multiscales": [multiscale], "omero": {"channels": rendering}}
        group.update_attributes(metadata | dict(attributes or {}))
        return cls(levels, block_levels)

    @classmethod
    def open(cls, path: Path, block: int) -> "Pyramid":
        group = zarr.open_group(str(path), mode="r", zarr_format=2)
        multiscales: Any = group.attrs["multiscales"]
        names = [dataset["path"] for dataset in multiscales[0]["datasets"]]
        return cls(
            [ChunkedImage.of(path / name, group[name], channels_first=True) for name in names], _block_levels(block)
        )

    def sample(self, rows: np.ndarray, columns: np.ndarray, spacing: float) -> np.ndarray:
        """The values at pixels of level 0 that lie `spacing` apart, from the coarsest level that is fine enough."""
        level = max(sum(LEVEL_FACTOR**level <= spacing for level in range(len(self.levels))) - 1, 0)
        ys, xs = (places.astype(int) // LEVEL_FACTOR**level for places in (rows, columns))
        values = self.levels[level].read(Box(int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1))
        return values.take(ys - ys[0], axis=0).take(xs - xs[0], axis=1)

    def write_block(self, block: Box, image: np.ndarray) -> None:
        """Write one block of the grid, given whole even where it reaches past the pyramid."""
        for level, array in enumerate(self.levels[: self.block_levels]):
            if level:
                block, image = block.cells(LEVEL_FACTOR), shrink(image)
            array.write(block, image)

    def write_coarse_levels(self) -> None:
        """Fill the levels that are smaller than a block, once every block is written."""
        if self.block_levels < len(self.levels):
            image = self.levels[self.block_levels - 1].read()
            for array in self.levels[self.block_levels :]:
                image = shrink(image)
                array.write(array.extent, image)


def _block_levels(block: int) -> int:
    return sum(block % LEVEL_FACTOR**level == 0 for level in range(BLOCK_LEVELS))
