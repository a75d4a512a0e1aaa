"""The part of training and evaluation that all tissue models share: they learn from fields of labelled pixels."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from distributed import Client

from wsi_engine.common.errors import InputError
from wsi_engine.engine.cluster import broadcast
from wsi_engine.models.base import MPP
from wsi_engine.models.file import AnyModel, Provenance, StoredModel
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.discovery import find_fields, map_examples
from wsi_engine.training.evaluation import Evaluation, sum_up
from wsi_engine.training.fields import Example, Field
from wsi_engine.training.folds import split_fields
from wsi_engine.training.scoring import Score, score_example
from wsi_engine.training.trainer import Drawn, Trainer

MOST_PICTURES = 39


class TissueTrainer(Trainer):
    @abstractmethod
    def sample(self, example: Example, fields: int) -> Any:
        """Take what one field gives to training. It runs on a worker; the number of `fields` bounds its memory."""

    def calibrated(self, client: Client, model: Any, fields: Sequence[Field]) -> AnyModel:
        """Return a fitted model, set to the percentages of any reviewed slides among the fields if it can be."""
        return model

    def train(self, client: Client, datasets: Sequence[Dataset]) -> tuple[AnyModel, Provenance]:
        fields = find_fields(client, datasets, MPP)
        model, provenance = self.fit_drawn(self.draw_fields(client, fields))
        return self.calibrated(client, model, fields), provenance

    def evaluate(
        self,
        client: Client,
        datasets: Sequence[Dataset],
        stored: StoredModel,
        folds: int | None,
        pictured: Collection[str] | None = None,
    ) -> Evaluation:
        fields = find_fields(client, datasets, MPP)

        def score(model: object, tested: Sequence[Field]) -> list[Score]:
            """Score some fields, and then the worst of them, or those that are named, once more with pictures."""
            shared = broadcast(client, model)
            scores: list[Score] = map_examples(client, score_example, tested, MPP, shared)
            worst = sorted(range(len(scores)), key=lambda index: -scores[index].error)[
                : MOST_PICTURES // (folds or 1) + 1
            ]
            chosen = (
                worst if pictured is None else [index for index, each in enumerate(scores) if each.name in pictured]
            )
            again = map_examples(client, score_example, [tested[index] for index in chosen], MPP, shared, True)
            for index, with_pictures in zip(chosen, again, strict=True):
                scores[index] = with_pictures
            return scores

        if folds is None:
            return sum_up(score(stored.model, fields), set(stored.provenance.training_data), [])
        splits, drawn, scores = split_fields(client, fields, MPP, folds), self.draw_fields(client, fields), []
        for held_out in splits:
            try:
                model, _ = self.fit([item.samples for item in drawn if item.group not in held_out])
            except InputError as error:
                raise InputError(f"Without the groups {', '.join(sorted(held_out))}: {error}") from error
            model = self.calibrated(client, model, [field for field in fields if field.group not in held_out])
            scores += score(model, [field for field in fields if field.group in held_out])
        return sum_up(scores, set(self.inherited.training_data), splits)

    def draw_fields(self, client: Client, fields: Sequence[Field]) -> list[Drawn]:
        return map_examples(client, _draw, fields, MPP, broadcast(client, self), len(fields))


@dataclass
class ImportedTrainer(TissueTrainer):
    """An imported model can be evaluated, and no more."""

    memory_mb: int

    def sample(self, *_: Any) -> NoReturn:
        raise InputError("An imported model cannot be trained. Fit heads on its encoder with --encoder instead.")

    train = fit = sample  # type: ignore[assignment]


def _draw(example: Example, trainer: TissueTrainer, fields: int) -> Drawn:
    return Drawn(example.group, example.identity, trainer.sample(example, fields))
