"""From polygons to masks."""

import numpy as np
import shapely
from PIL import Image, ImageDraw
from shapely.geometry.base import BaseGeometry

from wsi_engine.imaging.boxes import Box


def draw(image: np.ndarray, tile: Box, area: BaseGeometry, value: int) -> None:
    """Paint an area into an image that covers `tile`."""
    for polygon in shapely.get_parts(area):
        if not isinstance(polygon, shapely.Polygon) or polygon.is_empty:
            continue
        box = Box(*map(int, polygon.bounds)).grow(1).clip(tile)
        if not box.is_empty:
            mask = Image.new("1", (box.width, box.height))
            for index, ring in enumerate(shapely.get_rings(polygon)):
                corners = shapely.get_coordinates(ring) - box[:2]
                ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=index == 0)
            image[box.relative_to(tile).slices][np.asarray(mask)] = value


def rasterize(area: BaseGeometry, box: Box) -> np.ndarray:
    mask = np.zeros(box.shape, bool)
    draw(mask, box, area, True)
    return mask
