"""From polygons to masks. A pixel belongs to a polygon if its center does."""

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
    rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(area)))
    points, owners = shapely.get_coordinates(rings, return_index=True)
    return _scan(points - box[:2] - 0.5, owners, box.height, box.width)


@kernel
def _scan(points: np.ndarray, rings: np.ndarray, height: int, width: int) -> np.ndarray:
    """Flip each row where an edge crosses it. Pixel centers lie on whole coordinates."""
    mask = np.zeros((height, width), np.bool_)
    for index in range(len(points) - 1):
        if rings[index] == rings[index + 1]:
            x0, y0, x1, y1 = points[index, 0], points[index, 1], points[index + 1, 0], points[index + 1, 1]
            for y in range(max(int(np.ceil(min(y0, y1))), 0), min(int(np.ceil(max(y0, y1))), height)):
                x = max(int(np.ceil(x0 + (y - y0) * (x1 - x0) / (y1 - y0))), 0)
                if x < width:
                    mask[y, x] = not mask[y, x]
    for row in mask:
        for x in range(1, width):
            row[x] ^= row[x - 1]
    return mask
