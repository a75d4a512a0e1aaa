"""The `network` model: a small network draws the glands, a judge describes them too, and a linear head scores both."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from wsi_engine.imaging import background, pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import bright_pixels, standardize
from wsi_engine.imaging.frames import LatticeBox
from wsi_engine.imaging.interpolation import Taps, gaussian_taps, interpolate, linear_taps, sum_taps
from wsi_engine.imaging.stains import Stain, bright_mask
from wsi_engine.models.base import FeatureMaps, Features, Grid, Layout, join_stages, sigmoid
from wsi_engine.models.network_parts import (
    CELL,
    MPP,
    PACKED,
    STRIDE,
    GlandPart,
    GlandShape,
    JudgePart,
    JudgeShape,
    apply_head,
    network_input,
)
from wsi_engine.models.runtime import self_contained
from wsi_engine.settings import NetworkSettings

GRID, TISSUE_GRID = "descriptors", "tissue_pixels"
BLOCK = 4800  # pixels; about so many are described at once
LATTICE_STEP = 16
FOCUS_UM, FOCUS_CELLS = 150.0, 4  # the SD of a gland's wider context, which is summed in squares of so many cells


class NetworkHeader(NetworkSettings):
    """The settings, and what the networks say of themselves. The defaults are those of model format 1."""

    exposure: Literal["scanned", "standard"] = "scanned"  # the colors that the networks were trained on
    glands: GlandShape = GlandShape()
    judge: JudgeShape | None = None


class NetworkModel:
    """`head` has a row for epithelium, one for cancer if epithelium, and perhaps one for pattern 4 or 5 if cancer.

    A row holds a weight for each descriptor of the gland network, then for each of the judge, then a bias.
    """

    kind = "network"

    def __init__(self, settings: NetworkHeader, arrays: Mapping[str, np.ndarray]) -> None:
        self.settings, self.arrays, self.head = settings, dict(arrays), arrays["head"]
        self.glands, self.judge = GlandPart(settings.glands, self_contained(arrays["onnx"])), None
        length, alignment, rows = settings.glands.descriptors, STRIDE, 2 + (len(self.head) > 2)
        if settings.judge:
            self.judge = JudgePart(
                settings.judge, self_contained(arrays["judge.onnx"]), arrays["gate"], arrays["stroma"]
            )
            _require_fit(self.judge.gate, (2 + (len(self.judge.gate) > 2), length + 1), np.float32)
            _require_fit(self.judge.stroma, (settings.judge.descriptors,), np.uint8)
            length, alignment = length + settings.judge.descriptors, settings.judge.window
        _require_fit(self.head, (rows, length + 1), np.float32)
        self.layout = Layout(
            mpp=MPP,
            grids={GRID: Grid(CELL, length, "uint8"), TISSUE_GRID: Grid(CELL, 1, "uint8")},
            alignment=alignment,
            block_size=BLOCK // (2 * alignment) * 2 * alignment,
            context=settings.glands.context,
            overhang=0,
            reach=round(2.5 * max(settings.smoothing_um, FOCUS_UM * (settings.focus_weight > 0)) / MPP) + 128,
            lattice_step=LATTICE_STEP,
        )

    def __reduce__(self) -> tuple[object, ...]:
        return NetworkModel, (self.settings, self.arrays)  # the networks travel once, not as arrays and as bytes

    @classmethod
    def from_parts(cls, settings: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> "NetworkModel":
        return cls(NetworkHeader.model_validate(settings), arrays)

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

    def without_patterns(self) -> "NetworkModel":
        heads = {name: self.arrays[name][:2] for name in ("head", "gate") if name in self.arrays}
        return NetworkModel(self.settings, self.arrays | heads)

    def extract_features(self, rgba: np.ndarray, stain: Stain) -> Features:
        box = Box.of_shape(rgba.shape).grow(-self.layout.context)
        near = box.grow(background.REACH)
        if self.settings.exposure == "standard":
            rgba = standardize(rgba, stain.exposure)
            bright = bright_pixels(rgba, near)
        else:
            bright = bright_mask(rgba, near, stain)
        foreground = ~background.background_mask(bright)[box.relative_to(near).slices]
        rows = foreground.view(np.uint8).reshape(-1, CELL, box.width).sum(axis=1, dtype=np.uint8)
        tissue = rows.reshape(len(rows), -1, CELL).sum(axis=2, dtype=np.uint8, keepdims=True)
        packed = network_input(np.ascontiguousarray(pixels.as_words(rgba)))
        del rgba, bright
        descriptors = self.glands.extract_features(packed)
        if self.judge:
            judged = self.judge.extract_features(packed[box.cells(PACKED).slices], descriptors, tissue[..., 0] > 0)
            descriptors = np.concatenate([descriptors, judged], axis=2)
        return Features(foreground, {GRID: descriptors, TISSUE_GRID: tissue})

    def predict_probabilities(self, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
        """Apply the head, and average the log-odds of cancer over the epithelium of the gland and the focus."""
        settings, cells = self.settings, descriptors.image.cells(CELL)
        ys, xs = ((np.arange(*ends) * LATTICE_STEP + 0.5) / CELL - 0.5 for ends in (points[1::2], points[::2]))
        axes = (ys, cells.bottom - 1), (xs, cells.right - 1)
        box = points.times(LATTICE_STEP).grow(self.layout.reach).cells(CELL).clip(cells)
        near = [linear_taps(positions, last) for positions, last in axes]
        gland = [gaussian_taps(positions, settings.smoothing_um / MPP / CELL, last) for positions, last in axes]

        def blend(values: np.ndarray, taps: Sequence[Taps]) -> np.ndarray:
            return interpolate(values, taps[0], taps[1], box.top, box.left)

        logits = apply_head(descriptors.grid(GRID, box), self.head)
        weight = (sigmoid(logits[..., :1]) + np.float32(1e-3)) * descriptors.grid(TISSUE_GRID, box)  # none for lumens
        votes = np.concatenate([weight * logits[..., 1:2], weight], axis=2)
        cancer = _mean_vote(blend(votes, gland))
        if settings.focus_weight:
            focus, squares = zip(*(_focus_taps(*axis) for axis in axes), strict=True)
            summed = blend(votes, squares)
            wider = _mean_vote(interpolate(summed, focus[0], focus[1], focus[0].start, focus[1].start))
            cancer += settings.focus_weight * (wider - cancer)
        epithelium = blend(logits[..., :1], near)[..., 0]
        return join_stages(sigmoid(epithelium), sigmoid(settings.cancer_slope * cancer + settings.cancer_bias))


def _focus_taps(positions: np.ndarray, last: int) -> tuple[Taps, Taps]:
    """Return, along one axis, the wide Gaussian over squares of FOCUS_CELLS, and the sums that make the squares."""
    in_squares = (positions + 0.5) / FOCUS_CELLS - 0.5
    gaussian = gaussian_taps(in_squares, FOCUS_UM / MPP / CELL / FOCUS_CELLS, last // FOCUS_CELLS)
    return gaussian, sum_taps(gaussian.start, gaussian.stop, FOCUS_CELLS, last)


def _mean_vote(votes: np.ndarray) -> np.ndarray:
    return votes[..., 0] / np.maximum(votes[..., 1], 1e-12)


def _require_fit(array: np.ndarray, shape: tuple[int, ...], dtype: type) -> None:
    if array.shape != shape or array.dtype != dtype or not np.isfinite(array).all():
        raise ValueError("its classifier does not fit its descriptors")
