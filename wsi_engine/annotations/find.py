"""Matching annotation files to slides, by the names that QuPath and people give them."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Generic, TypeVar

from wsi_engine.annotations.frames import AnnotationFile
from wsi_engine.annotations.read import ANNOTATION_SUFFIXES
from wsi_engine.common.read_tables import tidy
from wsi_engine.slides.find import NOT_CASES, as_text

Key = TypeVar("Key", bound=Hashable)

REVIEWED = ".reviewed"
_ADDITION = re.compile(r" - | \[| #|\.region-|\.reviewed$")  # to a slide's name
_NUMBER = re.compile(r"(?:region-|series[ _]?#?|#)(\d+)\D*$")


class SlideNames(Generic[Key]):
    """Finds the slides that a file is named like."""

    def __init__(self, names: Mapping[Key, str], folders: Mapping[Key, Iterable[str]]) -> None:
        """`folders` are the names of each slide's case and folder, which tell slides of one name apart."""
        self._folders = {key: [f"/{_plain(each)}" for each in folders[key]] for key in names}
        self._by_name: dict[str, list[Key]] = defaultdict(list)
        for key, name in names.items():
            for spelling in {_plain(name), PurePath(_plain(name)).stem}:
                self._by_name[spelling].append(key)

    def match(self, path: Path) -> tuple[list[Key], AnnotationFile]:
        name = _plain(path.name)
        name = name.removesuffix(
            max((each for each in ANNOTATION_SUFFIXES if name.endswith(each)), key=len, default="")
        )
        for end in [len(name), *reversed([match.start() for match in _ADDITION.finditer(name)])]:
            if keys := self._by_name.get(name[:end]):
                number, folder = _NUMBER.search(name[end:]), _plain(path.absolute().parent.as_posix())
                in_folder = [key for key in keys if folder.endswith(tuple(self._folders[key]))]
                is_of_one_region = name[end:] not in ("", REVIEWED)
                return in_folder or keys, AnnotationFile(path, int(number[1]) if number else None, is_of_one_region)
        return [], AnnotationFile(path)


def files_below(folder: Path) -> Iterator[Path]:
    """Yield the files in a folder and its subfolders that may hold annotations."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not NOT_CASES.fullmatch(name))
        yield from (Path(parent, name) for name in sorted(names) if may_hold_annotations(name))


def may_hold_annotations(name: str) -> bool:
    return name.lower().endswith(ANNOTATION_SUFFIXES) and not name.startswith(".")


def _plain(name: str) -> str:
    return tidy(as_text(name)).casefold()
