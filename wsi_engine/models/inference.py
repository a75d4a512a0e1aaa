"""From pixels to labels with any model. A run, `segment` and training all come through here."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.boxes import Box, paste, read_mirrored
from wsi_engine.imaging.frames import CellBox, LatticeBox, RegionBox
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.stains import Stain
from wsi_engine.models.base import FeatureExtractor, FeatureMaps, Features, Model
from wsi_engine.settings import TumorRule

CANCER_THRESHOLD = TumorRule().cancer_threshold
LARGEST_LATTICE_SIDE = 320  # points scored at once; it bounds the memory of interpolated descriptors


def box_features(
    model: FeatureExtractor, read: Callable[[Box], np.ndarray], image: RegionBox, box: RegionBox, stain: Stain
) -> Features:
    """Extract a box's features with its real neighbors as context, mirrored only at the image's edge.

    `read` gives pixels that are as much finer as the model's zoom says.
    """
    context, zoom = model.layout.context, model.layout.zoom
    return model.extract_features(read_mirrored(read, image.times(zoom), box.grow(context).times(zoom)), stain)


class ImageFeatures:
    """The descriptors of an image that fits in memory. Its pixels are those that the model reads."""

    def __init__(self, model: FeatureExtractor, rgba: np.ndarray, stain: Stain) -> None:
        layout = model.layout
        self.image = Box.of_shape(rgba.shape).cells(layout.zoom)
        extent = layout.feature_extent(self.image)
        self._foreground = np.empty(self.image.shape, bool)
        self._grids = {
            name: np.empty((*extent.cells(grid.cell).shape, grid.values), grid.dtype)
            for name, grid in layout.grids.items()
        }
        for block in extent.blocks(layout.block_size):
            box = block.clip(extent)
            description = box_features(model, lambda part: rgba[part.slices], self.image, box, stain)
            paste(self._foreground, self.image, description.foreground, box)
            for name, values in description.grids.items():
                self._grids[name][box.cells(layout.grids[name].cell).slices] = values

    def foreground(self, box: RegionBox) -> np.ndarray:
        return self._foreground[box.slices]

    def grid(self, name: str, cells: CellBox) -> np.ndarray:
        return self._grids[name][cells.slices]


class Prediction(NamedTuple):
    labels: np.ndarray
    probabilities: np.ndarray  # bytes, shape (rows, columns, 3), or 4 with patterns
    points: LatticeBox  # the lattice points that `probabilities` covers


def predict(model: Model, descriptors: FeatureMaps, box: RegionBox) -> Prediction:
    """Label a box of an image."""
    step = model.layout.lattice_step
    points = points_around(box, descriptors.image, step)
    probabilities = lattice_probabilities(model, descriptors, points)
    return Prediction(paint(probabilities, step, box, descriptors.foreground(box)), probabilities, points)


def points_around(box: RegionBox, image: RegionBox, step: int) -> LatticeBox:
    """Return the lattice points that the pixels of a box are interpolated from."""
    cells = box.cells(step)
    return cells._replace(right=cells.right + 1, bottom=cells.bottom + 1).clip(image.cells(step))


def lattice_probabilities(model: Model, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
    """Return probabilities as bytes, which is how they are stored."""
    probabilities = np.empty((*points.shape, 3 + model.layout.has_patterns), np.uint8)
    for block in Box.of_shape(points.shape).blocks(LARGEST_LATTICE_SIDE):
        part = block.shift(points.left, points.top).clip(points)
        probabilities[part.relative_to(points).slices] = np.rint(model.predict_probabilities(descriptors, part) * 255)
    return probabilities


def paint(
    probabilities: np.ndarray, step: int, box: RegionBox, foreground: np.ndarray, threshold: float = CANCER_THRESHOLD
) -> np.ndarray:
    """Return the labels of a box, shape (height, width), from the probabilities at the `points_around` it."""
    rows, columns = np.subtract(box.cells(step).shape, probabilities.shape[:2]) + 1
    stroma, benign, cancer = np.pad(probabilities, ((0, rows), (0, columns), (0, 0)), "edge").transpose(2, 0, 1)[:3]
    leads = np.stack([benign.astype(np.int32) + cancer - stroma, cancer_lead(benign, cancer, threshold)], axis=-1)
    return _paint(leads, step, box.left % step, box.top % step, np.ascontiguousarray(foreground))


def cancer_lead(benign: np.ndarray, cancer: np.ndarray, threshold: float) -> np.ndarray:
    """Return whole numbers that are positive where cancer's share of the epithelium is above the threshold."""
    thousandths = round(1000 * threshold)
    return cancer.astype(np.int32) * (1000 - thousandths) - benign.astype(np.int32) * thousandths


@kernel
def _paint(leads: np.ndarray, step: int, left: int, top: int, foreground: np.ndarray) -> np.ndarray:
    """Interpolate bilinearly in whole numbers, then decide: epithelium or stroma, and cancer or benign."""
    height, width = foreground.shape
    labels = np.empty((height, width), np.uint8)
    above, below = _across(leads[0], step), _across(leads[1], step)
    for y in range(height):
        row, offset = divmod(y + top, step)
        if offset == 0 and y > 0:
            above, below = below, _across(leads[row + 1], step)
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
def _across(points: np.ndarray, step: int) -> np.ndarray:
    """Return both leads at each pixel of a lattice row."""
    leads = np.empty((2, (len(points) - 1) * step), np.int32)
    for lead in range(2):
        for index in range(len(points) - 1):
            first, second = points[index, lead], points[index + 1, lead]
            for offset in range(step):
                leads[lead, np.uint32(index * step + offset)] = first * (step - offset) + second * offset
    return leads
