"""What the engine knows of a model."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from wsi_engine.imaging.boxes import Box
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
    alignment: int  # `describe` takes boxes whose edges are multiples of this
    block_size: int  # the grid of blocks that `describe` is called on
    context: int  # what `describe` needs on each side of a box
    overhang: int  # how far past the right and bottom edges an image is mirrored and described
    reach: int  # how far from a point `score` reads descriptors
    lattice_step: int  # `score` gives probabilities for every so many pixels

    def described_extent(self, image: Box) -> Box:
        return Box(0, 0, image.width + self.overhang, image.height + self.overhang).align(self.alignment)


class Description(NamedTuple):
    foreground: np.ndarray  # false on glass and in lumens
    grids: dict[str, np.ndarray]


class Descriptors(Protocol):
    """The description of a whole image or scanned region, in memory or on disk."""

    @property
    def image(self) -> Box: ...

    def foreground(self, box: Box) -> np.ndarray: ...

    def grid(self, name: str, cells: Box) -> np.ndarray: ...


class Describer(Protocol):
    @property
    def layout(self) -> Layout: ...

    def describe(self, rgba: np.ndarray, stain: Stain) -> Description:
        """Describe a box of pixels, which comes with its context."""


class Model(Describer, Protocol):
    def score(self, descriptors: Descriptors, points: Box) -> np.ndarray:
        """Probabilities of stroma, benign and cancer, shape (rows, columns, 3), at a box of lattice points.

        Point (i, j) is pixel (i, j) × lattice_step. Its value must not depend on the box.
        """


def join_stages(epithelium: np.ndarray, cancer_if_epithelium: np.ndarray) -> np.ndarray:
    """The three class probabilities of a model that decides in two steps."""
    cancer = epithelium * cancer_if_epithelium
    return np.stack([1 - epithelium, epithelium - cancer, cancer], axis=-1)


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)
