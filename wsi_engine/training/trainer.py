"""What training needs of each kind of model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from wsi_engine.imaging.stains import Stain
from wsi_engine.models.file import AnyModel, Provenance, StoredModel
from wsi_engine.training.dataset import Dataset


class Drawn(NamedTuple):
    """What one image, or one tile of a slide, gives to training."""

    group: str
    identity: str
    samples: Any
    stain: Stain | None = None
    lone_patch_of: Path | None = None  # its folder, if it is a patch whose slide is unknown


class Trainer(ABC):
    """Fits and evaluates one kind of model."""

    inherited = Provenance()  # the data that shaped what the trainer starts from
    evaluates_by_folds = False  # even when no folds are asked for

    @abstractmethod
    def draw(self, client: Client, datasets: Sequence[Dataset]) -> list[Drawn]:
        """Read the labelled data on the workers."""

    @abstractmethod
    def fit(self, samples: Sequence[Any]) -> tuple[AnyModel, dict[str, float]]:
        """Return the model for the samples of some `Drawn`, and figures about the fit."""

    @abstractmethod
    def evaluate(self, client: Client, datasets: Sequence[Dataset], stored: StoredModel, folds: int | None) -> Any:
        """Score the stored model, or with `folds` this way of training, by grouped cross-validation."""

    def train(self, client: Client, datasets: Sequence[Dataset]) -> tuple[AnyModel, Provenance]:
        drawn = self.draw(client, datasets)
        model, figures = self.fit([item.samples for item in drawn])
        identities = {*self.inherited.training_data, *(item.identity for item in drawn)}
        stains = {*self.inherited.stains, *typical_stains(drawn)}
        return model, Provenance(training_data=sorted(identities), figures=figures, stains=sorted(stains))


def typical_stains(drawn: Sequence[Drawn]) -> set[Stain]:
    """Return the stain of each slide or group, and the most typical of each folder of lone patches.

    Among thousands of patches some are all ink or blood, and would make any color familiar.
    """
    stains = {item.stain for item in drawn if item.stain and not item.lone_patch_of}
    for folder in {item.lone_patch_of for item in drawn} - {None}:
        patches = [item.stain for item in drawn if item.stain and item.lone_patch_of == folder]
        middle = np.median([stain.mean for stain in patches], axis=0)
        stains.add(min(patches, key=lambda stain: math.dist(stain.mean, middle)))
    return stains
