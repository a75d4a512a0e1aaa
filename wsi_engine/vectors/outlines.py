"""From masks to valid polygons, block by block.

Outlines run between pixel centers, and blocks share their outer row of centers. The pieces of one
object therefore meet edge to edge, and their union is the outline that the whole mask would give.
"""

from collections.abc import Sequence
from functools import lru_cache

import contourpy
import numpy as np
import shapely

from wsi_engine.imaging.boxes import Box
from wsi_engine.vectors.simplify import needed_points

NO_POLYGONS = np.empty(0, object)


def traced_box(block: Box) -> Box:
    """The pixels that `trace` needs for a block."""
    return block._replace(left=block.left - 1, top=block.top - 1)


def trace(mask: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The simplified polygons of a mask that covers `box`: those that are whole, and pieces that touch its edge."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return NO_POLYGONS, NO_POLYGONS
    used = Box(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1).grow(1).clip(Box.of_shape(mask.shape))
    x, y = _grid(used.shape)
    generator = contourpy.contour_generator(x, y, mask[used.slices], fill_type="ChunkCombinedOffsetOffset")
    points, rings, outer_rings = (np.asarray(chunks[0]) for chunks in generator.filled(0.5, 2))
    kept = needed_points(points, rings, used.width, used.height)
    corner = np.array([box.left + used.left, box.top + used.top]) + 0.5
    offsets = np.append(0, np.cumsum(kept))[rings], np.asarray(outer_rings, np.int64)
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points[kept] + corner, offsets)
    inner = box.grow(-1)
    edges = shapely.bounds(polygons)
    is_whole = (edges[:, :2] >= inner[:2]).all(axis=1) & (edges[:, 2:] <= inner[2:]).all(axis=1)
    return polygons[is_whole], polygons[~is_whole]


@lru_cache(maxsize=1)
def _grid(shape: tuple[int, int]) -> np.ndarray:
    """Most blocks have one shape, and filling this takes as long as tracing."""
    return np.indices(shape, float)[::-1]


def stitch(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Join the pieces of all blocks into whole polygons. Their holes touch no seam, so they sit out the union."""
    rings, owners = shapely.get_rings(np.concatenate([NO_POLYGONS, *pieces]), return_index=True)
    is_hole = np.diff(owners, prepend=-1) == 0
    joined = shapely.get_parts(shapely.coverage_union_all(shapely.polygons(rings[~is_hole])))
    holders, holes = shapely.STRtree(shapely.get_point(rings[is_hole], 0)).query(joined, "contains")
    outer_rings, outer_owners = shapely.get_rings(joined, return_index=True)
    return _polygons(np.append(outer_rings, rings[is_hole][holes]), np.append(outer_owners, holders))


def _polygons(rings: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each owner's first ring is its shell."""
    order = np.argsort(owners, kind="stable")
    return np.asarray(shapely.polygons(rings[order], indices=owners[order])) if len(rings) else NO_POLYGONS


def keep_holes(polygons: np.ndarray, smallest_area: float) -> np.ndarray:
    """The polygons without their holes of less than this area."""
    rings, owners = shapely.get_rings(polygons, return_index=True)
    kept = (np.diff(owners, prepend=-1) > 0) | (shapely.area(shapely.polygons(rings)) >= smallest_area)
    return _polygons(rings[kept], owners[kept])


def finish(polygons: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    """Scale, round to whole pixels, and only then make valid: rounding can itself break a polygon."""
    rounded = shapely.transform(polygons, lambda points: np.rint(points * scale))
    broken = ~shapely.is_valid(rounded)
    mended = shapely.make_valid(rounded[broken], method="structure", keep_collapsed=False)
    rounded[broken] = shapely.set_precision(mended, 1)
    parts = shapely.get_parts(rounded)
    return parts[shapely.area(parts) > 0]
