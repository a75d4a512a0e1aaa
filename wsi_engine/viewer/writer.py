"""Bringing the tables and pages up to date behind the viewer's changes, which are already stored."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from wsi_engine.common.errors import WsiEngineError
from wsi_engine.reports.cases import write_outputs
from wsi_engine.study.folder import ResultsFolder

UNWRITTEN = "unwritten"


class OutputWriter:
    """Changes that come while it writes share one further writing."""

    def __init__(self, folder: ResultsFolder) -> None:
        self.folder, self.error = folder, ""
        self._changed, self._is_wanted, self._is_busy = threading.Condition(), False, False

    @property
    def was_interrupted(self) -> bool:
        return (self.folder.work / UNWRITTEN).exists()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Write the outputs after the block. A mark stays until they are written, for a viewer that is killed."""
        self.folder.work.mkdir(parents=True, exist_ok=True)
        (self.folder.work / UNWRITTEN).touch()
        try:
            yield
        finally:
            self.request()

    def request(self) -> None:
        with self._changed:
            self._is_wanted = True
            if not self._is_busy:
                self._is_busy = True
                threading.Thread(target=self._write, daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Tell whether all is written, once it is or after so long."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._is_busy, seconds)

    def _write(self) -> None:
        while True:
            with self._changed:
                if not self._is_wanted:
                    if not self.error:
                        (self.folder.work / UNWRITTEN).unlink(missing_ok=True)
                    self._is_busy = False
                    self._changed.notify_all()
                    return
                self._is_wanted = False
            try:
                write_outputs(self.folder)
                self.error = ""
            except Exception as error:  # nobody else would hear of it
                self.error = str(error) if isinstance(error, WsiEngineError | OSError) else repr(error)
