"""A slide's review: the reviewer's outlines, and the figures that follow from them and the model's labels."""

import math
import os
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import shapely

from wsi_engine.annotations.meaning import Verdict
from wsi_engine.common.documents import read_document, write_document
from wsi_engine.common.errors import ConflictError, InputError
from wsi_engine.common.files import remove
from wsi_engine.imaging import runs
from wsi_engine.imaging.labels import Label
from wsi_engine.models.base import hash_of
from wsi_engine.results.objects import file_hash, parse_polygons
from wsi_engine.results.patterns import divide_tumor
from wsi_engine.results.records import Focus, Review, SlideRecord
from wsi_engine.results.store import OUTLINE_BLOCK, OUTLINE_SHRINK, SlideStore
from wsi_engine.study.filing import REVIEW, REVIEWED
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.vectors.editing import as_polygons
from wsi_engine.vectors.geojson import DRAWN_PATTERNS, STROMA, TISSUE, TUMOR, encode_features, write_features
from wsi_engine.vectors.outlines import Polygons
from wsi_engine.vectors.raster import rasterize

KINDS = TISSUE, TUMOR, STROMA, *DRAWN_PATTERNS.values()  # in the order of a Verdict
LABELLED = "stroma_mm2", "benign_mm2", "cancer_mm2", "calculi"
CHANGED_ELSEWHERE = "This slide was changed in another tab or by another command, so that change was not made."


class ReviewedSlide:
    """A measured slide, with the files that its review is made from."""

    def __init__(self, results: ResultsFolder, record: SlideRecord) -> None:
        self.results, folder = results, results.path
        self.record, self.geojson = record, folder / record.geojson
        self.store, stem = SlideStore.open(folder / record.zarr), record.geojson.removesuffix(".geojson")
        self.review_path, self.outlines_path = folder / f"{stem}{REVIEW}", folder / f"{stem}{REVIEWED}"
        self.regions = range(len(self.store.geometry.scanned))

    def is_as_written(self, path: Path) -> bool:
        return file_hash(path.read_bytes()) == self.record.geojson_fingerprints.get(path.name)

    def model_verdict(self) -> Verdict:
        if not self.is_as_written(self.geojson):
            raise InputError(f"{self.geojson} was edited, so the model's outlines are gone. Give it as the correction.")
        return _read_verdict(self.geojson.read_bytes())

    def stored_review(self) -> Review | None:
        return read_document(Review, self.review_path)

    def stored_revision(self) -> str | None:
        return review.revision if (review := self.stored_review()) else None

    def stored(self) -> tuple[Review | None, bytes]:
        """Return the review and the content of its outlines, as they belong together."""
        if not self.review_path.exists():
            return None, b""
        with self.results.lock_reviews() if os.access(self.results.work, os.W_OK) else nullcontext():
            review = self.stored_review()
            return review, self.outlines_path.read_bytes() if review else b""

    def stored_verdict(self) -> Verdict:
        return _read_verdict(self.stored()[1])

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

    def outlined(
        self, tissue: Polygons, foci: list[Focus], *, regions: Collection[int], files: Collection[str]
    ) -> Review:
        """Return the partial review that outlines give by themselves."""
        record = self.record
        assert record.measures and record.slide_mpp
        tissue_mm2 = shapely.area(tissue).sum() * math.prod(record.slide_mpp) / 1e6
        return Review(
            fingerprint=record.fingerprint,
            tissue_mm2=tissue_mm2,
            tumor_mm2=min(sum(focus.area_mm2 for focus in foci), tissue_mm2),
            outlined_away_mm2=max(record.measures.tissue_mm2 - tissue_mm2, 0),
            foci=foci,
            labelled=dict.fromkeys(LABELLED),
            regions=sorted(regions),
            request=record.request,
            files=sorted(files),
            is_partial=True,
        )

    def work_out(
        self, verdict: Verdict, *, regions: Collection[int], files: Collection[str]
    ) -> tuple[list[bytes], Review]:
        """Measure a verdict on the whole slide. Return the features of its file, and its figures."""
        mpp, polygons = self.record.slide_mpp, list(map(as_polygons, verdict))
        assert mpp
        division = divide_tumor(self.store, polygons[1], verdict[3:])
        foci = Focus.of_polygons(polygons[1], mpp, division.shares if division else None)
        review = self.outlined(polygons[0], foci, regions=regions, files=files)
        review.is_graded, review.is_partial = bool(division), False
        review.has_drawn_patterns = any(area.area for area in verdict[3:])
        if self.store.geometry.has_glands:
            review.labelled = dict(zip(LABELLED, self._divide_labels(verdict, review.tumor_mm2), strict=True))
        features = [encode_features(each, kind, math.prod(mpp)) for each, kind in zip(polygons, KINDS, strict=True)]
        return features + ([division.encoded] if division else []), review

    def replace(self, features: Sequence[bytes], review: Review | None, *, expected: str | None) -> str | None:
        """Store a review, or none, in place of the revision `expected`. Return the new revision.

        Until its outlines are in place its figures fit no result, so a crash leaves no wrong one.
        """
        if review and not review.revision:
            review.revision = hash_of(*features, "".join(review.checked).encode())
        with self.results.lock_reviews():
            earlier = self.stored_review()
            if (earlier.revision if earlier else None) != expected or not self.geojson.exists():
                raise ConflictError(CHANGED_ELSEWHERE)
            if review is None:
                remove(self.review_path)
                remove(self.outlines_path)
                return None
            if earlier and earlier.revision != review.revision:
                write_document(self.review_path, review.model_copy(update={"request": ""}), indent=None)
            write_features(self.outlines_path, features, is_durable=True)
            write_document(self.review_path, review, indent=None)
            return review.revision

    def refresh(self) -> None:
        """Work out a review's figures again: a partial one's, or for labels that have been replaced."""
        review, content = self.stored()
        if review is None:
            return
        regions = self.regions if review.regions is None else review.regions
        verdict = self.completed([self.within(_read_verdict(content), regions)], regions)
        features, fresh = self.work_out(verdict, regions=regions, files=review.files)
        fresh.checked, fresh.revision = review.checked, review.revision * review.fits(self.record)
        with suppress(ConflictError):  # the viewer has gone on, and asks for another refresh
            self.replace(features, fresh, expected=review.revision)

    def _divide_labels(self, verdict: Verdict, tumor_mm2: float) -> tuple[float, float, float, int]:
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
        return stroma_mm2, benign_mm2, min(cancer_mm2, tumor_mm2), calculi


def _read_verdict(content: bytes) -> Verdict:
    return Verdict(*map(shapely.union_all, parse_polygons(content, [kind.name for kind in KINDS]).values()))
