"""The `network` model: a small network draws the glands, a judge describes them too, and a linear head scores both."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np

from wsi_engine.imaging import background, pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import Exposure, bright_pixels, standardize
from wsi_engine.imaging.frames import LatticeBox
from wsi_engine.imaging.stains import Stain, bright_mask
from wsi_engine.models.base import MPP, FeatureMaps, Features, Grid, Layout, hash_of
from wsi_engine.models.heads import GRID, LATTICE_STEP, TISSUE_GRID, head_probabilities, head_reach, require_head
from wsi_engine.models.network_parts import (
    CELL,
    PACKED,
    STEM_STRIDE,
    STRIDE,
    GlandPart,
    GlandShape,
    JudgePart,
    JudgeShape,
    network_input,
)
from wsi_engine.models.runtime import self_contained
from wsi_engine.settings import NetworkSettings

BLOCK = 4800  # pixels; about so many are described at once


class NetworkHeader(NetworkSettings):
    """The settings, and what the networks say of themselves. The defaults are those of model format 1."""

    exposure: Literal["scanned", "standard"] = "scanned"  # the colors that the networks were trained on
    glands: GlandShape = GlandShape()
    judge: JudgeShape | None = None


class NetworkModel:
    """Each row of `head` has the weights for the gland network's descriptors first, and then those for the judge's."""

    kind = "network"

    def __init__(self, settings: NetworkHeader, arrays: Mapping[str, np.ndarray]) -> None:
        self.settings, self.arrays, self.head = settings, dict(arrays), arrays["head"]
        self.glands, self.judge = GlandPart(settings.glands, self_contained(arrays["onnx"])), None
        length, alignment = settings.glands.descriptors, STRIDE
        if settings.judge:
            self.judge = JudgePart(
                settings.judge, self_contained(arrays["judge.onnx"]), arrays["gate"], arrays["stroma"]
            )
            require_head(self.judge.gate, length)
            if (self.judge.stroma.shape, self.judge.stroma.dtype) != ((settings.judge.descriptors,), np.uint8):
                raise ValueError("its stroma does not fit its descriptors")
            length, alignment = length + settings.judge.descriptors, settings.judge.window
        require_head(self.head, length)
        self.layout = Layout(
            mpp=MPP,
            grids={GRID: Grid(CELL, length, "uint8"), TISSUE_GRID: Grid(CELL, 1, "uint8")},
            alignment=alignment,
            block_size=BLOCK // (2 * alignment) * 2 * alignment,
            context=settings.glands.context,
            overhang=0,
            reach=head_reach(settings, self.head, CELL),
            lattice_step=LATTICE_STEP,
            has_patterns=len(self.head) > 2,
        )

    def __reduce__(self) -> tuple[object, ...]:
        return NetworkModel, (self.settings, self.arrays)  # the networks travel once, not as arrays and as bytes

    @classmethod
    def from_parts(cls, settings: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> "NetworkModel":
        return cls(NetworkHeader.model_validate(settings), arrays)

    @cached_property
    def extractor(self) -> str:
        """A hash of all that decides its descriptors."""
        shapes = self.settings.model_dump_json(exclude=set(NetworkSettings.model_fields)).encode()
        return hash_of(shapes, *(array.tobytes() for name, array in sorted(self.arrays.items()) if name != "head"))

    def adjusted(self, settings: NetworkSettings, head: np.ndarray | None = None) -> "NetworkModel":
        """Return the same networks with other settings, and perhaps another head."""
        changed = self.settings.model_copy(
            update={name: getattr(settings, name) for name in NetworkSettings.model_fields}
        )
        return NetworkModel(changed, self.arrays | {"head": self.head if head is None else head})

    def without_judge(self) -> "NetworkModel":
        """Return the gland network alone, with its own head."""
        arrays = {"onnx": self.arrays["onnx"], "head": self.judge.gate if self.judge else self.head}
        return NetworkModel(self.settings.model_copy(update={"judge": None}), arrays)

    def extract_features(self, rgba: np.ndarray, stain: Stain) -> Features:
        box = Box.of_shape(rgba.shape).grow(-self.layout.context)
        near = box.grow(background.REACH)
        if self.settings.exposure == "standard":
            packed, bright = _standard_input(rgba, near, stain.exposure)
        else:
            packed, bright = network_input(np.ascontiguousarray(pixels.as_words(rgba))), bright_mask(rgba, near, stain)
        foreground = background.foreground_mask(bright)
        rows = foreground.view(np.uint8).reshape(-1, CELL, box.width).sum(axis=1, dtype=np.uint8)
        tissue = rows.reshape(len(rows), -1, CELL).sum(axis=2, dtype=np.uint8, keepdims=True)
        del rgba, bright
        descriptors = self.glands.extract_features(packed)
        if self.judge:
            judged = self.judge.extract_features(packed[box.cells(PACKED).slices], descriptors, tissue[..., 0] > 0)
            descriptors = np.concatenate([descriptors, judged], axis=2)
        return Features(foreground, {GRID: descriptors, TISSUE_GRID: tissue})

    def predict_probabilities(self, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
        return head_probabilities(self.head, self.settings, self.layout, descriptors, points)


def _standard_input(rgba: np.ndarray, near: Box, exposure: Exposure) -> tuple[np.ndarray, np.ndarray]:
    """Return the `network_input` of the standard image, and the bright pixels of a box in it.

    It is made strip by strip, which stays in the processor's cache.
    """
    packed = np.empty((*Box.of_shape(rgba.shape).cells(PACKED).shape, 4 * STEM_STRIDE**2), np.uint8)
    bright = np.empty((len(rgba), near.width), bool)
    for top in range(0, len(rgba), STRIDE):
        strip = standardize(rgba[top : top + STRIDE], exposure)
        packed[top // PACKED : (top + STRIDE) // PACKED] = network_input(pixels.as_words(strip))
        bright[top : top + STRIDE] = bright_pixels(strip, near._replace(top=0, bottom=STRIDE))
    return packed, bright[near.top : near.bottom]
