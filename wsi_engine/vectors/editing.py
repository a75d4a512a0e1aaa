"""Adding an area to polygons, or cutting it out. The time follows what is near the area, however large they are."""

from collections.abc import Callable

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.vectors import outlines
from wsi_engine.vectors.outlines import NO_POLYGONS, Polygons


def as_polygons(area: BaseGeometry) -> Polygons:
    """Return the parts of any geometry as valid polygons with whole coordinates, largest first."""
    parts = shapely.get_parts(shapely.get_parts(area))
    return outlines.largest_first(outlines.finish(parts[shapely.area(parts) > 0], (1, 1)))


def add(polygons: Polygons, area: BaseGeometry) -> Polygons:
    return _change(polygons, area, shapely.union)


def cut(polygons: Polygons, area: BaseGeometry) -> Polygons:
    return _change(polygons, area, shapely.difference)


def part_within(polygons: Polygons, area: BaseGeometry) -> BaseGeometry:
    near, _ = _without_far_holes(polygons[_meet(polygons, area)], area)
    return shapely.MultiPolygon(
        list(as_polygons(shapely.intersection(shapely.union_all([shapely.Polygon(), *near]), area)))
    )


def _change(
    polygons: Polygons, area: BaseGeometry, operation: Callable[[BaseGeometry, BaseGeometry], BaseGeometry]
) -> Polygons:
    """Polygons that the area does not meet stay the same objects."""
    if area.is_empty:
        return polygons
    is_met = _meet(polygons, area)
    near, holes = _without_far_holes(polygons[is_met], area)
    changed = as_polygons(operation(shapely.union_all([shapely.Polygon(), *near]), area))
    return outlines.largest_first(np.concatenate([polygons[~is_met], outlines.with_holes(changed, holes)]))


def _meet(polygons: Polygons, area: BaseGeometry) -> np.ndarray:
    shapely.prepare(area)
    return shapely.intersects(area, polygons)


def _without_far_holes(polygons: Polygons, area: BaseGeometry) -> tuple[Polygons, np.ndarray]:
    """Set aside the holes that lie beside an area's box, and return them as rings."""
    if not len(polygons):
        return NO_POLYGONS, NO_POLYGONS
    rings, owners = shapely.get_rings(polygons, return_index=True)
    bounds, box = shapely.bounds(rings), np.add(area.bounds, (-2, -2, 2, 2))
    is_far = (np.diff(owners, prepend=-1) == 0) & ((bounds[:, :2] > box[2:]) | (bounds[:, 2:] < box[:2])).any(axis=1)
    return np.asarray(shapely.polygons(rings[~is_far], indices=owners[~is_far])), rings[is_far]
