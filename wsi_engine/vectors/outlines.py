"""From masks to valid polygons, block by block.

Outlines run between pixel centers, and blocks share their outer row of centers. The pieces of one
object therefore meet edge to edge, and their union is the outline that the whole mask would give.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import shapely

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel
from wsi_engine.vectors.simplify import needed_points

Polygons: TypeAlias = np.ndarray  # of shapely polygons, with one axis
NO_POLYGONS = np.empty(0, object)
MANY_HOLES = 200


def traced_box(block: Box) -> Box:
    """Return the pixels that `trace` needs for a block."""
    return block._replace(left=block.left - 1, top=block.top - 1)


def trace(mask: np.ndarray, box: Box) -> tuple[Polygons, Polygons]:
    """Outline a mask that covers `box`. Return the polygons that are whole, and the pieces that touch its edge."""
    found = runs.find_runs(mask)
    if not len(found):
        return NO_POLYGONS, NO_POLYGONS
    component, padded = runs.components(found, False), np.pad(mask, 1).view(np.uint8)
    order = np.argsort(component, kind="stable")  # each polygon's shell, and then its holes
    room = 3 * len(found) + int(np.count_nonzero(padded[1:] != padded[:-1]))
    points, rings, ring_runs = _follow_edges(padded, found[order], room)
    outer_rings = np.flatnonzero(np.diff(component[order][ring_runs], prepend=-1, append=-1))
    kept = needed_points(points, rings, box.width, box.height)
    corner = np.array([box.left, box.top]) + 0.5
    offsets = np.append(0, np.cumsum(kept))[rings], outer_rings
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points[kept] + corner, offsets)
    inner = box.grow(-1)
    edges = shapely.bounds(polygons)
    is_whole = (edges[:, :2] >= inner[:2]).all(axis=1) & (edges[:, 2:] <= inner[2:]).all(axis=1)
    return polygons[is_whole], polygons[~is_whole]


@kernel
def _follow_edges(padded: np.ndarray, found: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Walk round each ring, from the left end of its first run. Pixels that meet only at a corner stay apart.

    Returns the points, where each ring starts among them, and each ring's first run.
    """
    passed_left = 2  # added to a pixel whose left side is on a ring
    right, bottom = 2 * (padded.shape[1] - 3), 2 * (padded.shape[0] - 3)  # in half pixels
    points, count, rings = np.empty((room, 2)), 0, 0
    starts, ring_runs = np.zeros(len(found) + 1, np.int64), np.empty(len(found), np.int64)
    for index in range(len(found)):
        first_x, first_y = int(found[index, 1]) + 1, int(found[index, 0]) + 1
        if padded[first_y, first_x] & passed_left:
            continue
        x, y, across, down = first_x, first_y, -1, 0  # a pixel, and the way out through its side
        while True:
            point_x, point_y = 0.5 * min(max(2 * x - 2 + across, 0), right), 0.5 * min(max(2 * y - 2 + down, 0), bottom)
            if count == starts[rings] or point_x != points[count - 1, 0] or point_y != points[count - 1, 1]:
                points[count, 0], points[count, 1] = point_x, point_y
                count += 1
            if across < 0:
                if padded[y, x] & passed_left:
                    break
                padded[y, x] |= passed_left
            ahead_x, ahead_y = x + down, y - across
            if not padded[ahead_y, ahead_x]:
                across, down = down, -across
            elif padded[ahead_y + down, ahead_x + across]:
                x, y, across, down = ahead_x + across, ahead_y + down, -down, across
            else:
                x, y = ahead_x, ahead_y
        ring_runs[rings], starts[rings + 1] = index, count
        rings += 1
    return points[:count], starts[: rings + 1], ring_runs[:rings]


def stitch(pieces: Sequence[Polygons]) -> Polygons:
    """Join the pieces of all blocks into whole polygons. Their holes touch no seam, so they sit out the union."""
    rings, owners = shapely.get_rings(np.concatenate([NO_POLYGONS, *pieces]), return_index=True)
    is_hole = np.diff(owners, prepend=-1) == 0
    shells = rings[~is_hole]
    joined = [shapely.coverage_union_all(shapely.polygons(shells[group])) for group in _meeting_groups(shells)]
    return with_holes(shapely.get_parts(np.array(joined, object)), rings[is_hole])


def _meeting_groups(shells: np.ndarray) -> list[np.ndarray]:
    """Group the indices of pieces that share points on a seam. One union of all would need several times the memory."""
    if not len(shells):
        return []
    from scipy.sparse import csgraph, csr_array

    on_seams = []
    for shell in shells:
        points = shapely.get_coordinates(shell)
        on_seams.append(points[(points[:, None] == np.reshape(shell.bounds, (2, 2))).any(axis=(1, 2))])
    owners = np.repeat(np.arange(len(shells)), list(map(len, on_seams)))
    _, places = np.unique(np.concatenate(on_seams) @ (1, 1j), return_inverse=True)
    holds = csr_array((np.ones(len(owners)), (owners, places)))
    groups = csgraph.connected_components(holds @ holds.T, directed=False)[1]
    return np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])


def with_holes(polygons: Polygons, rings: np.ndarray) -> Polygons:
    """Give each ring as a hole to the polygon that holds it."""
    middles = shapely.line_interpolate_point(rings, 0.01)  # a corner may touch another ring
    holders, holes = shapely.STRtree(middles).query(polygons, "contains")
    outer_rings, outer_owners = shapely.get_rings(polygons, return_index=True)
    return _polygons(np.append(outer_rings, rings[holes]), np.append(outer_owners, holders))


def _polygons(rings: np.ndarray, owners: np.ndarray) -> Polygons:
    """Make polygons from rings. Each owner's first ring is its shell."""
    order = np.argsort(owners, kind="stable")
    return np.asarray(shapely.polygons(rings[order], indices=owners[order])) if len(rings) else NO_POLYGONS


def keep_holes(polygons: Polygons, smallest_area: float) -> Polygons:
    """Return the polygons without their holes of less than this area."""
    rings, owners = shapely.get_rings(polygons, return_index=True)
    kept = (np.diff(owners, prepend=-1) > 0) | (shapely.area(shapely.polygons(rings)) >= smallest_area)
    return polygons if kept.all() else _polygons(rings[kept], owners[kept])


def finish(polygons: Polygons, scale: tuple[float, float]) -> Polygons:
    """Scale, round to whole pixels, and only then make valid: rounding can itself break a polygon."""
    rounded = shapely.transform(polygons, lambda points: np.rint(points * scale))
    broken = ~_are_valid(rounded)
    mended = shapely.make_valid(rounded[broken], method="structure", keep_collapsed=False)
    rounded[broken] = shapely.set_precision(mended, 1)
    parts = shapely.get_parts(rounded)
    return parts[shapely.area(parts) > 0]


def _are_valid(rounded: np.ndarray) -> np.ndarray:
    """Tell which polygons are valid. GEOS tests each hole against the shell, which takes minutes for a tumor.

    Rounding cannot take a hole out of its shell without a contact, so it is enough that no ring touches any.
    """
    valid = np.zeros(len(rounded), bool)
    for index in np.flatnonzero(shapely.get_num_interior_rings(rounded) > MANY_HOLES):
        rings = rounded[index].boundary
        valid[index] = rings.is_simple and shapely.length(shapely.get_parts(rings)).all()
    valid[~valid] = shapely.is_valid(rounded[~valid])
    return valid


def largest_first(polygons: Polygons) -> Polygons:
    return polygons[np.argsort(-shapely.area(polygons), kind="stable")]
