"""From descriptors to probabilities: a linear head, and the averaging of its verdicts over glands and foci.

A head has a row for epithelium, one for cancer if epithelium, and perhaps one for pattern 4 or 5 if cancer. A row
holds a weight for each descriptor, and then a bias.
"""

import math
from collections.abc import Sequence

import numpy as np

from wsi_engine.imaging.frames import LatticeBox
from wsi_engine.imaging.interpolation import Taps, gaussian_taps, interpolate, linear_taps, sum_taps
from wsi_engine.imaging.jit import kernel
from wsi_engine.models.base import MPP, FeatureMaps, Layout, join_stages, sigmoid
from wsi_engine.settings import NetworkSettings

GRID, TISSUE_GRID = "descriptors", "tissue_pixels"
LATTICE_STEP = 16
FOCUS_UM, FOCUS_CELLS = 150.0, 4  # the SD of a gland's wider context, which is summed in squares of so many cells
PATTERN_FOCUS_WEIGHT = 0.5  # a pattern is read from several glands


def require_head(head: np.ndarray, descriptors: int) -> None:
    fits = head.shape in ((2, descriptors + 1), (3, descriptors + 1))
    if not (fits and head.dtype == np.float32 and np.isfinite(head).all()):
        raise ValueError("its classifier does not fit its descriptors")


def head_reach(settings: NetworkSettings, head: np.ndarray, cell: int) -> int:
    """Return how many pixels from a point `head_probabilities` reads descriptors."""
    uses_focus = settings.focus_weight > 0 or len(head) > 2
    return round(2.5 * max(settings.smoothing_um, FOCUS_UM * uses_focus) / MPP) + math.ceil(32 * cell / 3)


def head_probabilities(
    head: np.ndarray, settings: NetworkSettings, layout: Layout, descriptors: FeatureMaps, points: LatticeBox
) -> np.ndarray:
    """Apply a head. The log-odds of cancer are averaged over epithelium, and those of the pattern over cancer."""
    cell = layout.grids[GRID].cell
    cells = descriptors.image.cells(cell)
    ys, xs = ((np.arange(*ends) * LATTICE_STEP + 0.5) / cell - 0.5 for ends in (points[1::2], points[::2]))
    axes = (ys, cells.bottom - 1), (xs, cells.right - 1)
    box = points.times(LATTICE_STEP).grow(layout.reach).cells(cell).clip(cells)
    near = [linear_taps(positions, last) for positions, last in axes]
    gland = [gaussian_taps(positions, settings.smoothing_um / MPP / cell, last) for positions, last in axes]

    def blend(values: np.ndarray, taps: Sequence[Taps]) -> np.ndarray:
        return interpolate(values, taps[0], taps[1], box.top, box.left)

    logits = apply_head(descriptors.grid(GRID, box), head)
    weight = (sigmoid(logits[..., :1]) + np.float32(1e-3)) * descriptors.grid(TISSUE_GRID, box)  # none for lumens
    ballots, focus_weights = [weight * logits[..., 1:2], weight], [settings.focus_weight]
    if layout.has_patterns:
        weight = weight * (sigmoid(logits[..., 1:2]) + np.float32(1e-3))
        ballots, focus_weights = [*ballots, weight * logits[..., 2:], weight], [*focus_weights, PATTERN_FOCUS_WEIGHT]
    votes = np.concatenate(ballots, axis=2)
    odds = _mean_votes(blend(votes, gland))
    if any(focus_weights):
        focus, squares = zip(*(_focus_taps(*axis, cell) for axis in axes), strict=True)
        wider = _mean_votes(interpolate(blend(votes, squares), focus[0], focus[1], focus[0].start, focus[1].start))
        odds += np.array(focus_weights, np.float32) * (wider - odds)
    epithelium = sigmoid(blend(logits[..., :1], near)[..., 0])
    classes = join_stages(epithelium, sigmoid(settings.cancer_slope * odds[..., 0] + settings.cancer_bias))
    return np.concatenate([classes, sigmoid(odds[..., 1:])], axis=2)


def _focus_taps(positions: np.ndarray, last: int, cell: int) -> tuple[Taps, Taps]:
    """Return, along one axis, the wide Gaussian over squares of FOCUS_CELLS, and the sums that make the squares."""
    in_squares = (positions + 0.5) / FOCUS_CELLS - 0.5
    gaussian = gaussian_taps(in_squares, FOCUS_UM / MPP / cell / FOCUS_CELLS, last // FOCUS_CELLS)
    return gaussian, sum_taps(gaussian.start, gaussian.stop, FOCUS_CELLS, last)


def _mean_votes(votes: np.ndarray) -> np.ndarray:
    return votes[..., ::2] / np.maximum(votes[..., 1::2], 1e-12)


def apply_head(descriptors: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Turn descriptors along the last axis into a logit for each row of the head."""
    rows = np.ascontiguousarray(descriptors, np.uint8 if descriptors.dtype == np.uint8 else np.float32)
    rows = rows.reshape(-1, descriptors.shape[-1])
    return _apply_head(rows, np.ascontiguousarray(head)).reshape(*descriptors.shape[:-1], len(head))


@kernel
def _apply_head(descriptors: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Multiply cell by cell. In a BLAS product, a cell's logits would depend on the other cells."""
    logits = np.empty((len(descriptors), len(head)), np.float32)
    for top in range(0, len(head), 3):  # three sums at a time keep the processor busy
        rows = top, min(top + 1, len(head) - 1), min(top + 2, len(head) - 1)
        first, second, third = head[rows[0]], head[rows[1]], head[rows[2]]
        for cell in range(len(descriptors)):
            a, b, c = first[-1], second[-1], third[-1]
            for index in range(descriptors.shape[1]):
                value = np.float32(descriptors[cell, index])
                a += first[index] * value
                b += second[index] * value
                c += third[index] * value
            logits[cell, rows[0]], logits[cell, rows[1]], logits[cell, rows[2]] = a, b, c
    return logits
