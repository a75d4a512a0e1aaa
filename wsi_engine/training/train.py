"""Training a model, from folders of labelled data to a model file."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from distributed import Client

from wsi_engine import __version__
from wsi_engine.engine.cluster import connect, share
from wsi_engine.models.file import (
    AnyModel,
    Provenance,
    StoredModel,
    load_model,
    require_replaceable,
    save_model,
)
from wsi_engine.models.texture_descriptors import TextureSettings
from wsi_engine.settings import checked
from wsi_engine.training.datasets import Dataset, find_fields, map_examples
from wsi_engine.training.fields import Example, Field
from wsi_engine.training.texture import TextureTrainer

Inputs = str | Path | Iterable[str | Path]


class Trainer(Protocol):
    @property
    def mpp(self) -> float: ...

    @property
    def inherited_data(self) -> list[str]:
        """Hashes of the data that shaped what the trainer starts from."""

    def sample(self, example: Example, fields: int) -> Any:
        """What one field gives to training. It runs on a worker, and `fields` bounds each one's share of memory."""

    def fit(self, samples: Sequence[Any]) -> tuple[AnyModel, dict[str, float]]:
        """The model, and figures about the fit."""


class Drawn(NamedTuple):
    group: str
    identity: str
    samples: Any


def train(
    inputs: Inputs,
    out: str | Path,
    *,
    model: str | Path | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> StoredModel:
    """Fit a model to annotated slides, image and mask pairs, or labelled patches, and write it to `out`.

    `options` say how to read the data (mpp, classes, annotations, frame, fill_stroma), or are the model's settings.
    """
    datasets, trainer = prepare(inputs, model, options)
    require_replaceable(Path(out))
    with connect(client, workers=workers, scheduler=scheduler) as cluster:
        drawn = draw_samples(cluster, trainer, find_fields(cluster, datasets, trainer.mpp))
    fitted, figures = trainer.fit([item.samples for item in drawn])
    identities = sorted({item.identity for item in drawn} | set(trainer.inherited_data))
    save_model(Path(out), fitted, Provenance(version=__version__, training_data=identities, figures=figures))
    return load_model(Path(out))


def prepare(inputs: Inputs, model: str | Path | None, options: Mapping[str, Any]) -> tuple[list[Dataset], Trainer]:
    settings = {
        name: value for name, value in options.items() if name not in Dataset.model_fields and value is not None
    }
    reading = {name: value for name, value in options.items() if name in Dataset.model_fields}
    paths = [inputs] if isinstance(inputs, str | Path) else inputs
    datasets = [checked(Dataset, {**reading, "path": path}) for path in paths]
    base = load_model(model).model
    return datasets, TextureTrainer(checked(TextureSettings, base.settings.model_dump() | settings), base.svm)


def draw_samples(client: Client, trainer: Trainer, fields: Sequence[Field]) -> list[Drawn]:
    return map_examples(client, _draw, fields, trainer.mpp, share(client, trainer), len(fields))


def _draw(example: Example, trainer: Trainer, fields: int) -> Drawn:
    return Drawn(example.group, example.identity, trainer.sample(example, fields))
