"""Recognizing wsi-engine's own objects in a file that has been through QuPath."""

import numpy as np
import shapely

from wsi_engine.annotations.read import Annotation
from wsi_engine.vectors.geojson import CLASSES, stable_id


def is_from_result(item: Annotation) -> bool:
    """Tell whether a run wrote an object, which may have been edited since."""
    return bool(item.predicted) or item.stated_um2 is not None


def is_untouched(item: Annotation, pixel_um2: float) -> bool:
    """Tell whether an object still has the outline that a run gave it."""
    has_its_area = item.stated_um2 is not None and abs(item.geometry.area * pixel_um2 - item.stated_um2) < 0.051
    return has_its_area or has_its_id(item)


def has_its_id(item: Annotation, origin: tuple[int, int] = (0, 0)) -> bool:
    """Tell whether an object's id is that of its class and outline, counted from `origin` in the slide's bounds."""
    if item.name not in CLASSES or not isinstance(item.geometry, shapely.Polygon):
        return False
    shell = shapely.get_coordinates(item.geometry.exterior) + origin
    return item.id == str(stable_id(CLASSES[item.name], shell.astype(np.int32)))
