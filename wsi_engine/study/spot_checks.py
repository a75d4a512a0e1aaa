"""A spot check: a pathologist's answers at random points, and the tumor percentage that they give.

The points are drawn within strata of known area, so the estimate is unbiased however wrong the model is.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from wsi_engine.study.ledger import digest
from wsi_engine.study.rows import StudySlide

SPOT_CHECKS = "spot-checks"
STRATA = "clear", "doubtful, and not called tumor", "doubtful, and called tumor", "surely called tumor"
IS_CALLED = np.array([False, False, True, True])
LEAST_ANSWERS = 30  # for an estimate
DRAWS = 20_000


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
    """Weigh each stratum's share of tumor by its area. Every stratum with an area needs an answer.

    The interval is that of Beta posteriors. Jeffreys' half a point of either kind is shared out by the square of a
    point's weight, since half a point in every stratum would add up to a bias.
    """
    used = np.array(shares) > 0
    areas, is_called = np.array(shares)[used], IS_CALLED[used]
    counts, hits = (np.bincount(strata, weights, len(STRATA))[used] for weights in (None, answers))
    tumor = areas * hits / counts
    prior = 0.5 * (areas / counts) ** 2 / ((areas / counts) ** 2).max()
    draws = np.random.default_rng(0).beta(hits + prior, counts - hits + prior, (DRAWS, len(areas))) @ areas
    low, high = np.quantile(draws, [0.025, 0.975])

    def called(parts: np.ndarray) -> float | None:
        return float(100 * parts[is_called].sum() / parts.sum()) if parts.sum() > 1e-12 else None

    percent = float(100 * tumor.sum())
    return Estimate(
        len(answers), percent, min(100 * low, percent), max(100 * high, percent), called(tumor), called(areas - tumor)
    )


def basis(slides: Sequence[StudySlide]) -> str:
    """Name the tissue that a check is of. It follows its slides through renaming, and ends if they change."""
    counted = [
        (each.content, each.weight, round(each.measures.tissue_mm2, 3))
        for each in slides
        if each.counts and each.measures
    ]
    return digest(sorted(counted))
