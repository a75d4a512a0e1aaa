"""Teaching the study's model from the viewer, and measuring the study again with the result. Both take minutes."""

import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wsi_engine.common.errors import ConflictError, WsiEngineError
from wsi_engine.engine.cluster import connect
from wsi_engine.models.file import SUFFIX, save_model
from wsi_engine.pipeline import report
from wsi_engine.study.method import choose_models
from wsi_engine.training.teaching import Lesson, teach, teachable
from wsi_engine.viewer.desk import Desk


class Teacher:
    def __init__(self, desk: Desk) -> None:
        self.desk, self.folder, self._lock = desk, desk.folder, threading.Lock()
        self._lesson: Lesson | None = None
        self.state: dict[str, Any] = {"step": "idle"}

    def begin(self) -> dict[str, Any]:
        study = self.folder.read(self.desk.ledger())
        slides, base = teachable(study.slides), choose_models(self.folder.path, study.ledger.method, None, None).tissue
        absent = sum(
            each.counts and bool(each.measures) and not (each.described or each.path.exists()) for each in study.slides
        )

        def work() -> dict[str, Any]:
            self.desk.writer.wait()
            with connect(worker_mb=base.model.layout.memory_mb) as client:
                self._lesson = lesson = teach(client, self.folder.path, slides, base)
            held_out = [each._asdict() for each in lesson.held_out]
            return {"step": "taught", "heldOut": held_out, "errors": lesson.errors, "absent": absent}

        return self._start("teaching", work)

    def accept(self) -> dict[str, Any]:
        if not (lesson := self._lesson):
            raise ConflictError("There is no taught model to accept. Teach again.")

        def work() -> dict[str, Any]:
            with tempfile.TemporaryDirectory() as folder:
                save_model(path := Path(folder, f"taught{SUFFIX}"), lesson.model, lesson.provenance)
                failed = report(self.folder.place, model=path).failed
            return {"step": "measured", "failed": [f"{slide.slide}: {slide.message}" for slide in failed]}

        return self._start("measuring", work)

    def _start(self, step: str, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        def run() -> None:
            try:
                self.state = work()
            except Exception as error:  # nobody else would hear of it
                self.state = {
                    "step": "failed",
                    "error": str(error) if isinstance(error, WsiEngineError) else repr(error),
                }

        with self._lock:
            if self.state["step"] in ("teaching", "measuring"):
                raise ConflictError(f"The viewer is still {self.state['step']}.")
            self._lesson, self.state = None, {"step": step}
            state = self.state
        threading.Thread(target=run, daemon=True).start()
        return state
