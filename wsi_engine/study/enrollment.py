"""Bringing a run's slides and its grouping into a results folder."""

from collections.abc import Sequence
from typing import NamedTuple

from wsi_engine.results.records import SlideRecord
from wsi_engine.settings import StudySettings
from wsi_engine.slides.find import SlideFile
from wsi_engine.study.cases import assemble, still_current
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.grouping import Place
from wsi_engine.study.manifest import ManifestRow


class Enrollment(NamedTuple):
    places: dict[SlideFile, Place]  # of this run's slides
    missing: list[ManifestRow]  # rows of the manifest that name no slide
    is_regrouped: bool

    @property
    def wanted(self) -> list[SlideFile]:
        return [slide for slide, place in self.places.items() if not place.is_excluded]

    @property
    def sources(self) -> set[str]:
        return {str(slide.path) for slide in self.places}


def enroll(folder: ResultsFolder, found: Sequence[SlideFile], settings: StudySettings) -> Enrollment:
    """Prepare the folder, store the grouping, and note the new slides that the manifest excludes."""
    slides = folder.with_known_names(found)
    folder.prepare(slides)
    known = folder.grouping()
    grouping = known.updated(settings)
    earlier = {record.file for record in still_current(folder.records())}
    places, missing = grouping.place(sorted(earlier.union(slides)))
    if grouping != known:
        folder.set_grouping(grouping)
    for slide in set(slides) - earlier:
        if places[slide].is_excluded:
            folder.publish_record(
                SlideRecord(case=slide.case, slide=slide.name, source=str(slide.path), status="excluded")
            )
    return Enrollment({slide: places[slide] for slide in slides}, missing, grouping != known)


def regroup(folder: ResultsFolder, records: Sequence[SlideRecord], settings: StudySettings) -> None:
    """Store the grouping that the settings ask for, if it fits the slides."""
    folder.prepare([])
    known = folder.grouping()
    if (grouping := known.updated(settings)) != known:
        assemble(records, grouping)
        folder.set_grouping(grouping)
