"""The trainer that a model and some settings call for."""

from collections.abc import Callable, Mapping
from typing import Any

from wsi_engine.common.validation import Settings, checked
from wsi_engine.models.file import StoredModel, load_model, load_tissue_model
from wsi_engine.settings import CalculusSettings, NetworkSettings, TextureSettings
from wsi_engine.training.adapt import HeadTrainer
from wsi_engine.training.calculi.trainer import CalculusTrainer
from wsi_engine.training.foreign.sources import train_extra
from wsi_engine.training.recipe import Recipe
from wsi_engine.training.texture import TextureTrainer
from wsi_engine.training.tissue import ImportedTrainer
from wsi_engine.training.trainer import Trainer


def _network(base: StoredModel, given: dict[str, Any]) -> Trainer:
    return HeadTrainer(base.model, _changed(NetworkSettings, base, given), base.provenance)


def _texture(base: StoredModel, given: dict[str, Any]) -> Trainer:
    return TextureTrainer(_changed(TextureSettings, base, given), base.model.svm)


def _calculi(base: StoredModel, given: dict[str, Any]) -> Trainer:
    tissue = load_tissue_model(given.pop("tissue_model", None)).model
    return CalculusTrainer(_changed(CalculusSettings, base, given), tissue)


TRAINERS: dict[str, Callable[[StoredModel, dict[str, Any]], Trainer]] = {
    "network": _network,
    "encoder": _network,
    "imported": lambda base, _: ImportedTrainer(base.model.layout.memory_mb),
    "texture": _texture,
    "calculi": _calculi,
}


def trainer_for(base: StoredModel, given: Mapping[str, Any]) -> Trainer:
    """Return a trainer that starts from a model and its settings, of which some are `given` anew."""
    return TRAINERS[base.model.kind](base, dict(given))


def full_trainer(recipe: Recipe, given: Mapping[str, Any]) -> Trainer:
    """Return a trainer of a whole network."""
    with train_extra("Full training"):
        from wsi_engine.training.network.fit import NetworkTrainer
    return NetworkTrainer(
        recipe.model_copy(update={"model": checked(NetworkSettings, dict(recipe.model) | dict(given))})
    )


def encoder_trainer(source: str, mpp: float, given: Mapping[str, Any]) -> Trainer:
    """Return a trainer of heads on somebody else's encoder, which reads pixels of `mpp` µm."""
    with train_extra("--encoder"):
        from wsi_engine.training.foreign.encoders import load_encoder

        return trainer_for(load_model(load_encoder(source, mpp)), given)


def _changed(group: type[Settings], base: StoredModel, given: Mapping[str, Any]) -> Settings:
    own = {name: getattr(base.model.settings, name) for name in group.model_fields}
    return checked(group, own | dict(given), f"A setting of the {base.model.kind} model (see --model)")
