"""What the engine knows of a model."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import CellBox, LatticeBox, RegionBox
from wsi_engine.imaging.stains import Stain

MPP = 0.5  # of the labels, whatever the model
WORKER_MB = 1536  # a block of `network` needs about 1.2 GB


class Grid(NamedTuple):
    """An array of descriptors with shape (rows, columns, values), one for each square cell."""

    cell: int
    values: int
    dtype: str


class Layout(NamedTuple):
    """The geometry of a model, in the pixels of the labels, and what it can tell."""

    mpp: float
    grids: Mapping[str, Grid]
    alignment: int  # `extract_features` takes boxes whose edges are multiples of this
    block_size: int  # the grid of blocks that `extract_features` is called on
    context: int  # what `extract_features` needs on each side of a box
    overhang: int  # how far past the right and bottom edges an image is mirrored
    reach: int  # how far from a point `predict_probabilities` reads descriptors
    lattice_step: int  # `predict_probabilities` gives probabilities for every so many pixels
    zoom: int = 1  # `extract_features` is given pixels that are so many times finer
    keeps_glass: bool = False  # what is not tissue keeps its colors and is made transparent; otherwise it is white
    has_glands: bool = True  # it tells epithelium from stroma; otherwise all tissue is benign or cancer
    has_patterns: bool = False
    memory_mb: int = WORKER_MB  # that a worker needs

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

        With patterns there is a fourth: that of pattern 4 or 5, given cancer.
        A point's value must not depend on the box.
        """


def join_stages(epithelium: np.ndarray, cancer_if_epithelium: np.ndarray) -> np.ndarray:
    """Return the three class probabilities of a model that decides in two steps."""
    cancer = epithelium * cancer_if_epithelium
    return np.stack([1 - epithelium, epithelium - cancer, cancer], axis=-1)


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


def hash_of(*contents: bytes) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()[:16]
