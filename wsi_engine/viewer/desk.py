"""A results folder while it is reviewed: what the page is told, and what it may change."""

import threading
from collections import OrderedDict
from typing import Any

from wsi_engine.common.errors import InputError, LostFileError
from wsi_engine.reports.words import FLAG_WORDS, case_concerns
from wsi_engine.results.patterns import pattern_figures
from wsi_engine.results.records import Focus
from wsi_engine.study.cases import Study
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.ledger import LEDGER, Ledger
from wsi_engine.study.rows import CaseRow, StudySlide, percent_in_words
from wsi_engine.viewer.slide import Edit, ShownSlide, version_of
from wsi_engine.viewer.tiles import LAYERS
from wsi_engine.viewer.writer import OutputWriter

MOST_OPEN_SLIDES = 6
LEAST_DOUBT = 0.1  # so that a large focus comes early even if the model is sure of it


class Desk:
    """Slides go by the key of their member, which no renaming and no new case changes."""

    def __init__(self, folder: ResultsFolder) -> None:
        self.folder, self.writer, self._lock = folder, OutputWriter(folder), threading.Lock()
        self._ledger: tuple[object, Ledger] | None = None
        self._open: OrderedDict[str, ShownSlide] = OrderedDict()

    def ledger(self) -> Ledger:
        path = self.folder.path / LEDGER
        stamp = (path.stat().st_mtime, path.stat().st_size) if path.exists() else None
        if self._ledger is None or self._ledger[0] != stamp:
            self._ledger = stamp, self.folder.ledger()
        return self._ledger[1]

    def case_with(self, key: str) -> tuple[Study, StudySlide]:
        """Read the case of one slide, as it is stored now."""
        ledger = self.ledger()
        if not (member := next((each for each in ledger.members if each.key == key), None)):
            raise InputError("This study has no such slide. Choose one from the list.")
        study = self.folder.read(ledger.of_case(ledger.case_of(member)))
        return study, next(slide for slide in study.slides if slide.key == key)

    def opened(self, key: str, record: StudySlide | None = None) -> ShownSlide:
        """Return a slide as it was opened, unless its present `record` shows that to be out of date."""
        with self._lock:
            slide = self._open.get(key)
            if slide is None or (record and _result(record) != _result(slide.record)):
                record = record or self.case_with(key)[1]
                if not (record.measures and record.counts):
                    raise InputError(record.message)
                slide = self._open[key] = ShownSlide(self.folder, record)
            self._open.move_to_end(key)
            if len(self._open) > MOST_OPEN_SLIDES:
                self._open.popitem(last=False)
            return slide

    def study(self) -> dict[str, Any]:
        study = self.folder.read(self.ledger())
        firsts = {slide.case: slide.key for slide in reversed(study.slides) if slide.key}
        return {
            "cases": [_case(case) | {"first": firsts.get(case.case)} for case in study.cases],
            "layers": {name: layer._asdict() for name, layer in LAYERS.items()},
        }

    def slide(self, key: str) -> dict[str, Any]:
        """Describe a slide, its case, and the foci of that case in the order in which they should be checked."""
        study, record = self.case_with(key)
        shown = _slide(record) | {"version": version_of(record, record.revision), "scan": None}
        if record.measures and record.counts:
            try:
                slide = self.opened(key, record)
                slide.follow(record.revision)
                shown["scan"] = slide.about
            except LostFileError:
                shown["message"] = "Its stored maps are missing or damaged. Run that slide again."
        foci = [
            _focus(each, focus)
            for each in study.slides
            if each.counts and each.measures
            for focus in each.measures.foci
        ]
        foci.sort(key=lambda focus: -focus["mm2"] * (LEAST_DOUBT + 1 - (focus["certainty"] or 0.5)))
        return {
            "slide": shown,
            "case": _case(study.cases[0]) | {"slides": list(map(_slide, study.slides)), "foci": foci},
        }

    def misses(self, key: str) -> list[dict[str, Any]]:
        record = self.case_with(key)[1]
        return [
            _focus(record, focus) | {"place": place, "certainty": miss.probability, "checked": place in record.checked}
            for place, (miss, focus) in self.opened(key, record).misses.items()
        ]

    def edit(self, key: str, edit: Edit) -> dict[str, Any]:
        slide = self.opened(key, self.case_with(key)[1])
        with self.writer.changing():
            slide.edit(edit)
            return self.slide(key)


def _result(slide: StudySlide) -> tuple[object, ...]:
    return slide.request, slide.geojson, slide.source, slide.status, slide.counts


def _case(case: CaseRow) -> dict[str, Any]:
    return {
        "name": case.case,
        "percent": case.tumor_percent,
        "figure": percent_in_words(case.tumor_percent),
        "modelFigure": percent_in_words(case.model_tumor_percent) if case.reviewed else None,
        "group": case.estimated_grade_group,
        "concerns": case_concerns(case),
        "report": case.report,
    }


def _slide(slide: StudySlide) -> dict[str, Any]:
    state = (
        slide.status if slide.status != "ok" else "a copy" if not slide.counts else "reviewed" * bool(slide.reviewed)
    )
    return {
        "key": slide.key,
        "name": slide.slide,
        "figure": percent_in_words(slide.tumor_percent if slide.counts else None),
        "state": state,
        "flags": [FLAG_WORDS[flag] for flag in slide.flags],
        "message": slide.message,
        "isMeasured": bool(slide.measures and slide.counts),
    }


def _focus(slide: StudySlide, focus: Focus) -> dict[str, Any]:
    return {
        "slide": slide.key,
        "place": focus.place,
        "box": focus.box,
        "mm2": focus.area_mm2,
        "mm": focus.greatest_dimension_mm,
        "certainty": focus.certainty,
        "pattern45": pattern_figures(focus.pattern3_mm2, focus.pattern45_mm2, focus.area_mm2)["pattern45_percent"],
        "checked": focus.place in slide.checked,
    }
