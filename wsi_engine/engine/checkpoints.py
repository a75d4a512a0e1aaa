"""The folder in which a slide is worked on. Each finished task leaves a checkpoint, so that a stopped run continues."""

import hashlib
import secrets
import shutil
import socket
from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from wsi_engine.common.errors import LostFileError, WsiEngineError
from wsi_engine.common.files import replacing
from wsi_engine.common.plain import from_plain, to_plain
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.stages.workspace import Workspace

OPEN = "open"  # a file that marks a folder in which work may go on


@cache
def code_hash() -> str:
    """Hash this installation's code. Installations from git share a version number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    return hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()[:8]


class Checkpoint(NamedTuple):
    """What a task returned, and the checksums of the files that it wrote."""

    value: Any
    written: dict[str, int]


class WorkFolder(NamedTuple):
    path: Path
    code: str  # the `code_hash` of the client

    @classmethod
    def claim(cls, parent: Path, request: str) -> "WorkFolder":
        """Return the folder that a stopped run left for this request, or else a new one in place of all others.

        No name is used twice, so a task that outlives its run cannot write into a later one's folder.
        """
        stem = hashlib.sha256(f"{request}{code_hash()}".encode()).hexdigest()[:12]
        for mark in parent.glob(f"{stem}-*/{OPEN}"):
            return cls(mark.parent, code_hash())
        discard_work(parent)
        path = parent / f"{stem}-{secrets.token_hex(3)}"
        path.mkdir(parents=True)
        (path / OPEN).touch()
        return cls(path, code_hash())

    def close(self) -> None:
        """Let no run continue here, and no task begin."""
        (self.path / OPEN).unlink(missing_ok=True)

    def forget(self) -> None:
        """Remove all checkpoints and files. No task may be running."""
        for path in self.path.iterdir():
            if path.name != OPEN:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def run(
        self, name: str, stage: Callable[..., Any], *arguments: Any, reads: Sequence[Checkpoint] = (), **keywords: Any
    ) -> Checkpoint:
        """Call a stage, unless its checkpoint and all the files that it wrote are intact.

        Other tasks' checkpoints among the arguments are replaced by their values. The stage sees their files, and
        those of `reads`, through its Workspace or CheckedFolder.
        """
        self._require_usable()
        path = self.path / "done" / f"{name}.json"
        if checkpoint := self._load(path, stage):
            return checkpoint
        written: dict[str, int] = {}
        visible = {file: checksum for each in reads for file, checksum in each.written.items()}
        files = CheckedFolder(self.path, ChainMap(written, visible))

        def resolve(argument: Any) -> Any:
            match argument:
                case Checkpoint():
                    visible.update(argument.written)
                    return argument.value
                case Workspace():
                    return argument._replace(files=files)
                case CheckedFolder():
                    return files
                case list():
                    return list(map(resolve, argument))
            return argument

        value = stage(*map(resolve, arguments), **{key: resolve(argument) for key, argument in keywords.items()})
        with replacing(path) as partial_file:
            partial_file.write_bytes(to_plain(Checkpoint(value, written)))
        return Checkpoint(value, written)

    def _load(self, path: Path, stage: Callable[..., Any]) -> Checkpoint | None:
        try:
            checkpoint = from_plain(path.read_bytes(), _checkpoint_type(stage))
            CheckedFolder(self.path, checkpoint.written).verify()
        except (FileNotFoundError, ValueError, LostFileError):
            return None
        return Checkpoint(*checkpoint)

    def _require_usable(self) -> None:
        """Check this worker's code and view of the folder. One that joins late has missed the run's first check."""
        if self.code != code_hash() or not (self.path / OPEN).exists():
            fault = "runs another wsi-engine" if self.code != code_hash() else f"does not see {self.path}"
            raise WsiEngineError(f"A worker on {socket.gethostname()} {fault}. Stop that worker, and run again.")


@cache
def _checkpoint_type(stage: Callable[..., Any]) -> Any:
    """Return a Checkpoint type whose value is what the stage is annotated to return."""
    value = get_type_hints(stage)["return"]
    return NamedTuple("Stored", [("value", value), ("written", dict[str, int])])


def discard_work(parent: Path) -> None:
    """Remove a slide's work folders. Their marks go first, so that no run continues a half-removed one."""
    for mark in parent.glob(f"*/{OPEN}"):
        mark.unlink()
    shutil.rmtree(parent, ignore_errors=True)
