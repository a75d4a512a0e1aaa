"""Somebody else's image encoder, with a head that was fitted to a lab's annotations."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from wsi_engine.imaging.exposure import standardize
from wsi_engine.imaging.frames import LatticeBox
from wsi_engine.imaging.stains import Stain
from wsi_engine.models.base import FeatureMaps, Features, Grid, hash_of
from wsi_engine.models.heads import GRID, LATTICE_STEP, TISSUE_GRID, head_probabilities, head_reach, require_head
from wsi_engine.models.runtime import self_contained
from wsi_engine.models.windows import WindowModel, WindowNetwork, WindowShape
from wsi_engine.settings import NetworkSettings


class EncoderHeader(NetworkSettings):
    windows: WindowShape


class EncoderModel(WindowModel):
    """It sees standard glass and stain. Without weights for epithelium, all tissue is benign or cancer."""

    kind = "encoder"

    def __init__(self, settings: EncoderHeader, onnx: bytes, head: np.ndarray) -> None:
        self.settings, self.network, self.head = settings, WindowNetwork(settings.windows, onnx), head
        cell, length = settings.windows.cell, head.shape[-1] - 1
        require_head(head, length)
        self.layout = settings.windows.layout(
            grids={GRID: Grid(cell, length, "float16"), TISSUE_GRID: Grid(cell, 1, "uint8")},
            reach=head_reach(settings, head, cell),
            lattice_step=LATTICE_STEP,
            has_glands=bool(head[0, :-1].any()),
            has_patterns=len(head) > 2,
        )

    @classmethod
    def from_parts(cls, settings: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> "EncoderModel":
        return cls(EncoderHeader.model_validate(settings), self_contained(arrays["onnx"]), arrays["head"])

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"onnx": np.frombuffer(self.network.onnx, np.uint8), "head": self.head}

    @cached_property
    def extractor(self) -> str:
        return hash_of(self.network.onnx, repr((self.settings.windows, self.layout.has_glands)).encode())

    def adjusted(self, settings: NetworkSettings, head: np.ndarray) -> "EncoderModel":
        changes = settings.model_dump(include=set(NetworkSettings.model_fields))
        return EncoderModel(self.settings.model_copy(update=changes), self.network.onnx, head)

    def extract_features(self, rgba: np.ndarray, stain: Stain) -> Features:
        foreground, (cell, length, _) = self.find_foreground(rgba, stain.exposure), self.layout.grids[GRID]
        descriptors = self.describe(standardize(rgba, stain.exposure), foreground, length, lambda output: output)
        shares = foreground.reshape(len(descriptors), cell, -1, cell).mean(axis=(1, 3), dtype=np.float32)
        return Features(foreground, {GRID: descriptors, TISSUE_GRID: np.ceil(255 * shares)[..., None].astype(np.uint8)})

    def predict_probabilities(self, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
        return head_probabilities(self.head, self.settings, self.layout, descriptors, points)
