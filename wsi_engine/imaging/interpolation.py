"""Interpolating a grid of vectors at the crossings of given rows and columns."""

from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.jit import kernel


class Taps(NamedTuple):
    """For each position on one axis, the grid lines that it draws on and their weights."""

    lines: np.ndarray
    weights: np.ndarray

    @property
    def start(self) -> int:
        return int(self.lines.min())

    @property
    def stop(self) -> int:
        return int(self.lines.max()) + 1


def cubic_taps(positions: np.ndarray, last: int) -> Taps:
    """Return Keys' cubic (a = -0.5) on grid lines 0 to `last`, with the outer lines repeated."""
    before = np.floor(positions)
    if (before == positions).all():
        return _taps(before, np.array([0]), np.ones((len(positions), 1)), last)
    offsets = np.arange(-1, 3)
    distance = np.abs((positions - before)[:, None] - offsets)
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return _taps(before, offsets, np.where(distance <= 1, near, far), last)


def linear_taps(positions: np.ndarray, last: int) -> Taps:
    before = np.floor(positions)
    return _taps(before, np.arange(2), np.column_stack([1 - (positions - before), positions - before]), last)


def gaussian_taps(positions: np.ndarray, sd: float, last: int) -> Taps:
    """Return a Gaussian's taps. They reach at least as far as `linear_taps`, and are not normalized."""
    before, radius = np.floor(positions), int(2.5 * sd)
    offsets = np.arange(-radius, radius + 2)
    return _taps(before, offsets, np.exp(-0.5 * (((positions - before)[:, None] - offsets) / max(sd, 0.5)) ** 2), last)


def sum_taps(start: int, stop: int, size: int, last: int) -> Taps:
    """Return the sums of so many grid lines each, from the sum numbered `start` up to `stop`."""
    return _taps(np.arange(start, stop) * size, np.arange(size), np.ones((stop - start, size)), last)


def _taps(before: np.ndarray, offsets: np.ndarray, weights: np.ndarray, last: int) -> Taps:
    return Taps(np.clip(before.astype(np.int64)[:, None] + offsets, 0, last), weights.astype(np.float32))


def interpolate(grid: np.ndarray, rows: Taps, columns: Taps, top: int, left: int) -> np.ndarray:
    """Interpolate a (rows, columns, values) grid whose first lines are `top` and `left`."""
    return _interpolate(
        np.ascontiguousarray(grid, np.float32),
        rows.lines - top,
        rows.weights,
        columns.lines - left,
        columns.weights,
    )


@kernel
def _interpolate(
    grid: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
) -> np.ndarray:
    result = np.zeros((len(rows), len(columns), grid.shape[2]), np.float32)
    line = np.empty(grid.shape[1:], np.float32)
    for y in range(len(rows)):
        line[:] = 0
        for tap in range(rows.shape[1]):
            _add_scaled(line.reshape(-1), grid[rows[y, tap]].reshape(-1), row_weights[y, tap])
        for x in range(len(columns)):
            for tap in range(columns.shape[1]):
                source, weight = columns[x, tap], column_weights[x, tap]
                for index in range(grid.shape[2]):
                    result[y, x, index] += weight * line[source, index]
    return result


@kernel
def _add_scaled(total: np.ndarray, values: np.ndarray, weight: float) -> None:
    for index in range(len(total)):
        total[index] += weight * values[index]
