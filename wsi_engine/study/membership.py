"""The questions that changes on the disk raise about a case, and the user's answers. Until then it has no figure."""

import itertools
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath
from typing import get_args

from wsi_engine.common.errors import InputError
from wsi_engine.settings import Answer
from wsi_engine.slides.find import text_to_path
from wsi_engine.study.identity import Scan
from wsi_engine.study.ledger import Ledger, Member

HERE = "wsi-engine resolve . "  # how a command begins in tables and pages, which hold no path
IN_RESULTS_FOLDER = "In the results folder, run one of: "


def raise_questions(ledger: Ledger, scan: Scan, earlier_cases: Mapping[str, str]) -> None:
    """Mark the slides that have vanished, and those that may be another patient's.

    `earlier_cases` has, by key, the case that each slide was in before the scan.
    """
    origins = {key: case for key, case in earlier_cases.items() if key not in scan.arrived}
    staying = {each.key for each in ledger.members if each.state == "present" and each.key not in scan.gone}
    lasting = {(origins.get(each.key), each.is_stranger) for each in ledger.members if each.key in staying}
    batch = ledger.scans + 1
    for case, all_members in ledger.by_case().items():
        members = [member for member in all_members if member.is_in_case]
        for member in members:
            if member.key in scan.gone:
                has_copy = any(each.content == member.content and each.key in staying for each in members)
                _note_absence(member, has_copy=has_copy, is_alone=(origins[member.key], member.is_stranger) in lasting)
        known = Counter(origins[member.key] for member in members if member.key in origins)
        home = case if case in known or not known else known.most_common(1)[0][0]  # the case may have been renamed
        earlier = [member for member in members if origins.get(member.key) == home and member.is_in_case]
        for member in members:
            if origins.get(member.key) != home:
                ledger.scans = member.arrival = batch
                _note_arrival(member, ledger, earlier, [each for each in earlier if each.key in staying])
    settle_questions(ledger)


def _note_absence(member: Member, *, has_copy: bool, is_alone: bool) -> None:
    """Mark a slide as missing if it has gone without the rest of its case, from a folder that is still there."""
    if member.content and has_copy:
        member.state = "removed"
    elif is_alone and not member.is_excluded and text_to_path(member.directory).exists():
        member.state = "missing"
    else:
        member.state = "archived"


def _note_arrival(member: Member, ledger: Ledger, earlier: Sequence[Member], here: Sequence[Member]) -> None:
    """Mark a newcomer as a stranger, unless it is found among the case's slides. A folder's name is not enough."""
    company = [each for each in here if ledger.stated_case(member) or each.directory == member.directory]
    strangers = [each for each in company if each.is_stranger]
    member.is_stranger = bool(strangers or (earlier and not company))
    member.arrival = strangers[0].arrival if strangers else member.arrival


def settle_questions(ledger: Ledger) -> None:
    """Give a case that has nothing but strangers left to those that came first."""
    for members in ledger.by_case().values():
        in_case = [member for member in members if member.is_in_case]
        if all(member.is_stranger for member in in_case):
            first = min((member.arrival for member in in_case), default=0)
            for member in in_case:
                member.is_stranger = member.arrival != first


def question(case: str, members: Sequence[Member]) -> str:
    """Return what the user must say of a case, with the commands that say it, or nothing."""
    strangers, missing = _strangers(members), [member for member in members if member.state == "missing"]
    command = HERE + "-- " * case.startswith("-") + shlex.quote(case)
    if strangers:
        cause = f"{_names(strangers)} came under this case's name without any of its earlier slides."
        answers = {
            "another-patient": "they get a case of their own",
            "same-patient": "all count",
            "replaced": "only they count",
        }
    elif missing:
        cause = f"{_names(missing)} vanished from the folder."
        answers = {
            "archived": "it still counts",
            "removed": "it does not belong",
            "replaced": "a rescan takes its place",
        }
    else:
        return ""
    return (
        f"{cause} {IN_RESULTS_FOLDER}"
        + "; ".join(f"`{command} {word}` ({effect})" for word, effect in answers.items())
        + "."
    )


def with_folder(message: str, folder: object) -> str:
    """Return a message whose commands can be run from anywhere."""
    return message.replace(IN_RESULTS_FOLDER, "Run one of: ").replace(
        HERE, f"wsi-engine resolve {shlex.quote(str(folder))} "
    )


def answer_question(ledger: Ledger, case: str, answer: Answer, *, slides: Collection[str], name: str | None) -> None:
    """Apply the user's word to the slides in question, or to the named ones among a case's absent slides."""
    if answer not in get_args(Answer):
        raise InputError(f"'{answer}' is no answer. Choose from {', '.join(get_args(Answer))}.")
    cases, expected = ledger.by_case(), [row for row in ledger.expected if row.case == case]
    if case not in cases and not expected:
        raise InputError(f"The study has no case '{case}'. Write its name as cases.csv does.")
    members = [member for member in cases.get(case, ()) if member.is_in_case]
    strangers, absent = _strangers(members), [member for member in members if member.state != "present"]
    if slides:
        asked = [member for name in slides for member in _absent_named(absent, name)]
        expected = [row for row in expected if row.slide in slides]
        if unknown := [
            name for name in slides if not _absent_named(absent, name) and name not in {row.slide for row in expected}
        ]:
            raise InputError(
                f"{case} has no absent slide {unknown[0]}. Take its file out of the folder, and run first."
            )
    elif strangers:
        asked, expected = [member for member in absent if not member.is_stranger], []
    elif asked := [member for member in absent if member.state == "missing"]:
        expected = []
    elif answer == "removed" and not expected:
        asked = absent
    splits_strangers = bool(strangers) and not slides
    if not (asked or (expected and answer == "removed") or (splits_strangers and answer.endswith("patient"))):
        raise InputError(
            f"No slide of {case} is in question for '{answer}'. Take the file out of the folder, and run first."
        )

    if answer in ("archived", "same-patient", "another-patient"):
        for member in asked:
            member.state = "archived"
    if answer == "another-patient":
        _split_off(ledger, case, strangers if splits_strangers else asked, name)
    elif answer in ("archived", "same-patient"):
        for member in strangers if splits_strangers else ():
            member.is_stranger = False
    else:
        if answer == "replaced":
            _hand_over(ledger, asked, members)
        for member in asked:
            member.state = answer
        ledger.expected = [row for row in ledger.expected if row not in expected]
    settle_questions(ledger)


def _absent_named(absent: Sequence[Member], name: str) -> list[Member]:
    """Return the slide with a name or a content hash. Of several, one that is in question comes first."""
    named = [member for member in absent if name in (member.name, PurePath(member.name).stem, member.content)]
    named = [member for member in named if member.state == "missing"] or named
    if len({member.content for member in named}) > 1:
        hashes = ", ".join(member.content for member in named)
        raise InputError(f"Several scans were named {name}. Give --slide one of {hashes}, which are in order of age.")
    return named


def _hand_over(ledger: Ledger, replaced: Sequence[Member], members: Sequence[Member]) -> None:
    """Check that rescans have come. Where the manifest does not list the one rescan, it takes the old scan's row."""
    unlisted = [
        each
        for each in ledger.members
        if each.state == "present" and not each.row and each.directory == replaced[0].directory
    ]
    if len(replaced) == len(unlisted) == 1 and replaced[0].row:
        unlisted[0].row, unlisted[0].case = replaced[0].row, replaced[0].case
    elif not any(each not in replaced and each.arrival > min(old.arrival for old in replaced) for each in members):
        raise InputError(f"No slide has come to replace {_names(replaced)}. Run its rescan first, or answer 'removed'.")


def _split_off(ledger: Ledger, case: str, members: Sequence[Member], name: str | None) -> None:
    """Give slides a case of their own: one for each scan that brought strangers."""
    taken = {each.casefold() for each in (*ledger.by_case(), *ledger.folders.values())}
    if name is not None and (not name.strip() or name.casefold() in taken):
        raise InputError(f"'{name}' cannot be the name of a new case. Give --name one that the study does not have.")
    numbered = (f"{case} ({number})" for number in itertools.count(2))
    names = (each for each in itertools.chain([name] if name else [], numbered) if each.casefold() not in taken)
    batches: dict[int, str] = {}
    for member in sorted(members, key=lambda each: each.arrival):
        batch = member.arrival * member.is_stranger
        new = batches[batch] = batches.get(batch) or next(names)
        if ledger.stated_case(member):
            member.case = new
        else:
            member.folder = new
            if member.is_stranger:
                ledger.folders[member.directory] = new
        member.is_stranger = False


def _strangers(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if member.is_stranger and member.is_in_case]


def _names(members: Sequence[Member]) -> str:
    names = sorted(member.name for member in members)
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
