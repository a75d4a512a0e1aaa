"""A results folder: reading its facts, and changing them under a lock."""

import hashlib
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from wsi_engine.common import files
from wsi_engine.common.documents import read_document, write_document
from wsi_engine.common.errors import InputError
from wsi_engine.common.locks import locked
from wsi_engine.results.records import Review, SlideRecord
from wsi_engine.slides.find import MEASURED, RESULTS_MARK
from wsi_engine.study.cases import Study, assemble
from wsi_engine.study.filing import RECORD, REVIEW, REVIEWED, file_members, placed
from wsi_engine.study.ledger import LEDGER, Ledger, Member
from wsi_engine.study.migration import GROUPING, migrate
from wsi_engine.study.publishing import FINISHED, publish_work, seal
from wsi_engine.study.spot_checks import SPOT_CHECKS, SpotCheck

OUTPUTS = "slides.csv", "cases.csv", "foci.csv", "cases.xlsx", "index.html"


class ResultsFolder:
    def __init__(self, place: str | Path, scratch: str | Path | None = None) -> None:
        self.place, self.path = place, files.locate(place)
        if files.is_remote(self.path):
            name = hashlib.sha256(str(self.path).encode()).hexdigest()[:16]
            self.work = Path(scratch or Path.home() / ".cache" / "wsi-engine").absolute() / name
        elif scratch:
            raise InputError(f"--scratch is for results in an object store. Leave it out for {place}.")
        else:
            self.work = self.path / MEASURED / ".drafts"
        self._members: tuple[str, dict[str, Member]] = "", {}  # as of a revision of the ledger

    def ledger(self) -> Ledger:
        return read_document(Ledger, self.path / LEDGER) or migrate(self.path)

    def record(self, member: Member) -> SlideRecord | None:
        if not member.stem or member.moving_to not in ("", member.stem):
            return None
        return read_document(SlideRecord, self.path / f"{member.stem}{RECORD}")

    def result(self, member: Member) -> SlideRecord | None:
        """Return a slide's record, if it was measured."""
        return record if (record := self.record(member)) and record.measures else None

    def has_files(self, record: SlideRecord) -> bool:
        return all((self.path / name).exists() for name in (record.geojson, f"{record.zarr}/.zattrs"))

    def review(self, member: Member) -> Review | None:
        return read_document(Review, self.path / f"{member.stem}{REVIEW}") if member.stem else None

    def read(self, ledger: Ledger | None = None) -> Study:
        ledger = ledger or self.ledger()
        stored = {each.key: (self.record(each), self.review(each)) for each in ledger.members}
        checked = {path.stem for path in (self.path / SPOT_CHECKS).glob("*.json")}

        def spot_check(name: str) -> SpotCheck | None:
            return read_document(SpotCheck, self.spot_check_path(name)) if name in checked else None

        return assemble(self.path, ledger, stored, spot_check if checked else None)

    def spot_check_path(self, basis: str) -> Path:
        return self.path / SPOT_CHECKS / f"{basis}.json"

    def require_study(self) -> "ResultsFolder":
        ledger = self.ledger()
        if not (ledger.members or ledger.expected):
            raise InputError(f"{self.path} holds no results. Name the folder that a run was given as --out.")
        return self

    def lock(self, member: Member | None = None, poll: Callable[[], None] = lambda: None) -> AbstractContextManager:
        """Keep other runs from one slide's work, or from the ledger and the published files."""
        return locked(self.work / f"{member.key if member else 'published'}.lock", poll)

    def lock_reviews(self) -> AbstractContextManager:
        """Keep others from the reviews and spot checks. It is held only for a moment."""
        self.work.mkdir(parents=True, exist_ok=True)
        return locked(self.work / "reviews.lock")

    def work_of(self, member: Member) -> Path:
        return self.work / member.key

    @contextmanager
    def editing(self) -> Iterator[Ledger]:
        """Lock the study and yield its ledger. If the block succeeds, the ledger is saved and the files follow it."""
        self._prepare()
        with self.lock():
            ledger = self.ledger()
            saved = ledger.model_dump_json() if (self.path / LEDGER).exists() else ""

            def save() -> None:
                nonlocal saved
                if (text := ledger.model_dump_json()) != saved:
                    (self.work / "revision").write_text(secrets.token_hex(8))
                    write_document(self.path / LEDGER, ledger, indent=None)
                    saved = text

            if any(member.moving_to for member in ledger.members):  # a command was stopped
                file_members(self.path, ledger, save)
                save()
            self._finish_publishing(ledger)
            yield ledger
            file_members(self.path, ledger, save)
            save()
            files.remove(self.path / GROUPING)

    def current(self, member: Member) -> Member | None:
        """Return a member as the ledger has it now, which another run may have changed. It needs the lock."""
        revision = path.read_text() if (path := self.work / "revision").exists() else "none"
        if revision != self._members[0]:
            self._members = revision, {each.key: each for each in self.ledger().members}
        now = self._members[1].get(member.key)
        return now if now and now.content == member.content and not now.moving_to else None

    def publish(self, member: Member, record: SlideRecord, work: Path, close_work: Callable[[], None]) -> None:
        """Replace a slide's files with those in a work folder."""
        record = seal(record, self.record(member), work)
        with self.lock():
            if now := self.current(member):
                write_document(work / FINISHED, record)
                close_work()
                publish_work(self.path, now, work)

    def publish_failure(self, member: Member, record: SlideRecord) -> None:
        """Store why a slide failed, unless it has a result."""
        with self.lock():
            if (now := self.current(member)) and not self.result(now):
                earlier = self.record(now) or record
                known = earlier.model_dump(include={"geojson_fingerprints", "outline_ids"})
                write_document(
                    self.path / f"{now.stem}{RECORD}", placed(record.model_copy(update=known), now, now.stem)
                )

    def copy_review(self, source: Member, target: Member) -> None:
        with self.lock():
            for suffix in (REVIEWED, REVIEW):
                with files.replacing(self.path / f"{target.stem}{suffix}") as partial_file:
                    partial_file.write_bytes((self.path / f"{source.stem}{suffix}").read_bytes())

    def _finish_publishing(self, ledger: Ledger) -> None:
        for mark in list(self.work.glob(f"*/*/{FINISHED}")):
            for member in ledger.members:
                if member.key == mark.parents[1].name:
                    publish_work(self.path, member, mark.parent)
                    shutil.rmtree(mark.parent, ignore_errors=True)

    def _prepare(self) -> None:
        """Create the folder, unless a run would overwrite a stranger's file."""
        if not (self.path / MEASURED / RESULTS_MARK).exists():
            for path in (self.path / name for name in (*OUTPUTS, LEDGER, GROUPING)):
                if path.exists():
                    raise InputError(f"{path} is not from wsi-engine and would be overwritten. Choose another --out.")
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            (self.path / MEASURED / RESULTS_MARK).touch()
        except OSError as error:
            raise InputError(f"{self.path} cannot be written ({error}). Choose another --out.") from error
