"""How to train the whole network. A TOML file can give every setting, and the data."""

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.common.errors import InputError
from wsi_engine.common.validation import checked
from wsi_engine.settings import NetworkSettings
from wsi_engine.training.dataset import Dataset


class JudgeRecipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    pretrained: str = "facebook/dinov2-small"  # weights of that shape on Hugging Face
    layers: int = Field(default=8, ge=1, le=12)  # how many of its first layers are kept
    token_um: Literal[12, 24, 30] = 24  # a whole number of cells, and a whole number of them a window
    encoder_rate: float = Field(default=5e-5, gt=0)
    epithelium_weight: float = Field(default=0.5, ge=0, le=1)  # of its logit against the gland network's
    cancer_weight: float = Field(default=0.6, ge=0, le=1)
    pattern_batches: int = Field(default=150, ge=1)  # of graded crops, which its head for the pattern is fitted to


class Recipe(BaseModel):
    """Its own settings are the gland network's. The judge learns from the same batches."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    pretrained: str = "timm/resnet18.tv_in1k"  # ResNet-18 weights on Hugging Face
    steps: int = Field(default=800, ge=20)
    batch: int = Field(default=12, ge=2)
    encoder_rate: float = Field(default=1e-4, gt=0)
    decoder_rate: float = Field(default=3e-3, gt=0)
    mining: float = Field(default=5, ge=0)  # how much more often tissue that passes for cancer is shown
    judge: JudgeRecipe | None = None
    model: NetworkSettings = NetworkSettings()
    data: list[Dataset] = []  # with paths below the folder that `train` is given

    def datasets(self, root: Path) -> list[Dataset]:
        return [each.model_copy(update={"path": root / each.path}) for each in self.data]


def read_recipe(path: Path) -> Recipe:
    try:
        return checked(Recipe, tomllib.loads(path.read_text("utf-8-sig")), str(path))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a recipe ({error}). Write it as TOML in UTF-8.") from error
