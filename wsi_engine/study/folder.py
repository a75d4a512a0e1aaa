"""The layout of a results folder."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from wsi_engine.common import files
from wsi_engine.common.errors import InputError
from wsi_engine.common.files import replacing
from wsi_engine.common.locks import locked
from wsi_engine.results.records import Review, SlideRecord
from wsi_engine.results.store import NEW_OBJECTS, NEW_STORE
from wsi_engine.slides.find import MEASURED, RESULTS_MARK, SlideFile
from wsi_engine.study.cases import assemble
from wsi_engine.study.grouping import Grouping
from wsi_engine.study.requests import SlideRequest
from wsi_engine.study.rows import CaseRow
from wsi_engine.vectors.geojson import write_features

RECORD_SUFFIX = ".record.json"
GROUPING = "grouping.json"
PICTURES = "map.jpg", "largest.jpg", "least-certain.jpg"

Stored = TypeVar("Stored", bound=BaseModel)
log = logging.getLogger(__name__)


class Study(NamedTuple):
    """Everything in a results folder, with each slide placed in its case."""

    folder: Path
    slides: list[SlideRecord]
    cases: list[CaseRow]


class ResultsFolder:
    """A slide's files are made in a work folder and then moved into place. Its record comes last."""

    def __init__(self, place: str | Path, scratch: str | Path | None = None) -> None:
        self.path = files.locate(place)
        if files.is_remote(self.path):
            self.work = Path(scratch or Path.home() / ".cache" / "wsi-engine").absolute() / _short_hash(str(self.path))
        elif scratch:
            raise InputError(f"--scratch is for results in an object store. Leave it out for {place}.")
        else:
            self.work = self.path / MEASURED / ".drafts"

    def prepare(self, slides: Sequence[SlideFile]) -> None:
        """Create the folder, unless a run would overwrite a stranger's table or pool two folders as one case."""
        for table in (self.path / name for name in ("slides.csv", "cases.csv", "index.html", GROUPING)):
            if table.exists() and not (self.path / MEASURED / RESULTS_MARK).exists():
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
            self.work.mkdir(parents=True, exist_ok=True)
            (self.path / MEASURED / RESULTS_MARK).touch()
        except OSError as error:
            raise InputError(f"{self.path} cannot be written ({error}). Choose another --out.") from error

    def lock(self, slide: SlideFile | None = None, poll: Callable[[], None] = lambda: None) -> AbstractContextManager:
        """Keep other runs from one slide's work, or from the published files."""
        return locked(self.work_of(slide).with_suffix(".lock") if slide else self.work / "published.lock", poll)

    def work_of(self, slide: SlideFile) -> Path:
        return self.work / _short_hash(_stem(slide))

    def _record_path(self, slide: SlideFile) -> Path:
        return self.path / f"{_stem(slide)}{RECORD_SUFFIX}"

    def publish_record(self, record: SlideRecord) -> SlideRecord:
        """Store the record of a slide without new files. Its old ones stay known, to tell an edited GeoJSON apart."""
        path = self._record_path(record.file)
        with self.lock():
            _write(path, record.model_copy(update={"geojson_fingerprints": _fingerprints(path)}))
        return record

    def announce(self, requests: Sequence[SlideRequest]) -> list[SlideRequest]:
        """Return the requests that are not yet met.

        New slides count as failed until they are measured, so a stopped run leaves no case looking complete.
        """
        unmet = [request for request in requests if not request.is_met_by(self.finished(request.record.file))]
        with self.lock():
            for record, _ in unmet:
                if not (path := self._record_path(record.file)).exists():
                    _write(path, _unfinished(record))
        return unmet

    def publish(self, record: SlideRecord, work: Path, close_work: Callable[[], None]) -> SlideRecord:
        """Replace a slide's files with those in `work`. All that needs room is written first, while `work` is whole."""
        stem = _stem(record.file)
        record_path = self._record_path(record.file)
        objects = {record.slide + path.name.removeprefix(NEW_OBJECTS): path for path in work.glob("*.geojson")}
        written = {name: _content_hash(path) for name, path in objects.items()}
        record = record.model_copy(
            update={"geojson": f"{stem}.geojson", "zarr": f"{stem}.zarr", "geojson_fingerprints": written}
        )
        _write(work / RECORD_SUFFIX, record)
        for path in (*objects.values(), work / RECORD_SUFFIX):
            files.flush(path)
        with self.lock():
            earlier = _fingerprints(record_path)
            _set_aside_edits(record_path.parent, earlier, written)
            _write(record_path, _unfinished(record).model_copy(update={"geojson_fingerprints": earlier}))
            if not files.is_remote(self.path):  # an upload leaves the work folder whole
                close_work()
            files.remove_store(self.path / record.zarr, work / "replaced")
            files.move(work / NEW_STORE, self.path / record.zarr)
            for name, path in objects.items():
                files.move(path, record_path.parent / name)
            for name in PICTURES:
                target = self.path / record.beside(name)
                files.move(work / name, target) if (work / name).exists() else files.remove(target)
            files.move(work / RECORD_SUFFIX, record_path)
        return record

    def finished(self, slide: SlideFile) -> SlideRecord | None:
        """Return a slide's record, if it was measured and its files are still here."""
        path = self._record_path(slide)
        if not path.exists() or (record := _read(SlideRecord, path)).status != "ok":
            return None
        return (
            record if all((self.path / name).exists() for name in (record.geojson, f"{record.zarr}/.zattrs")) else None
        )

    def records(self) -> list[SlideRecord]:
        paths = _record_paths(self.path / MEASURED) if (self.path / MEASURED).is_dir() else ()
        return sorted((_read(SlideRecord, path) for path in paths), key=lambda record: (record.case, record.slide))

    def store_review(self, record: SlideRecord, review: Review, features: Sequence[bytes]) -> None:
        """Store a review and its outlines. No run ever writes these two files."""
        write_features(self.path / record.beside("reviewed.geojson"), features)
        _write(self.path / record.beside("review.json"), review)

    def _reviewed(self, record: SlideRecord) -> SlideRecord:
        if record.measures and (path := self.path / record.beside("review.json")).exists():
            review = _read(Review, path)
            if review.fingerprint == record.fingerprint:
                figures = {name: getattr(review, name) for name in ("tissue_mm2", "tumor_mm2", "foci")}
                figures["excluded_mm2"] = record.measures.excluded_mm2 + review.outlined_away_mm2
                figures["tumor_range_mm2"] = review.tumor_mm2, review.tumor_mm2
                record.measures = record.measures.model_copy(update=figures)
                record.reviewed = record.beside("reviewed.geojson")
            else:
                record.flag("stale-review", "Its corrections were drawn on another scan, and are not used.")
        return record

    def with_known_names(self, slides: Sequence[SlideFile]) -> list[SlideFile]:
        """Give each slide's folder the name that it first had here, whichever input leads to it now."""
        names = {Path(record.source).parent: record.case for record in self.records()}
        return [slide._replace(case=names.get(slide.path.parent, slide.case)) for slide in slides]

    def grouping(self) -> Grouping:
        path = self.path / GROUPING
        return _read(Grouping, path) if path.exists() else Grouping()

    def set_grouping(self, grouping: Grouping) -> None:
        _write(self.path / GROUPING, grouping)

    def read(self) -> Study:
        return Study(self.path, *assemble([self._reviewed(record) for record in self.records()], self.grouping()))


def _stem(slide: SlideFile) -> str:
    return f"{MEASURED}/{slide.case}/{slide.name}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def _fingerprints(record_path: Path) -> dict[str, str]:
    return _read(SlideRecord, record_path).geojson_fingerprints if record_path.exists() else {}


def _content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _set_aside_edits(folder: Path, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """Keep a copy of each GeoJSON that is not as a run wrote it, since it holds somebody's corrections."""
    for name in new:
        path = folder / name
        if path.exists() and (found := _content_hash(path)) not in (old.get(name), new[name]):
            with replacing(kept := path.with_suffix(f".edited-{found}.geojson")) as partial_file:
                partial_file.write_bytes(path.read_bytes())
            log.warning("%s was edited, and is kept as %s.", path, kept.name)


def _record_paths(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.endswith(RECORD_SUFFIX) and not path.name.startswith("._"):
            yield path
        elif not path.name.endswith((".zarr", ".geojson", ".jpg", ".drafts")) and path.is_dir():
            yield from _record_paths(path)


def _unfinished(record: SlideRecord) -> SlideRecord:
    message = f"{record.slide} is not finished. If no run is at work on it, run it again."
    return record.model_copy(update={"status": "failed", "measures": None, "flags": [], "message": message})


def _write(path: Path, value: BaseModel) -> None:
    with replacing(path) as partial_file:
        partial_file.write_text(value.model_dump_json(indent=2), "utf-8")


def _read(kind: type[Stored], path: Path) -> Stored:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{path} is damaged, or comes from a newer wsi-engine. Upgrade, or delete it and run again."
        ) from error
