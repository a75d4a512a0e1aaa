"""From pixels to labels with any model. A run, `segment` and training all come through here."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.boxes import Box, paste, read_mirrored
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.stains import Stain
from wsi_engine.models.base import Describer, Description, Descriptors, Model

LARGEST_LATTICE_SIDE = 320  # points scored at once; it bounds the memory of interpolated descriptors


def describe_box(
    model: Describer, read: Callable[[Box], np.ndarray], image: Box, box: Box, stain: Stain
) -> Description:
    """Describe a box with its real neighbors as context, mirrored only at the image's edge."""
    return model.describe(read_mirrored(read, image, box.grow(model.layout.context)), stain)


class DescribedImage:
    """The descriptors of an image that fits in memory."""

    def __init__(self, model: Describer, rgba: np.ndarray, stain: Stain) -> None:
        layout = model.layout
        self.image = Box.of_shape(rgba.shape)
        extent = layout.described_extent(self.image)
        self._foreground = np.empty(self.image.shape, bool)
        self._grids = {
            name: np.empty((*extent.cells(grid.cell).shape, grid.values), grid.dtype)
            for name, grid in layout.grids.items()
        }
        for block in extent.blocks(layout.block_size):
            box = block.clip(extent)
            description = describe_box(model, lambda part: rgba[part.slices], self.image, box, stain)
            paste(self._foreground, self.image, description.foreground, box)
            for name, values in description.grids.items():
                self._grids[name][box.cells(layout.grids[name].cell).slices] = values

    def foreground(self, box: Box) -> np.ndarray:
        return self._foreground[box.slices]

    def grid(self, name: str, cells: Box) -> np.ndarray:
        return self._grids[name][cells.slices]


class Prediction(NamedTuple):
    labels: np.ndarray
    probabilities: np.ndarray  # bytes, shape (rows, columns, 3)
    points: Box  # the lattice points that `probabilities` covers


def predict(model: Model, descriptors: Descriptors, box: Box) -> Prediction:
    """Label a box of an image. Labels follow from the probabilities as bytes, which is how they are stored."""
    step = model.layout.lattice_step
    cells = box.cells(step)
    wanted = cells._replace(right=cells.right + 1, bottom=cells.bottom + 1)
    points = wanted.clip(descriptors.image.cells(step))
    probabilities = np.empty((*points.shape, 3), np.uint8)
    for block in Box.of_shape(points.shape).blocks(LARGEST_LATTICE_SIDE):
        part = block.shift(points.left, points.top).clip(points)
        probabilities[part.relative_to(points).slices] = np.rint(model.score(descriptors, part) * 255)
    missing = (0, wanted.bottom - points.bottom), (0, wanted.right - points.right), (0, 0)
    foreground = np.ascontiguousarray(descriptors.foreground(box))
    labels = _paint(np.pad(probabilities, missing, "edge"), step, box.left % step, box.top % step, foreground)
    return Prediction(labels, probabilities, points)


@kernel
def _paint(probabilities: np.ndarray, step: int, left: int, top: int, foreground: np.ndarray) -> np.ndarray:
    """Interpolate bilinearly in whole numbers, then decide: epithelium or stroma, and cancer or benign."""
    height, width = foreground.shape
    labels = np.empty((height, width), np.uint8)
    above, below = _lead_across(probabilities[0], step), _lead_across(probabilities[1], step)
    for y in range(height):
        row, offset = divmod(y + top, step)
        if offset == 0 and y > 0:
            above, below = below, _lead_across(probabilities[row + 1], step)
        up, down = np.int32(step - offset), np.int32(offset)
        gland_above, gland_below = above[0, left:], below[0, left:]
        cancer_above, cancer_below = above[1, left:], below[1, left:]
        line, counted = labels[y], foreground[y]
        for x in range(width):
            gland = np.int32(gland_above[x] * up + gland_below[x] * down) > 0
            cancer = np.int32(cancer_above[x] * up + cancer_below[x] * down) > 0
            line[x] = np.uint8(counted[x]) * (np.uint8(1) + np.uint8(gland) + np.uint8(gland & cancer))
    return labels


@kernel
def _lead_across(points: np.ndarray, step: int) -> np.ndarray:
    """Along a lattice row, the lead of epithelium over stroma and of cancer over benign."""
    leads = np.empty((2, (len(points) - 1) * step), np.int32)
    last_gland = last_cancer = np.int64(0)
    for index in range(len(points)):
        stroma, benign, cancer = (
            np.int64(points[index, 0]),
            np.int64(points[index, 1]),
            np.int64(points[index, 2]),
        )
        gland_lead, cancer_lead = benign + cancer - stroma, cancer - benign
        if index:
            for offset in range(step):
                x = (index - 1) * step + offset
                leads[0, x] = last_gland * (step - offset) + gland_lead * offset
                leads[1, x] = last_cancer * (step - offset) + cancer_lead * offset
        last_gland, last_cancer = gland_lead, cancer_lead
    return leads
