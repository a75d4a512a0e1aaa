"""Taking a pathologist's corrected outlines into the figures."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.annotations.classes import UNLABELLED, ClassMap
from wsi_engine.annotations.find import annotation_files
from wsi_engine.annotations.read import Annotation, read_annotations
from wsi_engine.annotations.truth import Truth
from wsi_engine.common.errors import InputError
from wsi_engine.results.records import Focus, Review, SlideRecord
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import TISSUE, TUMOR, encode_features

LEAST_ON_TISSUE = 0.6


def take_corrections(folder: ResultsFolder, corrections: Path) -> None:
    """Store the outlines of every slide that has a file in `corrections`. One bad file stores none."""
    records = {record.file: record for record in folder.records() if record.measures}
    files = annotation_files(list(records), corrections)
    if not files:
        raise InputError(f"{corrections} holds no file named like a measured slide. Name each like slide.scn.geojson.")
    reviews = [(records[slide], *_review(records[slide], folder.path, path)) for slide, path in files.items()]
    for record, review, features in reviews:
        folder.store_review(record, review, features)


def _review(record: SlideRecord, results: Path, path: Path) -> tuple[Review, list[bytes]]:
    assert record.slide_mpp
    drawn = [item for item in read_annotations(path) if item.geometry.area and not item.predicted]
    meanings = ClassMap().look_up(
        {item.name for item in drawn}, path, remedy="Give them usual classes, or delete them."
    )
    tissue = _union([item for item in drawn if item.name.casefold() == TISSUE.name.casefold()])
    tumor = _union([item for item in drawn if meanings[item.name] in (Truth.CANCER, Truth.TUMOR_REGION)])
    if tissue.is_empty and tumor.is_empty:
        raise InputError(f"{path} has no Tumor or Tissue outline. Export all of the slide's annotations.")
    found = _union([item for item in read_annotations(results / record.geojson) if item.name == TISSUE.name])
    if any((area & found).area < LEAST_ON_TISSUE * area.area for area in (tissue, tumor)):
        raise InputError(
            f"{path} does not lie on the tissue of {record.slide}. Draw on {Path(record.geojson).name}, "
            "with the slide opened through QuPath's OpenSlide reader."
        )
    left_out = _union([item for item in drawn if meanings[item.name] == UNLABELLED])
    not_tumor = _union(
        [item for item in drawn if meanings[item.name] in (Truth.STROMA, Truth.BENIGN, Truth.NOT_CANCER)]
    )
    tissue = (found if tissue.is_empty else tissue) - left_out
    tissues, tumors = (_polygons(area) for area in (tissue, (tumor - not_tumor) & tissue))
    pixel_um2 = math.prod(record.slide_mpp)
    review = Review(
        fingerprint=record.fingerprint,
        tissue_mm2=shapely.area(tissues).sum() * pixel_um2 / 1e6,
        tumor_mm2=shapely.area(tumors).sum() * pixel_um2 / 1e6,
        outlined_away_mm2=(found - tissue).area * pixel_um2 / 1e6,
        foci=Focus.of_polygons(tumors, record.slide_mpp),
    )
    return review, [encode_features(tissues, TISSUE, pixel_um2), encode_features(tumors, TUMOR, pixel_um2)]


def _union(annotations: Sequence[Annotation]) -> BaseGeometry:
    return shapely.union_all([shapely.Polygon(), *(item.geometry for item in annotations)])


def _polygons(area: BaseGeometry) -> np.ndarray:
    parts = shapely.get_parts(area)
    return outlines.finish(parts[shapely.area(parts) > 0], (1, 1))
