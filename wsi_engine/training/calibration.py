"""Moving a head's log-odds until reviewed slides get their reviewer's percentages.

A tumor's outline does not say which of its cells are epithelium, so a fit alone cannot mend missed glands.
"""

from typing import Any

import numpy as np

from wsi_engine.models.encoder import EncoderModel
from wsi_engine.models.file import AnyModel
from wsi_engine.models.network import NetworkModel
from wsi_engine.training.fields import Example
from wsi_engine.training.scoring import score_example

SHIFTS = sorted((step / 4 for step in range(-4, 7)), key=abs)  # of equally good ones, the smallest is taken
MOST_TILES = 400


def shifted(model: AnyModel) -> list[Any]:
    """Return a model with each of SHIFTS added to its log-odds of epithelium and of cancer, if it has a head."""
    if not isinstance(model, NetworkModel | EncoderModel):
        return [model]
    step = np.zeros_like(model.head)
    step[:2, -1] = model.head[:2, :-1].any(axis=1)
    return [model.adjusted(model.settings, model.head + shift * step) for shift in SHIFTS]


def tumor_areas(example: Example, present: Any, *taught: AnyModel) -> list[float]:
    """Return a tile's tissue, and its tumor by the review, the present model, and each shift of each taught one."""
    features, models = example.features(present), [present, *(each for model in taught for each in shifted(model))]
    before, *after = (score_example(example, each, features=features).areas for each in models)
    return [*before, *(each[2] for each in after)]


def as_percents(areas: np.ndarray, taught: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn each slide's summed `tumor_areas` into its percentages. The last have the axes slide, model and shift."""
    percents = 100 * areas[:, 1:] / np.maximum(areas[:, :1], 1)
    return percents[:, 0], percents[:, 1], percents[:, 2:].reshape(len(areas), taught, -1)


def best_shift(found: np.ndarray, reviewed: np.ndarray) -> int:
    """Return the place in SHIFTS with the least error. `found` has the axes slide and shift."""
    return int(abs(found - reviewed[:, None]).sum(axis=0).argmin())
