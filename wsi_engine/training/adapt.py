"""Adapting a `network` model to a lab: a new linear head on the network's descriptors. It needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wsi_engine.annotations.truth import Truth
from wsi_engine.common.errors import InputError
from wsi_engine.models.file import Provenance
from wsi_engine.models.inference import ImageFeatures
from wsi_engine.models.network import GRID, NetworkModel
from wsi_engine.models.network_parts import CELL, apply_head
from wsi_engine.settings import NetworkSettings
from wsi_engine.training.fields import Example
from wsi_engine.training.tissue import TissueTrainer

MOST_SAMPLES = 200_000
TRUST_IN_BASE = 30.0  # how much less the old head's logit is penalized than a descriptor
EVIDENCE = 20.0  # the weight of all samples together; neighbors are too alike to count one by one


class HeadSamples(NamedTuple):
    descriptors: np.ndarray
    truths: np.ndarray


@dataclass
class HeadTrainer(TissueTrainer):
    base: NetworkModel
    settings: NetworkSettings
    inherited: Provenance = field()

    @property
    def mpp(self) -> float:
        return self.base.layout.mpp

    def sample(self, example: Example, fields: int) -> HeadSamples:
        features = ImageFeatures(self.base, example.rgba, example.stain)
        centers = np.s_[CELL // 2 :: CELL, CELL // 2 :: CELL]
        truths = example.truth[centers] * features.foreground(features.image)[centers]
        random = np.random.default_rng([self.settings.seed, example.seed])
        cells = tuple(random.permutation(np.argwhere(truths))[: MOST_SAMPLES // fields + 1].T)
        return HeadSamples(features.grid(GRID, features.image.cells(CELL))[cells], truths[cells])

    def fit(self, samples: Sequence[HeadSamples]) -> tuple[NetworkModel, dict[str, float]]:
        """Refit the head. A stage whose two classes are not both annotated keeps the row that it had."""
        descriptors, truths = map(np.concatenate, zip(*samples, strict=True))
        logits, head = apply_head(descriptors, self.base.head), self.base.head.copy()
        is_gland = truths & Truth.STROMA == 0
        is_judged = (is_gland | (logits[:, 0] > 0)) & (truths != Truth.STROMA) & (truths != Truth.EPITHELIUM)
        stages = {
            "epithelium": (is_gland | (truths == Truth.STROMA), is_gland),
            "cancer": (is_judged, truths & Truth.CANCER > 0),
        }
        figures = {}
        for row, (name, (used, target)) in enumerate(stages.items()):
            can_fit = 0 < target[used].sum() < used.sum()
            figures[f"{name}_samples"] = float(used.sum() * can_fit)
            if can_fit:
                head[row] = _refit(head[row], descriptors[used], logits[used, row], target[used])
        if not any(figures.values()):
            raise InputError("The training data tells no two classes apart. Annotate stroma, benign glands and cancer.")
        return self.base.adjusted(self.settings, head), figures


def _refit(old: np.ndarray, descriptors: np.ndarray, old_logits: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Fit a logistic regression that leans on the old head, so that a few annotations cannot undo it."""
    from sklearn.linear_model import LogisticRegression

    center, spread = descriptors.mean(axis=0), np.maximum(descriptors.std(axis=0), 1)
    features = np.column_stack([(descriptors - center) / spread, old_logits * TRUST_IN_BASE])
    regression = LogisticRegression(C=EVIDENCE / len(target), class_weight="balanced", solver="newton-cholesky")
    *weights, kept = regression.fit(features, target).coef_[0]
    change = np.array(weights) / spread
    return old * kept * TRUST_IN_BASE + np.append(change, regression.intercept_[0] - change @ center)
