"""Somebody else's patch classifier or segmentation network."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.imaging.frames import LatticeBox
from wsi_engine.imaging.interpolation import interpolate, linear_taps
from wsi_engine.imaging.stains import Stain
from wsi_engine.models.base import FeatureMaps, Features, Grid, sigmoid
from wsi_engine.models.runtime import self_contained
from wsi_engine.models.windows import WindowModel, WindowNetwork, WindowShape

GRID, PARTS = "classes", ("onnx", "own steps")
PATCH_LATTICE_STEP, SEGMENTATION_CELL = 16, 8

Meaning = Literal["stroma", "benign", "cancer", "pattern 3", "pattern 4 or 5", "other"]
CANCERS: tuple[Meaning, ...] = "cancer", "pattern 3", "pattern 4 or 5"


class ImportedHeader(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    task: Literal["patches", "segmentation"]
    outputs: Literal["logits", "probabilities"]
    class_names: list[str]
    meanings: list[Meaning] = Field(min_length=1)  # of each output
    windows: WindowShape
    weights_size: int = 0  # the bytes of its ONNX that come before the steps, if those were rewritten


class ImportedModel(WindowModel):
    """It sees the scan's own colors. Unless it draws stroma and benign glands apart, all but cancer is benign."""

    kind = "imported"
    extractor = ""

    def __init__(self, settings: ImportedHeader, onnx: bytes, own_steps: bytes = b"") -> None:
        for_gpu = (settings.weights_size, own_steps) if own_steps else None
        self.settings, self.network = settings, WindowNetwork(settings.windows, onnx, for_gpu)
        present, is_dense = set(settings.meanings), settings.task == "segmentation"
        self.layout = settings.windows.layout(
            grids={GRID: Grid(settings.windows.cell, 4, "float16")},
            reach=2 * settings.windows.cell,
            lattice_step=SEGMENTATION_CELL if is_dense else PATCH_LATTICE_STEP,
            keeps_glass=True,
            has_glands=is_dense and present >= {"stroma", "benign"},
            has_patterns=present >= set(CANCERS[1:]) and "cancer" not in present,
        )
        # A single output is that of cancer, and the rest of 1 is added as a second.
        meanings = np.array(settings.meanings + ["other"] * (len(settings.meanings) == 1))
        is_cancer = np.isin(meanings, CANCERS)
        is_benign = meanings == "benign" if self.layout.has_glands else ~is_cancer
        self.sums = np.array([~is_benign & ~is_cancer, is_benign, is_cancer, meanings == CANCERS[2]], np.float32)

    @classmethod
    def from_parts(cls, settings: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> "ImportedModel":
        return cls(ImportedHeader.model_validate(settings), *(self_contained(arrays[name]) for name in PARTS))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        contents = self.network.onnx, self.network.for_gpu[1] if self.network.for_gpu else b""
        return {name: np.frombuffer(content, np.uint8) for name, content in zip(PARTS, contents, strict=True)}

    def extract_features(self, rgba: np.ndarray, stain: Stain) -> Features:
        foreground = self.find_foreground(rgba, stain.exposure)
        return Features(foreground, {GRID: self.describe(rgba, foreground, len(self.sums), self._classes)})

    def _classes(self, output: np.ndarray) -> np.ndarray:
        """Return the probabilities of stroma, benign, cancer, and pattern 4 or 5 on the cells of one window."""
        shape, output = self.settings.windows, output if output.ndim == 3 else output.reshape(-1, 1, 1)
        if self.settings.outputs == "logits":
            odds = np.exp(output - output.max(axis=0))
            output = sigmoid(output) if len(output) == 1 else odds / odds.sum(axis=0)
        planes = np.einsum(
            "ck,kyx->cyx", self.sums, np.concatenate([output, 1 - output]) if len(output) == 1 else output
        )
        inset = shape.margin / (shape.stride + 2 * shape.margin)
        core = np.multiply([inset, inset, 1 - inset, 1 - inset], planes.shape[:0:-1] * 2).tolist()
        images = (Image.fromarray(plane).resize((shape.cells,) * 2, Image.Resampling.BOX, core) for plane in planes)
        return np.stack(list(map(np.asarray, images)))

    def predict_probabilities(self, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
        """A point has the probabilities of its patch, or those between the cells of a segmentation."""
        cell, taps = self.settings.windows.cell, []
        cells = descriptors.image.cells(cell)
        for ends, count in ((points[1::2], cells.bottom), (points[::2], cells.right)):
            places = np.arange(*ends) * self.layout.lattice_step
            positions = places // cell if self.settings.task == "patches" else (places + 0.5) / cell - 0.5
            taps.append(linear_taps(positions, count - 1))
        box = points.times(self.layout.lattice_step).grow(self.layout.reach).cells(cell).clip(cells)
        classes = interpolate(descriptors.grid(GRID, box), taps[0], taps[1], box.top, box.left)
        classes[..., 3] /= np.maximum(classes[..., 2], 1e-9)
        return classes[..., : 3 + self.layout.has_patterns].clip(0, 1)
