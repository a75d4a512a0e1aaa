"""Giving a manifest's rows to slides. A row then stays with its slide, and later sheets add to the earlier ones."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePath

from wsi_engine.common.errors import InputError
from wsi_engine.common.read_tables import tidy
from wsi_engine.study.ledger import Ledger, Member
from wsi_engine.study.manifest import Manifest, ManifestRow


def add_manifest(ledger: Ledger, manifest: Manifest, seen: Collection[str] | None) -> None:
    """Add a sheet. With the keys of the slides that a run has `seen`, it takes no other slide out of its case."""
    known = [*ledger.expected, *(member.row for member in ledger.members if member.row)]
    spellings = {row.case.casefold(): row.case for row in known}
    rows = [row.model_copy(update={"case": spellings.get(row.case.casefold(), row.case)}) for row in manifest.rows]
    # A sheet that is given again withdraws its earlier rows for those cases, such as one with a misspelt name.
    restated, repeated = {(row.sheet, row.case) for row in rows}, set(map(_identity, rows))
    ledger.expected = [
        row for row in ledger.expected if (row.sheet, row.case) not in restated and _identity(row) not in repeated
    ]
    ledger.has_manifest, ledger.pattern, ledger.trust_folders = True, None, False
    bind_rows(ledger, rows, may_move=lambda member: seen is None or member.key in seen, merge=manifest.merged)


def bind_expected(ledger: Ledger) -> None:
    """Give the rows that were waiting to the slides that have come."""
    rows, ledger.expected = ledger.expected, []
    bind_rows(ledger, rows)


def bind_rows(
    ledger: Ledger,
    rows: Sequence[ManifestRow],
    *,
    may_move: Callable[[Member], bool] = lambda _: False,
    merge: Callable[[ManifestRow, ManifestRow | None], ManifestRow] = lambda row, _: row,
) -> None:
    """Give each row to the slide that it names, or else add it to those that are expected."""
    by_name, holders = defaultdict(list), defaultdict(list)
    for member in ledger.members if rows else ():
        for name in {_plain(member.name), _plain(PurePath(member.name).stem)} if member.is_in_case else ():
            by_name[name].append(member)
        if member.row:
            holders[_identity(member.row)].append(member)
    bound: dict[str, ManifestRow] = {}

    def bind(row: ManifestRow, members: Sequence[Member]) -> None:
        for member in members:
            if bound.setdefault(member.key, row) != row:
                raise InputError(
                    f"The manifest has two rows for {member.path}. Delete one, or write each slide's folder."
                )

    # First the slides that are in a row's case already, then those that a row has followed through a renaming.
    named = [(row, _named_by(row, by_name)) for row in rows]
    new = []
    for row, members in named:
        in_case = [member for member in members if member.row and member.row.case == row.case]
        bind(row, [member for member in in_case if not member.is_stranger] or in_case)
        new += [(row, members)] * (not in_case)
    settled = set(bound)
    for row, members in new:
        free = [member for member in members if member.key not in settled and (not member.row or may_move(member))]
        renamed = [member for member in holders[_identity(row)] if member.key not in settled]
        if free and not (renamed and all(member.row for member in free)):
            bind(row, [_likeliest(row, free, may_move)])
        elif renamed:
            bind(row, renamed)
        else:
            ledger.expected.append(row)
    for member in ledger.members:
        if given := bound.get(member.key):
            member.case = member.case if member.row and member.row.case == given.case else ""
            member.row = merge(given, member.row)


def _likeliest(row: ManifestRow, members: list[Member], may_move: Callable[[Member], bool]) -> Member:
    preferences: list[Callable[[Member], bool]] = [
        lambda member: _plain(row.case) in _folders(member),
        may_move,
        lambda member: not member.row or member.is_stranger,
        lambda member: member.state == "present",
    ]
    for is_preferred in preferences:
        members = list(filter(is_preferred, members)) or members
    if len(members) > 1:
        raise InputError(
            f"The manifest's '{row.slide}' could be {members[0].path} or {members[1].path}. Write its folder too."
        )
    return members[0]


def _named_by(row: ManifestRow, by_name: dict[str, list[Member]]) -> list[Member]:
    *folders, name = [part for part in re.split(r"[/\\]", _plain(row.slide)) if part not in ("", ".")] or [""]
    return [member for member in by_name[name] if not folders or _folders(member)[-len(folders) :] == folders]


def _identity(row: ManifestRow) -> tuple[str, str]:
    return row.slide.casefold(), row.case


def _folders(member: Member) -> list[str]:
    return [_plain(part) for part in PurePath(member.directory).parts[1:]]


def _plain(name: str) -> str:
    return tidy(name).casefold()
