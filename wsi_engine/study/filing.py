"""Where each slide's files lie. They follow the name of the slide and of its folder."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from wsi_engine.common import files
from wsi_engine.common.documents import read_document, write_document
from wsi_engine.results.records import SlideRecord
from wsi_engine.slides.find import MEASURED
from wsi_engine.study.ledger import Ledger, Member, digest

RECORD, REVIEW, REVIEWED = ".record.json", ".review.json", ".reviewed.geojson"
EARLIER = f"{MEASURED}/.earlier"  # for slides whose name another has taken
LONGEST_NAME = 150  # bytes; with its longest suffix it stays below the 255 that file systems allow
_SUFFIX = re.compile(
    r"\.(zarr|record\.json|review\.json|(map|largest|least-certain)\.jpg"
    r"|(reviewed\.|region-\d+\.)?(edited-\w+\.)?geojson)"
)


def file_members(folder: Path, ledger: Ledger, save: Callable[[], None]) -> None:
    """Move files to where their slides' names say. Each move is saved before it begins, so it can be finished."""
    while True:
        if moving := [member for member in ledger.members if member.moving_to]:
            save()
            for member in moving:
                _move(folder, member)
                member.stem, member.moving_to = member.moving_to, ""
        wanted, taken = _wanted_stems(ledger.members), {member.stem.casefold() for member in ledger.members}
        misplaced = [member for member in ledger.members if member.stem != wanted[member.key]]
        for member in misplaced:
            is_free = wanted[member.key].casefold() not in taken
            if not member.stem:
                member.stem = wanted[member.key] if is_free else ""
            elif is_free or member.stem != _set_aside(member):
                member.moving_to = wanted[member.key] if is_free else _set_aside(member)
        if not misplaced:
            return


def placed(record: SlideRecord, member: Member, stem: str) -> SlideRecord:
    """Return a record with its slide's present name and place."""
    update: dict[str, object] = {"case": member.folder, "slide": member.name, "source": member.source}
    if record.source != member.source:
        update["message"] = record.public_message
    if record.geojson and record.geojson != f"{stem}.geojson":
        old, new = (each.rpartition("/")[2] for each in (record.geojson.removesuffix(".geojson"), stem))
        hashes = {new + name.removeprefix(old): value for name, value in record.geojson_fingerprints.items()}
        update |= {"geojson": f"{stem}.geojson", "zarr": f"{stem}.zarr", "geojson_fingerprints": hashes}
    return record.model_copy(update=update)


def _wanted_stems(members: Sequence[Member]) -> dict[str, str]:
    """Of slides with one name, one that is there and counts gets it, and then the latest."""
    stems, taken = {}, set()
    for member in sorted(members, key=lambda each: (not each.is_in_case, each.state != "present", -each.arrival)):
        folder, name = "/".join(map(_safe, member.folder.split("/"))), _safe(member.name)
        stem = f"{MEASURED}/{folder}/{name}"
        if stem.casefold() in taken or not member.is_in_case:
            stem = f"{MEASURED}/{folder}~{member.key}/{name}" if member.state == "present" else _set_aside(member)
        stems[member.key] = stem
        taken.add(stem.casefold())
    return stems


def _set_aside(member: Member) -> str:
    return f"{EARLIER}/{member.key}/{_safe(member.name)}"


def _safe(name: str) -> str:
    """Shorten a long name, and keep one that the user typed from leading elsewhere."""
    if len(name.encode()) > LONGEST_NAME:
        return f"{name.encode()[: LONGEST_NAME - 17].decode(errors='ignore')}~{digest(name)}"
    return name if name and name[0] != "." and "\\" not in name else "_" + name.replace("\\", "_")


def _move(folder: Path, member: Member) -> None:
    old = folder / member.stem
    if member.moving_to != member.stem and old.parent.is_dir():
        for path in list(old.parent.iterdir()):
            suffix = path.name.removeprefix(old.name)
            if suffix != path.name and _SUFFIX.fullmatch(suffix):
                files.rename(path, folder / f"{member.moving_to}{suffix}")
        if not files.is_remote(folder):
            with suppress(OSError):  # it is not empty
                old.parent.rmdir()
    path = folder / f"{member.moving_to}{RECORD}"
    if record := read_document(SlideRecord, path):
        write_document(path, placed(record, member, member.moving_to))
