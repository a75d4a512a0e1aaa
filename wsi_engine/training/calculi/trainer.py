"""The trainer of the `calculi` model."""

from collections.abc import Sequence
from dataclasses import dataclass

from distributed import Client

from wsi_engine.models.base import Model
from wsi_engine.models.calculi import CalculusModel
from wsi_engine.models.file import AnyModel, Provenance, StoredModel
from wsi_engine.settings import CalculusSettings
from wsi_engine.training.calculi.evaluation import CalculusEvaluation, evaluate_calculi
from wsi_engine.training.calculi.fit import Samples, fit_calculi
from wsi_engine.training.calculi.samples import Labelled, labelled_candidates
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.trainer import Drawn, Trainer


@dataclass
class CalculusTrainer(Trainer):
    settings: CalculusSettings
    tissue: Model  # maps the glands
    evaluates_by_folds = True

    def train(self, client: Client, datasets: Sequence[Dataset]) -> tuple[AnyModel, Provenance]:
        images = labelled_candidates(client, datasets, self.tissue)
        return self.fit_drawn([Drawn(image.group, image.identity, image) for image in images])

    def fit(self, samples: Sequence[Labelled]) -> tuple[CalculusModel, dict[str, float]]:
        candidates = Samples.of(samples)
        model, calculi = fit_calculi(candidates, self.settings), int(candidates.is_calculus.sum())
        counts = {"calculi": calculi, "other_candidates": len(candidates.groups) - calculi}
        return model, counts | (model.limits._asdict() if model.limits else {})

    def evaluate(
        self, client: Client, datasets: Sequence[Dataset], stored: StoredModel, folds: int | None
    ) -> CalculusEvaluation:
        images = list(labelled_candidates(client, datasets, self.tissue))
        return evaluate_calculi(images, stored.model, stored.provenance.training_data, self.settings, folds)
