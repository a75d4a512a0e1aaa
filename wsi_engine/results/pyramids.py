"""Pyramids of images that many tasks write at once."""

from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.boxes import Box, ceil_div
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.results.chunks import ChunkedImage

LEVEL_FACTOR = 4
BLOCK_LEVELS = 3  # a block's task writes at most these; there are always at least as many
SMALLEST_SIDE = 512


def shrink(image: np.ndarray) -> np.ndarray:
    """Return the next level, by nearest neighbor: it invents no label, and keeps areas unbiased."""
    for axis in (0, 1):
        size = image.shape[axis]
        centers = np.arange(ceil_div(size, LEVEL_FACTOR)) * LEVEL_FACTOR + LEVEL_FACTOR // 2
        image = image.take(np.minimum(centers, size - 1), axis=axis)
    return image


def first_sample(level: int) -> float:
    """Return the pixel of level 0, along either axis, that `shrink` takes for a level's first pixel."""
    return (LEVEL_FACTOR**level - 1) / (LEVEL_FACTOR - 1) * (LEVEL_FACTOR // 2)


class Pyramid(NamedTuple):
    levels: list[ChunkedImage]
    block_levels: int  # how many of them a block's task writes

    @classmethod
    def lay_out(
        cls, files: CheckedFolder, extent: Box, *, block: int, tile: int | None = None, channels: int = 0
    ) -> "Pyramid":
        """Plan a pyramid whose chunks nest in squares of `block` pixels, so that no two blocks share one."""
        block_levels = sum(block % LEVEL_FACTOR**level == 0 for level in range(BLOCK_LEVELS))
        depth = (channels,) if channels else ()
        levels: list[ChunkedImage] = []
        while len(levels) < BLOCK_LEVELS or max(levels[-1].shape) > SMALLEST_SIDE:
            level, factor = len(levels), LEVEL_FACTOR ** len(levels)
            side = (tile or block) if level == 0 else block // factor if level < block_levels else SMALLEST_SIDE
            shape, chunk = (*extent.cells(factor).shape, *depth), (side, side, *depth)
            levels.append(ChunkedImage(files.below(str(level)), shape, chunk, channels_first=bool(channels)))
        return cls(levels, block_levels)

    def sample(self, rows: np.ndarray, columns: np.ndarray, spacing: float) -> np.ndarray:
        """Read pixels of level 0 that lie `spacing` apart, from the coarsest level that is fine enough."""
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
