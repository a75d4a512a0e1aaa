"""Scoring and cross-validating the `calculi` model, as in the calculi paper's Table 1."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsi_engine.common.errors import InputError
from wsi_engine.models.calculi import CalculusModel
from wsi_engine.settings import CalculusSettings
from wsi_engine.training.calculi.fit import Samples, fit_calculi, group_splits
from wsi_engine.training.calculi.samples import Labelled

REPEATS, FOLDS = 10, 5


def count_outcomes(is_calculus: np.ndarray, called: np.ndarray) -> dict[str, float]:
    """Return a column of the paper's Table 1, and the precision."""
    true_negatives, false_positives, false_negatives, true_positives = np.bincount(
        2 * is_calculus + called, minlength=4
    )

    def percent(right: int, wrong: int) -> float:
        return float(100 * right / (right + wrong)) if right + wrong else np.nan

    return {
        "accuracy": percent(true_positives + true_negatives, false_positives + false_negatives),
        "sensitivity": percent(true_positives, false_negatives),
        "specificity": percent(true_negatives, false_positives),
        "precision": percent(true_positives, false_positives),
        "true_negatives": int(true_negatives),
        "false_positives": int(false_positives),
        "false_negatives": int(false_negatives),
        "true_positives": int(true_positives),
    }


class Repeat(NamedTuple):
    called: np.ndarray  # each candidate, by a model that never saw its group
    figures: dict[str, float]


def cross_validate(samples: Samples, settings: CalculusSettings, folds: int) -> list[Repeat]:
    """Return the paper's Table 1, with each group kept on one side of every split."""
    _, is_calculus, _, groups = samples
    if not 2 <= folds <= len(set(groups)):
        raise InputError(f"{len(set(groups))} slides or groups cannot be split into {folds} folds. Give fewer --folds.")
    repeats = []
    for repeat in range(REPEATS):
        called, seconds, fits = np.zeros(len(groups), bool), [], []
        for training, test in group_splits(samples, folds, REPEATS * settings.seed + repeat):
            start = time.perf_counter()
            model = fit_calculi(samples.at(training), settings)
            seconds.append(time.perf_counter() - start)
            fits.append(100 * np.mean(samples.at(training).called_by(model) == is_calculus[training]))
            called[test] = samples.at(test).called_by(model)
        extras = {"training_accuracy": float(np.mean(fits)), "training_seconds": float(np.mean(seconds))}
        repeats.append(Repeat(called, count_outcomes(is_calculus, called) | extras))
    return repeats


def _mean_figures(repeats: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([each[name] for each in repeats])) for name in repeats[0]}


def _parts(samples: Samples, repeats: Sequence[Repeat]) -> dict[str, dict[str, float]]:
    """Score the largest group and the rest apart, because one large group can decide the pooled figures."""
    names, counts = np.unique(samples.groups, return_counts=True)
    is_largest = samples.groups == names[counts.argmax()]
    return {
        name: _mean_figures([count_outcomes(samples.is_calculus[rows], each.called[rows]) for each in repeats])
        for name, rows in (("largest_group", is_largest), ("other_groups", ~is_largest))
    }


class CalculusEvaluation(NamedTuple):
    """What `evaluate` returns for a model of calculi."""

    repeats: list[dict[str, float]]  # cross-validation; empty if there are too few groups
    overall: dict[str, float]
    seen_in_training: list[str]


def evaluate_calculi(
    images: Sequence[Labelled], model: CalculusModel, seen: Sequence[str], settings: CalculusSettings, folds: int | None
) -> CalculusEvaluation:
    """Score the finder, the given model on what it did not see, and training on these images."""
    samples, marked = Samples.of(images), sum(image.marked for image in images)
    overall = {
        "candidates": len(samples.groups),
        "groups": len(set(samples.groups)),
        "marked_calculi": marked,
        "finder_recall": 100 * sum(image.found for image in images) / marked if marked else np.nan,
    }
    screened_out = ~samples.admitted_by(model)
    overall["calculi_screened_out"] = int((screened_out & samples.is_calculus).sum())
    overall["other_candidates_screened_out"] = int((screened_out & ~samples.is_calculus).sum())
    unseen = [image for image in images if image.identity not in seen and image.features]
    if unseen:
        new = Samples.of(unseen)
        outcomes = count_outcomes(new.is_calculus, new.called_by(model))
        overall |= {f"model_{name}_on_unseen": value for name, value in outcomes.items()}
    can_split = len(set(samples.groups[samples.is_calculus])) >= FOLDS
    repeats = cross_validate(samples, settings, folds or FOLDS) if folds or can_split else []
    table = [each.figures for each in repeats]
    parts = {"cross_validated": _mean_figures(table), **_parts(samples, repeats)} if repeats else {}
    overall |= {f"{part}_{name}": value for part, figures in parts.items() for name, value in figures.items()}
    return CalculusEvaluation(table, overall, [image.identity for image in images if image.identity in seen])
