"""The layout of a results folder."""

import os
import shutil
import uuid
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from wsi_engine.errors import InputError
from wsi_engine.files import replacing
from wsi_engine.results.records import CaseRecord, SlideRecord
from wsi_engine.results.tables import write_tables
from wsi_engine.slides.find import SlideFile

RECORD_SUFFIX = ".record.json"


class Results(NamedTuple):
    """Everything in a results folder, earlier runs included."""

    folder: Path
    slides: list[SlideRecord]
    cases: list[CaseRecord]
    failed: tuple[SlideRecord, ...] = ()  # in the run that returned this


class ResultsFolder:
    """A slide's files are made in a draft folder and then moved into place. Its record comes last."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.drafts: list[Path] = []

    def prepare(self, slides: Sequence[SlideFile]) -> None:
        """Create the folder, unless a run would overwrite a stranger's table or pool two folders as one case."""
        for table in (self.path / "slides.csv", self.path / "cases.csv"):
            if table.exists() and not (self.path / "cases").is_dir():
                raise InputError(f"{table} is not from wsi-engine and would be overwritten. Choose another --out.")
        folders = {slide.case: slide.path.parent for slide in slides}
        for record in self.records():
            earlier, now = Path(record.source).parent, folders.get(record.case)
            if now and earlier.exists() and not earlier.samefile(now):
                raise InputError(
                    f"{self.path} already holds the case '{record.case}' from {earlier}, and {now} has the same "
                    "name. Choose another --out, or rename one of the folders."
                )
        try:
            (self.path / "cases").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.path} cannot be written ({error.strerror}). Choose another --out.") from error

    def new_draft(self) -> Path:
        draft = self.path / "cases" / f".{uuid.uuid4().hex}.partial"
        self.drafts.append(draft)
        return draft

    def discard_drafts(self) -> None:
        """Remove what an interrupted run left, and what tasks still wrote after their slide had failed."""
        for draft in self.drafts:
            shutil.rmtree(draft, ignore_errors=True)

    def publish(self, record: SlideRecord, draft: Path) -> SlideRecord:
        """Replace a slide's record, and its files with those of the draft if it was measured."""
        stem = f"cases/{record.case}/{record.slide}"
        record_path = self.path / f"{stem}{RECORD_SUFFIX}"
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.unlink(missing_ok=True)
        if record.status == "ok":
            record = record.model_copy(update={"geojson": f"{stem}.geojson", "zarr": f"{stem}.zarr"})
            if (self.path / record.zarr).exists():
                (self.path / record.zarr).rename(draft / "replaced")
            (draft / "maps.zarr").rename(self.path / record.zarr)
            (draft / "objects.geojson").replace(self.path / record.geojson)
        with replacing(record_path) as record_draft:
            record_draft.write_text(record.model_dump_json(indent=2), "utf-8")
        shutil.rmtree(draft, ignore_errors=True)
        return record

    def records(self) -> list[SlideRecord]:
        records = []
        for folder, subfolders, names in os.walk(self.path / "cases"):
            subfolders[:] = [name for name in subfolders if not name.endswith((".zarr", ".partial"))]
            records += [_read_record(Path(folder, name)) for name in names if _is_record(name)]
        return sorted(records, key=lambda record: (record.case, record.slide))

    def read(self) -> Results:
        cases = [_current(list(slides)) for _, slides in groupby(self.records(), lambda record: record.case)]
        cases = [slides for slides in cases if slides]
        summaries = [CaseRecord.sum_up(slides, f"cases/{slides[0].case}/report.html") for slides in cases]
        return Results(self.path, [slide for slides in cases for slide in slides], summaries)

    def write_tables(self) -> Results:
        results = self.read()
        write_tables(self.path, results.slides, results.cases)
        return results


def _is_record(name: str) -> bool:
    return name.endswith(RECORD_SUFFIX) and not name.startswith("._")


def _read_record(path: Path) -> SlideRecord:
    try:
        return SlideRecord.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or comes from a newer wsi-engine. Upgrade, or delete it and run that slide again."
        ) from error


def _current(slides: list[SlideRecord]) -> list[SlideRecord]:
    """Leave out a slide that was renamed, and a failed one that was taken out of its folder.

    A measured slide that went to an archive stays, and so does a failure whose whole folder went.
    """
    present = [slide for slide in slides if os.path.lexists(slide.source)]
    fingerprints = {slide.fingerprint for slide in present}
    return [
        slide
        for slide in slides
        if slide in present or not present or (slide.status == "ok" and slide.fingerprint not in fingerprints)
    ]
