"""From the paths that a user names to slides and their cases."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from wsi_engine.common.errors import InputError
from wsi_engine.slides.dicom import HeaderReader, are_one_case, find_series, read_here
from wsi_engine.slides.formats import (
    READ_SUFFIXES,
    UNREAD_SUFFIXES,
    is_dicom,
    is_picture,
    is_slide,
    name_without_format,
    zarr_documents,
)

# Hidden folders, stores, and the bins, snapshots and thumbnails of file servers.
NOT_CASES = re.compile(
    r"\..*|.*\.zarr|[#@$~](recycle(\.bin)?|(recently-)?snapshots?|eadir|tmp|_+thumb)"
    r"|recycler|lost\+found|__macosx|system volume information",
    re.IGNORECASE,
)
UNSURE = "Its DICOM series lie in folders of their own, and do not say that they are of one case."
MEASURED, RESULTS_MARK = "measured", ".wsi-engine"  # the subfolder of a results folder, and a file that marks it


class SlideFile(NamedTuple):
    case: str
    path: Path  # absolute
    series: tuple[Path, ...] = ()  # all files of a DICOM series
    has_own_folder: bool = False  # as the series of one case often have
    doubt: str = ""  # why its folder may not be one case

    @property
    def name(self) -> str:
        return as_text((self.path.parent if self.has_own_folder else self.path).name)

    @property
    def folder(self) -> Path:
        """The folder of its case."""
        return self.path.parents[self.has_own_folder]

    @property
    def parts(self) -> Sequence[Path]:
        return self.series or parts_of(self.path)


def as_text(name: str) -> str:
    """Return a name that can be printed and stored. Old shares hold bytes that are not UTF-8, and mostly Latin-1."""
    return name if name.isascii() else re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), name)


def path_to_text(path: Path) -> str:
    """Spell a path so that JSON can hold it. A byte that is not UTF-8 follows a NUL, which no path has."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\0{as_text(byte[0])}", str(path))


def text_to_path(text: str) -> Path:
    return Path(re.sub("\0(.)", lambda byte: chr(ord(byte[1]) + 0xDC00), text))


def as_paths(inputs: str | Path | Iterable[str | Path]) -> list[Path]:
    return [Path(inputs)] if isinstance(inputs, str | Path) else list(map(Path, inputs))


def find_slides(inputs: str | Path | Iterable[str | Path], read_headers: HeaderReader = read_here) -> list[SlideFile]:
    """List every slide once. Slides that share a folder are a case, named by the folder's path below its input.

    `read_headers` is called only if there are DICOM files.
    """
    found: dict[Path, SlideFile] = {}
    resolved = cache(Path.resolve)
    for given in as_paths(inputs):
        root = Path(os.path.abspath(given))  # noqa: PTH100 (a link keeps its own name)
        if root.is_dir() and not zarr_documents(root):
            paths = list(_files_below(root, is_slide)) or list(_files_below(root, is_picture))
            if not paths:
                suffixes = ", ".join(sorted(READ_SUFFIXES))
                raise InputError(f"{given} holds no slides. Name a folder with files that end in {suffixes}.")
        elif root.exists():
            paths, root = [root], root.parent
        else:
            raise InputError(f"{given} does not exist. Name a slide, or a folder of slides.")
        for slide in _slides_among(paths, root, read_headers):
            path = slide.path.resolve() if slide.path.is_symlink() else resolved(slide.path.parent) / slide.path.name
            found.setdefault(path, slide)  # links to one file are one slide
    if not found:
        raise InputError("No input was given. Name a slide, or a folder of slides.")
    _refuse_mixed_cases(found.values())
    return sorted(found.values())


def _slides_among(paths: Sequence[Path], root: Path, read_headers: HeaderReader) -> Iterator[SlideFile]:
    case_name = cache(partial(_case_name, root=root))
    files = [path for path in paths if not is_dicom(path)]
    yield from (SlideFile(case_name(path.parent), path) for path in files)
    series = find_series([path for path in paths if is_dicom(path)], read_headers)
    slides_in = Counter(path.parent for path in [*files, *(each.files[0] for each in series)])
    siblings = defaultdict(list)
    for each in series:
        folder = each.files[0].parent
        siblings[folder.parent if slides_in[folder] == 1 and folder != root else each].append(each)
    for group in siblings.values():
        is_one_case = are_one_case(group) if len(group) > 1 else False
        for each in group:
            slide = SlideFile("", each.files[0], each.files, is_one_case is not False, UNSURE * (is_one_case is None))
            yield slide._replace(case=case_name(slide.folder))


def _files_below(root: Path, is_wanted: Callable[[Path], bool]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Check that you may read it.")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        visited.add(Path(folder).resolve())
        if RESULTS_MARK in names:
            subfolders.clear()
        names += [name for name in subfolders if name.lower().endswith(".zarr") and zarr_documents(Path(folder, name))]
        subfolders[:] = sorted(
            name for name in subfolders if not NOT_CASES.fullmatch(name) and Path(folder, name).resolve() not in visited
        )
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from _without_converted([path for path in paths if is_wanted(path)])


def _without_converted(paths: list[Path]) -> list[Path]:
    """Leave out each file of an unread format that has its conversion beside it."""
    unread = {path for path in paths if path.suffix.lower() in UNREAD_SUFFIXES}
    converted = {name_without_format(path.name) for path in paths if path not in unread} if unread else set()
    return [path for path in paths if path not in unread or name_without_format(path.name) not in converted]


def parts_of(path: Path) -> list[Path]:
    """Return the files that may hold a slide's pixels."""
    suffix = path.suffix.lower()
    if suffix == ".mrxs":
        return [path, *(file for file in path.with_suffix("").glob("*") if file.suffix.lower() in (".dat", ".ini"))]
    if suffix in (".vms", ".vmu"):
        return [file for file in path.parent.iterdir() if _is_part_of_vms(file.name, path.stem)]
    if is_dicom(path):
        return list(filter(is_dicom, path.parent.iterdir()))
    return (suffix == ".zarr" and zarr_documents(path)) or [path]


def _is_part_of_vms(name: str, stem: str) -> bool:
    return bool(
        re.fullmatch(rf"{re.escape(stem)}(\(.*\)|_map\d*|_macro)?\.(vm[su]|jpe?g|opt|ngr)", name, re.IGNORECASE)
    )


def fingerprint(path: Path) -> str:
    """Hash a file's size and 16 samples of its bytes, to recognize it under another name."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for part in range(16):
            file.seek(max(size - 65536, 0) * part // 15)
            digest.update(file.read(65536))
    return digest.hexdigest()[:16]


def content_hash(slide: SlideFile) -> str:
    """Return what a slide is known by, whatever its name and place. It covers all of its files."""
    prints = sorted(fingerprint(part) for part in slide.parts if part.is_file() or part == slide.path)
    return prints[0] if len(prints) == 1 else hashlib.sha256("".join(prints).encode()).hexdigest()[:16]


def _case_name(folder: Path, root: Path) -> str:
    return as_text((root.name or "root") if folder == root else folder.relative_to(root).as_posix())


def _refuse_mixed_cases(slides: Iterable[SlideFile]) -> None:
    folders: dict[str, Path] = {}
    for slide in slides:
        folder = folders.setdefault(slide.case, slide.folder)
        if folder != slide.folder:
            raise InputError(
                f"{folder} and {slide.folder} would both be the case '{slide.case}'. "
                "Name a folder above both as the input, or rename one."
            )
