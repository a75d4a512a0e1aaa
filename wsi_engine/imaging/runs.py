"""Masks as runs: rows of (y, start, stop), sorted by y and start.

Runs take memory in proportion to a mask's outline, so one array can hold a whole slide's tissue.
"""

from collections.abc import Sequence
from typing import NewType

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel, trailing_zeros
from wsi_engine.imaging.morphology import pack

Runs = NewType("Runs", np.ndarray)  # int32, shape (count, 3)
EMPTY = Runs(np.empty((0, 3), np.int32))


def find_runs(mask: np.ndarray, left: int = 0, top: int = 0) -> Runs:
    """Return the runs of a boolean mask whose corner lies at (left, top)."""
    words = pack(mask, spare=1)
    before = words << np.uint64(1)
    before[:, 1:] |= words[:, :-1] >> np.uint64(63)
    edges = words ^ before
    return Runs(_pair_edges(edges, int(np.bitwise_count(edges).sum()) // 2, left, top))


@kernel
def _pair_edges(edges: np.ndarray, count: int, left: int, top: int) -> np.ndarray:
    runs, found = np.empty((count, 3), np.int32), 0
    for y in range(len(edges)):
        for index in range(edges.shape[1]):
            word = edges[y, index]
            while word:
                runs[found >> 1, 0] = y + top
                runs[found >> 1, 1 + (found & 1)] = left + 64 * index + np.int64(trailing_zeros(word))
                word &= word - np.uint64(1)
                found += 1
    return runs


def positions(runs: Runs) -> np.ndarray:
    """Return one number for each run's start, which grows in reading order."""
    return (runs[:, 0].astype(np.int64) << 32) + runs[:, 1]


def lengths(runs: Runs) -> np.ndarray:
    return runs[:, 2] - runs[:, 1]


def select(runs: Runs, which: np.ndarray) -> Runs:
    """Return the runs that an index or boolean array picks."""
    return Runs(runs[which])


def shift(runs: Runs, x: int, y: int) -> Runs:
    return Runs(runs + np.array([y, x, x], np.int32))


def unite(parts: Sequence[Runs]) -> Runs:
    """Return the union of masks in one frame."""
    joined = Runs(np.concatenate([EMPTY, *parts]))
    runs = select(joined, np.argsort(positions(joined), kind="stable"))
    reached = np.maximum.accumulate(positions(runs) + lengths(runs))
    starts = np.ones(len(runs), bool)
    starts[1:] = positions(runs)[1:] > reached[:-1]
    stops = reached[np.roll(starts, -1)] - (runs[starts, 0].astype(np.int64) << 32)
    return Runs(np.column_stack([runs[starts, :2], stops.astype(np.int32)]))


def subtract(runs: Runs, other: Runs) -> Runs:
    box = bounds(runs)
    return invert(unite([invert(runs, box), crop(other, box)]), box) if len(runs) and len(other) else runs


def intersect(runs: Runs, other: Runs) -> Runs:
    return subtract(runs, invert(other, bounds(runs)))


def enlarge(runs: Runs, factor: int) -> Runs:
    return unite([shift(Runs(runs * np.int32(factor)), 0, row) for row in range(factor)])


def area(runs: Runs) -> int:
    return int(lengths(runs).sum())


def crop(runs: Runs, box: Box) -> Runs:
    first, last = np.searchsorted(runs[:, 0], np.array([box.top, box.bottom], np.int32))
    cropped = Runs(runs[first:last].copy())
    np.clip(cropped[:, 1:], box.left, box.right, out=cropped[:, 1:])
    return select(cropped, lengths(cropped) > 0)


def bounds(runs: Runs) -> Box:
    if not len(runs):
        return Box(0, 0, 0, 0)
    return Box(int(runs[:, 1].min()), int(runs[0, 0]), int(runs[:, 2].max()), int(runs[-1, 0]) + 1)


def invert(runs: Runs, box: Box) -> Runs:
    """Return the runs of everything in the box that the mask leaves out."""
    return Runs(_gaps(crop(runs, box), *box))


@kernel
def _gaps(runs: Runs, left: int, top: int, right: int, bottom: int) -> np.ndarray:
    gaps = np.empty((len(runs) + bottom - top, 3), np.int32)
    count = index = 0
    for y in range(top, bottom):
        x = left
        while x < right:
            in_row = index < len(runs) and runs[index, 0] == y
            stop = runs[index, 1] if in_row else right
            if stop > x:
                gaps[count, 0], gaps[count, 1], gaps[count, 2] = y, x, stop
                count += 1
            x = runs[index, 2] if in_row else right
            index += in_row
    return gaps[:count]


@kernel
def components(runs: Runs, diagonal: bool) -> np.ndarray:
    """Return, for each run, the index of the first run of its connected component."""
    parent = np.arange(len(runs))
    above = 0
    for index in range(len(runs)):
        y, start, stop = runs[index, 0], runs[index, 1] - diagonal, runs[index, 2] + diagonal
        while runs[above, 0] < y - 1 or (runs[above, 0] == y - 1 and runs[above, 2] <= start):
            above += 1
        other = above
        while runs[other, 0] == y - 1 and runs[other, 1] < stop:
            one, two = _root(parent, index), _root(parent, other)
            parent[max(one, two)] = min(one, two)
            other += 1
    for index in range(len(runs)):
        parent[index] = parent[parent[index]]
    return parent


@kernel
def _root(parent: np.ndarray, index: int) -> int:
    while parent[index] != index:
        parent[index] = parent[parent[index]]
        index = parent[index]
    return index


def component_totals(component: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each run, the sum of a value over the runs of its component."""
    return np.bincount(component, values)[component]


def drop_small(runs: Runs, smallest_area: float) -> Runs:
    """Keep the 8-connected components of at least this many pixels."""
    return select(runs, component_totals(components(runs, True), lengths(runs)) >= smallest_area)


@kernel
def fill(image: np.ndarray, runs: Runs, value: object, left: int, top: int, scale: int) -> None:
    """Paint runs, enlarged `scale` times, into an image whose corner lies at (left, top)."""
    height, width = image.shape
    for index in range(len(runs)):
        y = runs[index, 0] * scale - top
        start = min(max(runs[index, 1] * scale - left, 0), width)
        stop = min(max(runs[index, 2] * scale - left, 0), width)
        for row in range(max(y, 0), min(y + scale, height)):
            image[row, start:stop] = value


def to_mask(runs: Runs, box: Box) -> np.ndarray:
    mask = np.zeros(box.shape, bool)
    fill(mask, runs, True, left=box.left, top=box.top, scale=1)
    return mask


def contains(runs: Runs, points: np.ndarray) -> np.ndarray:
    """Tell whether each row of (x, y) lies in the mask."""
    if not len(runs):
        return np.zeros(len(points), bool)
    x, y = points.astype(np.int64).T
    row, start, stop = runs[np.searchsorted(positions(runs), (y << 32) + x, side="right") - 1].T
    return (row == y) & (start <= x) & (x < stop)


def coarsen(runs: Runs, size: int) -> Runs:
    """Return the square cells that the mask touches."""
    return unite([Runs((runs + np.array([0, 0, size - 1], np.int32)) // size)])


@kernel
def measure_components(runs: Runs, component: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Return left, top, right, bottom, area and marked area of each component, in the row of its first run."""
    measures = np.zeros((len(runs), 6), np.int64)
    for index in range(len(runs)):
        y, start, stop = runs[index, 0], runs[index, 1], runs[index, 2]
        row = measures[component[index]]
        if component[index] == index:
            row[0], row[1] = start, y
        row[0], row[2], row[3] = min(row[0], start), max(row[2], stop), y + 1
        row[4] += stop - start
        for x in range(start, stop):
            row[5] += marked[y, np.uint32(x)]
    return measures
