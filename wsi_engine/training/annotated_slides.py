"""From a slide and its annotations to fields."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.annotations.classes import REGION, TRUTH_BITS, UNLABELLED, ClassMap
from wsi_engine.annotations.read import Annotation, read_annotations
from wsi_engine.annotations.truth import EXACT_TRUTHS, Truth
from wsi_engine.common.errors import InputError
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Label
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.stages.survey import Survey, tissue_bounds
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.fields import SLIDE_CONTEXT, SlideField
from wsi_engine.vectors.geojson import TUMOR

TILE_SIZE = 1536  # a multiple of every model's alignment, so training sees the windows that a run sees
LEAST_ON_TISSUE = 0.5
BETTER_FIT = 0.15
MOST_PROBES = 5000

Shape = tuple[BaseGeometry, int]
log = logging.getLogger(__name__)


def annotated_fields(survey: Survey, path: Path, group: str, dataset: Dataset) -> list[SlideField]:
    geometries, meanings = placed_shapes(survey, path, dataset)
    if not (meanings & TRUTH_BITS).any():
        raise InputError(f"{path} labels no tissue. Give its objects classes such as Tumor, Benign and Stroma.")
    return list(_fields(survey, group, dataset, geometries, meanings & TRUTH_BITS))


def placed_shapes(survey: Survey, path: Path, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return single geometries on the survey's frame, and their meanings. Later ones cover earlier ones."""
    annotations = read_annotations(path)
    drawn = [item for item in annotations if shapely.get_dimensions(item.geometry) != 1]
    if len(drawn) < len(annotations):
        log.warning("%s: %d lines enclose no area and are left out.", path, len(annotations) - len(drawn))
    shapes = _shapes(
        drawn, ClassMap(dataset.classes).look_up({item.name for item in drawn}, path), dataset.fill_stroma, path
    )
    labelled = [geometry for geometry, truth in shapes if truth not in (UNLABELLED, REGION)]
    labelled = labelled or [geometry for geometry, truth in shapes if truth == REGION]
    if not labelled:
        raise InputError(f"{path} labels nothing. Give its objects classes such as Tumor, Benign and Stroma.")
    origin = _origin(survey, labelled, dataset.frame, path)
    geometries = shapely.transform(
        np.array([geometry for geometry, _ in shapes], object),
        lambda xy: (xy + origin) / survey.slide.frame.downsample,
    )
    return geometries, np.array([truth for _, truth in shapes])


def _shapes(annotations: Sequence[Annotation], truths: dict[str, int], fill_stroma: bool, path: Path) -> list[Shape]:
    """Return geometries and truths in painting order: marked regions first, then from the outside in."""
    is_corrected_result = any(item.predicted for item in annotations)
    shapes = (
        _follow_review(annotations, truths)
        if is_corrected_result
        else [(item.geometry, truths[item.name]) for item in annotations]
    )
    shapes = [(part, truth) for geometry, truth in shapes for part in shapely.get_parts(geometry)]
    meaning = int(Truth.STROMA) if fill_stroma or is_corrected_result else REGION
    regions = [(geometry, meaning) for geometry, truth in shapes if truth == REGION]
    if fill_stroma and not regions:
        raise InputError(f"{path} marks no region for --fill-stroma. Draw one, and give it the class Region*.")
    others = sorted((shape for shape in shapes if shape[1] != REGION), key=_painting_rank)
    return regions + others


def _painting_rank(shape: Shape) -> tuple[bool, float]:
    shell = shapely.polygons(shapely.get_exterior_ring(shape[0]))
    return shape[1] != Truth.TUMOR_REGION, -np.nan_to_num(shapely.area(shell))


def _follow_review(annotations: Sequence[Annotation], truths: dict[str, int]) -> list[Shape]:
    """Read a corrected result: Tumor rings glands and stroma alike, and a gland is cancer if it lies inside one.

    A gland whose own class was changed keeps that class.
    """

    def is_ring(item: Annotation) -> bool:
        return item.name == TUMOR.name and not item.predicted and item.geometry.area > 0

    tumor = shapely.union_all([item.geometry for item in annotations if is_ring(item)])
    shapely.prepare(tumor)
    shapes: list[Shape] = []
    for item in annotations:
        truth = truths[item.name]
        if is_ring(item):
            truth = Truth.TUMOR_REGION
        elif item.predicted in (Label.BENIGN, Label.CANCER) and truth == EXACT_TRUTHS[Label(item.predicted)]:
            truth = Truth.CANCER if tumor.contains(item.geometry.point_on_surface()) else Truth.BENIGN
        shapes.append((item.geometry, int(truth)))
    return shapes


def _origin(survey: Survey, geometries: list[BaseGeometry], frame: str | None, path: Path) -> tuple[int, int]:
    """Return the corner of the annotations' frame, in full-resolution pixels from the slide's bounds."""
    origins = survey.slide.origins
    name = frame or "bounds"
    if name not in origins:
        raise InputError(f"{survey.slide.version.path} has no frame '{name}'. Its frames are {', '.join(origins)}.")
    probes = _probes(geometries)
    pixel = survey.slide.frame.coarser(OUTLINE_SHRINK).downsample
    fits = {
        key: float(runs.contains(survey.tissue, (probes + origin) // pixel).mean()) for key, origin in origins.items()
    }
    best = max(fits, key=fits.__getitem__)
    if fits[name] < LEAST_ON_TISSUE or (frame is None and fits[best] > fits[name] + BETTER_FIT):
        remedy = (
            f"With --frame {best}, {fits[best]:.0%} would."
            if fits[best] >= LEAST_ON_TISSUE
            else "No other frame fits either: check that they were drawn on this slide, and not on a turned view."
        )
        raise InputError(
            f"{path}: in the frame '{name}', only {fits[name]:.0%} of the annotations lie on the tissue of "
            f"{survey.slide.version.path.name}. {remedy}"
        )
    rivals = [key for key in fits if origins[key] != origins[name] and fits[key] > fits[name] - BETTER_FIT]
    if frame is None and rivals:
        log.warning("%s is read in the frame 'bounds', but would also fit --frame %s.", path, rivals[0])
    return origins[name]


def _probes(geometries: list[BaseGeometry]) -> np.ndarray:
    """Return points spread over the annotations, about as many for each."""
    random, probes = np.random.default_rng(0), []
    for geometry in geometries[:: len(geometries) // 250 + 1]:
        if geometry.area:
            tries = random.uniform(geometry.bounds[:2], geometry.bounds[2:], (MOST_PROBES // 10, 2))
            probes.append(tries[shapely.contains_xy(geometry, *tries.T)][: MOST_PROBES // 250])
        probes.append(shapely.get_coordinates(geometry.point_on_surface() if geometry.area else geometry))
    return np.concatenate(probes)


def _fields(
    survey: Survey, group: str, dataset: Dataset, geometries: np.ndarray, truths: np.ndarray
) -> Iterator[SlideField]:
    tree = shapely.STRtree(geometries)
    for index, region in enumerate(survey.slide.regions):
        for block in Box.of_shape(region.shape).blocks(TILE_SIZE):
            tile = block.shift(region.left, region.top).clip(region)
            found = np.sort(tree.query(shapely.box(*tile), "intersects"))
            if not truths[found].any() or tissue_bounds(survey.tissue, tile).is_empty:
                continue
            areas, points = [], []
            for geometry, truth in zip(geometries[found], truths[found].tolist(), strict=True):
                if geometry.area:
                    areas.append((shapely.clip_by_rect(geometry, *tile.grow(2)), truth))
                elif truth in EXACT_TRUTHS.values():
                    points += [(int(x), int(y), truth) for x, y in shapely.get_coordinates(geometry)]
            points = [(x, y, truth) for x, y, truth in points if tile.overlaps(Box(x, y, x + 1, y + 1))]
            near = survey._replace(
                flaws={}, tissue=runs.crop(survey.tissue, tile.grow(SLIDE_CONTEXT).cells(OUTLINE_SHRINK))
            )
            yield SlideField(
                survey=near,
                group=group,
                dataset=dataset,
                region=index,
                tile=tile,
                areas=areas,
                points=np.array(points, np.int64).reshape(-1, 3),
            )
