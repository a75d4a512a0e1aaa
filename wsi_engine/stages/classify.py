"""Classify batches of tiles: probabilities on the lattice from the features, and then labels from those."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box, ceil_div, paste
from wsi_engine.imaging.frames import LabelBox, LatticeBox
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.labels import TISSUE_CLASSES, Label
from wsi_engine.imaging.runs import Runs
from wsi_engine.models.base import Layout, Model
from wsi_engine.models.calculi import Calculus
from wsi_engine.models.calculus_sites import GlandMap
from wsi_engine.models.inference import lattice_probabilities, paint, points_around
from wsi_engine.results.store import OUTLINE_SHRINK, Geometry, SlideStore
from wsi_engine.stages.restore import PREVIOUS
from wsi_engine.stages.survey import tissue_bounds
from wsi_engine.stages.workspace import Workspace

LATTICE_REACH = 2  # a pixel is interpolated from stored points up to this many steps away


def tissue_batches(tissue: Runs, geometry: Geometry) -> dict[LabelBox, LabelBox]:
    """Return each batch whose lattice points tissue is interpolated from, with the bounds of the tissue near it."""
    margin = (LATTICE_REACH + 1) * geometry.lattice_step
    near = {batch: tissue_bounds(tissue, batch.grow(margin)) for batch in geometry.extent.blocks(geometry.batch)}
    return {batch: bounds for batch, bounds in near.items() if not bounds.is_empty}


def feature_halo(layout: Layout) -> int:
    """Return how many pixels around its tissue `predict_batch` reads features."""
    return layout.reach + 2 * LATTICE_REACH * layout.lattice_step


def probability_halo(geometry: Geometry) -> int:
    """Return how many pixels around its batch `label_batch` reads probabilities."""
    return LATTICE_REACH * geometry.lattice_step


def predict_batch(workspace: Workspace, model: Model, batch: LabelBox) -> GlandMap:
    """Store a batch's probabilities, and return where its glands are."""
    geometry, step = workspace.geometry, workspace.geometry.lattice_step
    lattice = batch.cells(step)
    probabilities = np.zeros((*lattice.shape, len(TISSUE_CLASSES) + geometry.has_patterns), np.uint8)
    near_tissue = _near_tissue(workspace.tissue, lattice, step)
    wanted = runs.bounds(runs.find_runs(near_tissue, lattice.left, lattice.top))
    for index, region in enumerate(geometry.regions):
        (x, y), features = geometry.lattice_corner(region), workspace.features(index)
        points = wanted.shift(-x, -y).clip(features.image.cells(step))
        if not points.is_empty:
            paste(probabilities, lattice, lattice_probabilities(model, features, points), points.shift(x, y))
    probabilities *= near_tissue[..., None]
    workspace.store.pyramid("probabilities").write_block(lattice, probabilities[..., :3])
    if geometry.has_patterns:
        workspace.store.pyramid("patterns").write_block(lattice, probabilities[..., 3])
    return GlandMap.sample(probabilities, step).placed_at(batch)


def label_batch(
    workspace: Workspace, threshold: float, batch: LabelBox, calculi: Sequence[list[Calculus]]
) -> list[int]:
    """Store a batch's labels, and count its pixels of stroma, benign epithelium and cancer."""

    def foreground(region: int, box: LabelBox) -> np.ndarray:
        return workspace.features(region).foreground(box.relative_to(workspace.geometry.regions[region]))

    return _write_labels(workspace, foreground, threshold=threshold, batch=batch, calculi=list(chain(*calculi)))


def relabel_batch(workspace: Workspace, threshold: float, batch: LabelBox, calculi: Sequence[Calculus]) -> list[int]:
    """Do as `label_batch` does, with the foreground of the previous labels in place of the features."""
    previous = SlideStore(workspace.files.below(PREVIOUS), workspace.geometry)

    def foreground(_: int, box: LabelBox) -> np.ndarray:
        return previous.read("labels", 0, box) > 0

    return _write_labels(workspace, foreground, threshold=threshold, batch=batch, calculi=calculi)


def _write_labels(
    workspace: Workspace,
    foreground: Callable[[int, LabelBox], np.ndarray],
    *,
    threshold: float,
    batch: LabelBox,
    calculi: Sequence[Calculus],
) -> list[int]:
    geometry, step = workspace.geometry, workspace.geometry.lattice_step
    lattice, labels = batch.cells(step).grow(LATTICE_REACH), np.zeros(batch.shape, np.uint8)
    probabilities = workspace.store.read("probabilities", 0, lattice)
    on_tissue = tissue_bounds(workspace.tissue, batch)
    for index, region in enumerate(geometry.regions):
        if region.overlaps(on_tissue):
            box = region.clip(on_tissue)
            points = points_around(box.relative_to(region), Box.of_shape(region.shape), step)
            around = probabilities[points.shift(*geometry.lattice_corner(region)).relative_to(lattice).slices]
            painted = paint(around, step, box.relative_to(region), foreground(index, box), threshold=threshold)
            paste(labels, batch, painted, box)
    for calculus in calculi:
        runs.fill(labels, calculus.runs, np.uint8(Label.CALCULUS), left=batch.left, top=batch.top, scale=OUTLINE_SHRINK)
    glass = runs.invert(workspace.tissue, batch.cells(OUTLINE_SHRINK))
    runs.fill(labels, glass, np.uint8(0), left=batch.left, top=batch.top, scale=OUTLINE_SHRINK)
    workspace.store.pyramid("labels").write_block(batch, labels)
    return _count_labels(labels)[1:].tolist()


@kernel
def _count_labels(labels: np.ndarray) -> np.ndarray:
    counts = np.zeros(4, np.int64)
    for row in labels:
        for label in range(1, 4):
            found = np.int32(0)
            for x in range(len(row)):
                found = np.int32(found + (row[x] == np.uint8(label)))
            counts[label] += found
    return counts


def _near_tissue(tissue: Runs, lattice: LatticeBox, step: int) -> np.ndarray:
    """Mark the stored points that some pixel of tissue may be interpolated from."""
    near = Runs(runs.crop(tissue, lattice.grow(LATTICE_REACH).times(step).cells(OUTLINE_SHRINK)) * OUTLINE_SHRINK)
    near[:, :2] = near[:, :2] // step - 1
    near[:, 2] = (near[:, 2] + step - 1) // step + LATTICE_REACH
    mask = np.zeros(lattice.shape, bool)
    for below in range(ceil_div(OUTLINE_SHRINK, step) + LATTICE_REACH + 1):
        runs.fill(mask, near, True, left=lattice.left, top=lattice.top - below, scale=1)
    return mask
