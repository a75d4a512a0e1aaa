"""Taking the answers of a spot check."""

from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from wsi_engine.common.documents import read_document, write_document
from wsi_engine.common.errors import ConflictError, InputError
from wsi_engine.reports.words import spot_check_in_words
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.study.sampling import draw_check
from wsi_engine.study.spot_checks import SpotCheck, basis
from wsi_engine.viewer.desk import Desk

GOAL = 100  # answers


class Scope(BaseModel):
    model_config = ConfigDict(extra="forbid")

    slide: str | None = None  # the check is of its case, or else of the study


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    answered: int  # how many the page knew of
    is_tumor: bool | None  # None takes back the last one


class SpotChecks:
    def __init__(self, desk: Desk) -> None:
        self.desk, self.folder = desk, desk.folder

    def begin(self, scope: Scope) -> dict[str, Any]:
        """Take up the check of some slides where it was left, or draw its points."""
        study = self.desk.case_with(scope.slide)[0] if scope.slide else self.folder.read(self.desk.ledger())
        slides = study.slides_with_figures
        if not slides:
            raise InputError("A spot check needs a case with a tumor percentage.")
        if gone := [each.slide for each in slides if not SlideVersion.if_still(each.path, each.fingerprint)]:
            raise InputError(f"A spot check needs every scan, and {gone[0]} is gone or has changed. Put it back.")
        path = self.folder.spot_check_path(name := basis(slides))
        if not path.exists():
            check = draw_check(self.folder.path, slides, np.random.default_rng())
            with self.folder.lock_reviews():
                if not path.exists():
                    write_document(path, check)
        return self._state(name, self._read(name))

    def answer(self, name: str, answer: Answer) -> dict[str, Any]:
        with self.desk.writer.changing(), self.folder.lock_reviews():
            check = self._read(name)
            if answer.answered != len(check.answers):
                raise ConflictError("This point was answered in another tab.")
            check.answers = check.answers[:-1] if answer.is_tumor is None else [*check.answers, answer.is_tumor]
            del check.answers[len(check.points) :]
            write_document(self.folder.spot_check_path(name), check)
        return self._state(name, check)

    def _read(self, name: str) -> SpotCheck:
        if not (check := read_document(SpotCheck, self.folder.spot_check_path(name))):
            raise InputError("This spot check is gone. Begin it again.")
        return check

    def _state(self, name: str, check: SpotCheck) -> dict[str, Any]:
        """The page learns nothing of the model, and no estimate before the goal: either would sway the answers."""
        keys, answered = {member.content: member.key for member in self.desk.ledger().members}, len(check.answers)
        points = [{"slide": keys[each.content], "x": each.x, "y": each.y} for each in check.points[answered:][:2]]
        found = check.estimate() if answered >= GOAL else None
        result = found and spot_check_in_words(found)
        return {"name": name, "answered": answered, "goal": GOAL, "points": points, "result": result}
