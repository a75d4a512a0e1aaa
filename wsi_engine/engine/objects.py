"""The pass over a slide's labels: outline blocks, and stitch the pieces."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from wsi_engine.engine.tiles import Job
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.results.pyramids import LEVEL_FACTOR
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.slides.view import Frame
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import (
    LUMEN,
    TISSUE,
    TUMOR,
    ObjectClass,
    encode_features,
    join_features,
)
from wsi_engine.vectors.tumor import TumorRule

SMALLEST_GLAND_UM2 = 100.0  # two nuclei; smaller glands and holes stay in the labels but get no outline


class Objects(NamedTuple):
    features: bytes
    regions: np.ndarray = outlines.NO_POLYGONS  # the polygons, unless they are detections


class BlockObjects(NamedTuple):
    finished: Objects
    whole: np.ndarray  # regions, which are finished when the whole slide is known
    pieces: np.ndarray


def outline_frame(job: Job) -> Frame:
    return job.store.geometry.frame.coarser(OUTLINE_SHRINK)


def outline_mpp(frame: Frame) -> float:
    return math.sqrt(math.prod(frame.mpp))


def outline_block(
    job: Job, rule: TumorRule, kinds: Sequence[ObjectClass], block: Box, *_written: object
) -> dict[ObjectClass, BlockObjects]:
    frame = outline_frame(job)
    traced = outlines.traced_box(block)
    haloed = block.grow(rule.reach(outline_mpp(frame))) if TUMOR in kinds else traced
    labels, masks = job.store.outline_labels(haloed), {TISSUE: runs.to_mask(job.tissue, haloed)}
    if TUMOR in kinds:
        masks[TUMOR] = rule.mask(labels, masks[TISSUE], outline_mpp(frame))
    if LUMEN in kinds:
        masks[LUMEN] = job.store.lumina.levels[0].read(haloed).view(bool)
    found = {}
    for kind in kinds:
        mask = labels == np.uint8(kind.label) if kind.label else masks[kind]
        whole, pieces = outlines.trace(mask[traced.relative_to(haloed).slices], traced)
        if kind.is_detection:
            found[kind] = BlockObjects(_finish(whole, kind, frame), outlines.NO_POLYGONS, pieces)
        else:
            found[kind] = BlockObjects(Objects(b""), whole, pieces)
    return found


def stitch_class(
    job: Job, rule: TumorRule, kind: ObjectClass, blocks: Sequence[dict[ObjectClass, BlockObjects]], _completed: None
) -> Objects:
    frame, parts = outline_frame(job), [block[kind] for block in blocks]
    polygons = np.concatenate([outlines.stitch([part.pieces for part in parts]), *(part.whole for part in parts)])
    if kind == TUMOR:
        polygons = rule.foci(polygons, *job.store.coarse_maps(), LEVEL_FACTOR, outline_mpp(frame))
    stitched = _finish(polygons, kind, frame)
    return stitched._replace(features=join_features([stitched.features, *(part.finished.features for part in parts)]))


def _finish(polygons: np.ndarray, kind: ObjectClass, frame: Frame) -> Objects:
    if kind.is_detection:
        smallest = SMALLEST_GLAND_UM2 / math.prod(frame.mpp)
        polygons = outlines.keep_holes(polygons[shapely.area(polygons) >= smallest], smallest)
    polygons = outlines.finish(polygons, frame.downsample)
    return Objects(
        encode_features(polygons, kind, math.prod(frame.slide_mpp)), polygons[: 0 if kind.is_detection else None]
    )
