"""Finding the annotated slides of a dataset."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path

from distributed import Client

from wsi_engine.annotations.find import REVIEWED, SlideNames, files_below, may_hold_annotations
from wsi_engine.annotations.frames import AnnotationFile
from wsi_engine.common.errors import InputError
from wsi_engine.common.validation import checked
from wsi_engine.engine.cluster import read_headers
from wsi_engine.engine.slide import survey_slide
from wsi_engine.settings import LabelSettings
from wsi_engine.slides.find import MEASURED, RESULTS_MARK, SlideFile, find_slides
from wsi_engine.stages.survey import Survey
from wsi_engine.training.dataset import Dataset

log = logging.getLogger(__name__)


def annotated_slides(
    client: Client, dataset: Dataset, model_mpp: float, datasets: Sequence[Dataset]
) -> Iterator[tuple[Survey, list[AnnotationFile], str]]:
    """Yield each slide's survey, annotation files and group. That is its case, unless all `datasets` hold only one."""
    slides, annotated = _annotation_files(client, dataset, datasets)
    if not annotated:
        raise InputError(
            f"{dataset.path} has no labels. Put {slides[0].path.stem}.geojson beside {slides[0].name} "
            "or name its folder with --annotations. Pairs need images/ and masks/, and patches need labels.csv."
        )
    if len(annotated) < len(slides):
        names = [slide.name for slide in slides if slide not in annotated]
        log.warning("%d slides have no annotations and are left out: %s", len(names), ", ".join(names[:10]))
    checked(LabelSettings, {"mpp": dataset.mpp}, f"The pixel size of the slides in {dataset.path}")
    folders = {slide.folder for slide in annotated} | {_root(each) for each in datasets if each is not dataset}
    for slide, files in annotated.items():
        survey = survey_slide(client, slide.path, model_mpp, dataset.mpp)
        yield survey, files, slide.case if len(folders) > 1 else f"{slide.case}/{slide.name}"


def _root(dataset: Dataset) -> Path:
    return dataset.path.absolute() if dataset.path.is_dir() else dataset.path.absolute().parent


def _annotation_files(
    client: Client, dataset: Dataset, datasets: Sequence[Dataset]
) -> tuple[list[SlideFile], dict[SlideFile, list[AnnotationFile]]]:
    """Return a dataset's slides, and the files of those that have any: beside them, or in `annotations`."""
    find = partial(find_slides, read_headers=partial(read_headers, client))
    slides, given = find(dataset.path), dataset.annotations
    if given and given.is_file():
        if len(slides) > 1:
            raise InputError(f"{given} fits several slides. Name its slide, or a folder with a file for each.")
        return slides, {slides[0]: [_names(slides).match(given)[1]]}
    is_results = bool(given and (given / MEASURED / RESULTS_MARK).exists())
    if given:
        everywhere = [find(each.path) for each in datasets if each is not dataset and each.annotations == given]
        searches = [(_names([*slides, *chain(*everywhere)]), list(files_below(given)))]
    else:
        searches = [
            (_names(list(beside)), [path for path in sorted(folder.iterdir()) if may_hold_annotations(path.name)])
            for folder, beside in groupby(sorted(slides, key=attrgetter("folder")), attrgetter("folder"))
        ]
    files = defaultdict(list)
    for names, paths in searches:
        for path in paths:
            fitting, file = names.match(path)
            if len(set(fitting)) > 1:
                raise InputError(f"{path} fits several slides. Put each slide's file in a folder named like its own.")
            if fitting:
                files[fitting[0]].append(file)
            elif ".geojson" in path.name.lower() and dataset.path.is_dir() and not is_results:
                raise InputError(f"{path} is named like no slide in {dataset.path}. Rename it, or take it out.")
    return slides, {
        slide: _one_of_a_result(files[slide]) if is_results else files[slide] for slide in slides if files[slide]
    }


def _names(slides: Sequence[SlideFile]) -> SlideNames[SlideFile]:
    return SlideNames({slide: slide.name for slide in slides}, {slide: [slide.case] for slide in slides})


def _one_of_a_result(files: list[AnnotationFile]) -> list[AnnotationFile]:
    """Choose a slide's review if it has one, and otherwise its whole GeoJSON."""
    return [file for file in files if file.path.stem.endswith(REVIEWED)] or [
        file for file in files if not file.is_of_one_region
    ]
