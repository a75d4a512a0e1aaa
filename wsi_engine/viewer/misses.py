"""The likeliest misses of a slide: what would be tumor at a much lower threshold."""

from typing import NamedTuple

import numpy as np
import shapely

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Label
from wsi_engine.results.store import COARSE_SHRINK, SlideStore
from wsi_engine.settings import TumorRule
from wsi_engine.stages.tumor import outline_tumor
from wsi_engine.vectors import outlines
from wsi_engine.vectors.outlines import Polygons
from wsi_engine.vectors.raster import Rings, rasterize

THRESHOLD_SHARE = 0.4  # of the study's threshold
MOST_MISSES = 20
MOST_OVERLAP = 0.3  # with the model's tumor; more, and it is only a wider outline of a known focus


class Miss(NamedTuple):
    outline: shapely.Polygon  # in the pixels of a ScanBox
    probability: float  # the mean, of cancer


def find_misses(store: SlideStore, rule: TumorRule, tumors: Polygons) -> list[Miss]:
    """Return those with the most cancer to expect first."""
    (labels, tissue), frame = store.coarse_maps(), store.geometry.frame.coarser(COARSE_SHRINK)
    extent = Box.of_shape(labels.shape)
    cancer = store.sample("probabilities", extent, COARSE_SHRINK)[..., 2]
    labels[(labels > 0) & (cancer > 255 * THRESHOLD_SHARE * rule.cancer_threshold)] = Label.CANCER
    is_tumor, found = Rings.of(tumors).mask(extent, frame.downsample), []
    for outline in outline_tumor(rule, labels, tissue.view(bool), frame.mean_mpp):
        box = Box(*map(int, outline.bounds)).grow(1).clip(extent)
        inside = rasterize(outline, box)
        if inside.any() and is_tumor[box.slices][inside].mean() < MOST_OVERLAP:
            probability = float(cancer[box.slices][inside].mean() / 255)
            found += [Miss(part, probability) for part in outlines.finish(np.array([outline]), frame.downsample)]
    return sorted(found, key=lambda miss: -miss.probability * miss.outline.area)[:MOST_MISSES]
