"""Matching annotation files to slides by name."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wsi_engine.annotations.read import ANNOTATION_SUFFIXES
from wsi_engine.common.errors import InputError
from wsi_engine.slides.find import MEASURED, SlideFile


def annotation_files(slides: Sequence[SlideFile], elsewhere: Path | None) -> dict[SlideFile, Path]:
    """Return the annotation file of each slide that has one, beside it or in the folder `elsewhere`."""
    files = {slide: path for slide in slides if (path := _annotation_file(slide, elsewhere))}
    for shared, count in Counter(files.values()).items():
        if count > 1:
            raise InputError(f"{shared} fits several slides. Put each slide's file in a folder named like its own.")
    return files


def _annotation_file(slide: SlideFile, elsewhere: Path | None) -> Path | None:
    """Return the file named like the slide: beside it, or in a folder of annotations or results."""
    if elsewhere and elsewhere.is_file():
        return elsewhere
    names = {(stem + suffix).casefold() for stem in (slide.name, slide.path.stem) for suffix in ANNOTATION_SUFFIXES}
    folders = (
        [elsewhere / MEASURED / slide.case, elsewhere / slide.case, elsewhere] if elsewhere else [slide.path.parent]
    )
    for folder in folders:
        found = [path for path in sorted(folder.glob("*")) if path.name.casefold() in names]
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1].name} both belong to {slide.name}. Keep one of them there.")
        if found:
            return found[0]
    return None
