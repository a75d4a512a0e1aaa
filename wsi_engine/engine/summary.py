"""The last tasks of a slide: its figures, its GeoJSON and its pictures."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import shapely

from wsi_engine.engine.calculi import encode_calculi
from wsi_engine.engine.objects import Objects, outline_frame, outline_mpp
from wsi_engine.engine.tiles import Job
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Label
from wsi_engine.models.calculi import Calculus
from wsi_engine.models.inference import cancer_lead
from wsi_engine.results import pictures
from wsi_engine.results.pyramids import LEVEL_FACTOR
from wsi_engine.results.records import Focus, Measures
from wsi_engine.results.store import OUTLINE_SHRINK
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.stages.tumor import TumorRule
from wsi_engine.vectors.geojson import split_by_region, write_features

COARSE_SHRINK = OUTLINE_SHRINK * LEVEL_FACTOR
CERTAINTY_SIDE = 40  # a focus is probed on a grid of at most this many points a side


def complete_store(job: Job, calculi: Sequence[list[Calculus]], *_written: object) -> None:
    store = job.store
    store.write_calculi(list(chain(*calculi)))
    for pyramid in (store.labels, store.probabilities, store.tissue, store.lumina, store.quality):
        pyramid.write_coarse_levels()


def threshold_shifts(job: Job, rule: TumorRule, *_written: object) -> list[float]:
    """The mm² of tumor gained at each end of the threshold's range, estimated on the coarse maps."""
    labels, tissue = job.store.coarse_maps()
    _, benign, cancer = job.store.sample("probabilities", Box.of_shape(labels.shape), COARSE_SHRINK).transpose(2, 0, 1)
    frame = job.store.geometry.frame.coarser(COARSE_SHRINK)
    is_gland, margin = (labels == Label.BENIGN) | (labels == Label.CANCER), rule.reach(outline_mpp(frame))
    benign, cancer, areas = benign[is_gland], cancer[is_gland], []
    for threshold in (rule.cancer_threshold, *rule.threshold_range):
        labels[is_gland] = np.uint8(Label.BENIGN) + (cancer_lead(benign, cancer, threshold) > 0)
        tumor = rule.mask(np.pad(labels, margin), np.pad(tissue, margin).view(bool), outline_mpp(frame))
        foci = runs.drop_small(runs.find_runs(tumor), rule.smallest_focus_mm2 / frame.pixel_mm2)
        areas.append(runs.area(foci) * frame.pixel_mm2)
    return [area - areas[0] for area in areas[1:]]


def write_geojson(job: Job, path: Path, objects: Sequence[Objects], calculi: Sequence[list[Calculus]]) -> None:
    def encoded() -> Iterator[bytes]:
        yield from (part.read_bytes() for each in objects for part in each.features)
        yield encode_calculi(list(chain(*calculi)), outline_frame(job))

    write_features(path, encoded())
    if len(job.store.geometry.scanned) > 1:
        split_by_region(path, encoded(), job.store.geometry.scanned)


def measure_slide(
    job: Job,
    folder: Path,
    slide: SlideVersion | None,
    tissue: Objects,
    tumor: Objects,
    counts: Sequence[list[int]],
    calculi: Sequence[list[Calculus]],
    shifts: list[float],
    _written: None,
) -> str:
    """Draw the pictures, and give the `Measures` as JSON. Areas are the polygons', so QuPath shows the same."""
    frame, extent = job.store.geometry.frame, job.store.geometry.extent
    tissue_mm2, tumor_mm2 = (
        float(shapely.area(each.regions).sum()) * math.prod(frame.slide_mpp) / 1e6 for each in (tissue, tumor)
    )
    tumors = tumor.regions[np.argsort(-shapely.area(tumor.regions), kind="stable")]
    foci = Focus.of_polygons(tumors, frame.slide_mpp)
    for focus, certainty in zip(foci, _certainties(job, tumors), strict=True):
        focus.certainty = certainty
    stroma, benign, cancer = np.sum([[0, 0, 0], *counts], axis=0) * frame.pixel_mm2
    measures = Measures(
        tissue_mm2=tissue_mm2,
        tumor_mm2=min(tumor_mm2, tissue_mm2),  # the two outlines are simplified apart
        tumor_range_mm2=(max(tumor_mm2 + min(*shifts, 0), 0), min(tumor_mm2 + max(*shifts, 0), tissue_mm2)),
        stroma_mm2=stroma,
        benign_mm2=benign,
        cancer_mm2=cancer,
        calculi=sum(map(len, calculi)),
        foci=foci,
        size_mm=(extent.width * frame.mpp[0] / 1000, extent.height * frame.mpp[1] / 1000),
    )
    pictures.draw_map(job.store, tumors).save(folder / f"{pictures.MAP}.jpg", **pictures.JPEG)
    if slide:
        for name, index in measures.shown_foci.items():
            pictures.draw_close_up(slide, frame, tumors[index]).save(folder / f"{name}.jpg", **pictures.JPEG)
        slide.require_unchanged()
    return measures.model_dump_json()


def _certainties(job: Job, tumors: np.ndarray) -> list[float | None]:
    """For each focus, the mean probability that its cancer glands are not benign."""
    if not len(tumors):
        return []
    labels = job.store.labels.levels[2].read()
    _, benign, cancer = job.store.sample("probabilities", Box.of_shape(labels.shape), COARSE_SHRINK).transpose(2, 0, 1)
    pixel, certainties = job.store.geometry.frame.coarser(COARSE_SHRINK).downsample, []
    for tumor in tumors:
        box = Box(*map(int, np.divide(tumor.bounds, pixel * 2))).grow(1).clip(Box.of_shape(labels.shape))
        stride = max(box.shape) // CERTAINTY_SIDE + 1
        ys, xs = np.nonzero(labels[box.slices][::stride, ::stride] == Label.CANCER)
        ys, xs = ys * stride + box.top, xs * stride + box.left
        shapely.prepare(tumor)
        inside = shapely.contains_xy(tumor, (xs + 0.5) * pixel[0], (ys + 0.5) * pixel[1])
        votes = [int(plane[ys[inside], xs[inside]].sum()) for plane in (benign, cancer)]
        certainties.append(round(votes[1] / sum(votes), 3) if sum(votes) else None)
    return certainties
