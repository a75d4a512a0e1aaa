"""From polygons to masks. A pixel belongs to a polygon if its center does."""

from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel


def draw(image: np.ndarray, tile: Box, area: BaseGeometry, value: int) -> None:
    """Paint an area into an image that covers `tile`."""
    box = tile if area.is_empty else Box(*map(int, area.bounds)).grow(1).clip(tile)
    if not (area.is_empty or box.is_empty):
        image[box.relative_to(tile).slices][rasterize(area, box)] = value


def rasterize(area: BaseGeometry, box: Box) -> np.ndarray:
    """Return the mask of an area whose polygons do not overlap. Its lines and points are left out."""
    return Rings.of(shapely.get_parts(shapely.get_parts(area))).mask(box)


class Rings(NamedTuple):
    """The corners of some polygons, from which many masks can be made."""

    points: np.ndarray
    owners: np.ndarray  # the ring of each

    @classmethod
    def of(cls, polygons: np.ndarray) -> "Rings":
        return cls(*shapely.get_coordinates(shapely.get_rings(polygons), return_index=True))

    def mask(self, box: Box, scale: tuple[float, float] = (1, 1)) -> np.ndarray:
        """Return the mask of a box, whose pixels are `scale` of the polygons'."""
        corner = (np.array(box[:2]) + 0.5) * scale
        return _scan(self.points, self.owners, corner, 1 / np.array(scale, float), box.height, box.width)


@kernel
def _scan(
    points: np.ndarray, rings: np.ndarray, corner: np.ndarray, zoom: np.ndarray, height: int, width: int
) -> np.ndarray:
    """Flip each row where an edge crosses it. `corner` is the center of the first pixel."""
    mask = np.zeros((height, width), np.bool_)
    for index in range(len(points) - 1):
        y0, y1 = (points[index, 1] - corner[1]) * zoom[1], (points[index + 1, 1] - corner[1]) * zoom[1]
        if max(y0, y1) > 0 and min(y0, y1) < height and rings[index] == rings[index + 1]:
            x0, x1 = (points[index, 0] - corner[0]) * zoom[0], (points[index + 1, 0] - corner[0]) * zoom[0]
            for y in range(max(int(np.ceil(min(y0, y1))), 0), min(int(np.ceil(max(y0, y1))), height)):
                x = max(int(np.ceil(x0 + (y - y0) * (x1 - x0) / (y1 - y0))), 0)
                if x < width:
                    mask[y, x] = not mask[y, x]
    for row in mask:
        for x in range(1, width):
            row[x] ^= row[x - 1]
    return mask
