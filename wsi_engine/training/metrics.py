"""Agreement with a pathologist: Gertych et al. 2015, section 6, and Dice. All figures are percentages.

Everything comes from confusion matrices, with the truth in rows, so the time is linear in the pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CLASS_NAMES = ("stroma", "benign", "cancer")
RESAMPLES = 2000


def cross_count(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Count how often each pair of small byte values occurs."""
    return np.bincount((first * np.uint8(shape[1]) + second).ravel(), minlength=shape[0] * shape[1]).reshape(shape)


def _percent(part: np.ndarray, whole: np.ndarray, is_defined: np.ndarray) -> np.ndarray:
    return np.divide(100.0 * part, whole, out=np.full(np.shape(whole), np.nan), where=is_defined)


def _margins(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.diagonal(confusion, axis1=-2, axis2=-1), confusion.sum(axis=-1), confusion.sum(axis=-2)


def jaccard(confusion: np.ndarray) -> np.ndarray:
    """Return |G ∩ C| / |G ∪ C| for each class. Like overlap and Dice, it is NaN for a class that the truth lacks."""
    both, truth, called = _margins(confusion)
    return _percent(both, truth + called - both, truth > 0)


def overlap(confusion: np.ndarray) -> np.ndarray:
    both, truth, _ = _margins(confusion)
    return _percent(both, truth, truth > 0)


def dice(confusion: np.ndarray) -> np.ndarray:
    both, truth, called = _margins(confusion)
    return _percent(2 * both, truth + called, truth > 0)


def rand_index(confusion: np.ndarray) -> np.ndarray:
    """Return the share of pixel pairs that truth and result both join, or both part."""
    counts = confusion.astype(np.float64)
    _, truth, called = _margins(counts)
    pairs = truth.sum(axis=-1) * (truth.sum(axis=-1) - 1)
    disputed = (truth**2).sum(axis=-1) + (called**2).sum(axis=-1) - 2 * (counts**2).sum(axis=(-2, -1))
    return _percent(pairs - disputed, pairs, pairs > 0)


def join_epithelium(confusion: np.ndarray) -> np.ndarray:
    """Reduce confusion matrices to stroma against benign and cancer together."""
    return np.add.reduceat(np.add.reduceat(confusion, [0, 1], axis=-1), [0, 1], axis=-2)


def figures(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Return every figure by name, for a matrix or a stack of them."""
    two_classes = join_epithelium(confusion)
    found: dict[str, np.ndarray] = {}
    for measure in (jaccard, overlap, dice):
        found |= {
            f"{measure.__name__}_{name}": measure(confusion)[..., index] for index, name in enumerate(CLASS_NAMES)
        }
        found[f"{measure.__name__}_epithelium"] = measure(two_classes)[..., 1]
    found["jaccard_mean"] = mean_of_defined(np.moveaxis(jaccard(confusion), -1, 0))
    return found | {"rand": rand_index(confusion), "rand_epithelium": rand_index(two_classes)}


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    count = np.isfinite(values).sum(axis=0)
    return _percent(np.nansum(values, axis=0), 100 * count, count > 0)


def sd_of_defined(values: np.ndarray) -> float:
    defined = values[np.isfinite(values)]
    return float(defined.std(ddof=1)) if len(defined) > 1 else np.nan


def group_resamples(groups: Sequence[str]) -> np.ndarray:
    """Return how often each image counts, shape (RESAMPLES, images), when whole groups are drawn with replacement."""
    names, members = np.unique(groups, return_inverse=True)
    return np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)[:, members]


def interval(resampled: np.ndarray) -> tuple[float, float]:
    defined = resampled[np.isfinite(resampled)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)


class Summary(NamedTuple):
    """One figure over a set of images. Intervals hold 95% of the resamples of groups."""

    images: int
    mean: float
    sd: float
    mean_low: float
    mean_high: float
    pooled: float
    pooled_low: float
    pooled_high: float


def summarize(confusions: np.ndarray, groups: Sequence[str]) -> dict[str, Summary]:
    weights = group_resamples(groups) if len(set(groups)) > 1 else np.empty((0, len(groups)))
    pooled, resampled = figures(confusions.sum(axis=0)), figures(np.tensordot(weights, confusions, 1))
    summaries = {}
    for name, values in figures(confusions).items():
        counted = weights @ np.isfinite(values)
        means = _percent(weights @ np.nan_to_num(values), 100 * counted, counted > 0)
        over_images = float(mean_of_defined(values)), sd_of_defined(values), *interval(means)
        summaries[name] = Summary(
            int(np.isfinite(values).sum()), *over_images, float(pooled[name]), *interval(resampled[name])
        )
    return summaries
