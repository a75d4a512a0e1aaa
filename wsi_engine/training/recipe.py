"""How to train the whole network. A TOML file can give every setting, and the data."""

import tomllib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.errors import InputError
from wsi_engine.models.network import NetworkSettings
from wsi_engine.settings import checked
from wsi_engine.training.dataset import Dataset


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    pretrained: str = "timm/resnet18.tv_in1k"  # ResNet-18 weights on Hugging Face
    steps: int = Field(default=800, ge=20)
    batch: int = Field(default=12, ge=2)
    encoder_rate: float = Field(default=1e-4, gt=0)
    decoder_rate: float = Field(default=3e-3, gt=0)
    model: NetworkSettings = NetworkSettings()
    data: list[Dataset] = []  # with paths below the folder that `train` is given


def read_recipe(path: Path) -> Recipe:
    try:
        return checked(Recipe, tomllib.loads(path.read_text("utf-8-sig")), str(path))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a recipe ({error}). Write it as TOML in UTF-8.") from error
