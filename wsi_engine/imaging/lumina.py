"""Lumina, and the bodies in them that may be calculi, at 2 µm a pixel."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.entropy import local_entropy, otsu
from wsi_engine.imaging.morphology import close_disk, dilate_disk
from wsi_engine.imaging.pixels import magenta

MPP = 2.0
SMALLEST_LUMEN = 50  # pixels
SMALLEST_BODY = 100  # pixels: 23 µm across
LARGEST_SIDE = 400  # pixels, of a body
LARGEST_DEBRIS = 50  # pixels across; anything else that a lumen encloses is wall
NECKS = 2, 4, 8, 14  # radii of the erosions that part a body from the wall and from its neighbors
RIM = 3
LEAST_RIM_IN_TISSUE = 0.55
LONGEST_RIM = 1.8  # times that of a disk of the same area
LEAST_CLEAR_RIM = 0.06
GLASS_GRAY, DIMMEST_LUMEN = 240, 165
LEAST_SMOOTH_SHARE = 0.45
STAINED = 10  # H&E has more magenta than this
EDGE = 2 * RIM + 1  # the margin that a body needs to the border
REACH = LARGEST_SIDE // 2 + max(NECKS) + EDGE
RAYS = 32  # from a body's center to the wall of its lumen, up to REACH away
WALL_DEPTH = 3  # how far they enter it, to the middle of a lining
_DIRECTIONS = np.exp(2j * np.pi * np.arange(RAYS) / RAYS).view(float).reshape(RAYS, 1, 2)
_RAY_STEPS = np.rint(_DIRECTIONS * np.arange(REACH)[:, None]).astype(np.int32)


class Thresholds(NamedTuple):
    flat: int  # the entropy of an empty lumen is at most this
    gray: int  # clear pixels are brighter than this
    smooth: int  # the entropy of a body is mostly below this: halfway from `flat` to the median of the tissue


def _maps(rgba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return entropy, and green, where both stains are darkest."""
    return local_entropy(np.pad(rgba, ((1, 1), (1, 1), (0, 0)), "edge")), np.ascontiguousarray(rgba[..., 1])


def find_thresholds(samples: Iterable[np.ndarray]) -> Thresholds:
    """Find Otsu's thresholds on the tissue of RGBA samples of one slide, with as much bare glass added.

    Otherwise a slide with few lumina would have its nuclei split from its cytoplasm.
    """
    histograms = np.zeros((2, 256), np.int64)
    for rgba in samples:
        histograms += [np.bincount(image[magenta(rgba) > STAINED], minlength=256) for image in _maps(rgba)]
    balanced = histograms.copy()
    balanced[[0, 1], [0, GLASS_GRAY]] += histograms.sum(axis=1)
    flat, gray = map(otsu, balanced)
    median = int(np.searchsorted(np.cumsum(histograms[0]), histograms[0].sum() / 2))
    return Thresholds(flat, gray, (flat + median) // 2)


class Body(NamedTuple):
    box: Box
    mask: np.ndarray
    clear_rim: float  # the share of its surroundings that is empty lumen
    smooth_rim: float
    smooth_share: float
    fullness: float  # its area over that of the ellipse with the same moments
    is_stained: bool = True  # unlike black ink, dust, and the edge of a coverslip
    wall: np.ndarray = np.empty((0, 2), np.int32)  # rows of (x, y) in its lumen's wall, from the corner of the box

    def cropped(self) -> "Body":
        box = runs.bounds(runs.find_runs(self.mask)).grow(2 * RIM).clip(Box.of_shape(self.mask.shape))
        return self._replace(box=box.shift(*self.box[:2]), mask=self.mask[box.slices])

    @property
    def is_candidate(self) -> bool:
        """It lies in a clear space, or it is a smooth oval in a rough wall with a sliver of lumen left."""
        floats = self.clear_rim >= 0.3 and self.fullness >= 0.8 and self.smooth_share >= LEAST_SMOOTH_SHARE
        fills = self.fullness >= 0.9 and self.smooth_share - self.smooth_rim >= 0.45
        return floats or (fills and self.mask.sum() >= 3 * SMALLEST_BODY)


def find_lumina(rgba: np.ndarray, tissue: np.ndarray, thresholds: Thresholds) -> tuple[np.ndarray, list[Body]]:
    """Return the mask of lumina with their contents, and the candidates. Those REACH from the border are whole."""
    entropy, gray = _maps(rgba)
    extent, clear, smooth = Box.of_shape(gray.shape), gray > thresholds.gray, entropy <= thresholds.smooth
    bodies = _bodies(gray, clear, smooth, tissue)
    empty = close_disk(dilate_disk((entropy <= thresholds.flat) & clear, 1.5) & clear, 2) & tissue
    for body in bodies:
        empty[body.box.slices] |= body.mask
    walls = runs.find_runs(~empty)
    component = runs.components(walls, False)
    measures = runs.measure_components(walls, component, empty)
    is_wall = (measures[:, 2:4] - measures[:, :2]).max(axis=1, initial=0) > LARGEST_DEBRIS
    lumina = runs.drop_small(runs.invert(walls[is_wall[component]], extent), SMALLEST_LUMEN)
    mask = runs.to_mask(lumina, extent) & tissue
    return mask, [body._replace(is_stained=_is_stained(body, rgba), wall=_wall(body.box, mask)) for body in bodies]


def _is_stained(body: Body, rgba: np.ndarray) -> bool:
    return _share(magenta(rgba[body.box.slices]) > STAINED, body.mask) > 0.5


def _wall(box: Box, lumina: np.ndarray) -> np.ndarray:
    """Find where rays from the center of a box leave the lumina, counted from its corner. Some may never do so."""
    points = _RAY_STEPS + box.center()[:2]
    seen = points[:, :-WALL_DEPTH].clip(0, np.subtract(lumina.shape[::-1], 1))
    is_wall = ~lumina[seen[..., 1], seen[..., 0]] & (seen == points[:, :-WALL_DEPTH]).all(axis=2)
    rays = np.flatnonzero(is_wall.any(axis=1))
    return points[rays, is_wall[rays].argmax(axis=1) + WALL_DEPTH] - box[:2]


def _bodies(gray: np.ndarray, clear: np.ndarray, smooth: np.ndarray, tissue: np.ndarray) -> list[Body]:
    """Find the candidates.

    A body that touches the wall or another comes free under a wider erosion. The narrowest that fits wins.
    """
    solid = close_disk(~clear & tissue, 1)  # across the cracks between layers
    # A body that fills its lumen comes free where smoothness ends, because a wall has nuclei.
    even = [(solid & close_disk(smooth & solid, gap), neck) for gap, neck in ((1, NECKS[1]), (2.5, NECKS[2]))]
    taken, found = np.zeros(solid.shape, bool), []
    for mask, neck in [*((solid, neck) for neck in NECKS), *even]:
        for box, shape in _opened(mask, neck, smooth):
            if _share(taken[box.slices], shape) > 0.3:
                continue
            if mask is not solid:
                shape = dilate_disk(shape, 2)  # its edge is not smooth
            shape &= solid[box.slices] & ~taken[box.slices]
            maps = [image[box.slices] for image in (gray, clear, smooth, tissue)]
            body = _measure(box, shape, *maps)
            if body and body.is_candidate:
                taken[box.slices] |= body.mask
                parts = [_measure(box, part, *maps) for part in _split_at_waists(body.mask)]
                are_bodies = parts and all(part and part.is_candidate for part in parts)
                found += [part.cropped() for part in parts if part] if are_bodies else [body]
    return found


def _split_at_waists(shape: np.ndarray) -> list[np.ndarray]:
    """Return the parts of a shape that is somewhere less than half as wide as at its widest, or none."""
    from scipy import ndimage

    depth = ndimage.distance_transform_edt(shape)
    cores, count = ndimage.label(depth > depth.max() / 2)
    if count < 2:
        return []
    nearest = cores[tuple(ndimage.distance_transform_edt(cores == 0, return_distances=False, return_indices=True))]
    return [shape & (nearest == core) for core in range(1, count + 1)]


def _measure(
    box: Box, shape: np.ndarray, gray: np.ndarray, clear: np.ndarray, smooth: np.ndarray, tissue: np.ndarray
) -> Body | None:
    if np.count_nonzero(shape) < SMALLEST_BODY:
        return None
    is_empty = (
        clear & tissue & (gray > max((int(gray[shape].mean()) + GLASS_GRAY) // 2, DIMMEST_LUMEN))
    )  # pale stroma is not
    if _share(is_empty, dilate_disk(shape, RIM) & ~shape) < LEAST_CLEAR_RIM:  # most stop here
        return None
    outline = _fill_holes(close_disk(shape, RIM - 0.5))
    rim = dilate_disk(outline, RIM) & ~outline
    longest = LONGEST_RIM * RIM * math.sqrt(4 * math.pi * np.count_nonzero(outline))
    if _share(tissue, rim) < LEAST_RIM_IN_TISSUE or np.count_nonzero(rim) > longest:
        return None
    rim &= tissue
    return Body(
        box,
        outline,
        clear_rim=_share(is_empty, rim),
        smooth_rim=_share(smooth & ~clear, rim),
        smooth_share=_share(smooth, shape),
        fullness=_fullness(outline),
    )


def _share(marked: np.ndarray, of: np.ndarray) -> float:
    return np.count_nonzero(marked & of) / np.count_nonzero(of)


def _opened(mask: np.ndarray, neck: int, smooth: np.ndarray) -> Iterator[tuple[Box, np.ndarray]]:
    """Yield the fairly smooth parts of a mask that an erosion frees, grown back to size, with room for a rim."""
    extent = Box.of_shape(mask.shape)
    cores = runs.find_runs(~dilate_disk(~mask, neck))
    component = runs.components(cores, False)
    measures = runs.measure_components(cores, component, smooth)
    sides, areas, smooth_areas = measures[:, 2:4] - measures[:, :2] + 2 * neck, measures[:, 4], measures[:, 5]
    may_fit = (sides.prod(axis=1) >= SMALLEST_BODY) & (sides.max(axis=1, initial=0) <= LARGEST_SIDE)
    for first in np.flatnonzero(may_fit & (smooth_areas > LEAST_SMOOTH_SHARE * areas)):
        box = Box(*measures[first, :4].tolist()).grow(neck + 2 * RIM)
        if box.clip(extent) == box:
            last = np.searchsorted(cores[:, 0], np.int32(box.bottom))
            yield box, dilate_disk(runs.to_mask(cores[first:last][component[first:last] == first], box), neck)


def _fill_holes(shape: np.ndarray) -> np.ndarray:
    gaps = runs.find_runs(~shape)
    return ~runs.to_mask(gaps[runs.components(gaps, False) == 0], Box.of_shape(shape.shape))


def _fullness(shape: np.ndarray) -> float:
    moments = np.cov(np.nonzero(shape), bias=True) + np.eye(2) / 12
    return shape.sum() / (4 * math.pi * math.sqrt(np.linalg.det(moments)))
