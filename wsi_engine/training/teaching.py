"""Fitting a study's model to its reviews, and scoring that on reviewed slides which the fit did not see."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from distributed import Client

from wsi_engine.annotations.frames import AnnotationFile
from wsi_engine.common.errors import InputError
from wsi_engine.engine.cluster import broadcast
from wsi_engine.engine.slide import survey_slide
from wsi_engine.models.base import MPP
from wsi_engine.models.file import AnyModel, Provenance, StoredModel
from wsi_engine.results.objects import read_polygons
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.study.rows import StudySlide
from wsi_engine.training.annotated_slides import annotated_fields
from wsi_engine.training.calibration import MOST_TILES, as_percents, best_shift, shifted, tumor_areas
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.discovery import map_examples
from wsi_engine.training.fields import SlideField
from wsi_engine.training.kinds import trainer_for
from wsi_engine.training.tissue import TissueTrainer
from wsi_engine.vectors.geojson import TUMOR
from wsi_engine.vectors.raster import Rings

TILES_A_SLIDE, MOST_FOLDS = 48, 5
CHANGED_SHARE = 0.005  # of a tile, for it to count as corrected
COMPARED_SHRINK = 16


class HeldOut(NamedTuple):
    """A slide's tumor percentage: as reviewed, by the present model, and by one that was taught on the other slides."""

    case: str
    slide: str
    reviewed: float
    before: float
    after: float


class Lesson(NamedTuple):
    model: AnyModel
    provenance: Provenance
    held_out: list[HeldOut]

    @property
    def errors(self) -> tuple[float, float]:
        """The mean distance from the reviewed percentages, before and after."""
        before, after = np.mean([np.abs(np.subtract(each[3:], each.reviewed)) for each in self.held_out], axis=0)
        return float(before), float(after)


def teachable(slides: Sequence[StudySlide]) -> list[StudySlide]:
    """Return the reviewed slides whose scans are at hand. Raise InputError if they are too few."""
    found = [
        each for each in slides if each.reviewed and each.counts and SlideVersion.if_still(each.path, each.fingerprint)
    ]
    if len(found) < 2:
        raise InputError("Teaching needs two reviewed slides whose scans are at hand, so that one can test the other.")
    return found


def teach(client: Client, folder: Path, slides: Sequence[StudySlide], base: StoredModel) -> Lesson:
    """Slides are held out by case, or one by one if they are all of one case."""
    trainer, random = trainer_for(base, {}), np.random.default_rng(0)
    assert isinstance(trainer, TissueTrainer)
    by_case = len({slide.case for slide in slides}) > 1
    groups = sorted({slide.case if by_case else slide.key for slide in slides})
    folds = [groups.index(slide.case if by_case else slide.key) % MOST_FOLDS for slide in slides]
    parts, count = max(folds) + 1, max(min(TILES_A_SLIDE, MOST_TILES // len(slides)), 4)
    tiles = [
        _sample_tiles(client, folder, slide, str(fold), count, random)
        for slide, fold in zip(slides, folds, strict=True)
    ]
    drawn = trainer.draw_fields(client, [field for fields, _ in tiles for field in fields])

    try:
        partial = [trainer.fit([each.samples for each in drawn if each.group != str(fold)])[0] for fold in range(parts)]
    except InputError as error:
        raise InputError("Review more slides: those left for teaching must hold tumor and other glands.") from error
    whole, provenance = trainer.fit_drawn(drawn)
    models = broadcast(client, base.model), *(broadcast(client, each) for each in (*partial, whole))
    scored = [index for index, (fields, _) in enumerate(tiles) if fields]
    areas = np.array(
        [tiles[i][1] @ np.array(map_examples(client, tumor_areas, tiles[i][0], MPP, *models)) for i in scored]
    )
    (reviewed, before, after), own_folds = as_percents(areas, parts + 1), np.take(folds, scored)
    best = [best_shift(after[own_folds != part, part], reviewed[own_folds != part]) for part in range(parts + 1)]
    held_out = []
    for row, (index, fold) in enumerate(zip(scored, own_folds, strict=True)):
        figures = reviewed[row], before[row], after[row, fold, best[fold]]
        held_out.append(HeldOut(slides[index].case, slides[index].slide, *map(float, figures)))
    return Lesson(shifted(whole)[best[parts]], provenance, held_out)


def _sample_tiles(
    client: Client, folder: Path, slide: StudySlide, group: str, count: int, random: np.random.Generator
) -> tuple[list[SlideField], np.ndarray]:
    """Draw up to half of the tiles where the tumor was corrected, and the rest elsewhere. Each stands for so many."""
    survey = survey_slide(client, slide.path, MPP, max(slide.slide_mpp or [MPP]))
    review = AnnotationFile(folder / slide.reviewed)
    fields = list(annotated_fields(survey, [review], group, Dataset(path=slide.path, frame="bounds")))
    model, reviewed = (
        Rings.of(read_polygons(folder / path, [TUMOR.name])[TUMOR.name]) for path in (slide.geojson, slide.reviewed)
    )
    box, scale = survey.slide.extent.cells(COMPARED_SHRINK), survey.slide.frame.coarser(COMPARED_SHRINK).downsample
    differs = model.mask(box, scale) ^ reviewed.mask(box, scale)
    is_changed = np.array(
        [differs[field.tile.cells(COMPARED_SHRINK).slices].mean() > CHANGED_SHARE for field in fields], bool
    )
    chosen: list[SlideField] = []
    weights: list[float] = []
    for kind in (np.flatnonzero(is_changed), np.flatnonzero(~is_changed)):
        taken = random.permutation(kind)[: count // 2 if not chosen else count - len(chosen)]
        chosen += [fields[index] for index in taken]
        weights += [len(kind) / len(taken) for _ in taken]
    return chosen, np.array(weights)
