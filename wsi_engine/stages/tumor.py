"""The tumor rule. Tumor is what a pathologist would ring: cancer glands, their lumens and the stroma between them.

Each function takes labels and a boolean tissue mask of one shape, and `mpp`, the µm a pixel of the outlines.
"""

import math

import numpy as np
import shapely

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Label
from wsi_engine.imaging.morphology import close_disk
from wsi_engine.settings import TumorRule
from wsi_engine.vectors.outlines import Polygons, trace

THINNEST_LINING_UM = 4.0
LUMINAL = np.array([Label.BACKGROUND, Label.CALCULUS], np.uint8)


def tumor_halo(rule: TumorRule, mpp: float) -> int:
    """Return how many pixels from its border `tumor_mask` is exact."""
    return math.ceil(rule.merge_distance_um / mpp) + 2


def tumor_mask(rule: TumorRule, labels: np.ndarray, tissue: np.ndarray, mpp: float) -> np.ndarray:
    """Mark the tumor, but for lumens wider than the merge distance, and with its small foci."""
    radius = rule.merge_distance_um / 2 / mpp
    benign = labels == np.uint8(Label.BENIGN)
    benign |= close_disk(benign, radius) & ((labels == LUMINAL[0]) | (labels == LUMINAL[1]))
    return close_disk(labels == np.uint8(Label.CANCER), radius) & tissue & ~benign


def tumor_foci(
    rule: TumorRule, polygons: Polygons, *, labels: np.ndarray, tissue: np.ndarray, shrink: int, mpp: float
) -> Polygons:
    """Fill the wide lumens in the outlines of `tumor_mask`, and drop small foci.

    `labels` and `tissue` cover the whole slide, and are `shrink` times coarser than the outlines.
    """
    filled, lumens = polygons.copy(), []
    for index in np.flatnonzero(shapely.get_num_interior_rings(polygons)):
        shell, *rings = shapely.get_rings(polygons[index])
        holes = np.asarray(shapely.polygons(rings))
        is_lumen = np.array([_is_lumen(hole, labels, tissue, shrink=shrink, mpp=mpp) for hole in holes])
        if is_lumen.any():
            filled[index] = shapely.Polygon(shell, shapely.get_exterior_ring(holes[~is_lumen]).tolist())
            lumens.extend(holes[is_lumen])
    kept = shapely.area(filled) >= _smallest_focus_pixels(rule, mpp)
    kept[shapely.STRtree(filled).query(np.array(lumens, object), "contains")[1]] = False  # afloat in a lumen
    return filled[kept]


def outline_tumor(rule: TumorRule, labels: np.ndarray, tissue: np.ndarray, mpp: float) -> Polygons:
    """Return the foci of a whole image, as a run finds them block by block."""
    polygons, _ = trace(*_whole_mask(rule, labels, tissue, mpp))
    return tumor_foci(rule, polygons, labels=labels, tissue=tissue, shrink=1, mpp=mpp)


def count_tumor(rule: TumorRule, labels: np.ndarray, tissue: np.ndarray, mpp: float) -> int:
    """Count the pixels of a whole image's foci without outlining them, and so without their wide lumens."""
    mask, _ = _whole_mask(rule, labels, tissue, mpp)
    return runs.area(runs.drop_small(runs.find_runs(mask), _smallest_focus_pixels(rule, mpp)))


def _whole_mask(rule: TumorRule, labels: np.ndarray, tissue: np.ndarray, mpp: float) -> tuple[np.ndarray, Box]:
    halo = tumor_halo(rule, mpp)
    return tumor_mask(rule, np.pad(labels, halo), np.pad(tissue, halo), mpp), Box.of_shape(labels.shape).grow(halo)


def _smallest_focus_pixels(rule: TumorRule, mpp: float) -> float:
    return rule.smallest_focus_mm2 * 1e6 / mpp**2


def _is_lumen(hole: shapely.Polygon, labels: np.ndarray, tissue: np.ndarray, *, shrink: int, mpp: float) -> bool:
    """Tell whether a hole is mostly empty, inside the section, and without enough benign epithelium to line it."""
    box = Box(*map(int, hole.bounds)).cells(shrink).clip(Box.of_shape(labels.shape))
    ys, xs = np.ogrid[box.slices]
    shapely.prepare(hole)
    inside = shapely.contains_xy(hole, xs * shrink + shrink // 2 + 0.5, ys * shrink + shrink // 2 + 0.5)
    counts = np.bincount(labels[box.slices][inside], minlength=len(Label))
    lining_um = counts[Label.BENIGN] * shrink**2 * mpp / hole.length
    is_empty = 2 * counts[LUMINAL].sum() > counts.sum()
    return bool(is_empty and lining_um < THINNEST_LINING_UM and tissue[box.slices][inside].all())
