"""Which DICOM files make one slide, and which slides one case. Nothing that is read here reaches an output."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import openslide

TAGS = "SeriesInstanceUID", "StudyInstanceUID", "AccessionNumber", "PatientID"

HeaderReader = Callable[[Sequence[Path]], Iterable[list[str] | None]]  # `read_header` on each file


class Series(NamedTuple):
    files: tuple[Path, ...]
    study: str = ""
    accession: str = ""
    patient: str = ""


def read_header(path: Path) -> list[str] | None:
    """Return the TAGS of a file, or None if it cannot be opened."""
    try:
        with openslide.OpenSlide(path) as handle:
            return [handle.properties.get(f"dicom.{tag}", "") for tag in TAGS]
    except openslide.OpenSlideError:
        return None


def read_here(paths: Sequence[Path]) -> Iterable[list[str] | None]:
    return map(read_header, paths)


def find_series(paths: Sequence[Path], read_headers: HeaderReader) -> list[Series]:
    """Group files into series. One without a header stays alone, and the run reports it as a failed slide."""
    series: dict[tuple[Path, str], Series] = {}
    for path, header in zip(paths, read_headers(paths) if paths else (), strict=True):
        uid, *tags = header or [path.name]
        known = series.get((path.parent, uid), Series((), *tags))
        series[path.parent, uid] = known._replace(files=(*known.files, path))
    return list(series.values())


def are_one_case(series: Sequence[Series]) -> bool | None:
    """Tell whether some series are of one case, or return None if their headers leave it open."""
    _, studies, accessions, patients = (set(filter(None, values)) for values in zip(*series, strict=True))
    if len(accessions) > 1 or len(patients) > 1:
        return False
    return True if len(studies) == 1 or (accessions and all(each.accession for each in series)) else None
