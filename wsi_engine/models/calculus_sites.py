"""Where a candidate lies, by the map of any tissue model."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging import lumina
from wsi_engine.imaging.boxes import Box, paste, read_mirrored
from wsi_engine.imaging.lumina import Body

SHRINK = 4  # pixels of a tissue model to a pixel of the candidates
CELL = 16  # pixels of a tissue model to a cell of the map: 8 µm
LEAST_WALL = lumina.RAYS // 4  # fewer points than this say nothing about a wall


class Site(NamedTuple):
    """What may rule a candidate out before its features are taken."""

    is_stained: bool
    gland_share: float  # the probability of epithelium under it and in its wall
    cancer_share: float  # of that epithelium
    lining: float  # the probability of epithelium in its wall alone


class Limits(NamedTuple):
    """Calculi lie in benign glands. A dense body in a cancer gland is nearly always a secretion."""

    least_gland_share: float
    most_cancer_share: float
    least_lining: float

    def admit(self, site: Site) -> bool:
        is_in_gland = site.gland_share >= self.least_gland_share and site.lining >= self.least_lining
        return site.is_stained and is_in_gland and site.cancer_share <= self.most_cancer_share


class GlandMap(NamedTuple):
    """The probabilities of benign epithelium and of cancer at the corner of each cell. No threshold changes them."""

    cells: Box
    epithelium: np.ndarray  # bytes, shape (rows, columns, 2)

    @classmethod
    def sample(cls, probabilities: np.ndarray, step: int) -> "GlandMap":
        """Make the map from a model's probabilities as bytes, at every `step` pixels from (0, 0)."""
        cells = Box.of_shape(probabilities.shape).times(step).cells(CELL)
        rows, columns = (np.arange(size) * CELL // step for size in cells.shape)
        return cls(cells, probabilities[rows[:, None], columns, 1:3])

    @classmethod
    def join(cls, parts: Iterable["GlandMap"], pixels: Box) -> "GlandMap":
        """Return one map of a box of the tissue model's pixels. What no part covers is not epithelium."""
        cells = pixels.cells(CELL)
        epithelium = np.zeros((*cells.shape, 2), np.uint8)
        for part in parts:
            paste(epithelium, cells, part.epithelium, part.cells)
        return cls(cells, epithelium)

    def placed_at(self, pixels: Box) -> "GlandMap":
        """Move the map to the corner of a box of the tissue model's pixels."""
        return self._replace(cells=self.cells.shift(round(pixels.left / CELL), round(pixels.top / CELL)))

    def mirrored(self, margin: int) -> "GlandMap":
        """Extend the map by `margin` pixels of the candidates."""
        cells = self.cells.grow(margin * SHRINK // CELL)
        return GlandMap(cells, read_mirrored(self._read, self.cells, cells))

    def site(self, body: Body) -> Site:
        """Read the map under a body and in its wall. Only some models give a lumen's contents their gland's label.

        Where the wall is out of sight, the map under the body stands in for it.
        """
        places = [np.argwhere(body.mask)[:, ::-1]] + [body.wall] * (len(body.wall) >= LEAST_WALL)
        means = np.array([self._mean(points + body.box[:2]) for points in places])
        benign, cancer = means.mean(axis=0).tolist()
        return Site(body.is_stained, benign + cancer, cancer / max(benign + cancer, 1e-6), float(means[-1].sum()))

    def _read(self, cells: Box) -> np.ndarray:
        return self.epithelium[cells.relative_to(self.cells).slices]

    def _mean(self, points: np.ndarray) -> np.ndarray:
        """Average the map at rows of (x, y), in pixels of the candidates."""
        xs, ys = ((points * SHRINK + CELL // 2) // CELL - self.cells[:2]).T
        return self.epithelium[ys.clip(0, self.cells.height - 1), xs.clip(0, self.cells.width - 1)].mean(axis=0) / 255
