"""What training needs of each kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from distributed import Client

from wsi_engine.models.base import WORKER_MB
from wsi_engine.models.file import AnyModel, Provenance, StoredModel
from wsi_engine.training.dataset import Dataset


class Drawn(NamedTuple):
    """What one image, or one tile of a slide, gives to training."""

    group: str
    identity: str
    samples: Any


class Trainer(ABC):
    """Fits and evaluates one kind of model."""

    inherited = Provenance()  # the data that shaped what the trainer starts from
    memory_mb = WORKER_MB  # that a worker needs
    evaluates_by_folds = False  # even when no folds are asked for

    @abstractmethod
    def train(self, client: Client, datasets: Sequence[Dataset]) -> tuple[AnyModel, Provenance]:
        """Read the labelled data on the workers, and fit a model to it."""

    @abstractmethod
    def fit(self, samples: Sequence[Any]) -> tuple[AnyModel, dict[str, float]]:
        """Return the model for the samples of some `Drawn`, and figures about the fit."""

    @abstractmethod
    def evaluate(self, client: Client, datasets: Sequence[Dataset], stored: StoredModel, folds: int | None) -> Any:
        """Score the stored model, or with `folds` this way of training, by grouped cross-validation."""

    def fit_drawn(self, drawn: Sequence[Drawn]) -> tuple[AnyModel, Provenance]:
        model, figures = self.fit([item.samples for item in drawn])
        identities = {*self.inherited.training_data, *(item.identity for item in drawn)}
        return model, Provenance(
            training_data=sorted(identities), figures=figures | {"images": len({item.identity for item in drawn})}
        )
