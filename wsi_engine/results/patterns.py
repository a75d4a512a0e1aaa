"""Dividing tumor into Gleason patterns, at 8 µm, and the Grade Group that their shares suggest."""

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Pattern
from wsi_engine.results.store import COARSE_SHRINK, SlideStore
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import PATTERNS, PREDICTED_PATTERN, encode_features
from wsi_engine.vectors.outlines import Polygons
from wsi_engine.vectors.raster import draw, rasterize

LEAST_GRADED = 0.9  # of the tumor, for a percentage
GROUPS, GROUP_LIMITS = ("1", "2", "3", "4 to 5"), (30, 50, 80)  # percent of pattern 4 or 5; see docs/grading.md
DRAWN_GROUP_LIMITS = 5, 50, 95  # Gleason scoring's own, since a pathologist's patterns need no allowance


class Division(NamedTuple):
    shares: list[tuple[float, float]]  # of each focus: pattern 3, and pattern 4 or 5
    encoded: bytes  # the GeoJSON features of the model's part in it


def divide_tumor(store: SlideStore, tumors: Polygons, drawn: Sequence[BaseGeometry] = ()) -> Division | None:
    """Divide foci by the model's map, and by the areas drawn as either pattern. Without both, return None.

    Geometries are in the pixels of a ScanBox.
    """
    geometry = store.geometry
    if not (geometry.has_patterns or any(area.area for area in drawn)):
        return None
    frame, extent = geometry.frame.coarser(COARSE_SHRINK), geometry.extent.cells(COARSE_SHRINK).grow(1)
    patterns, is_tumor = np.zeros(extent.shape, np.uint8), np.zeros(extent.shape, bool)
    if geometry.has_patterns:
        patterns[1:-1, 1:-1] = np.uint8(Pattern.LOW) + (store.sample("patterns", extent.grow(-1), COARSE_SHRINK) > 127)
    own, shares = patterns.copy(), []
    for area, pattern in zip(drawn, PATTERNS, strict=False):
        coarse = shapely.transform(area, lambda points: points / frame.downsample)
        draw(patterns, extent, coarse, pattern)
        draw(own, extent, coarse, Pattern.NONE)
    for focus in shapely.transform(tumors, lambda points: points / frame.downsample):
        box = Box(*map(int, focus.bounds)).grow(1).clip(extent)
        inside, place = rasterize(focus, box), box.relative_to(extent).slices
        is_tumor[place] |= inside
        counts = np.bincount((patterns[place][inside] if inside.any() else patterns[place]).ravel(), minlength=3)
        shares.append(tuple((counts[1:] / max(counts.sum(), 1)).tolist()))
    features = []
    for pattern, kind in PATTERNS.items():
        polygons = outlines.finish(
            np.concatenate(outlines.trace(is_tumor & (own == pattern), extent)), frame.downsample
        )
        said = {PREDICTED_PATTERN: [2.0 + pattern] * len(polygons)}
        features.append(encode_features(polygons, kind, float(np.prod(frame.slide_mpp)), said))
    return Division(shares, b",".join(filter(None, features)))


def pattern_figures(
    low_mm2: float | None, high_mm2: float | None, tumor_mm2: float, *, is_drawn: bool = False
) -> dict[str, Any]:
    """Return the columns of the tables. The last two need nearly all of the tumor graded."""
    graded = (low_mm2 or 0) + (high_mm2 or 0)
    percent = 100 * (high_mm2 or 0) / graded if graded and graded >= LEAST_GRADED * tumor_mm2 else None
    limits = DRAWN_GROUP_LIMITS if is_drawn else GROUP_LIMITS
    return {
        "pattern3_mm2": low_mm2,
        "pattern45_mm2": high_mm2,
        "pattern45_percent": percent,
        "estimated_grade_group": None if percent is None else GROUPS[bisect.bisect(limits, percent)],
    }
