"""The few slides that a process keeps open. A handle cannot be pickled, so each worker opens its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from wsi_engine.common.errors import SlideError
from wsi_engine.slides.find import fingerprint, parts_of
from wsi_engine.slides.slide import Slide
from wsi_engine.slides.view import Frame, View


class SlideVersion(NamedTuple):
    """A slide file as it was at one moment."""

    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "SlideVersion":
        try:
            parts = [part.stat() for part in {path, *parts_of(path)}]
        except OSError as error:
            raise SlideError(
                f"{path} cannot be opened ({error.strerror}). Check that every worker sees it and may read it."
            ) from error
        return cls(path, sum(part.st_size for part in parts), max(part.st_mtime_ns for part in parts))

    @classmethod
    def if_still(cls, path: Path, measured: str) -> "SlideVersion | None":
        """Return the slide, if it is still there and still has the fingerprint that was measured."""
        return cls.of(path) if path.is_file() and fingerprint(path) == measured else None

    def require_unchanged(self) -> None:
        if self != self.of(self.path):
            raise SlideError(f"{self.path} changed while it was being read. Run again once it is copied.")

    def open(self) -> Slide:
        return _open(self)

    @contextmanager
    def view(self, frame: Frame) -> Iterator[View]:
        try:
            yield View(self.open(), frame)
        except SlideError:
            _open.cache_clear()  # an OpenSlide handle stays broken after an error
            raise


@lru_cache(maxsize=4)
def _open(version: SlideVersion) -> Slide:
    return Slide(version.path)
