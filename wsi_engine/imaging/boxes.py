"""Pixel rectangles, and grids of them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


class Box(NamedTuple):
    """The pixels with left <= x < right and top <= y < bottom."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> "Box":
        return cls(0, 0, shape[1], shape[0])

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def is_empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def center(self) -> "Box":
        """Return the middle pixel."""
        return Box(0, 0, 1, 1).shift((self.left + self.right) // 2, (self.top + self.bottom) // 2)

    def clip(self, other: "Box") -> "Box":
        return Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def overlaps(self, other: "Box") -> bool:
        return not self.clip(other).is_empty

    def grow(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def shift(self, x: int, y: int) -> "Box":
        return Box(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def relative_to(self, other: "Box") -> "Box":
        """Return this box, counted from the other's corner."""
        return self.shift(-other.left, -other.top)

    def times(self, factor: int) -> "Box":
        return Box(*(edge * factor for edge in self))

    def cells(self, size: int) -> "Box":
        """Return the cells of a grid of this size that the box touches."""
        return Box(self.left // size, self.top // size, ceil_div(self.right, size), ceil_div(self.bottom, size))

    def align(self, size: int) -> "Box":
        """Return this box, grown to multiples of `size`."""
        return self.cells(size).times(size)

    def blocks(self, size: int) -> Iterator["Box"]:
        """Yield the whole squares of a grid anchored at (0, 0) that the box touches, row by row."""
        cells = self.cells(size)
        for row in range(cells.top, cells.bottom):
            for column in range(cells.left, cells.right):
                yield Box(column, row, column + 1, row + 1).times(size)


def paste(target: np.ndarray, target_box: Box, source: np.ndarray, source_box: Box) -> None:
    """Copy what two arrays have in common, given where each lies in one frame."""
    common = target_box.clip(source_box)
    if not common.is_empty:
        target[common.relative_to(target_box).slices] = source[common.relative_to(source_box).slices]


def read_mirrored(read: Callable[[Box], np.ndarray], extent: Box, box: Box) -> np.ndarray:
    """Read a box that may reach past `extent`, with the image mirrored at its edges."""
    if box.clip(extent) == box:
        return read(box)
    rows = _mirror(box.top, box.bottom, extent.top, extent.bottom)
    columns = _mirror(box.left, box.right, extent.left, extent.right)
    source = Box(int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1)
    return read(source).take(rows - source.top, axis=0).take(columns - source.left, axis=1)


def _mirror(start: int, stop: int, low: int, high: int) -> np.ndarray:
    period = 2 * (high - low)
    phase = (np.arange(start, stop) - low) % period
    return low + np.minimum(phase, period - 1 - phase)
