"""From a slide and its annotations to fields."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.annotations.classes import TRUTH_BITS
from wsi_engine.annotations.frames import AnnotationFile, Section
from wsi_engine.annotations.meaning import Verdict, interpret
from wsi_engine.annotations.read import read_annotations
from wsi_engine.annotations.truth import EXACT_TRUTHS
from wsi_engine.common.errors import InputError
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import LabelBox
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.stages.survey import Survey, tissue_bounds
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.fields import SLIDE_CONTEXT, SlideField

TILE_SIZE = 1536  # a multiple of every model's alignment, so training sees the windows that a run sees


class Placed(NamedTuple):
    """The meaning of a slide's annotation files, in the pixels of a LabelBox."""

    geometries: np.ndarray  # later ones cover earlier ones
    meanings: np.ndarray
    verdict: Verdict | None
    grades: np.ndarray  # the areas of pattern 3, and of 4 or 5


def placed_shapes(survey: Survey, files: Sequence[AnnotationFile], dataset: Dataset) -> Placed:
    slide = survey.slide
    section = Section(
        name=slide.version.path.name,
        regions=slide.scanned,
        tissue=survey.tissue,
        frame=slide.frame.coarser(OUTLINE_SHRINK),
        glass=slide.glass_corner,
    )
    drawings = [interpret(read_annotations(file.path), file, section, dataset) for file in files]
    verdicts = [drawing.verdict for drawing in drawings if drawing.verdict]
    if len({drawing.frame for drawing in drawings}) < len(files) or 0 < len(verdicts) < len(files):
        raise InputError(f"{files[0].path} and {files[1].path.name} both belong to {section.name}. Keep one of them.")

    def scaled(geometries: Sequence[BaseGeometry]) -> np.ndarray:
        return shapely.transform(np.array(geometries, object), lambda points: points / slide.frame.downsample)

    geometries, meanings = zip(*(shape for drawing in drawings for shape in drawing.shapes), strict=True)
    verdict = (
        Verdict(*scaled([shapely.union_all(parts) for parts in zip(*verdicts, strict=True)])) if verdicts else None
    )
    grades = [shapely.union_all(parts) for parts in zip(*(drawing.grades for drawing in drawings), strict=True)]
    return Placed(scaled(geometries), np.array(meanings), verdict, scaled(grades))


def annotated_fields(
    survey: Survey, files: Sequence[AnnotationFile], group: str, dataset: Dataset
) -> Iterator[SlideField]:
    """Yield a field for each tile that has both tissue and labels."""
    geometries, meanings, verdict, grades = placed_shapes(survey, files, dataset)
    truths, tree = meanings & TRUTH_BITS, shapely.STRtree(geometries)
    if not (verdict or truths.any()):
        raise InputError(
            f"{files[0].path} labels no tissue. Give its objects classes such as Tumor, Benign and Stroma."
        )
    for index, region in enumerate(survey.slide.regions):
        for block in Box.of_shape(region.shape).blocks(TILE_SIZE):
            tile = block.shift(region.left, region.top).clip(region)
            found = np.sort(tree.query(shapely.box(*tile), "intersects"))
            own = verdict and Verdict(*(_clipped(area, tile) for area in verdict))
            is_labelled = own.tissue.area if own else truths[found].any()
            if not is_labelled or tissue_bounds(survey.tissue, tile).is_empty:
                continue
            areas, points = [], []
            for geometry, truth in zip(geometries[found], truths[found].tolist(), strict=True):
                if geometry.area:
                    areas.append((_clipped(geometry, tile), truth))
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
                verdict=own,
                grades=[_clipped(area, tile) for area in grades],
            )


def _clipped(area: BaseGeometry, tile: LabelBox) -> BaseGeometry:
    return shapely.clip_by_rect(area, *tile.grow(2))
