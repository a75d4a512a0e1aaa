"""Lumina and calculi of a slide. Blocks propose candidates, and the block that holds one's center reads it whole."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import shapely

from wsi_engine.engine.survey import Survey
from wsi_engine.engine.tiles import Job, write_masks
from wsi_engine.imaging import lumina, runs
from wsi_engine.imaging.boxes import Box, paste
from wsi_engine.imaging.lumina import Body
from wsi_engine.models.calculi import Calculus, CalculusModel, bodies_centered_in
from wsi_engine.models.calculus_features import ZOOM
from wsi_engine.models.calculus_sites import GlandMap
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.slides.view import Frame, View
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import CALCULUS, encode_features


def block_candidates(survey: Survey, block: Box) -> tuple[np.ndarray, list[Body]]:
    """The lumina mask of a block of the outline grid, and the candidates that it owns."""
    slide, mask = survey.slide, np.zeros(block.shape, bool)
    window = runs.bounds(runs.crop(survey.tissue, block.grow(lumina.REACH)))
    if not window.overlaps(block):
        return mask, []
    window = window.grow(lumina.EDGE)
    with slide.version.view(slide.frame.coarser(OUTLINE_SHRINK)) as view:
        found, bodies = lumina.find_lumina(view.read(window), runs.to_mask(survey.tissue, window), survey.thresholds)
    paste(mask, block, found, window)
    return mask, bodies_centered_in(bodies, *window[:2], block)


def feature_view(survey: Survey) -> AbstractContextManager[View]:
    """The slide at the pixel size of the features."""
    return survey.slide.version.view(survey.slide.frame.coarser(OUTLINE_SHRINK // ZOOM))


def surroundings(block: Box) -> Box:
    """The pixels of the frame that a block's candidates and their walls may lie on."""
    return block.grow(lumina.REACH).times(OUTLINE_SHRINK)


def find_calculi(job: Job, survey: Survey, model: CalculusModel, block: Box, *glands: GlandMap) -> list[Calculus]:
    """Write a block's masks and lumina, and return its calculi. `glands` cover the tissue of its surroundings."""
    write_masks(job, survey, block)
    mask, bodies = block_candidates(survey, block)
    job.store.lumina.write_block(block, mask.view(np.uint8))
    with feature_view(survey) as view:
        return model.select(bodies, view.read, GlandMap.join(glands, surroundings(block)))


def encode_calculi(calculi: Sequence[Calculus], frame: Frame) -> bytes:
    """One feature each. `frame` is that of the outlines."""
    polygons = []
    for calculus in calculi:
        box = runs.bounds(calculus.runs).grow(1)
        whole, _ = outlines.trace(runs.to_mask(calculus.runs, box), box)
        polygons.append(max(outlines.finish(whole, frame.downsample), key=shapely.area))
    pixel_um2 = math.prod(frame.slide_mpp)
    diameters = 2 * np.sqrt(shapely.area(np.array(polygons, object)) * pixel_um2 / math.pi)
    measurements = {"Diameter µm": diameters.round(1).tolist(), "Score": [round(each.score, 3) for each in calculi]}
    return encode_features(np.array(polygons, object), CALCULUS, pixel_um2, measurements)
