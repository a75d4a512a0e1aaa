"""Extract a model's features from the pixels of each block that holds tissue."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from wsi_engine.imaging import pixels, runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import LabelBox, RegionBox
from wsi_engine.imaging.runs import Runs
from wsi_engine.models.base import Layout, Model
from wsi_engine.models.inference import box_features
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.slides.view import View
from wsi_engine.stages.survey import Survey, tissue_bounds
from wsi_engine.stages.workspace import Workspace

TISSUE_MARGIN = 64  # pixels around the tissue, for the lattice points and the cleaning of the background


def feature_blocks(tissue: Runs, layout: Layout, region: LabelBox) -> Iterator[tuple[RegionBox, RegionBox]]:
    """Yield each block of a region that holds tissue or its mirror image, and the part of it that does."""
    image = Box.of_shape(region.shape)
    extent = layout.feature_extent(image)
    for block in extent.blocks(layout.block_size):
        box = block.clip(extent)
        margin = TISSUE_MARGIN + (0 if box.clip(image) == box else 2 * (layout.overhang + layout.alignment))
        found = tissue_bounds(tissue, box.grow(margin).shift(region.left, region.top).clip(region))
        part = found.relative_to(region).grow(margin).align(layout.alignment).clip(box)
        if not (found.is_empty or part.is_empty):
            yield block, part


def extract_features(workspace: Workspace, survey: Survey, model: Model, region: int, box: RegionBox) -> None:
    """Read a box of one scanned region, with its context, and store its features."""
    slide, stored = survey.slide, workspace.features(region)
    with slide.version.view(slide.frame) as view:
        read = partial(read_tissue, view, survey.tissue, region)
        stored.write(box, box_features(model, read, image=stored.image, box=box, stain=survey.stain))


def read_tissue(view: View, tissue: Runs, region: int, box: RegionBox) -> np.ndarray:
    """Read RGBA with all that is not tissue made white, so that skipping glass changes nothing."""
    rgba = view.read_region(region, box)
    placed = box.shift(view.regions[region].left, view.regions[region].top)
    glass = runs.invert(tissue, placed.cells(OUTLINE_SHRINK))
    runs.fill(pixels.as_words(rgba), glass, pixels.GLASS, left=placed.left, top=placed.top, scale=OUTLINE_SHRINK)
    return rgba
