"""Measure a slide's areas and foci, and draw its pictures."""

import math
from collections.abc import Sequence

import numpy as np
import shapely

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import Label
from wsi_engine.models.calculi import Calculus
from wsi_engine.models.inference import cancer_lead
from wsi_engine.results import pictures
from wsi_engine.results.records import Focus, Measures
from wsi_engine.results.store import COARSE_SHRINK, SlideStore
from wsi_engine.settings import TumorRule
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.stages.outline import ClassOutlines
from wsi_engine.stages.tumor import count_tumor
from wsi_engine.stages.workspace import Workspace
from wsi_engine.vectors.outlines import Polygons, largest_first

CERTAINTY_SIDE = 40  # a focus is probed on a grid of at most this many points a side


def threshold_shifts(workspace: Workspace, rule: TumorRule) -> list[float]:
    """Estimate, on the coarse maps, the mm² of tumor that each end of the threshold's range would add."""
    labels, tissue = workspace.store.coarse_maps()
    frame = workspace.geometry.frame.coarser(COARSE_SHRINK)
    is_gland = (labels == Label.BENIGN) | (labels == Label.CANCER)
    benign, cancer = (plane[is_gland] for plane in _coarse_epithelium(workspace.store))
    areas = []
    for threshold in (rule.cancer_threshold, *rule.threshold_range):
        labels[is_gland] = np.uint8(Label.BENIGN) + (cancer_lead(benign, cancer, threshold) > 0)
        areas.append(count_tumor(rule, labels, tissue.view(bool), frame.mean_mpp) * frame.pixel_mm2)
    return [area - areas[0] for area in areas[1:]]


def measure_areas(
    workspace: Workspace,
    *,
    slide: SlideVersion | None,
    tissue: ClassOutlines,
    tumor: ClassOutlines,
    patterns: ClassOutlines,
    label_counts: Sequence[list[int]],
    calculi: Sequence[list[Calculus]],
    shifts: list[float],
) -> Measures:
    """Sum up a slide and draw its pictures, with close-ups if `slide` is at hand.

    Tissue and tumor are the areas of the polygons, so QuPath shows the same figures.
    """
    store, frame, extent = workspace.store, workspace.geometry.frame, workspace.geometry.extent
    tissue_mm2, tumor_mm2 = (
        float(shapely.area(each.annotations).sum()) * math.prod(frame.slide_mpp) / 1e6 for each in (tissue, tumor)
    )
    tumors = largest_first(tumor.annotations)
    foci = Focus.of_polygons(tumors, frame.slide_mpp, patterns.shares)
    for focus, certainty in zip(foci, _certainties(store, tumors), strict=True):
        focus.certainty = certainty
    labelled = *(np.sum([[0, 0, 0], *label_counts], axis=0) * frame.pixel_mm2), sum(map(len, calculi))
    stroma, benign, cancer, calculus_count = labelled if workspace.geometry.has_glands else [None] * 4
    measures = Measures(
        tissue_mm2=tissue_mm2,
        tumor_mm2=min(tumor_mm2, tissue_mm2),  # the two outlines are simplified apart
        tumor_range_mm2=(max(tumor_mm2 + min(*shifts, 0), 0), min(tumor_mm2 + max(*shifts, 0), tissue_mm2)),
        stroma_mm2=stroma,
        benign_mm2=benign,
        cancer_mm2=cancer,
        calculi=calculus_count,
        foci=foci,
        counts_fat=False,
        is_graded=workspace.geometry.has_patterns,
        size_mm=(extent.width * frame.mpp[0] / 1000, extent.height * frame.mpp[1] / 1000),
    )
    workspace.files.write(f"{pictures.MAP}.jpg", pictures.as_jpeg(pictures.draw_map(store, tissue.annotations, tumors)))
    if slide:
        for name, index in measures.shown_foci.items():
            workspace.files.write(f"{name}.jpg", pictures.as_jpeg(pictures.draw_close_up(slide, frame, tumors[index])))
        slide.require_unchanged()
    return measures


def check_files(workspace: Workspace, measures: Measures) -> Measures:
    """Hand on the measures, once every file that goes with them has been read back as it was written."""
    workspace.files.verify()
    return measures


def _coarse_epithelium(store: SlideStore) -> np.ndarray:
    """Return the probabilities of benign epithelium and of cancer on the coarse maps, shape (2, height, width)."""
    extent = store.geometry.extent.cells(COARSE_SHRINK)
    return store.sample("probabilities", extent, COARSE_SHRINK).transpose(2, 0, 1)[1:]


def _certainties(store: SlideStore, tumors: Polygons) -> list[float | None]:
    """Return, for each focus, the mean probability that its cancer glands are not benign."""
    if not len(tumors):
        return []
    labels, (benign, cancer) = store.read("labels", 2), _coarse_epithelium(store)
    pixel, certainties = store.geometry.frame.coarser(COARSE_SHRINK).downsample, []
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
