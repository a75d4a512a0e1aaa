"""The passes over a slide: describe blocks of pixels, then score and label batches of tiles."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from wsi_engine.engine.survey import Survey, tissue_bounds
from wsi_engine.imaging import pixels, runs
from wsi_engine.imaging.boxes import Box, ceil_div, paste
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.labels import TISSUE_CLASSES, Label
from wsi_engine.models.base import Layout, Model
from wsi_engine.models.calculi import Calculus
from wsi_engine.models.calculus_sites import GlandMap
from wsi_engine.models.inference import describe_box, paint, points_around, score_points
from wsi_engine.results.store import OUTLINE_SHRINK, SlideStore, StoredDescriptors
from wsi_engine.slides.view import View

TISSUE_MARGIN = 64  # described around the tissue, for the lattice points and the cleaning of the background
LATTICE_REACH = 2  # a pixel is interpolated from stored points up to this many steps away


class Job(NamedTuple):
    """What every task of one slide needs. It travels to each worker once."""

    store: SlideStore
    tissue: np.ndarray  # runs
    descriptors: Sequence[StoredDescriptors] = ()  # of each region


def box_to_describe(survey: Survey, layout: Layout, region: Box, block: Box) -> Box:
    """The part of a region's block that holds tissue, or its mirror image. It is empty if there is none."""
    image = Box.of_shape(region.shape)
    block = block.clip(layout.described_extent(image))
    margin = TISSUE_MARGIN + (0 if block.clip(image) == block else 2 * (layout.overhang + layout.alignment))
    found = tissue_bounds(survey.tissue, block.grow(margin).shift(region.left, region.top).clip(region))
    return found if found.is_empty else found.relative_to(region).grow(margin).align(layout.alignment).clip(block)


def describe_block(job: Job, survey: Survey, model: Model, index: int, box: Box) -> None:
    slide, stored = survey.slide, job.descriptors[index]
    with slide.version.view(slide.frame) as view:
        read = partial(read_tissue, view, survey, index)
        stored.write(box, describe_box(model, read, stored.image, box, survey.stain))


def read_tissue(view: View, survey: Survey, index: int, box: Box) -> np.ndarray:
    """A box of a region, with all that is not tissue made white, so that skipping it changes nothing."""
    rgba = view.read_region(index, box)
    placed = box.shift(view.regions[index].left, view.regions[index].top)
    glass = runs.invert(survey.tissue, placed.cells(OUTLINE_SHRINK))
    runs.fill(pixels.as_words(rgba), glass, pixels.GLASS, placed.left, placed.top, OUTLINE_SHRINK)
    return rgba


def score_batch(job: Job, model: Model, batch: Box, *_described: None) -> GlandMap:
    """Write a batch's probabilities, and return where its glands are."""
    geometry, step = job.store.geometry, model.layout.lattice_step
    lattice = batch.cells(step)
    probabilities = np.zeros((*lattice.shape, len(TISSUE_CLASSES)), np.uint8)
    near_tissue = _near_tissue(job.tissue, lattice, step)
    wanted = runs.bounds(runs.find_runs(near_tissue, lattice.left, lattice.top))
    for region, stored in zip(geometry.regions, job.descriptors, strict=True):
        x, y = geometry.lattice_corner(region)
        points = wanted.shift(-x, -y).clip(stored.image.cells(step))
        if not points.is_empty:
            paste(probabilities, lattice, score_points(model, stored, points), points.shift(x, y))
    probabilities *= near_tissue[..., None]
    job.store.probabilities.write_block(lattice, probabilities)
    return GlandMap.sample(probabilities, step).placed_at(batch)


def label_batch(
    job: Job, threshold: float, batch: Box, calculi: Sequence[list[Calculus]], *_scored: GlandMap
) -> list[int]:
    """Write a batch's labels from the stored probabilities, and count its stroma, benign and cancer pixels."""

    def foreground(index: int, box: Box) -> np.ndarray:
        return job.descriptors[index].foreground(box.relative_to(job.store.geometry.regions[index]))

    return _write_labels(job, threshold, batch, foreground, list(chain(*calculi)))


def relabel_batch(job: Job, threshold: float, batch: Box, calculi: Sequence[Calculus]) -> list[int]:
    """What `label_batch` would give at another threshold, once the descriptors are gone."""

    def foreground(_: int, box: Box) -> np.ndarray:
        return job.store.labels.levels[0].read(box) > 0

    return _write_labels(job, threshold, batch, foreground, calculi)


def _write_labels(
    job: Job, threshold: float, batch: Box, foreground: Callable[[int, Box], np.ndarray], calculi: Sequence[Calculus]
) -> list[int]:
    geometry, step = job.store.geometry, job.store.geometry.lattice_step
    lattice, labels = batch.cells(step).grow(LATTICE_REACH), np.zeros(batch.shape, np.uint8)
    probabilities = job.store.probabilities.levels[0].read(lattice)
    on_tissue = tissue_bounds(job.tissue, batch)
    for index, region in enumerate(geometry.regions):
        if region.overlaps(on_tissue):
            box = region.clip(on_tissue)
            points = points_around(box.relative_to(region), Box.of_shape(region.shape), step)
            around = probabilities[points.shift(*geometry.lattice_corner(region)).relative_to(lattice).slices]
            paste(labels, batch, paint(around, step, box.relative_to(region), foreground(index, box), threshold), box)
    for calculus in calculi:
        runs.fill(labels, calculus.runs, np.uint8(Label.CALCULUS), batch.left, batch.top, OUTLINE_SHRINK)
    glass = runs.invert(job.tissue, batch.cells(OUTLINE_SHRINK))
    runs.fill(labels, glass, np.uint8(0), batch.left, batch.top, OUTLINE_SHRINK)
    job.store.labels.write_block(batch, labels)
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


def _near_tissue(tissue: np.ndarray, lattice: Box, step: int) -> np.ndarray:
    """The stored points that some pixel of tissue may be interpolated from."""
    near = runs.crop(tissue, lattice.grow(LATTICE_REACH).times(step).cells(OUTLINE_SHRINK)) * OUTLINE_SHRINK
    near[:, :2] = near[:, :2] // step - 1
    near[:, 2] = ceil_div(near[:, 2], step) + LATTICE_REACH
    mask = np.zeros(lattice.shape, bool)
    for below in range(ceil_div(OUTLINE_SHRINK, step) + LATTICE_REACH + 1):
        runs.fill(mask, near, True, lattice.left, lattice.top - below, 1)
    return mask


def write_masks(job: Job, survey: Survey, block: Box) -> None:
    job.store.tissue.write_block(block, runs.to_mask(job.tissue, block).view(np.uint8))
    flaws = np.zeros(block.shape, np.uint8)
    for kind, found in survey.flaws.items():
        runs.fill(flaws, found, np.uint8(kind), block.left, block.top, 1)
    job.store.quality.write_block(block, flaws)
