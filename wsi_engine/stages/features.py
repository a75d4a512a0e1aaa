"""Extract a model's features from the pixels of each block that holds tissue."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from wsi_engine.imaging import pixels, runs
from wsi_engine.imaging.boxes import Box, read_mirrored
from wsi_engine.imaging.frames import LabelBox, RegionBox
from wsi_engine.imaging.runs import Runs
from wsi_engine.models.base import Layout, Model
from wsi_engine.models.inference import box_features
from wsi_engine.results.store import OUTLINE_SHRINK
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
    stored = workspace.features(region)
    read = partial(read_tissue, survey, model.layout, region)
    stored.write(box, box_features(model, read, image=stored.image, box=box, stain=survey.stain))


def read_tissue(survey: Survey, layout: Layout | None, region: int, box: Box) -> np.ndarray:
    """Read RGBA as a model wants it. `box` counts pixels at its zoom, from the corner of a scanned region.

    All that is not tissue is made white or transparent, so that skipping glass changes nothing.
    """
    slide, zoom = survey.slide, layout.zoom if layout else 1
    with slide.version.view(slide.frame.coarser(1 / zoom)) as view:
        rgba = read_mirrored(partial(view.read_region, region), Box.of_shape(view.regions[region].shape), box)
    placed, scale = box.shift(*slide.regions[region].times(zoom)[:2]), OUTLINE_SHRINK * zoom
    glass = runs.invert(survey.tissue, placed.cells(scale))
    image, value = (
        (rgba[..., 3], np.uint8(0)) if layout and layout.keeps_glass else (pixels.as_words(rgba), pixels.GLASS)
    )
    runs.fill(image, glass, value, left=placed.left, top=placed.top, scale=scale)
    return rgba
