"""How well a study's tumor percentages agree with those that pathologists gave its cases."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from wsi_engine.common.errors import InputError
from wsi_engine.common.read_tables import TOTALS, heading_key, read_table, tidy
from wsi_engine.study.manifest import HEADINGS
from wsi_engine.study.rows import CaseRow

PERCENT_HEADINGS = [
    *(
        heading
        for noun in ("tumor", "tumour", "cancer", "pathologist")
        for unit in ("percent", "percentage", "pct", "")  # a heading's % does not count
        for heading in (f"{noun} {unit}", f"{unit} {noun}", f"{unit} of {noun}", f"{noun} involvement {unit}")
        if noun != "pathologist" or unit
    ),
    *("percent", "percentage", "pct", "estimate"),
]
FEWEST_CASES = 3


class Pair(NamedTuple):
    case: str
    pathologist_percent: float
    model_tumor_percent: float
    tumor_percent: float  # after any review


@dataclass
class Agreement:
    pairs: list[Pair]
    left_out: list[str]  # cases of the table that have no percentage in the study
    overall: dict[str, float]


def measure_agreement(cases: Sequence[CaseRow], table: Path) -> Agreement:
    """Compare the model's percentages with a table's, and the reviewed ones too if any differ."""
    known: dict[str, list[CaseRow | None]] = defaultdict(list)
    pairs, left_out = [], []
    for each in cases:
        known[tidy(each.case).casefold()].append(each)
    for name, percent in read_percentages(table).items():
        case, *namesakes = known.get(name.casefold(), [None])
        if namesakes:
            raise InputError(f"{table} names '{name}', which fits several cases of the study. Rename one of them.")
        if case is None or case.model_tumor_percent is None or case.tumor_percent is None:
            left_out.append(name)
        else:
            pairs.append(Pair(case.case, percent, case.model_tumor_percent, case.tumor_percent))
    if len(pairs) < FEWEST_CASES:
        raise InputError(
            f"{table} names {len(pairs)} cases that have a percentage in the study, and {FEWEST_CASES} are needed. "
            "Write the names as cases.csv has them."
        )
    given, own, reviewed = np.array([pair[1:] for pair in pairs]).T
    overall = {"cases": len(pairs), **_figures(own, given)}
    if not np.allclose(own, reviewed):
        overall |= {f"reviewed_{name}": value for name, value in _figures(reviewed, given).items()}
    return Agreement(pairs, left_out, overall)


def read_percentages(path: Path) -> dict[str, float]:
    """Return each case's percentage. Several rows of one case, as from several pathologists, are averaged."""
    rows = read_table(path, {"case": HEADINGS["case"], "percent": PERCENT_HEADINGS}, names=["case"]).rows
    rows = [row for row in rows if heading_key(row.cells["case"]) not in TOTALS]
    readings: dict[str, list[float]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for row in rows:
        number = re.fullmatch(r"((?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?) *%?", row.cells["percent"].replace(",", "."))
        if not number or float(number[1]) > 100:
            raise InputError(
                f"{path}, line {row.line}, has '{row.cells['percent']}' for a percentage. Write one number up to 100."
            )
        readings[spellings.setdefault(row.cells["case"].casefold(), row.cells["case"])].append(float(number[1]))
    if 0 < max(map(max, readings.values()), default=0) <= 1 and not any("%" in row.cells["percent"] for row in rows):
        raise InputError(f"{path} has no percentage over 1, so they may be fractions. Write them as in 25%.")
    return {case: float(np.mean(values)) for case, values in readings.items()}


def _figures(found: np.ndarray, given: np.ndarray) -> dict[str, float]:
    """Return the ICC, and Bland and Altman's mean difference and limits, in points."""
    differences = found - given
    mean, reach = float(differences.mean()), 1.96 * float(differences.std(ddof=1))
    return {
        **dict(zip(("icc", "icc_low", "icc_high"), icc(np.column_stack([found, given])), strict=True)),
        "mean_difference": mean,
        "limit_low": mean - reach,
        "limit_high": mean + reach,
        "mean_absolute_difference": float(abs(differences).mean()),
    }


@np.errstate(invalid="ignore", divide="ignore")
def icc(ratings: np.ndarray) -> tuple[float, float, float]:
    """Return the ICC for absolute agreement of single ratings, and its 95% interval (McGraw and Wong 1996, A,1).

    `ratings` has a row for each case and a column for each rater.
    """
    n, k = ratings.shape
    of_cases, of_raters = ratings.mean(axis=1, keepdims=True), ratings.mean(axis=0)
    cases, raters = k * of_cases.var(ddof=1), n * of_raters.var(ddof=1)  # mean squares, as is `error`
    error = np.square(ratings - of_cases - of_raters + ratings.mean()).sum() / ((n - 1) * (k - 1))
    value = (cases - error) / (cases + (k - 1) * error + k * (raters - error) / n)
    weight = k * value / (n * (1 - value))
    first, second = weight * raters, (1 + (n - 1) * weight) * error
    freedom = (first + second) ** 2 / (first**2 / (k - 1) + second**2 / ((n - 1) * (k - 1)))
    scaled = cases / fdtri(n - 1, freedom, [0.975, 0.025])
    low, high = n * (scaled - error) / (k * raters + (k * n - k - n) * error + n * scaled)
    return float(value), float(low), float(high)
