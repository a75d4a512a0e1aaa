"""The folder in which a slide is worked on. It remembers each finished task, so that a stopped run continues."""

import hashlib
import pickle
import shutil
import socket
import uuid
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from wsi_engine.common.errors import WsiEngineError
from wsi_engine.common.files import replacing

BEGUN = "begun"
_DATA_TYPES = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    (type(Path()).__module__, type(Path()).__name__),
    ("shapely.io", "from_wkb"),
}


@cache
def build() -> str:
    """A hash of this installation's code. Installations from git share a version number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    return hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()[:8]


class Draft(NamedTuple):
    path: Path
    build: str

    @classmethod
    def claim(cls, folder: Path, request: str) -> "Draft":
        """The draft that a stopped run left for this request, or else a new one in place of all others.

        No name is used twice, so a task that outlives its run cannot write into a later draft.
        """
        stem = f"{request}-{build()}"
        for mark in folder.glob(f"{stem}-*/{BEGUN}"):
            return cls(mark.parent, build())
        discard_drafts(folder)
        path = folder / f"{stem}-{uuid.uuid4().hex[:8]}"
        path.mkdir(parents=True)
        (path / BEGUN).touch()
        return cls(path, build())

    def close(self) -> None:
        """From now on no run continues it, and no task begins in it."""
        (self.path / BEGUN).unlink(missing_ok=True)

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Workers that join during a run missed its first check, and get this one."""
        if self.build != build() or not (self.path / BEGUN).exists():
            fault = "runs another wsi-engine" if self.build != build() else f"does not see {self.path}"
            raise WsiEngineError(f"A worker on {socket.gethostname()} {fault}. Stop that worker, and run again.")
        return function(*arguments)

    def once(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        """Call a function, unless it has returned before. All that it wrote is then in place."""
        path = self.path / "done" / name
        try:
            with path.open("rb") as file:
                return _DataUnpickler(file).load()
        except (FileNotFoundError, EOFError, pickle.UnpicklingError):
            result = self.call(function, *arguments)
        with replacing(path) as draft, draft.open("wb") as file:
            pickle.dump(result, file, protocol=5)
        return result


def discard_drafts(folder: Path) -> None:
    """Their marks go first, so that no run continues a half-removed one."""
    for mark in folder.glob(f"*/{BEGUN}"):
        mark.unlink()
    shutil.rmtree(folder, ignore_errors=True)


class _DataUnpickler(pickle.Unpickler):
    """Others may be able to write to a results folder, so only arrays, shapes and our own values are rebuilt."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _DATA_TYPES:
            return super().find_class(module, name)
        if module.startswith("wsi_engine.") and not module.endswith("__"):
            found = getattr(import_module(module), name, None)
            if isinstance(found, type) and issubclass(found, tuple | int) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")
