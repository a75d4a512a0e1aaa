"""A spot check: a pathologist's answers at random points, and the tumor percentage that they give.

The points are drawn within strata of known area, so the estimate is unbiased however wrong the model is.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import xlogy

from wsi_engine.study.ledger import digest
from wsi_engine.study.rows import StudySlide

SPOT_CHECKS = "spot-checks"
STRATA = "clear", "doubtful, and not called tumor", "doubtful, and called tumor", "surely called tumor"
IS_CALLED = np.array([False, False, True, True])
LEAST_ANSWERS = 30  # for an estimate
# Of the deviance. With the usual 3.84, intervals are too short where a large stratum has a point or two of tumor.
LIKELIHOOD_LIMIT = 5.0
MULTIPLIERS = np.geomspace(1e-2, 1e5, 600)  # Lagrange's, along which the profile is traced


class Point(BaseModel):
    content: str  # of its slide
    x: float  # in the pixels of a ScanBox
    y: float
    stratum: int


class Estimate(NamedTuple):
    """All but `points` are percentages of area."""

    points: int
    percent: float
    low: float  # of the 95% interval
    high: float
    sensitivity: float | None  # of the model: the tumor that it called tumor
    false_rate: float | None  # the other tissue that it called tumor


class SpotCheck(BaseModel):
    format: Literal[1] = 1
    model: str  # whose map made the strata
    shares: list[float]  # of the tissue, for each of STRATA
    points: list[Point]  # in the order in which they are shown
    answers: list[bool] = []  # whether each is tumor

    def estimate(self) -> Estimate | None:
        if len(self.answers) < LEAST_ANSWERS:
            return None
        return estimate(self.shares, [point.stratum for point in self.points[: len(self.answers)]], self.answers)


def estimate(shares: Sequence[float], strata: Sequence[int], answers: Sequence[bool]) -> Estimate:
    """Weigh each stratum's share of tumor by its area. Every stratum with an area needs an answer."""
    used = np.array(shares) > 0
    areas, is_called = np.array(shares)[used], IS_CALLED[used]
    counts, hits = (np.bincount(strata, weights, len(STRATA))[used] for weights in (None, answers))
    tumor = areas * hits / counts

    def called(parts: np.ndarray) -> float | None:
        return float(100 * parts[is_called].sum() / parts.sum()) if parts.sum() > 1e-12 else None

    low, high = (100 * _likelihood_limit(areas, counts, hits, side) for side in (-1, 1))
    return Estimate(len(answers), float(100 * tumor.sum()), low, high, called(tumor), called(areas - tumor))


def _likelihood_limit(areas: np.ndarray, counts: np.ndarray, hits: np.ndarray, side: int) -> float:
    """Return the lowest or the highest share of tumor whose profile likelihood is within LIKELIHOOD_LIMIT of the best.

    Unlike an interval from the variance, it allows for tumor in a stratum where no point hit any.
    """

    def log_likelihood(shares: np.ndarray) -> np.ndarray:
        return (xlogy(hits, shares) + xlogy(counts - hits, 1 - shares)).sum(axis=-1)

    pull = -side * MULTIPLIERS[:, None] * areas / counts  # for each, the likeliest shares solve a quadratic
    shares = ((1 + pull - np.sqrt(((1 + pull) ** 2 - 4 * pull * hits / counts).clip(0))) / (2 * pull)).clip(0, 1)
    deviance = np.maximum.accumulate(2 * (log_likelihood(hits / counts) - log_likelihood(shares)).clip(0, 1e9))
    return float(np.interp(LIKELIHOOD_LIMIT, deviance, shares @ areas))


def basis(slides: Sequence[StudySlide]) -> str:
    """Name the tissue that a check is of. It follows its slides through renaming, and ends if they change."""
    counted = [
        (each.content, each.weight, round(each.measures.tissue_mm2, 3))
        for each in slides
        if each.counts and each.measures
    ]
    return digest(sorted(counted))
