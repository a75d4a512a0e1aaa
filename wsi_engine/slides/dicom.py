"""Which DICOM files make one slide, and which slides one case. Nothing that is read here reaches an output."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import openslide

TAGS = "SeriesInstanceUID", "StudyInstanceUID", "AccessionNumber", "PatientID"


class Series(NamedTuple):
    files: tuple[Path, ...]
    study: str = ""
    accession: str = ""
    patient: str = ""


def find_series(paths: Sequence[Path]) -> list[Series]:
    """Group files into series. One that cannot be opened stays alone, and the run reports it as a failed slide."""
    series: dict[tuple[Path, str], Series] = {}
    for path in paths:
        try:
            with openslide.OpenSlide(path) as handle:
                uid, *tags = (handle.properties.get(f"dicom.{tag}", "") for tag in TAGS)
        except openslide.OpenSlideError:
            uid, tags = path.name, []
        known = series.get((path.parent, uid), Series((), *tags))
        series[path.parent, uid] = known._replace(files=(*known.files, path))
    return list(series.values())


def are_one_case(series: Sequence[Series]) -> bool | None:
    """Tell whether some series are of one case, or return None if their headers leave it open."""
    _, studies, accessions, patients = (set(filter(None, values)) for values in zip(*series, strict=True))
    if len(accessions) > 1 or len(patients) > 1:
        return False
    return True if len(studies) == 1 or (accessions and all(each.accession for each in series)) else None
