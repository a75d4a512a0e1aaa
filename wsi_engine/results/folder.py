"""The layout of a results folder."""

import logging
import os
import re
import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from wsi_engine.errors import InputError
from wsi_engine.files import replacing
from wsi_engine.results.cases import REPORTS, assemble
from wsi_engine.results.grouping import Grouping
from wsi_engine.results.records import CaseRecord, Measures, Review, SlideRecord
from wsi_engine.results.tables import write_tables
from wsi_engine.slides.find import SlideFile, fingerprint
from wsi_engine.vectors.geojson import write_features

RECORD_SUFFIX = ".record.json"
GROUPING = "grouping.json"
MEASURED = "measured"

Stored = TypeVar("Stored", bound=BaseModel)
log = logging.getLogger(__name__)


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
        for table in (self.path / name for name in ("slides.csv", "cases.csv", "index.html", GROUPING)):
            if table.exists() and not (self.path / MEASURED).is_dir():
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
            (self.path / MEASURED).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{self.path} cannot be written ({error.strerror}). Choose another --out.") from error

    def new_draft(self) -> Path:
        draft = self.path / MEASURED / f".{uuid.uuid4().hex}.partial"
        self.drafts.append(draft)
        return draft

    def discard_drafts(self) -> None:
        """Remove what an interrupted run left, and what tasks still wrote after their slide had failed."""
        for draft in self.drafts:
            shutil.rmtree(draft, ignore_errors=True)

    def publish(self, record: SlideRecord, draft: Path) -> SlideRecord:
        """Replace a slide's record, and its files with those of the draft if it was measured."""
        stem = f"{MEASURED}/{record.case}/{record.slide}"
        record_path = self.path / f"{stem}{RECORD_SUFFIX}"
        record_path.parent.mkdir(parents=True, exist_ok=True)
        if record.status == "ok":
            objects = {f"{record.slide}{path.name.removeprefix('objects')}": path for path in draft.glob("objects.*")}
            written = {name: fingerprint(path) for name, path in objects.items()}
            record = record.model_copy(
                update={"geojson": f"{stem}.geojson", "zarr": f"{stem}.zarr", "geojson_fingerprints": written}
            )
            _set_aside_edits(record_path, written)
            record_path.unlink(missing_ok=True)
            if (self.path / record.zarr).exists():
                (self.path / record.zarr).rename(draft / "replaced")
            (draft / "maps.zarr").rename(self.path / record.zarr)
            for name, path in objects.items():
                path.replace(record_path.with_name(name))
        with replacing(record_path) as record_draft:
            record_draft.write_text(record.model_dump_json(indent=2), "utf-8")
        shutil.rmtree(draft, ignore_errors=True)
        return record

    def holds(self, record: SlideRecord) -> bool:
        """Whether a measured slide's files are all still here."""
        return record.status == "ok" and all((self.path / name).exists() for name in (record.geojson, record.zarr))

    def records(self) -> list[SlideRecord]:
        records = []
        for folder, subfolders, names in os.walk(self.path / MEASURED):
            subfolders[:] = [name for name in subfolders if not name.endswith((".zarr", ".partial"))]
            records += [_read(SlideRecord, Path(folder, name)) for name in names if _is_record(name)]
        return sorted(records, key=lambda record: (record.case, record.slide))

    def store_review(self, record: SlideRecord, review: Review, features: Sequence[bytes]) -> None:
        """No run ever writes these two files."""
        write_features((self.path / record.geojson).with_suffix(".reviewed.geojson"), features)
        with replacing((self.path / record.geojson).with_suffix(".review.json")) as draft:
            draft.write_text(review.model_dump_json(indent=2), "utf-8")

    def _reviewed(self, record: SlideRecord) -> SlideRecord:
        if record.measures and (path := (self.path / record.geojson).with_suffix(".review.json")).exists():
            review = _read(Review, path)
            if review.fingerprint == record.fingerprint:
                figures = {name: value for name, value in review if name in Measures.model_fields}
                record.measures = record.measures.model_copy(update=figures)
                record.reviewed = f"{record.geojson.removesuffix('.geojson')}.reviewed.geojson"
            else:
                record.flag("stale-review", "Its corrections were drawn on another scan, and are not used.")
        return record

    def with_known_names(self, slides: Sequence[SlideFile]) -> list[SlideFile]:
        """A folder keeps the name that it first had here, whichever input leads to it later."""
        names = {Path(record.source).parent: record.case for record in self.records()}
        return [slide._replace(case=names.get(slide.path.parent, slide.case)) for slide in slides]

    def grouping(self) -> Grouping:
        path = self.path / GROUPING
        return _read(Grouping, path) if path.exists() else Grouping()

    def set_grouping(self, grouping: Grouping) -> None:
        with replacing(self.path / GROUPING) as draft:
            draft.write_text(grouping.model_dump_json(indent=2), "utf-8")

    def read(self) -> Results:
        return Results(self.path, *assemble([self._reviewed(record) for record in self.records()], self.grouping()))

    def write_tables(self) -> Results:
        """Also remove the pages of cases that the last tables listed and these do not."""
        results, table = self.read(), self.path / "cases.csv"
        earlier = re.findall(rf"{REPORTS}/case-[\w-]+\.html", table.read_text("latin-1")) if table.exists() else []
        for page in set(earlier) - {case.report for case in results.cases}:
            for suffix in (".html", ".json"):
                (self.path / page).with_suffix(suffix).unlink(missing_ok=True)
        write_tables(self.path, results.slides, results.cases)
        return results


def _set_aside_edits(record_path: Path, new: Mapping[str, str]) -> None:
    """A GeoJSON that is not as a run wrote it holds somebody's corrections, and is never overwritten."""
    old = _read(SlideRecord, record_path).geojson_fingerprints if record_path.exists() else {}
    for name in new:
        path = record_path.with_name(name)
        if path.exists() and (found := fingerprint(path)) not in (old.get(name), new[name]):
            log.warning(
                "%s was edited, and is kept as %s.",
                path,
                path.replace(path.with_suffix(f".edited-{found}.geojson")).name,
            )


def _is_record(name: str) -> bool:
    return name.endswith(RECORD_SUFFIX) and not name.startswith("._")


def _read(kind: type[Stored], path: Path) -> Stored:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or comes from a newer wsi-engine. Upgrade, or delete it and run again."
        ) from error
