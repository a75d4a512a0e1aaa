"""Write the rest of a slide's store: the survey's masks, the metadata and the coarsest levels."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from wsi_engine.imaging import runs
from wsi_engine.imaging.frames import OutlineBox
from wsi_engine.models.calculi import Calculus
from wsi_engine.results.metadata import write_metadata
from wsi_engine.stages.survey import Survey
from wsi_engine.stages.workspace import Workspace


def write_masks(workspace: Workspace, survey: Survey, block: OutlineBox) -> None:
    """Store a block of the tissue mask and of the flaws."""
    workspace.store.pyramid("tissue").write_block(block, runs.to_mask(survey.tissue, block).view(np.uint8))
    flaws = np.zeros(block.shape, np.uint8)
    for kind, found in survey.flaws.items():
        runs.fill(flaws, found, np.uint8(kind), left=block.left, top=block.top, scale=1)
    workspace.store.pyramid("quality").write_block(block, flaws)


def declare_store(workspace: Workspace) -> None:
    regions = range(len(workspace.geometry.regions)) if workspace.keeps_features else ()
    write_metadata(workspace.store, [workspace.features(region) for region in regions])


def complete_store(workspace: Workspace, calculi: Sequence[list[Calculus]]) -> None:
    """Add the calculi and the coarsest levels once every block is written, and seal the store."""
    store = workspace.store
    store.write_calculi(list(chain(*calculi)))
    for name in store.geometry.maps:
        store.pyramid(name).write_coarse_levels()
    store.seal()
