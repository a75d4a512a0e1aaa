"""Find lumina and calculi. Blocks propose candidates, and the block that holds one's center reads it whole."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from wsi_engine.imaging import lumina, runs
from wsi_engine.imaging.boxes import paste
from wsi_engine.imaging.frames import LabelBox, OutlineBox
from wsi_engine.imaging.lumina import Body
from wsi_engine.models.calculi import Calculus, CalculusModel, bodies_centered_in
from wsi_engine.models.calculus_features import ZOOM
from wsi_engine.models.calculus_sites import GlandMap
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.slides.view import View
from wsi_engine.stages.survey import Survey
from wsi_engine.stages.workspace import Workspace


def block_candidates(survey: Survey, block: OutlineBox) -> tuple[np.ndarray, list[Body]]:
    """Return the mask of a block's lumina, and the candidates that it owns."""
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
    """Open the slide at the pixel size of the features."""
    return survey.slide.version.view(survey.slide.frame.coarser(OUTLINE_SHRINK // ZOOM))


def surroundings(block: OutlineBox) -> LabelBox:
    """Return the pixels that a block's candidates and their walls may lie on."""
    return block.grow(lumina.REACH).times(OUTLINE_SHRINK)


def find_calculi(
    workspace: Workspace, survey: Survey, model: CalculusModel, block: OutlineBox, glands: Sequence[GlandMap]
) -> list[Calculus]:
    """Store a block's lumina, and return its calculi. `glands` cover the tissue of its surroundings."""
    mask, bodies = block_candidates(survey, block)
    workspace.store.pyramid("lumina").write_block(block, mask.view(np.uint8))
    if not workspace.geometry.has_glands:  # nothing then tells a calculus from a secretion in cancer
        return []
    with feature_view(survey) as view:
        return model.select(bodies, view.read, GlandMap.join(glands, surroundings(block)))
