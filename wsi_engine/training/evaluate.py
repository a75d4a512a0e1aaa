"""Measuring a model against labelled data, or a way of training by grouped cross-validation."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from wsi_engine.common.errors import InputError
from wsi_engine.engine.cluster import connect, share
from wsi_engine.models.file import load_calculus_model, load_tissue_model
from wsi_engine.training import metrics
from wsi_engine.training.calculi import CalculusEvaluation, CalculusTrainer, evaluate_calculi
from wsi_engine.training.calculus_samples import labelled_candidates
from wsi_engine.training.discovery import find_fields, map_examples
from wsi_engine.training.fields import Field
from wsi_engine.training.folds import split_fields
from wsi_engine.training.scoring import Score, confusion, patch_figures, score_example
from wsi_engine.training.train import Inputs, Trainer, draw_samples, prepare, training_options

MOST_PICTURES = 60


class Evaluation(NamedTuple):
    figures: dict[str, metrics.Summary]  # over the images with masks or annotations
    confusion: np.ndarray  # pooled; rows are the truth's stroma, benign and cancer
    overall: dict[str, float]  # the error in tumor percentage, and the figures of patches
    images: list[dict[str, Any]]
    seen_in_training: list[str]
    folds: list[set[str]]
    pictures: list[Score]


def evaluate(
    inputs: Inputs,
    out: str | Path | None = None,
    *,
    model: str | Path | None = None,
    folds: int | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Evaluation | CalculusEvaluation:
    """Score a model. With `folds`, train as `train` would, and score each group with a model that never saw it."""
    from wsi_engine.reports.evaluation import write_calculus_evaluation, write_evaluation

    datasets, trainer = prepare(inputs, model, options)
    if isinstance(trainer, CalculusTrainer):
        calculi, provenance, _ = load_calculus_model(model)
        with connect(client, workers=workers, scheduler=scheduler) as cluster:
            images = labelled_candidates(cluster, datasets, trainer.tissue)
        table = evaluate_calculi(images, calculi, provenance.training_data, trainer.settings, folds)
        if out is not None:
            write_calculus_evaluation(Path(out), table)
        return table
    if folds is None and (unused := list(training_options(options))):
        raise InputError(f"{unused[0]} is a setting for training. Give --folds as well, or leave it out.")
    stored = load_tissue_model(model)
    with connect(client, workers=workers, scheduler=scheduler) as cluster:
        fields = find_fields(cluster, datasets, trainer.mpp)
        pictured = frozenset(field.name for field in fields[:: len(fields) // MOST_PICTURES + 1])
        if folds is None:
            splits: list[set[str]] = []
            scores = map_examples(cluster, score_example, fields, trainer.mpp, share(cluster, stored.model), pictured)
        else:
            splits, scores = _cross_validate(cluster, trainer, fields, folds, pictured)
    seen = set((stored.provenance if folds is None else trainer.inherited).training_data)
    evaluation = _sum_up(scores, seen, splits)
    if out is not None:
        write_evaluation(Path(out), evaluation, f"{stored.model.kind} {stored.hash}")
    return evaluation


def _cross_validate(
    client: Client, trainer: Trainer, fields: Sequence[Field], folds: int, pictured: frozenset[str]
) -> tuple[list[set[str]], list[Score]]:
    splits = split_fields(client, fields, trainer.mpp, folds)
    drawn = draw_samples(client, trainer, fields)
    scores = []
    for held_out in splits:
        try:
            fitted, _ = trainer.fit([item.samples for item in drawn if item.group not in held_out])
        except InputError as error:
            raise InputError(f"Without the groups {', '.join(sorted(held_out))}: {error}") from error
        tested = [field for field in fields if field.group in held_out]
        scores += map_examples(client, score_example, tested, trainer.mpp, share(client, fitted), pictured)
    return splits, scores


def _sum_up(scores: list[Score], seen: set[str], splits: list[set[str]]) -> Evaluation:
    parts = defaultdict(list)
    for score in scores:
        parts[score.group, score.image, score.identity].append(score)
    images = [  # a slide's tiles make one image
        tiles[0]._replace(
            counts=np.sum([tile.counts for tile in tiles], axis=0), areas=np.sum([tile.areas for tile in tiles], axis=0)
        )
        for _, tiles in sorted(parts.items())
    ]
    masked = [image for image in images if not image.patch_truth and confusion(image.counts).any()]
    confusions = np.array([confusion(image.counts) for image in masked]).reshape(-1, 3, 3)
    overall = patch_figures([image for image in images if image.patch_truth])
    if masked:
        tissue, truth, called = np.array([image.areas for image in masked]).T
        overall["tumor_percent_error_pooled"] = float(100 * (called - truth).sum() / tissue.sum())
        overall["tumor_percent_error_mean_absolute"] = float(np.mean(100 * abs(called - truth) / np.maximum(tissue, 1)))
    return Evaluation(
        metrics.summarize(confusions, [image.group for image in masked]) if masked else {},
        confusions.sum(axis=0),
        overall,
        [_row(image, image.identity in seen) for image in images],
        [image.image for image in images if image.identity in seen],
        splits,
        [score for score in scores if score.pictures],
    )


def _row(image: Score, is_seen: bool) -> dict[str, Any]:
    tissue, *tumors = image.areas
    row: dict[str, Any] = {"image": image.image, "group": image.group, "seen_in_training": is_seen}
    numbers = {name: float(value) for name, value in metrics.figures(confusion(image.counts)).items()}
    numbers |= {
        name: 100 * area / tissue if tissue else np.nan
        for name, area in zip(("true_tumor_percent", "tumor_percent"), tumors, strict=True)
    }
    numbers["cancer_probability"] = image.cancer_probability if image.patch_truth else np.nan
    return row | {name: None if np.isnan(value) else float(value) for name, value in numbers.items()}
