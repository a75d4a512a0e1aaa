"""The config.json that describes somebody else's network. It is WSInfer's, with one optional key more."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from wsi_engine.common.errors import InputError
from wsi_engine.common.validation import checked
from wsi_engine.models.windows import COARSEST_MPP, FINEST_MPP, LONGEST_SPAN_UM, SHORTEST_SPAN_UM

CONFIG = "config.json"


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Size(_Strict):
    size: PositiveInt | Annotated[list[PositiveInt], Field(min_length=1, max_length=2)]
    antialias: Literal[True] | None = None


class _Moments(_Strict):
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class Resize(_Strict):
    name: Literal["Resize"]
    arguments: _Size


class ToTensor(_Strict):
    name: Literal["ToTensor"]
    arguments: _Strict | None = None


class Normalize(_Strict):
    name: Literal["Normalize"]
    arguments: _Moments


class Config(BaseModel):
    spec_version: Literal["1.0"] = "1.0"
    architecture: str = ""  # a name in timm
    num_classes: PositiveInt
    class_names: list[str]
    patch_size_pixels: PositiveInt
    spacing_um_px: float = Field(ge=FINEST_MPP, le=COARSEST_MPP)
    transform: list[Annotated[Resize | ToTensor | Normalize, Field(discriminator="name")]]
    outputs: Literal["logits", "probabilities"] | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if len(set(self.class_names)) != self.num_classes or len(self.class_names) != self.num_classes:
            raise ValueError(f"class_names, which must hold num_classes ({self.num_classes}) different names")
        if not SHORTEST_SPAN_UM <= self.patch_size_pixels * self.spacing_um_px <= LONGEST_SPAN_UM:
            raise ValueError(f"patch_size_pixels: a patch must span {SHORTEST_SPAN_UM} to {LONGEST_SPAN_UM} µm")
        if any(np.ptp(step.arguments.size) for step in self.transform if isinstance(step, Resize)):
            raise ValueError("transform: the size must be square")
        if [step.name for step in self.transform if step.name != "Resize"] not in (
            ["ToTensor"],
            ["ToTensor", "Normalize"],
            [],
        ):
            raise ValueError("transform: it may scale the levels once, and then normalize them once")
        return self

    @property
    def input_size(self) -> int:
        sizes = [int(np.max(step.arguments.size)) for step in self.transform if isinstance(step, Resize)]
        return sizes[-1] if sizes else self.patch_size_pixels

    @property
    def moments(self) -> np.ndarray:
        """What is taken off the levels, and what they are then divided by: shape (2, 3)."""
        moments = [step.arguments for step in self.transform if isinstance(step, Normalize)]
        scale = 255 if any(isinstance(step, ToTensor) for step in self.transform) else 1
        return scale * np.array([moments[0].mean, moments[0].std] if moments else [(0, 0, 0), (1, 1, 1)], float)


def read_json(path: Path) -> dict:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a config ({error}). Write it as one JSON object.") from error


def read_config(path: Path) -> Config:
    return checked(Config, read_json(path), str(path))
