"""A new linear head on the descriptors of a network or an encoder. It needs no torch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from wsi_engine.annotations.truth import Truth
from wsi_engine.common.errors import InputError
from wsi_engine.engine.cluster import broadcast
from wsi_engine.imaging.labels import Pattern
from wsi_engine.models.base import MPP
from wsi_engine.models.encoder import EncoderModel
from wsi_engine.models.file import AnyModel, Provenance
from wsi_engine.models.heads import GRID, apply_head
from wsi_engine.models.network import NetworkModel
from wsi_engine.settings import NetworkSettings
from wsi_engine.training.calibration import MOST_TILES, as_percents, best_shift, shifted, tumor_areas
from wsi_engine.training.discovery import map_examples
from wsi_engine.training.fields import Example, Field, SlideField
from wsi_engine.training.tissue import TissueTrainer

MOST_VALUES = 200_000 * 64  # of all samples' descriptors
LEAST_SAMPLES = 40_000
TRUST_IN_BASE = 30.0  # how much less the old head's logit is penalized than a descriptor
EVIDENCE = 20.0  # the weight of all samples together; neighbors are too alike to count one by one


class HeadSamples(NamedTuple):
    descriptors: np.ndarray
    truths: np.ndarray
    patterns: np.ndarray


@dataclass
class HeadTrainer(TissueTrainer):
    base: NetworkModel | EncoderModel
    settings: NetworkSettings
    inherited: Provenance = field()

    def __post_init__(self) -> None:
        self.memory_mb = self.base.layout.memory_mb

    def sample(self, example: Example, fields: int) -> HeadSamples:
        features, (cell, length, _) = example.features(self.base), self.base.layout.grids[GRID]
        centers = np.s_[cell // 2 :: cell, cell // 2 :: cell]
        truths = example.truth[centers] * features.foreground(features.image)[centers]
        random = np.random.default_rng([self.settings.seed, example.seed])
        count = max(MOST_VALUES // length, LEAST_SAMPLES) // fields + 1
        cells = tuple(random.permutation(np.argwhere(truths))[:count].T)
        descriptors = features.grid(GRID, features.image.cells(cell))[cells]
        return HeadSamples(descriptors, truths[cells], example.patterns[centers][cells])

    def fit(self, samples: Sequence[HeadSamples]) -> tuple[NetworkModel | EncoderModel, dict[str, float]]:
        """Refit the head. A stage whose two classes are not both annotated keeps the row that it had, if any."""
        descriptors, truths, patterns = map(np.concatenate, zip(*samples, strict=True))
        head, figures = np.pad(self.base.head, ((0, 3 - len(self.base.head)), (0, 0))), {}

        def refit(row: int, name: str, used: np.ndarray, target: np.ndarray) -> bool:
            can_fit = bool(0 < target[used].sum() < used.sum())
            figures[f"{name}_samples"] = float(used.sum() * can_fit)
            if can_fit:
                head[row] = _refit(head[row], descriptors[used], target[used])
            return can_fit or bool(head[row, :-1].any())

        is_gland = truths & Truth.STROMA == 0
        has_glands = refit(0, "epithelium", is_gland | (truths == Truth.STROMA), is_gland)
        is_judged = (is_gland | (apply_head(descriptors, head[:1])[:, 0] > 0)) & (truths != Truth.EPITHELIUM)
        is_judged &= (truths != Truth.STROMA) | (not has_glands)
        has_cancer = refit(1, "cancer", is_judged, truths & Truth.CANCER > 0)
        has_patterns = refit(2, "pattern", is_judged & (patterns > 0), patterns == Pattern.HIGH)
        if not (has_cancer and any(figures.values())):
            raise InputError("The training data tells no two classes apart. Annotate stroma, benign glands and cancer.")
        return self.base.adjusted(self.settings, head[: 2 + has_patterns]), figures

    def calibrated(self, client: Client, model: Any, fields: Sequence[Field]) -> AnyModel:
        """The shift is chosen at the base's settings, so that a `cancer_bias` of the user's still has its effect."""
        tiles = [field for field in fields if isinstance(field, SlideField) and field.verdict]
        tiles = [tiles[index] for index in np.random.default_rng(0).permutation(len(tiles))[:MOST_TILES]]
        if not tiles:
            return model
        plain = broadcast(client, model.adjusted(self.base.settings, model.head))
        areas: dict[str, Any] = defaultdict(int)
        for tile, found in zip(tiles, map_examples(client, tumor_areas, tiles, MPP, plain, plain), strict=True):
            areas[tile.survey.slide.fingerprint] += np.array(found)
        reviewed, _, after = as_percents(np.array(list(areas.values())), 1)
        return shifted(model)[best_shift(after[:, 0], reviewed)]


def _refit(old: np.ndarray, descriptors: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Fit a logistic regression that leans on the old head, so that a few annotations cannot undo it."""
    from sklearn.linear_model import LogisticRegression

    if not old[:-1].any():
        old = np.zeros_like(old)
    old_logits, least_spread = apply_head(descriptors, old[None]), 1 if descriptors.dtype == np.uint8 else 1e-3
    center, spread = (
        descriptors.mean(axis=0, dtype=float),
        np.maximum(descriptors.std(axis=0, dtype=float), least_spread),
    )
    features = np.column_stack([(descriptors - center) / spread, old_logits * TRUST_IN_BASE])
    regression = LogisticRegression(C=EVIDENCE / len(target), class_weight="balanced", solver="newton-cholesky")
    *weights, kept = regression.fit(features, target).coef_[0]
    change = np.array(weights) / spread
    return old * kept * TRUST_IN_BASE + np.append(change, regression.intercept_[0] - change @ center)
