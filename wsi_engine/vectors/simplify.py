"""Simplifying traced outlines without changing the side that any pixel's center is on.

Each traced point lies halfway between a pixel inside and a pixel outside: a gate. A straight line may
replace points if it passes through all their gates. Outlines then still pass the same gates in the same
order, so they cannot cross, and the mask can be drawn again from them. It takes linear time, where the
topology-preserving simplifier of GEOS takes minutes for a tumor with 100,000 lumens.
"""

import numpy as np

from wsi_engine.imaging.jit import kernel

HALF_GATE = 0.49


@kernel
def needed_points(points: np.ndarray, ring_starts: np.ndarray, width: int, height: int) -> np.ndarray:
    """Mark the points to keep, in rings whose pixel centers are whole numbers. Those on the mask's edge all stay."""
    needed = (points[:, 0] == 0) | (points[:, 1] == 0) | (points[:, 0] == width - 1) | (points[:, 1] == height - 1)
    for ring in range(len(ring_starts) - 1):
        anchor, last = ring_starts[ring], ring_starts[ring + 1] - 1
        needed[anchor] = True
        while anchor < last:
            anchor = _farthest_in_sight(points, needed, anchor, last)
            needed[anchor] = True
    return needed


@kernel
def _farthest_in_sight(points: np.ndarray, needed: np.ndarray, anchor: int, last: int) -> int:
    """Find the last point that a straight line can reach. The directions that pass every gate form a narrowing cone."""
    farthest = anchor + 1
    right_x = right_y = left_x = left_y = reached = 0.0
    for index in range(anchor + 1, last + 1):
        x, y = points[index, 0] - points[anchor, 0], points[index, 1] - points[anchor, 1]
        if x * x + y * y <= reached:
            break
        reached = x * x + y * y
        if right_x * y - right_y * x >= 0 and x * left_y - y * left_x >= 0:
            farthest = index
        if needed[index]:
            break
        is_across = points[index, 0] != np.floor(points[index, 0])
        gate_x, gate_y = (HALF_GATE, 0.0) if is_across else (0.0, HALF_GATE)
        if x * gate_y - y * gate_x < 0:
            gate_x, gate_y = -gate_x, -gate_y
        if right_x * (y - gate_y) - right_y * (x - gate_x) >= 0:
            right_x, right_y = x - gate_x, y - gate_y
        if (x + gate_x) * left_y - (y + gate_y) * left_x >= 0:
            left_x, left_y = x + gate_x, y + gate_y
        if right_x * left_y - right_y * left_x <= 0:
            break
    return farthest
