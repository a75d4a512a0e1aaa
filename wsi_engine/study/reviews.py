"""A slide's review: the reviewer's outlines, and the figures that follow from them and the model's labels."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from wsi_engine.annotations.meaning import Verdict
from wsi_engine.common.documents import write_document
from wsi_engine.common.errors import InputError
from wsi_engine.imaging import runs
from wsi_engine.imaging.labels import Label
from wsi_engine.results.objects import file_hash, read_polygons
from wsi_engine.results.patterns import divide_tumor
from wsi_engine.results.records import Focus, Review, SlideRecord
from wsi_engine.results.store import OUTLINE_BLOCK, OUTLINE_SHRINK, SlideStore
from wsi_engine.study.filing import REVIEW, REVIEWED
from wsi_engine.vectors import outlines
from wsi_engine.vectors.geojson import DRAWN_PATTERNS, STROMA, TISSUE, TUMOR, encode_features, write_features
from wsi_engine.vectors.outlines import Polygons
from wsi_engine.vectors.raster import rasterize

KINDS = TISSUE, TUMOR, STROMA, *DRAWN_PATTERNS.values()  # in the order of a Verdict


class ReviewedSlide:
    """A measured slide, with the files that its review is made from."""

    def __init__(self, folder: Path, record: SlideRecord) -> None:
        self.record, self.geojson = record, folder / record.geojson
        self.store, stem = SlideStore.open(folder / record.zarr), record.geojson.removesuffix(".geojson")
        self.review_path, self.outlines_path = folder / f"{stem}{REVIEW}", folder / f"{stem}{REVIEWED}"
        self.regions = range(len(self.store.geometry.scanned))

    def is_as_written(self, path: Path) -> bool:
        return file_hash(path.read_bytes()) == self.record.geojson_fingerprints.get(path.name)

    def model_verdict(self) -> Verdict:
        if not self.is_as_written(self.geojson):
            raise InputError(f"{self.geojson} was edited, so the model's outlines are gone. Give it as the correction.")
        return _read_verdict(self.geojson)

    def stored_verdict(self) -> Verdict:
        return _read_verdict(self.outlines_path)

    def within(self, verdict: Verdict, regions: Collection[int]) -> Verdict:
        """Return the part of a verdict that lies on some scanned regions."""
        if len(regions) == len(self.regions):
            return verdict
        area = shapely.union_all([shapely.box(*self.store.geometry.scanned[index]) for index in regions])
        return Verdict(*(each & area for each in verdict))

    def completed(self, parts: Sequence[Verdict], regions: Collection[int]) -> Verdict:
        """Join verdicts on some regions with the model's on the others."""
        if others := [index for index in self.regions if index not in regions]:
            parts = [*parts, self.within(self.model_verdict(), others)]
        return Verdict(*(shapely.union_all(areas) for areas in zip(*parts, strict=True)))

    def work_out(self, verdict: Verdict, *, regions: Collection[int], files: Collection[str]) -> Review:
        """Measure a verdict on the whole slide."""
        record = self.record
        assert record.measures and record.slide_mpp
        tissue, tumor = map(_polygons, verdict[:2])
        division = divide_tumor(self.store, tumor, verdict[3:])
        tissue_mm2, tumor_mm2 = (
            shapely.area(each).sum() * math.prod(record.slide_mpp) / 1e6 for each in (tissue, tumor)
        )
        return Review(
            fingerprint=record.fingerprint,
            tissue_mm2=tissue_mm2,
            tumor_mm2=min(tumor_mm2, tissue_mm2),
            outlined_away_mm2=max(record.measures.tissue_mm2 - tissue_mm2, 0),
            foci=Focus.of_polygons(tumor, record.slide_mpp, division.shares if division else None),
            is_graded=bool(division),
            labelled=self._divide_labels(verdict, tumor_mm2) if self.store.geometry.has_glands else {},
            regions=sorted(regions),
            request=record.request,
            files=sorted(files),
        )

    def save(self, verdict: Verdict, review: Review) -> None:
        """Store a review. Until its outlines are in place its figures fit no result, so a crash leaves no wrong one."""
        assert self.record.slide_mpp
        pixel_um2 = math.prod(self.record.slide_mpp)
        features = [
            encode_features(_polygons(area), kind, pixel_um2) for area, kind in zip(verdict, KINDS, strict=True)
        ]
        if division := divide_tumor(self.store, _polygons(verdict.tumor), verdict[3:]):
            features.append(division.encoded)
        if self.review_path.exists():
            write_document(self.review_path, review.model_copy(update={"request": ""}))
        write_features(self.outlines_path, features)
        write_document(self.review_path, review)

    def refresh(self, review: Review) -> None:
        """Work out a review's figures again, for labels that have been replaced."""
        regions = self.regions if review.regions is None else review.regions
        verdict = self.completed([self.within(self.stored_verdict(), regions)], regions)
        self.save(verdict, self.work_out(verdict, regions=regions, files=review.files))

    def _divide_labels(self, verdict: Verdict, tumor_mm2: float) -> dict[str, int | float]:
        """Count the model's labels at 2 µm. Epithelium is cancer inside the tumor, and benign outside."""
        geometry = self.store.geometry
        frame, counts = geometry.frame.coarser(OUTLINE_SHRINK), np.zeros(3, np.int64)
        areas = shapely.transform(np.array(verdict[:3], object), lambda points: points / frame.downsample)
        for block in geometry.extent.cells(OUTLINE_SHRINK).blocks(OUTLINE_BLOCK):
            clipped = shapely.clip_by_rect(areas, *block.grow(2))
            if clipped[0].area:
                in_tissue, in_tumor, in_stroma = (rasterize(area, block) for area in clipped)
                labels = self.store.outline_labels(block) * in_tissue
                is_gland = (labels == Label.BENIGN) | (labels == Label.CANCER)
                stroma = (labels == Label.STROMA) | (is_gland & in_stroma & ~in_tumor)
                counts += [
                    np.count_nonzero(mask) for mask in (stroma, is_gland & ~stroma & ~in_tumor, is_gland & in_tumor)
                ]
        centers = np.array([runs.bounds(each.runs).center()[:2] for each in self.store.read_calculi()]).reshape(-1, 2)
        stroma_mm2, benign_mm2, cancer_mm2 = (counts * frame.pixel_mm2).tolist()
        calculi = int(shapely.contains_xy(areas[0], *centers.T).sum())
        return {
            "stroma_mm2": stroma_mm2,
            "benign_mm2": benign_mm2,
            "cancer_mm2": min(cancer_mm2, tumor_mm2),
            "calculi": calculi,
        }


def _read_verdict(path: Path) -> Verdict:
    return Verdict(*map(shapely.union_all, read_polygons(path, [kind.name for kind in KINDS]).values()))


def _polygons(area: BaseGeometry) -> Polygons:
    parts = shapely.get_parts(shapely.get_parts(area))
    return outlines.largest_first(outlines.finish(parts[shapely.area(parts) > 0], (1, 1)))
