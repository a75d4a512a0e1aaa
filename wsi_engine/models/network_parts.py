"""The two parts of a `network` model. Each turns pixels into bytes that describe every cell of 6 µm."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel
from wsi_engine.models.base import sigmoid
from wsi_engine.models.heads import apply_head
from wsi_engine.models.runtime import run_network

INPUT_SHRINK = 2  # both parts read 1 µm pixels
STEM_STRIDE = 3
PACKED = INPUT_SHRINK * STEM_STRIDE  # pixels to a point of `network_input`
CELL = 12  # pixels to a descriptor
STRIDE = 48  # of the gland network's coarsest layer


class GlandShape(BaseModel):
    """What a model file says of its gland network. Lengths are in pixels of 0.5 µm."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    context: int = Field(default=9 * STRIDE, ge=2 * STRIDE, le=20 * STRIDE, multiple_of=STRIDE)  # its receptive field
    descriptors: int = Field(default=48, ge=1, le=256)


class JudgeShape(BaseModel):
    """What a model file says of its judge."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    window: int = Field(ge=STRIDE, le=20 * STRIDE, multiple_of=STRIDE)  # it sees one such square at a time
    descriptors: int = Field(ge=1, le=256)
    least_epithelium: float = Field(ge=0, lt=1)  # a window is judged if any of its tissue is this likely epithelium


class GlandPart(NamedTuple):
    """A convolutional network, which draws the glands."""

    shape: GlandShape
    onnx: bytes

    def extract_features(self, packed: np.ndarray) -> np.ndarray:
        """Return the descriptors of an image from `network_input`, without its context."""
        cells = Box.of_shape(packed.shape).cells(CELL // PACKED)
        descriptors = run_network(self.onnx, packed, (*cells.shape, self.shape.descriptors))
        return descriptors[cells.grow(-self.shape.context // CELL).slices]


class JudgePart(NamedTuple):
    """A vision transformer, which judges the windows that hold glands."""

    shape: JudgeShape
    onnx: bytes
    gate: np.ndarray  # the gland network's own head, which tells where epithelium is
    stroma: np.ndarray  # the descriptors of a window that is not judged

    def extract_features(self, packed: np.ndarray, gland_descriptors: np.ndarray, has_tissue: np.ndarray) -> np.ndarray:
        """Return the descriptors of a whole number of windows.

        The last two arguments have a row and column for each cell.
        """
        epithelium = sigmoid(apply_head(gland_descriptors, self.gate)[..., 0])
        is_wanted = has_tissue & (epithelium >= self.shape.least_epithelium)
        descriptors = np.tile(self.stroma, (*has_tissue.shape, 1))
        for window in Box.of_shape(has_tissue.shape).blocks(self.shape.window // CELL):
            if is_wanted[window.slices].any():
                pixels = np.ascontiguousarray(packed[window.times(CELL // PACKED).slices])
                descriptors[window.slices] = run_network(self.onnx, pixels, descriptors[window.slices].shape)
        return descriptors


@kernel
def network_input(words: np.ndarray) -> np.ndarray:
    """Return RGBA at half the size, with each square of STEM_STRIDE pixels as the channels of one.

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
