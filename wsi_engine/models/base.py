"""What the engine knows of a model."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import CellBox, LatticeBox, RegionBox
from wsi_engine.imaging.stains import Stain


class Grid(NamedTuple):
    """An array of descriptors with shape (rows, columns, values), one for each square cell."""

    cell: int
    values: int
    dtype: str


class Layout(NamedTuple):
    """The geometry of a model, in its own pixels."""

    mpp: float
    grids: Mapping[str, Grid]
    alignment: int  # `extract_features` takes boxes whose edges are multiples of this
    block_size: int  # the grid of blocks that `extract_features` is called on
    context: int  # what `extract_features` needs on each side of a box
    overhang: int  # how far past the right and bottom edges an image is mirrored
    reach: int  # how far from a point `predict_probabilities` reads descriptors
    lattice_step: int  # `predict_probabilities` gives probabilities for every so many pixels

    def feature_extent(self, image: RegionBox) -> RegionBox:
        """Return the pixels that features are extracted from: the image and its mirrored overhang."""
        return Box(0, 0, image.width + self.overhang, image.height + self.overhang).align(self.alignment)


class Features(NamedTuple):
    foreground: np.ndarray  # false on glass and in lumens
    grids: dict[str, np.ndarray]


class FeatureMaps(Protocol):
    """The features of a whole image or scanned region, in memory or on disk."""

    @property
    def image(self) -> RegionBox: ...

    def foreground(self, box: RegionBox) -> np.ndarray: ...

    def grid(self, name: str, cells: CellBox) -> np.ndarray: ...


class FeatureExtractor(Protocol):
    @property
    def layout(self) -> Layout: ...

    def extract_features(self, rgba: np.ndarray, stain: Stain) -> Features:
        """Extract the features of RGBA pixels, shape (height, width, 4), which include `context` on each side."""


class Model(FeatureExtractor, Protocol):
    def predict_probabilities(self, descriptors: FeatureMaps, points: LatticeBox) -> np.ndarray:
        """Return the probabilities of stroma, benign and cancer, shape (rows, columns, 3).

        A point's value must not depend on the box.
        """


def join_stages(epithelium: np.ndarray, cancer_if_epithelium: np.ndarray) -> np.ndarray:
    """Return the three class probabilities of a model that decides in two steps."""
    cancer = epithelium * cancer_if_epithelium
    return np.stack([1 - epithelium, epithelium - cancer, cancer], axis=-1)


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)
