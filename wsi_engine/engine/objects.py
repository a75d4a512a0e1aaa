"""The pass over a slide's labels: outline blocks, and stitch the pieces."""

import math
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from wsi_engine.common.files import replacing
from wsi_engine.engine.tiles import Job
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.results.pyramids import LEVEL_FACTOR
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.slides.view import Frame
from wsi_engine.stages.tumor import TumorRule
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import (
    LUMEN,
    TISSUE,
    TUMOR,
    ObjectClass,
    encode_features,
)

SMALLEST_GLAND_UM2 = 100.0  # two nuclei; smaller glands and holes stay in the labels but get no outline


class Objects(NamedTuple):
    features: list[Path]  # files in the draft, so that a large slide's are never all in memory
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
            pieces = outlines.keep_holes(pieces, SMALLEST_GLAND_UM2 / math.prod(frame.mpp))
            found[kind] = BlockObjects(_finish(job, whole, kind), outlines.NO_POLYGONS, pieces)
        else:
            found[kind] = BlockObjects(Objects([]), whole, pieces)
    return found


def stitch_class(
    job: Job, rule: TumorRule, kind: ObjectClass, blocks: Sequence[dict[ObjectClass, BlockObjects]], _completed: None
) -> Objects:
    frame, parts = outline_frame(job), [block[kind] for block in blocks]
    polygons = np.concatenate([outlines.stitch([part.pieces for part in parts]), *(part.whole for part in parts)])
    if kind == TUMOR:
        polygons = rule.foci(polygons, *job.store.coarse_maps(), LEVEL_FACTOR, outline_mpp(frame))
    stitched = _finish(job, polygons, kind)
    return stitched._replace(
        features=[*stitched.features, *(path for part in parts for path in part.finished.features)]
    )


def _finish(job: Job, polygons: np.ndarray, kind: ObjectClass) -> Objects:
    frame = outline_frame(job)
    if kind.is_detection:
        smallest = SMALLEST_GLAND_UM2 / math.prod(frame.mpp)
        polygons = outlines.keep_holes(polygons[shapely.area(polygons) >= smallest], smallest)
    polygons = outlines.finish(polygons, frame.downsample)
    with replacing(path := job.store.path.parent / "features" / uuid.uuid4().hex) as draft:
        draft.write_bytes(encode_features(polygons, kind, math.prod(frame.slide_mpp)))
    return Objects([path], polygons[: 0 if kind.is_detection else None])
