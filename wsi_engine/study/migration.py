"""The ledger of a results folder of format 1, which had none and asked the disk which slides count."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from wsi_engine.common.documents import read_document
from wsi_engine.common.errors import InputError
from wsi_engine.common.read_tables import read_table
from wsi_engine.common.validation import picked
from wsi_engine.results.records import SlideRecord
from wsi_engine.settings import RunSettings
from wsi_engine.slides.find import MEASURED, path_to_text
from wsi_engine.study.binding import bind_rows
from wsi_engine.study.filing import RECORD, REVIEW
from wsi_engine.study.ledger import LEDGER, Ledger, Member, Method, digest
from wsi_engine.study.manifest import ManifestRow

GROUPING = "grouping.json"


class _Grouping(BaseModel):
    format: Literal[1] = 1
    manifest: list[ManifestRow] = []
    pattern: str | None = None
    trust_folders: bool = False
    shrinkage: float = 1


def migrate(folder: Path) -> Ledger:
    """Return the ledger of a folder that has none. That of a new folder is empty."""
    paths = sorted(_record_paths(folder / MEASURED), key=str) if (folder / MEASURED).is_dir() else []
    records = {
        str(path).removeprefix(str(folder)).replace(os.sep, "/").strip("/").removesuffix(RECORD): record
        for path in paths
        if (record := read_document(SlideRecord, path))
    }
    if any(record.format > 1 for record in records.values()):
        raise InputError(
            f"{folder / LEDGER} is missing. It says which slides make each case: restore it, or use a new --out."
        )
    grouping = read_document(_Grouping, folder / GROUPING) or _Grouping()
    ledger = Ledger(has_manifest=bool(grouping.manifest), **grouping.model_dump(exclude={"format", "manifest"}))
    counted = _counted(records, _listed_stores(folder))
    for stem, record in records.items():
        if stem in counted or (folder / f"{stem}{REVIEW}").exists():
            member = Member(
                key=digest(stem)[:10],
                content=record.fingerprint,
                name=record.slide,
                folder=record.case,
                source=record.source,
                directory=path_to_text(record.path.parent),
                state="present" if stem in counted else "removed",
                stem=stem,
            )
            ledger.members.append(member)
            ledger.folders[member.directory] = member.folder
    bind_rows(ledger, grouping.manifest)
    if measured := [records[stem] for stem in sorted(counted) if records[stem].measures]:
        ((way, _),) = Counter(record.way for record in measured).most_common(1)
        usual = next(record for record in measured if record.way == way)
        settings = picked(RunSettings, usual.settings_used | {"export_lumina": usual.export_lumina})
        calculi = str(usual.settings_used["calculi"])
        ledger.method = Method(
            version=1, model=usual.model, model_kind=usual.model_kind, calculi=calculi, settings=settings
        )
    return ledger


def _counted(records: dict[str, SlideRecord], listed: set[str]) -> set[str]:
    """Leave out the old record of a slide that was renamed or moved, and a failed one that was taken out."""
    present = {stem for stem, record in records.items() if os.path.lexists(record.path)}
    folders = {records[stem].case for stem in present}
    current = present | {stem for stem, record in records.items() if record.zarr in listed}
    superseding = {records[stem].fingerprint for stem in present}
    last_counted = {records[stem].fingerprint for stem in current}

    def counts(stem: str, record: SlideRecord) -> bool:
        if not record.measures:
            return record.case not in folders
        return record.fingerprint not in (superseding if stem in current else last_counted)

    return present | {stem for stem, record in records.items() if counts(stem, record)}


def _listed_stores(folder: Path) -> set[str]:
    """Return the stores that the last slides.csv lists."""
    with suppress(InputError):
        rows = read_table(folder / "slides.csv", {"slide": ["slide"]}, {"zarr": ["zarr"]}).rows
        return {row.cells["zarr"] for row in rows if "zarr" in row.cells}
    return set()


def _record_paths(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name.endswith(".zarr"):
            continue
        if path.name.endswith(RECORD):
            yield path
        elif path.is_dir():
            yield from _record_paths(path)
