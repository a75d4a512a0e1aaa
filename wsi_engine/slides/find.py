"""From the paths that a user names to slides and their cases."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import openslide

from wsi_engine.common.errors import InputError

SLIDE_SUFFIXES = frozenset(".scn .svs .tif .tiff .ndpi .vms .vmu .mrxs .bif .svslide .czi .dcm .avs".split())  # noqa: SIM905
PICTURE_SUFFIXES = frozenset([".png", ".jpg", ".jpeg"])  # beside slides, these are photos, labels or thumbnails
MEASURED, RESULTS_MARK = "measured", ".wsi-engine"  # the subfolder of a results folder, and a file that marks it


class SlideFile(NamedTuple):
    case: str
    path: Path  # absolute

    @property
    def name(self) -> str:
        return self.path.name


def as_paths(inputs: str | Path | Iterable[str | Path]) -> list[Path]:
    return [Path(inputs)] if isinstance(inputs, str | Path) else list(map(Path, inputs))


def find_slides(inputs: str | Path | Iterable[str | Path]) -> list[SlideFile]:
    """List every slide once. Slides that share a folder are a case, named by the folder's path below its input."""
    found: dict[object, SlideFile] = {}
    for given in as_paths(inputs):
        root = Path(os.path.abspath(given))  # noqa: PTH100 (a link keeps its own name)
        if root.is_dir():
            paths = list(_files_below(root, SLIDE_SUFFIXES)) or _files_below(root, PICTURE_SUFFIXES)
            slides = [SlideFile(_case_name(path.parent, root), path) for path in paths]
            if not slides:
                suffixes = ", ".join(sorted(SLIDE_SUFFIXES))
                raise InputError(f"{given} holds no slides. Name a folder with files that end in {suffixes}.")
        elif root.exists():
            slides = [SlideFile(_case_name(root.parent, root.parent), root)]
        else:
            raise InputError(f"{given} does not exist. Name a slide, or a folder of slides.")
        for slide in slides:
            found.setdefault(_identity(slide.path), slide)
    if not found:
        raise InputError("No input was given. Name a slide, or a folder of slides.")
    _refuse_mixed_cases(found.values())
    return sorted(found.values())


def _files_below(root: Path, suffixes: frozenset[str]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Check that you may read it.")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        visited.add(Path(folder).resolve())
        if RESULTS_MARK in names:
            subfolders.clear()
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".") and not name.endswith(".zarr") and Path(folder, name).resolve() not in visited
        )
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in suffixes:
                yield Path(folder, name)


def parts_of(path: Path) -> list[Path]:
    """Return the files that may hold a slide's pixels."""
    suffix = path.suffix.lower()
    if suffix == ".mrxs":
        return [path, *path.with_suffix("").glob("*")]
    if suffix in (".vms", ".vmu"):
        return [file for file in path.parent.iterdir() if file.name.startswith(path.stem)]
    if suffix == ".dcm":
        return [file for file in path.parent.iterdir() if file.suffix.lower() == suffix]
    return [path]


def fingerprint(path: Path) -> str:
    """Hash a file's size and 16 samples of its bytes, to recognize it under another name."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for part in range(16):
            file.seek(max(size - 65536, 0) * part // 15)
            digest.update(file.read(65536))
    return digest.hexdigest()[:16]


def _case_name(folder: Path, root: Path) -> str:
    return (root.name or "root") if folder == root else folder.relative_to(root).as_posix()


def _identity(path: Path) -> object:
    """Return a key that links to one file share, and so do the files of one DICOM series."""
    if path.suffix.lower() == ".dcm":
        try:
            with openslide.OpenSlide(path) as handle:
                return handle.properties["dicom.SeriesInstanceUID"]
        except openslide.OpenSlideError:
            pass  # the run reports it as a failed slide
    return path.resolve()


def _refuse_mixed_cases(slides: Iterable[SlideFile]) -> None:
    folders: dict[str, Path] = {}
    for slide in slides:
        folder = folders.setdefault(slide.case, slide.path.parent)
        if folder != slide.path.parent:
            raise InputError(
                f"{folder} and {slide.path.parent} would both be the case '{slide.case}'. "
                "Name a folder above both as the input, or rename one."
            )
