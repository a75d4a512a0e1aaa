"""The `network` model: a small convolutional network describes tissue, and a linear head scores it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.errors import ModelError
from wsi_engine.imaging import background, pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.interpolation import Taps, gaussian_taps, interpolate, linear_taps
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.stains import Stain, bright_mask
from wsi_engine.models.base import Description, Descriptors, Grid, Layout, join_stages, sigmoid

MPP = 0.5
INPUT_SHRINK = 2  # the network reads 1 µm pixels
STEM_STRIDE = 3
CELL = 12  # pixels to a descriptor
STRIDE = 48  # of the network's coarsest layer
CONTEXT = 9 * STRIDE  # its whole receptive field
DESCRIPTOR_LENGTH = 48
GRID, TISSUE_GRID = "descriptors", "tissue_pixels"
GPU_PROVIDERS = "CUDAExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider"


class NetworkSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    smoothing_um: float = Field(default=40.0, ge=0, le=100, description="SD over which epithelium shares its verdict")
    cancer_slope: float = Field(default=1.0, gt=0, le=10, description="calibrates the log-odds of cancer")
    cancer_bias: float = Field(default=0.0, ge=-10, le=10, description="is added to them, and sets the operating point")
    seed: int = Field(default=0, ge=0, description="seed of all sampling")


@kernel
def network_input(words: np.ndarray) -> np.ndarray:
    """RGBA at half the size, with each square of STEM_STRIDE pixels as the channels of one.

    A convolution over three channels takes several times as long as the same one over these.
    """
    rows, columns = words.shape[0] // (2 * STEM_STRIDE), words.shape[1] // (2 * STEM_STRIDE)
    packed, line = np.empty((rows, columns, STEM_STRIDE**2), np.uint32), np.empty(columns * STEM_STRIDE, np.uint32)
    even, half = np.uint64(0x00FF00FF00FF00FF), np.uint64(32)
    for y in range(rows * STEM_STRIDE):
        upper, lower = words[2 * y].view(np.uint64), words[2 * y + 1].view(np.uint64)
        for x in range(len(line)):
            word = np.uint64(0)
            for shift in (np.uint64(0), np.uint64(8)):  # two channels at a time
                sums = ((upper[x] >> shift) & even) + ((lower[x] >> shift) & even)
                word |= (((sums + (sums >> half) + np.uint64(0x00020002)) >> np.uint64(2)) & even) << shift
            line[x] = word
        target, first = packed[y // STEM_STRIDE], y % STEM_STRIDE * STEM_STRIDE
        for column in range(columns):
            for x in range(STEM_STRIDE):
                target[column, first + x] = line[column * STEM_STRIDE + x]
    return packed.view(np.uint8)


class NetworkModel:
    """`head` has a row for epithelium and one for cancer if epithelium: a weight for each descriptor, then a bias."""

    kind = "network"

    def __init__(self, settings: NetworkSettings, onnx: bytes, head: np.ndarray) -> None:
        if head.shape != (2, DESCRIPTOR_LENGTH + 1) or head.dtype != np.float32 or not np.isfinite(head).all():
            raise ValueError("its classifier does not fit its descriptors")
        self.settings, self.onnx, self.head = settings, onnx, head
        self.smoothing = settings.smoothing_um / MPP / CELL
        reach = round(3 * settings.smoothing_um / MPP) + 64
        grids = {GRID: Grid(CELL, DESCRIPTOR_LENGTH, "uint8"), TISSUE_GRID: Grid(CELL, 1, "uint8")}
        self.layout = Layout(MPP, grids, STRIDE, 100 * STRIDE, CONTEXT, 0, reach, 16)

    @classmethod
    def from_parts(cls, settings: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> "NetworkModel":
        return cls(NetworkSettings.model_validate(settings), arrays["onnx"].tobytes(), arrays["head"])

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"onnx": np.frombuffer(self.onnx, np.uint8), "head": self.head}

    def describe(self, rgba: np.ndarray, stain: Stain) -> Description:
        """The network sees the scan's own colors. Stain statistics serve only to find lumens, as in `texture`."""
        box = Box.of_shape(rgba.shape).grow(-CONTEXT)
        near = box.grow(background.REACH)
        bright = bright_mask(rgba, near, stain)
        foreground = ~background.background_mask(bright)[box.relative_to(near).slices]
        rows = foreground.view(np.uint8).reshape(-1, CELL, box.width).sum(axis=1, dtype=np.uint8)
        tissue = rows.reshape(len(rows), -1, CELL).sum(axis=2, dtype=np.uint8, keepdims=True)
        return Description(foreground, {GRID: self._infer(rgba)[box.cells(CELL).slices], TISSUE_GRID: tissue})

    def _infer(self, rgba: np.ndarray) -> np.ndarray:
        shape = (*Box.of_shape(rgba.shape).cells(CELL).shape, DESCRIPTOR_LENGTH)
        packed = network_input(np.ascontiguousarray(pixels.as_words(rgba)))
        try:
            (descriptors,) = _session(self.onnx).run(None, {"pixels": packed[None]})
            return descriptors.reshape(shape)
        except Exception as error:  # ONNX Runtime's errors share no narrower class
            raise ModelError(f"The model's network does not run ({error}). Copy the model file again.") from error

    def score(self, descriptors: Descriptors, points: Box) -> np.ndarray:
        """Cancer is a property of whole glands, so its log-odds are averaged over the epithelium nearby."""
        step, cells = self.layout.lattice_step, descriptors.image.cells(CELL)
        ys, xs = ((np.arange(*ends) * step + 0.5) / CELL - 0.5 for ends in (points[1::2], points[::2]))
        near = linear_taps(ys, cells.bottom - 1), linear_taps(xs, cells.right - 1)
        wide = gaussian_taps(ys, self.smoothing, cells.bottom - 1), gaussian_taps(xs, self.smoothing, cells.right - 1)
        box = Box(wide[1].start, wide[0].start, wide[1].stop, wide[0].stop)
        grid = np.ascontiguousarray(descriptors.grid(GRID, box))
        logits = apply_head(grid.reshape(-1, DESCRIPTOR_LENGTH), self.head).reshape(*box.shape, 2)
        tissue = descriptors.grid(TISSUE_GRID, box)
        weight = (sigmoid(logits[..., :1]) + np.float32(1e-3)) * tissue  # lumens have no say

        def at_points(values: np.ndarray, taps: tuple[Taps, Taps]) -> np.ndarray:
            return interpolate(values, *taps, box.top, box.left)[..., 0]

        cancer = at_points(weight * logits[..., 1:], wide) / np.maximum(at_points(weight, wide), 1e-12)
        calibrated = self.settings.cancer_slope * cancer + self.settings.cancer_bias
        return join_stages(sigmoid(at_points(logits[..., :1], near)), sigmoid(calibrated))


@kernel
def apply_head(descriptors: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Both logits of each row. Unlike a BLAS product, they do not depend on the other rows."""
    logits = np.empty((len(descriptors), 2), np.float32)
    for row in range(len(descriptors)):
        epithelium, cancer = head[0, -1], head[1, -1]
        for index in range(descriptors.shape[1]):
            value = np.float32(descriptors[row, index])
            epithelium += head[0, index] * value
            cancer += head[1, index] * value
        logits[row, 0], logits[row, 1] = epithelium, cancer
    return logits


@lru_cache(maxsize=2)
def _session(onnx: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # there is a worker for each core
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # both hold on to memory for every shape
    providers = [name for name in GPU_PROVIDERS if name in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(onnx, options, providers=[*providers, "CPUExecutionProvider"])
