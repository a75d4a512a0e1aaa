"""The two passes over a slide's pixels: describe blocks, then classify batches of tiles."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from wsi_engine.engine.survey import Survey
from wsi_engine.imaging import pixels, runs
from wsi_engine.imaging.boxes import Box, ceil_div, paste
from wsi_engine.imaging.jit import kernel
from wsi_engine.labels import TISSUE_CLASSES, Label
from wsi_engine.models.base import Layout, Model
from wsi_engine.models.calculi import Calculus
from wsi_engine.models.inference import describe_box, predict
from wsi_engine.results.store import OUTLINE_SHRINK, SlideStore
from wsi_engine.slides.view import View

TISSUE_MARGIN = 64  # described around the tissue, for the lattice points and the cleaning of the background


class Job(NamedTuple):
    """What every task of one slide needs. It travels to each worker once."""

    survey: Survey
    store: SlideStore


def box_to_describe(survey: Survey, layout: Layout, region: Box, block: Box) -> Box:
    """The part of a region's block that holds tissue, or its mirror image. It is empty if there is none."""
    image = Box.of_shape(region.shape)
    block = block.clip(layout.described_extent(image))
    margin = TISSUE_MARGIN + (0 if block.clip(image) == block else 2 * (layout.overhang + layout.alignment))
    found = survey.tissue_bounds(block.grow(margin).shift(region.left, region.top).clip(region))
    return found if found.is_empty else found.relative_to(region).grow(margin).align(layout.alignment).clip(block)


def describe_block(job: Job, model: Model, index: int, box: Box) -> None:
    slide, stored = job.survey.slide, job.store.descriptors[index]
    with slide.version.view(slide.frame) as view:
        read = partial(read_tissue, view, job.survey, index)
        stored.write(box, describe_box(model, read, stored.image, box, job.survey.stain))


def read_tissue(view: View, survey: Survey, index: int, box: Box) -> np.ndarray:
    """A box of a region, with all that is not tissue made white, so that skipping it changes nothing."""
    rgba = np.require(view.read_region(index, box), requirements="O")  # a picture in memory must stay as it is
    placed = box.shift(view.regions[index].left, view.regions[index].top)
    glass = runs.invert(survey.tissue, placed.cells(OUTLINE_SHRINK))
    runs.fill(pixels.as_words(rgba), glass, pixels.GLASS, placed.left, placed.top, OUTLINE_SHRINK)
    return rgba


def classify_batch(
    job: Job, model: Model, batch: Box, calculi: Sequence[list[Calculus]], *_described: None
) -> list[int]:
    """Write a batch's labels and probabilities, and count its stroma, benign and cancer pixels."""
    step = model.layout.lattice_step
    labels = np.zeros(batch.shape, np.uint8)
    lattice = batch.cells(step)
    probabilities = np.zeros((*lattice.shape, len(TISSUE_CLASSES)), np.uint8)
    near_tissue = job.survey.tissue_bounds(batch.grow(step)).grow(step).clip(batch)
    for region, stored in zip(job.survey.slide.regions, job.store.descriptors, strict=True):
        if region.overlaps(near_tissue):
            box = region.clip(near_tissue)
            prediction = predict(model, stored, box.relative_to(region))
            paste(labels, batch, prediction.labels, box)
            points = prediction.points.shift(round(region.left / step), round(region.top / step))
            paste(probabilities, lattice, prediction.probabilities, points)
    for calculus in chain(*calculi):
        runs.fill(labels, calculus.runs, np.uint8(Label.CALCULUS), batch.left, batch.top, OUTLINE_SHRINK)
    glass = runs.invert(job.survey.tissue, batch.cells(OUTLINE_SHRINK))
    runs.fill(labels, glass, np.uint8(0), batch.left, batch.top, OUTLINE_SHRINK)
    probabilities *= _touches_tissue(job.survey, lattice, step)[..., None]
    job.store.labels.write_block(batch, labels)
    job.store.probabilities.write_block(lattice, probabilities.transpose(2, 0, 1))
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


def _touches_tissue(survey: Survey, lattice: Box, step: int) -> np.ndarray:
    """The lattice points that some pixel of tissue is interpolated from."""
    near = runs.crop(survey.tissue, lattice.grow(1).times(step).cells(OUTLINE_SHRINK)) * OUTLINE_SHRINK
    near[:, :2] //= step
    near[:, 2] = ceil_div(near[:, 2], step) + 1
    mask = np.zeros(lattice.shape, bool)
    for below in range(ceil_div(OUTLINE_SHRINK, step) + 1):
        runs.fill(mask, near, True, lattice.left, lattice.top - below, 1)
    return mask
