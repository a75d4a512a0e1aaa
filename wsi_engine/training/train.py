"""Training a model, from folders of labelled data to a model file."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from distributed import Client

from wsi_engine.common.errors import InputError
from wsi_engine.common.validation import checked
from wsi_engine.engine.cluster import connect, share
from wsi_engine.imaging.stains import Stain
from wsi_engine.models.calculi import CalculusModel, CalculusSettings
from wsi_engine.models.file import (
    AnyModel,
    Provenance,
    StoredModel,
    TissueModel,
    load_model,
    load_tissue_model,
    require_replaceable,
    save_model,
)
from wsi_engine.models.network import NetworkModel, NetworkSettings
from wsi_engine.models.texture_descriptors import TextureSettings
from wsi_engine.training.adapt import HeadTrainer
from wsi_engine.training.calculi import CalculusTrainer, Samples, fit_calculi
from wsi_engine.training.calculus_samples import labelled_candidates
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.discovery import find_fields, map_examples
from wsi_engine.training.fields import Example, Field
from wsi_engine.training.recipe import JudgeRecipe, Recipe, read_recipe
from wsi_engine.training.texture import TextureTrainer

Inputs = str | Path | Iterable[str | Path]


class Trainer(Protocol):
    @property
    def mpp(self) -> float: ...

    @property
    def inherited(self) -> Provenance:
        """The data that shaped what the trainer starts from."""

    def sample(self, example: Example, fields: int) -> Any:
        """What one field gives to training. It runs on a worker, and `fields` bounds each one's share of memory."""

    def fit(self, samples: Sequence[Any]) -> tuple[TissueModel, dict[str, float]]:
        """The model, and figures about the fit."""


class Drawn(NamedTuple):
    group: str
    identity: str
    stain: Stain
    lone_patch_of: Path | None  # its folder, if it is a patch whose slide is unknown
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
) -> StoredModel[AnyModel]:
    """Fit a model to annotated slides, image and mask pairs, or labelled patches, and write it to `out`.

    `options` say how to read the data (mpp, classes, annotations, frame, fill_stroma), or are the model's settings.
    """
    datasets, trainer = prepare(inputs, model, options)
    require_replaceable(Path(out))
    with connect(client, workers=workers, scheduler=scheduler) as cluster:
        fitted, provenance = _fit(cluster, datasets, trainer)
    save_model(Path(out), fitted, provenance)
    return load_model(Path(out))


def _fit(client: Client, datasets: list[Dataset], trainer: Trainer | CalculusTrainer) -> tuple[AnyModel, Provenance]:
    if isinstance(trainer, CalculusTrainer):
        images = labelled_candidates(client, datasets, trainer.tissue)
        samples = Samples.of(images)
        is_calculus = samples.is_calculus
        counts: dict[str, float] = {"calculi": int(is_calculus.sum()), "other_candidates": int((~is_calculus).sum())}
        identities = {image.identity for image in images}
        calculi = fit_calculi(samples, trainer.settings)
        counts |= calculi.limits._asdict() if calculi.limits else {}
        return calculi, Provenance(training_data=sorted(identities), figures=counts)
    drawn = draw_samples(client, trainer, find_fields(client, datasets, trainer.mpp))
    fitted, figures = trainer.fit([item.samples for item in drawn])
    identities = {*trainer.inherited.training_data, *(item.identity for item in drawn)}
    stains = {*trainer.inherited.stains, *typical_stains(drawn)}
    return fitted, Provenance(training_data=sorted(identities), figures=figures, stains=sorted(stains))


def prepare(
    inputs: Inputs, model: str | Path | None, options: Mapping[str, Any]
) -> tuple[list[Dataset], Trainer | CalculusTrainer]:
    """The data, and the trainer that the model and the options call for."""
    reading = {name: value for name, value in options.items() if name in Dataset.model_fields}
    settings = training_options(options)
    paths = [inputs] if isinstance(inputs, str | Path) else inputs
    datasets = [checked(Dataset, {**reading, "path": path}) for path in paths]
    full, recipe_path = settings.pop("full", False), settings.pop("recipe", None)
    if full or recipe_path:
        if model not in (None, NetworkModel.kind):
            raise InputError("--full and --recipe train a network from the start. Leave out --model.")
        recipe = read_recipe(Path(recipe_path)) if recipe_path else Recipe(judge=JudgeRecipe())
        return _prepare_full(datasets, recipe, settings)
    base, provenance, _ = load_model(model)
    source = f"A setting of the {base.kind} model (see --model)"
    if isinstance(base, NetworkModel):
        settings = base.settings.model_dump(include=set(NetworkSettings.model_fields)) | settings
        return datasets, HeadTrainer(base, checked(NetworkSettings, settings, source), provenance)
    settings = base.settings.model_dump() | settings
    if isinstance(base, CalculusModel):
        tissue = load_tissue_model(settings.pop("tissue_model", None)).model
        return datasets, CalculusTrainer(checked(CalculusSettings, settings, source), tissue)
    return datasets, TextureTrainer(checked(TextureSettings, settings, source), base.svm)


def training_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in Dataset.model_fields and value is not None}


def _prepare_full(datasets: list[Dataset], recipe: Recipe, settings: dict[str, Any]) -> tuple[list[Dataset], Trainer]:
    try:
        from wsi_engine.training.network.fit import NetworkTrainer
    except ModuleNotFoundError as error:
        raise InputError(f"Full training needs {error.name}. In the checkout, run: pip install '.[train]'") from error
    if recipe.data:
        datasets = [
            each.model_copy(update={"path": root.path / each.path}) for root in datasets for each in recipe.data
        ]
    model = checked(NetworkSettings, recipe.model.model_dump() | settings)
    return datasets, NetworkTrainer(recipe.model_copy(update={"model": model}))


def draw_samples(client: Client, trainer: Trainer, fields: Sequence[Field]) -> list[Drawn]:
    return map_examples(client, _draw, fields, trainer.mpp, share(client, trainer), len(fields))


def _draw(example: Example, trainer: Trainer, fields: int) -> Drawn:
    is_lone_patch = example.is_patch and example.group.endswith(f"/{Path(example.name).stem}")
    folder = example.dataset.path if is_lone_patch else None
    return Drawn(example.group, example.identity, example.stain, folder, trainer.sample(example, fields))


def typical_stains(drawn: Sequence[Drawn]) -> set[Stain]:
    """The stain of each slide or group, and the most typical of each folder of lone patches.

    Among thousands of patches some are all ink or blood, and would make any color familiar.
    """
    stains = {item.stain for item in drawn if not item.lone_patch_of}
    for folder in {item.lone_patch_of for item in drawn} - {None}:
        patches = [item.stain for item in drawn if item.lone_patch_of == folder]
        middle = np.median([stain.mean for stain in patches], axis=0)
        stains.add(min(patches, key=lambda stain: math.dist(stain.mean, middle)))
    return stains
