"""Summing up how a tissue model did on each field."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from wsi_engine.training import metrics
from wsi_engine.training.scoring import Score, confusion, patch_figures, pattern_figures


class Evaluation(NamedTuple):
    """What `evaluate` returns for a tissue model."""

    figures: dict[str, metrics.Summary]  # over the images with masks or annotations
    confusion: np.ndarray  # pooled; rows are the truth's stroma, benign and cancer
    overall: dict[str, float]  # the error in tumor percentage, and the figures of patches
    images: list[dict[str, Any]]
    seen_in_training: list[str]
    folds: list[set[str]]
    pictures: list[Score]


def sum_up(scores: list[Score], seen: set[str], splits: list[set[str]]) -> Evaluation:
    parts = defaultdict(list)
    for score in scores:
        parts[score.group, score.image, score.identity].append(score)
    images = [  # a slide's tiles make one image
        tiles[0]._replace(
            counts=np.sum([tile.counts for tile in tiles], axis=0), areas=np.sum([tile.areas for tile in tiles], axis=0)
        )
        for _, tiles in sorted(parts.items())
    ]
    masked = [image for image in images if image.has_glands and not image.patch_truth and confusion(image.counts).any()]
    confusions = np.array([confusion(image.counts) for image in masked]).reshape(-1, 3, 3)
    overall = patch_figures([image for image in images if image.patch_truth])
    overall |= pattern_figures([score for score in scores if score.patch_truth], "patch_")
    overall |= pattern_figures([score for score in scores if not score.patch_truth], "")
    if measured := [image.areas for image in images if not image.patch_truth and image.areas[0]]:
        tissue, truth, called = np.array(measured).T
        overall["tumor_percent_error_pooled"] = float(100 * (called - truth).sum() / tissue.sum())
        overall["tumor_percent_error_mean_absolute"] = float(np.mean(100 * abs(called - truth) / np.maximum(tissue, 1)))
    return Evaluation(
        figures=metrics.summarize(confusions, [image.group for image in masked]) if masked else {},
        confusion=confusions.sum(axis=0),
        overall=overall,
        images=[_row(image, image.identity in seen) for image in images],
        seen_in_training=[image.image for image in images if image.identity in seen],
        folds=splits,
        pictures=sorted((score for score in scores if score.pictures), key=lambda score: -score.error),
    )


def _row(image: Score, is_seen: bool) -> dict[str, Any]:
    tissue, *tumors = image.areas
    row: dict[str, Any] = {"image": image.image, "group": image.group, "seen_in_training": is_seen}
    numbers = {
        name: float(value) for name, value in metrics.figures(confusion(image.counts) * image.has_glands).items()
    }
    numbers |= {
        name: 100 * area / tissue if tissue else np.nan
        for name, area in zip(("true_tumor_percent", "tumor_percent"), tumors, strict=True)
    }
    numbers["cancer_probability"] = image.cancer_probability if image.patch_truth else np.nan
    return row | {name: None if np.isnan(value) else float(value) for name, value in numbers.items()}
