"""The area that a pathologist would ring: cancer glands, their lumens and the stroma between them."""

import math

import numpy as np
import shapely
from pydantic import BaseModel, ConfigDict, Field

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Label
from wsi_engine.imaging.morphology import close_disk
from wsi_engine.models.inference import CANCER_THRESHOLD
from wsi_engine.vectors.outlines import trace

THINNEST_LINING_UM = 4.0
LUMINAL = np.array([Label.BACKGROUND, Label.CALCULUS], np.uint8)


class TumorRule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    cancer_threshold: float = Field(
        default=CANCER_THRESHOLD, ge=0.05, le=0.95, description="epithelium is cancer above this probability"
    )
    merge_distance_um: float = Field(
        default=50.0, ge=0, le=1000, description="cancer glands closer than this are one focus"
    )
    smallest_focus_mm2: float = Field(default=0.01, ge=0, le=100, description="smaller foci are not tumor")

    @property
    def threshold_range(self) -> tuple[float, float]:
        """The thresholds at half and at twice the odds."""
        odds = self.cancer_threshold / (1 - self.cancer_threshold)
        return odds / (odds + 2), 2 * odds / (2 * odds + 1)

    def reach(self, mpp: float) -> int:
        return math.ceil(self.merge_distance_um / mpp) + 2

    def mask(self, labels: np.ndarray, tissue: np.ndarray, mpp: float) -> np.ndarray:
        """Tumor, but for lumens wider than the merge distance. Exact at `reach` or more from the border."""
        radius = self.merge_distance_um / 2 / mpp
        benign = labels == np.uint8(Label.BENIGN)
        benign |= close_disk(benign, radius) & ((labels == LUMINAL[0]) | (labels == LUMINAL[1]))
        return close_disk(labels == np.uint8(Label.CANCER), radius) & tissue & ~benign

    def outline(self, labels: np.ndarray, tissue: np.ndarray, mpp: float) -> np.ndarray:
        """The tumor polygons of a label image that fits in memory."""
        reach = self.reach(mpp)
        mask = self.mask(np.pad(labels, reach), np.pad(tissue, reach), mpp)
        polygons, _ = trace(mask, Box.of_shape(labels.shape).grow(reach))
        return self.foci(polygons, labels, tissue, 1, mpp)

    def foci(self, polygons: np.ndarray, labels: np.ndarray, tissue: np.ndarray, shrink: int, mpp: float) -> np.ndarray:
        """Fill the wide lumens in the outlines of `mask`, and drop small foci.

        `labels` and `tissue` cover the whole slide, and are `shrink` times coarser than the outlines.
        """
        filled, lumens = polygons.copy(), []
        for index in np.flatnonzero(shapely.get_num_interior_rings(polygons)):
            shell, *rings = shapely.get_rings(polygons[index])
            holes = np.asarray(shapely.polygons(rings))
            is_lumen = np.array([_is_lumen(hole, labels, tissue, shrink, mpp) for hole in holes])
            if is_lumen.any():
                filled[index] = shapely.Polygon(shell, shapely.get_exterior_ring(holes[~is_lumen]).tolist())
                lumens.extend(holes[is_lumen])
        kept = shapely.area(filled) * mpp**2 >= self.smallest_focus_mm2 * 1e6
        kept[shapely.STRtree(filled).query(np.array(lumens, object), "contains")[1]] = False  # afloat in a lumen
        return filled[kept]


def _is_lumen(hole: shapely.Polygon, labels: np.ndarray, tissue: np.ndarray, shrink: int, mpp: float) -> bool:
    """Mostly empty, inside the section, and without enough benign epithelium to line it."""
    box = Box(*map(int, hole.bounds)).cells(shrink).clip(Box.of_shape(labels.shape))
    ys, xs = np.ogrid[box.slices]
    shapely.prepare(hole)
    inside = shapely.contains_xy(hole, xs * shrink + shrink // 2 + 0.5, ys * shrink + shrink // 2 + 0.5)
    counts = np.bincount(labels[box.slices][inside], minlength=len(Label))
    lining_um = counts[Label.BENIGN] * shrink**2 * mpp / hole.length
    is_empty = 2 * counts[LUMINAL].sum() > counts.sum()
    return bool(is_empty and lining_um < THINNEST_LINING_UM and tissue[box.slices][inside].all())
