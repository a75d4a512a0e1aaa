"""Writing, moving and removing files, on a disk or in an object store. There a `Path` is a `upath.UPath`."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from wsi_engine.common.errors import InputError

TRANSFERS = 16


def locate(place: str | Path) -> Path:
    """Return an absolute path, or an fsspec URL such as s3://bucket/study."""
    if "://" not in str(place):
        return Path(place).absolute()
    try:
        from upath import UPath

        remote: Any = UPath(str(place).rstrip("/"), use_listings_cache=False)
        try:
            remote.fs.ls(remote.path)  # credentials may be limited to this prefix
        except FileNotFoundError as error:
            if error.__cause__:  # the store's own error, as for a missing bucket; an empty prefix has none
                raise
    except ImportError as error:
        raise InputError(f"{place} needs a library ({error}). In the checkout, run: pip install '.[s3]'") from error
    except Exception as error:  # each store has errors of its own
        raise InputError(f"{place} cannot be reached ({error}). Check its bucket, endpoint and credentials.") from error
    return remote


def _store(path: Path) -> Any:
    return getattr(path, "fs", None)


def is_remote(path: Path) -> bool:
    return _store(path) is not None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` if the block succeeds. Readers see all of it or none."""
    if not is_remote(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    partial_file = (Path(tempfile.gettempdir()) if is_remote(path) else path.parent) / f".{secrets.token_hex(6)}~"
    try:
        yield partial_file
        move(partial_file, path)
    finally:
        partial_file.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait until a local file's content is on the disk, so that a power cut cannot leave it empty."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def move(source: Path, target: Path) -> None:
    """Put a local file or zarr store in place. An uploaded store gets its root metadata last."""
    if not is_remote(target):
        source.replace(target)
    elif source.is_file():
        _store(target).put_file(str(source), str(target))
    else:
        names = [path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()]
        with ThreadPoolExecutor(TRANSFERS) as pool:
            for part in ([name for name in names if "/" in name], [name for name in names if "/" not in name]):
                list(pool.map(lambda name: move(source / name, target / name), part))


def rename(source: Path, target: Path) -> None:
    """Move a file or a zarr store within its disk or object store. After a crash, calling it again finishes it."""
    if not is_remote(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.rmtree(target, ignore_errors=True)
        source.replace(target)
        return

    def rename_key(key: str) -> None:
        _store(source).cp_file(key, target.path + key.removeprefix(source.path))  # type: ignore[attr-defined]
        _store(source).rm_file(key)

    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(rename_key, _store(source).find(str(source))))


def remove(path: Path) -> None:
    """Remove a file, if it is there. fsspec's own `rm` would take brackets in a name for a pattern."""
    with suppress(FileNotFoundError):
        _store(path).rm_file(str(path)) if is_remote(path) else path.unlink()


def remove_store(path: Path, trash: Path) -> None:
    """Remove a zarr store, so that what is left after a crash cannot be opened."""
    if is_remote(path):
        remove(path / ".zattrs")
        with ThreadPoolExecutor(TRANSFERS) as pool:
            list(pool.map(_store(path).rm_file, _store(path).find(str(path))))
    elif path.exists():
        path.rename(trash)
