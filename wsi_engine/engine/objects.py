"""The pass over a slide's labels: outline blocks, stitch the pieces, and measure."""

import math
import shutil
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from wsi_engine.engine.calculi import encode_calculi
from wsi_engine.engine.tiles import Job
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.models.calculi import Calculus
from wsi_engine.results.pyramids import LEVEL_FACTOR, read_padded
from wsi_engine.results.records import Focus, Measures
from wsi_engine.results.store import DESCRIPTORS, OUTLINE_SHRINK
from wsi_engine.slides.view import Frame
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import (
    LUMEN,
    TISSUE,
    TUMOR,
    ObjectClass,
    encode_features,
    split_by_region,
    write_features,
)
from wsi_engine.vectors.tumor import TumorRule

SMALLEST_GLAND_UM2 = 100.0  # two nuclei; smaller glands and holes stay in the labels but get no outline


class Objects(NamedTuple):
    features: bytes
    area_mm2: float
    regions: np.ndarray = outlines.NO_POLYGONS  # the polygons, unless they are detections


class BlockObjects(NamedTuple):
    finished: Objects
    whole: np.ndarray  # regions, which are finished when the whole slide is known
    pieces: np.ndarray


def outline_frame(job: Job) -> Frame:
    return job.survey.slide.frame.coarser(OUTLINE_SHRINK)


def outline_mpp(frame: Frame) -> float:
    return math.sqrt(math.prod(frame.mpp))


def outline_block(
    job: Job, rule: TumorRule, kinds: Sequence[ObjectClass], block: Box, *_written: object
) -> dict[ObjectClass, BlockObjects]:
    frame = outline_frame(job)
    traced = outlines.traced_box(block)
    haloed = block.grow(rule.reach(outline_mpp(frame)))
    labels, tissue = job.store.outline_labels(haloed), runs.to_mask(job.survey.tissue, haloed)
    job.store.tissue.write_block(block, tissue[block.relative_to(haloed).slices].view(np.uint8))
    masks = {TISSUE: tissue, TUMOR: rule.mask(labels, tissue, outline_mpp(frame))}
    if LUMEN in kinds:
        masks[LUMEN] = read_padded(job.store.lumina.levels[0], haloed).view(bool)
    found = {}
    for kind in kinds:
        mask = labels == np.uint8(kind.label) if kind.label else masks[kind]
        whole, pieces = outlines.trace(mask[traced.relative_to(haloed).slices], traced)
        if kind.is_detection:
            found[kind] = BlockObjects(_finish(whole, kind, frame), outlines.NO_POLYGONS, pieces)
        else:
            found[kind] = BlockObjects(Objects(b"", 0), whole, pieces)
    return found


def stitch_class(
    job: Job, rule: TumorRule, kind: ObjectClass, *blocks: dict[ObjectClass, BlockObjects]
) -> tuple[ObjectClass, list[Objects]]:
    frame, parts = outline_frame(job), [block[kind] for block in blocks]
    polygons = np.concatenate([outlines.stitch([part.pieces for part in parts]), *(part.whole for part in parts)])
    if kind == TUMOR:
        polygons = rule.foci(polygons, *job.store.coarse_maps(), LEVEL_FACTOR, outline_mpp(frame))
    return kind, [_finish(polygons, kind, frame), *(part.finished for part in parts)]


def _finish(polygons: np.ndarray, kind: ObjectClass, frame: Frame) -> Objects:
    if kind.is_detection:
        smallest = SMALLEST_GLAND_UM2 / math.prod(frame.mpp)
        polygons = outlines.keep_holes(polygons[shapely.area(polygons) >= smallest], smallest)
    polygons = outlines.finish(polygons, frame.downsample)
    pixel_um2 = math.prod(frame.slide_mpp)
    area = float(shapely.area(polygons).sum()) * pixel_um2 / 1e6
    return Objects(encode_features(polygons, kind, pixel_um2), area, polygons[: 0 if kind.is_detection else None])


def complete_store(job: Job, keep_descriptors: bool, *_outlined: object) -> None:
    for pyramid in (job.store.labels, job.store.probabilities, job.store.tissue, job.store.lumina):
        pyramid.write_coarse_levels()
    if not keep_descriptors:
        shutil.rmtree(job.store.path / DESCRIPTORS, ignore_errors=True)


def measure_slide(
    job: Job,
    geojson: Path,
    counts: Sequence[list[int]],
    classes: Sequence[tuple[ObjectClass, list[Objects]]],
    calculi: Sequence[list[Calculus]],
    _completed: None,
) -> Measures:
    """Write the GeoJSON. Tissue and tumor areas are those of its polygons, so QuPath shows the same."""
    slide = job.survey.slide
    slide.version.require_unchanged()
    found = list(chain(*calculi))
    write_features(
        geojson, [*(part.features for _, parts in classes for part in parts), encode_calculi(found, outline_frame(job))]
    )
    if len(slide.regions) > 1:
        split_by_region(geojson, [region.box for region in slide.version.open().regions])
    areas = {kind: sum(part.area_mm2 for part in parts) for kind, parts in classes}
    stroma, benign, cancer = np.sum([[0, 0, 0], *counts], axis=0) * slide.frame.pixel_mm2
    return Measures(
        tissue_mm2=areas[TISSUE],
        tumor_mm2=min(areas[TUMOR], areas[TISSUE]),  # the two outlines are simplified apart
        stroma_mm2=stroma,
        benign_mm2=benign,
        cancer_mm2=cancer,
        calculi=len(found),
        foci=Focus.of_polygons(dict(classes)[TUMOR][0].regions, slide.frame.slide_mpp),
    )
