"""Outline the labels block by block, stitch the pieces, and write the GeoJSON."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import shapely

from wsi_engine.imaging import runs
from wsi_engine.imaging.frames import OutlineBox
from wsi_engine.imaging.runs import Runs
from wsi_engine.models.calculi import Calculus
from wsi_engine.results.patterns import divide_tumor
from wsi_engine.results.pyramids import LEVEL_FACTOR
from wsi_engine.results.store import NEW_OBJECTS, OUTLINE_BLOCK, OUTLINE_SHRINK, Geometry
from wsi_engine.settings import TumorRule
from wsi_engine.slides.view import Frame
from wsi_engine.stages.tumor import tumor_foci, tumor_halo, tumor_mask
from wsi_engine.stages.workspace import Workspace
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import (
    CALCULUS,
    LUMEN,
    TISSUE,
    TUMOR,
    ObjectClass,
    encode_features,
    split_by_region,
    write_features,
)
from wsi_engine.vectors.outlines import NO_POLYGONS, Polygons

SMALLEST_GLAND_UM2 = 100.0  # two nuclei; smaller glands and holes stay in the labels but get no outline
PORTION_POINTS = 500_000  # polygons are finished about so many at a time, since that copies them several times


class BlockOutlines(NamedTuple):
    """One class in one block. The polygons are in the pixels of an OutlineBox."""

    pieces: Polygons  # that touch the block's edge
    whole: Polygons = NO_POLYGONS  # annotations, which are finished when the whole slide is known
    encoded: Sequence[str] = ()  # the file of the whole detections, which are finished


class ClassOutlines(NamedTuple):
    """One class on the whole slide."""

    encoded: list[str]  # files of GeoJSON features, so that a large slide's are never all in memory
    annotations: Polygons  # in the pixels of a ScanBox; none for detections
    shares: Sequence[tuple[float, float]] = ()  # of the patterns in each focus, from the largest


def outline_blocks(mask: Runs, geometry: Geometry) -> list[OutlineBox]:
    """Return the blocks that a mask's outline crosses. It runs half a pixel outside, so they cover one pixel more."""
    extent = geometry.extent.cells(OUTLINE_SHRINK).grow(1)._replace(left=0, top=0)
    return [block for block in extent.blocks(OUTLINE_BLOCK) if len(runs.crop(mask, block.grow(1)))]


def outline_block(
    workspace: Workspace, rule: TumorRule, kinds: Sequence[ObjectClass], block: OutlineBox
) -> dict[str, BlockOutlines]:
    """Trace some classes in one block, and return them by name."""
    frame, traced = workspace.outline_frame, outlines.traced_box(block)
    haloed = block.grow(tumor_halo(rule, frame.mean_mpp)) if TUMOR in kinds else traced
    labels, masks = workspace.store.outline_labels(haloed), {TISSUE: runs.to_mask(workspace.tissue, haloed)}
    if TUMOR in kinds:
        masks[TUMOR] = tumor_mask(rule, labels, masks[TISSUE], frame.mean_mpp)
    if LUMEN in kinds:
        masks[LUMEN] = workspace.store.read("lumina", 0, haloed).view(bool)
    found = {}
    for kind in kinds:
        mask = labels == np.uint8(kind.label) if kind.label else masks[kind]
        whole, pieces = outlines.trace(mask[traced.relative_to(haloed).slices], traced)
        if kind.is_detection:
            encoded = _finish(workspace, whole, kind, f"{block.left}-{block.top}").encoded
            pieces = outlines.keep_holes(pieces, SMALLEST_GLAND_UM2 / math.prod(frame.mpp))
            found[kind.name] = BlockOutlines(pieces, encoded=encoded)
        else:
            found[kind.name] = BlockOutlines(pieces, whole)
    return found


def stitch_class(
    workspace: Workspace, rule: TumorRule, kind: ObjectClass, blocks: Sequence[dict[str, BlockOutlines]]
) -> ClassOutlines:
    """Join the pieces of one class, and encode what the blocks could not."""
    parts = [block[kind.name] for block in blocks]
    polygons = np.concatenate([outlines.stitch([part.pieces for part in parts]), *(part.whole for part in parts)])
    if kind == TUMOR:
        labels, tissue = workspace.store.coarse_maps()
        mpp = workspace.outline_frame.mean_mpp
        polygons = tumor_foci(rule, polygons, labels=labels, tissue=tissue, shrink=LEVEL_FACTOR, mpp=mpp)
    portions = np.cumsum(shapely.get_num_coordinates(polygons)) // PORTION_POINTS
    finished = [
        _finish(workspace, polygons[portions == each], kind, f"stitched-{each}") for each in np.unique(portions)
    ]
    encoded = [name for portion in finished for name in portion.encoded]
    encoded += [name for part in parts for name in part.encoded]
    annotations = np.concatenate([NO_POLYGONS, *(portion.annotations for portion in finished)])
    workspace.files.vouch_for(encoded)
    return ClassOutlines(encoded, annotations)


def outline_patterns(workspace: Workspace, tumor: ClassOutlines) -> ClassOutlines:
    if not (division := divide_tumor(workspace.store, outlines.largest_first(tumor.annotations))):
        return ClassOutlines([], NO_POLYGONS)
    workspace.files.write(name := "encoded/patterns", division.encoded)
    return ClassOutlines([name], NO_POLYGONS, division.shares)


def write_geojson(workspace: Workspace, classes: Sequence[ClassOutlines], calculi: Sequence[list[Calculus]]) -> None:
    """Write the slide's file, and one for each scanned region if it has several."""

    def encoded() -> Iterator[bytes]:
        yield from (workspace.files.read(name) for each in classes for name in each.encoded)
        yield _encode_calculi(list(chain(*calculi)), workspace.outline_frame)

    path, regions = workspace.files.path / f"{NEW_OBJECTS}.geojson", workspace.geometry.scanned
    write_features(path, encoded())
    for written in [path, *(split_by_region(path, encoded(), regions) if len(regions) > 1 else ())]:
        workspace.files.adopt(written.name)


def _finish(workspace: Workspace, polygons: Polygons, kind: ObjectClass, part: str) -> ClassOutlines:
    frame, name = workspace.outline_frame, f"encoded/{kind.name}-{part}"
    if kind.is_detection:
        smallest = SMALLEST_GLAND_UM2 / math.prod(frame.mpp)
        polygons = outlines.keep_holes(polygons[shapely.area(polygons) >= smallest], smallest)
    polygons = outlines.finish(polygons, frame.downsample)
    workspace.files.write(name, encode_features(polygons, kind, math.prod(frame.slide_mpp)))
    return ClassOutlines([name], NO_POLYGONS if kind.is_detection else polygons)


def _encode_calculi(calculi: Sequence[Calculus], frame: Frame) -> bytes:
    """Encode one feature for each. `frame` is that of the outlines."""
    polygons = []
    for calculus in calculi:
        box = runs.bounds(calculus.runs).grow(1)
        whole, _ = outlines.trace(runs.to_mask(calculus.runs, box), box)
        polygons.append(max(outlines.finish(whole, frame.downsample), key=shapely.area))
    pixel_um2 = math.prod(frame.slide_mpp)
    diameters = 2 * np.sqrt(shapely.area(np.array(polygons, object)) * pixel_um2 / math.pi)
    measurements = {"Diameter µm": diameters.round(1).tolist(), "Score": [round(each.score, 3) for each in calculi]}
    return encode_features(np.array(polygons, object), CALCULUS, pixel_um2, measurements)
