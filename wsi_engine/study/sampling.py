"""Drawing the points of a spot check."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from wsi_engine.results.objects import read_polygons
from wsi_engine.results.store import COARSE_SHRINK, SlideStore
from wsi_engine.study.rows import StudySlide
from wsi_engine.study.spot_checks import STRATA, Point, SpotCheck
from wsi_engine.vectors.geojson import TISSUE, TUMOR
from wsi_engine.vectors.raster import Rings

POINTS = 200
MOST_MAPPED_SLIDES = 60  # beyond, the strata are only the model's tumor and the rest, whose areas are on record
NEIGHBORHOOD = 13  # pixels of 8 µm, over which the probability of cancer is averaged
DOUBTFUL, SURE = 0.03, 0.5  # of that mean
EXPECTED_SDS = np.array([0.14, 0.35, 0.5, 0.3])  # of the answers in each stratum; they set the precision alone
OUTSIDE = len(STRATA)


def strata_map(folder: Path, slide: StudySlide) -> tuple[np.ndarray, tuple[float, float]]:
    """Return a slide's strata at 8 µm, and the size of such a pixel in those of the scan."""
    store = SlideStore.open(folder / slide.zarr)
    box, scale = store.geometry.extent.cells(COARSE_SHRINK), store.geometry.frame.coarser(COARSE_SHRINK).downsample
    in_tissue, in_tumor = (
        Rings.of(read_polygons(folder / path, [kind.name])[kind.name]).mask(box, scale)
        for path, kind in ((slide.reviewed or slide.geojson, TISSUE), (slide.geojson, TUMOR))
    )
    cancer = ndimage.uniform_filter(store.sample("probabilities", box, COARSE_SHRINK)[..., 2], NEIGHBORHOOD)
    strata = np.where(in_tumor, np.uint8(2) + (cancer > 255 * SURE), cancer > 255 * DOUBTFUL)
    return np.where(in_tissue, strata, np.uint8(OUTSIDE)), scale


def allot(shares: np.ndarray, count: int) -> np.ndarray:
    """Return the stratum of each point. However many are answered, each stratum has about its due, and at least one."""
    due = shares * EXPECTED_SDS
    turns = np.arange(count)[:, None] / np.maximum(due, 1e-12) + np.where(due > 0, 0, np.inf)
    return np.argsort(turns, axis=None, kind="stable")[:count] % len(shares)


def draw_check(folder: Path, every: Sequence[StudySlide], random: np.random.Generator) -> SpotCheck:
    """Draw points on the tissue of some measured slides, each slide by its weight."""
    slides = [slide for slide in every if slide.counts and slide.measures and slide.measures.tissue_mm2]
    is_mapped = len(slides) <= MOST_MAPPED_SLIDES

    @cache
    def survey(index: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the share of each stratum in a slide, and random places in each."""
        strata, scale = strata_map(folder, slides[index])
        if not is_mapped:
            strata = np.array([0, 0, 2, 2, OUTSIDE], np.uint8)[strata]
        members = [np.flatnonzero(strata == stratum) for stratum in range(len(STRATA))]
        drawn = [np.unravel_index(random.choice(each, POINTS if len(each) else 0), strata.shape) for each in members]
        sizes = np.array(list(map(len, members)))
        return sizes / max(sizes.sum(), 1), [(np.column_stack(places[::-1]) + 0.5) * scale for places in drawn]

    def areas_of(index: int, slide: StudySlide) -> np.ndarray:
        assert slide.measures
        called = slide.measures.tumor_mm2 / slide.measures.tissue_mm2
        is_on_record = not (is_mapped or slide.reviewed)
        shares = np.array([1 - called, 0, called, 0]) if is_on_record else survey(index)[0]
        return shares * slide.weight * slide.measures.tissue_mm2

    areas = np.array([areas_of(*each) for each in enumerate(slides)])
    shares, points = areas.sum(axis=0) / areas.sum(), []
    strata = allot(shares, POINTS)
    for start in range(0, POINTS, 10):  # their order must not give away what the model thinks
        random.shuffle(strata[start : start + 10])
    for number, stratum in enumerate(strata.tolist()):
        index = int(random.choice(len(slides), p=areas[:, stratum] / areas[:, stratum].sum()))
        places = survey(index)[1]
        x, y = (places[stratum] if len(places[stratum]) else max(places, key=len))[number]  # too small to map
        points.append(Point(content=slides[index].content, x=x, y=y, stratum=stratum))
    return SpotCheck(model=slides[0].model, shares=shares.tolist(), points=points)
