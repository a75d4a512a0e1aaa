"""Bringing a run's slides, grouping and method into the study."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from wsi_engine.common.errors import InputError
from wsi_engine.settings import RunSettings, StudySettings, TumorRule
from wsi_engine.slides.find import SlideFile
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.study.binding import add_manifest, bind_expected
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.identity import Scan, recognize, sight
from wsi_engine.study.ledger import Ledger, Member, Method
from wsi_engine.study.manifest import read_manifest
from wsi_engine.study.membership import raise_questions, settle_questions
from wsi_engine.study.method import Models, changes_in_words, choose_method, keep_models
from wsi_engine.study.requests import SlideRequest, request_measuring, request_stored

log = logging.getLogger(__name__)


class Enrollment(NamedTuple):
    ledger: Ledger
    seen: list[Member]  # this run's slides
    requests: list[SlideRequest]  # for those that are not yet measured as they should be
    changes_figures: bool  # before any slide is measured

    @property
    def concerned(self) -> set[str]:
        """The keys of this run's slides, and of the absent ones of their cases."""
        cases = set(map(self.ledger.case_of, self.seen))
        absent = [
            each for each in self.ledger.members if each.state != "present" and self.ledger.case_of(each) in cases
        ]
        return {member.key for member in (*self.seen, *absent)}


def enroll(
    folder: ResultsFolder, slides: Sequence[SlideFile], models: Models, settings: RunSettings, grouping: StudySettings
) -> Enrollment:
    """Recognize a run's slides, note what has changed on the disk, and settle the method."""
    sightings = sight(slides, folder.ledger())
    with folder.editing() as ledger:
        known, states = ledger.method, {member.key: member.state for member in ledger.members}
        earlier_cases = {member.key: ledger.case_of(member) for member in ledger.members}
        scan = recognize(ledger, sightings, is_measured=lambda member: bool(folder.result(member)))
        followed = {member.key: ledger.case_of(member) for member in ledger.members}
        regroup(ledger, grouping, scan.seen)
        _inherit_rows(ledger, scan)
        raise_questions(ledger, scan, _as_regrouped(ledger, earlier_cases, followed))
        ledger.method = method = choose_method(known, models, settings)
        keep_models(folder.path, models)

    _share_reviews(folder, ledger, scan)
    seen, requests, again = [member for member in ledger.members if member.key in scan.seen], [], 0
    for member in seen:
        if member.is_in_case and not member.is_excluded:
            earlier = folder.result(member)
            request = request_measuring(member, scan.seen[member.key], method, settings.mpp, earlier)
            if not (earlier and request.is_met_by(earlier) and folder.has_files(earlier)):
                requests.append(request)
                again += bool(earlier)
    cases = set(map(ledger.case_of, seen))
    archived = [each for each in ledger.members if each.state == "archived" and ledger.case_of(each) in cases]
    requests += (
        relabelled := _stored_requests(folder, archived, method, with_model=True)
    )  # or their cases would have no figure
    others = sum(each.is_in_case and each.key not in scan.seen for each in ledger.members) - len(relabelled)
    _announce_change(known, method, again=again + len(relabelled), others=others)
    old_cases = set(earlier_cases.values())
    changes_figures = bool(known and known != method) or any(
        (case := ledger.case_of(member), member.state) != (earlier_cases.get(member.key), states.get(member.key))
        and (case in old_cases or member.key in states)
        for member in ledger.members
    )
    return Enrollment(ledger, seen, requests, changes_figures or bool(grouping.manifest and known))


def _as_regrouped(ledger: Ledger, before: dict[str, str], followed: dict[str, str]) -> dict[str, str]:
    """Return each slide's earlier case. Where only the user's grouping has moved it, that is its present one."""
    stayed = (member for member in ledger.members if before.get(member.key) == followed[member.key])
    return before | {member.key: ledger.case_of(member) for member in stayed}


def _share_reviews(folder: ResultsFolder, ledger: Ledger, scan: Scan) -> None:
    """Give a slide's review to a copy that has just come, or that outlasts it."""
    twins = defaultdict(list)
    for member in ledger.members:
        twins[member.content].append(member)
    for same in twins.values():
        is_new = any(member.key in scan.arrived or member.key in scan.gone for member in same)
        if len(same) > 1 and is_new and (reviewed := [member for member in same if folder.review(member)]):
            for member in same:
                if member not in reviewed and member.state == "present":
                    folder.copy_review(reviewed[0], member)


def _inherit_rows(ledger: Ledger, scan: Scan) -> None:
    """Give a new file without a row that of the slide which it has overwritten."""
    overwritten = {member.source: member for member in ledger.members if member.row and member.key not in scan.seen}
    for member in ledger.members:
        if member.key in scan.arrived and not member.row and (earlier := overwritten.get(member.source)):
            member.row, member.case = earlier.row, earlier.case


def regroup(ledger: Ledger, given: StudySettings, seen: Collection[str] | None = None) -> None:
    """Apply the settings of the grouping that were given. The others stay as they were."""
    if sum(map(bool, (given.manifest, given.case_pattern, given.folders_are_cases))) > 1:
        raise InputError("Give only one of --manifest, --case-pattern and --folders-are-cases.")
    try:
        re.compile(given.case_pattern or "")
    except re.error as error:
        raise InputError(
            f"--case-pattern {given.case_pattern} is no regular expression ({error}). Correct it."
        ) from error
    ledger.columns = {
        name: value for name, value in ledger.columns.items() if name not in given.columns
    } | given.columns
    if "shrinkage" in given.model_fields_set:
        ledger.shrinkage = given.shrinkage
    if given.manifest:
        manifest = read_manifest(given.manifest, ledger.columns)
        log.info("%s", manifest.in_words())
        add_manifest(ledger, manifest, seen)
    elif (given.case_pattern or given.folders_are_cases) and (
        ledger.has_manifest or given.case_pattern != ledger.pattern
    ):
        ledger.has_manifest, ledger.expected, ledger.pattern = False, [], given.case_pattern
        for member in ledger.members:
            member.row = None
    if given.case_pattern or given.folders_are_cases:
        ledger.trust_folders = given.folders_are_cases
    bind_expected(ledger)
    if seen is None:
        settle_questions(ledger)


def change_method(folder: ResultsFolder, ledger: Ledger, rule: TumorRule, models: Models | None) -> list[SlideRequest]:
    """Give the study another tumor rule or model, and return the requests of the slides that can take it."""
    changes, known = rule.model_dump(exclude_unset=True), ledger.method
    if not (known and (changes or models)):
        return []
    method = known.model_copy(update={"settings": known.settings.model_copy(update=changes)})
    if models:
        method = choose_method(method, models, RunSettings())
        keep_models(folder.path, models)
    ledger.method, members = method, [member for member in ledger.members if member.is_in_case]
    requests, others = _stored_requests(folder, members, method, with_model=bool(models)), 0
    by_key = {request.member.key: request for request in requests}
    for member in members if models else ():
        record = folder.result(member)
        if record and (by_key[member.key].record if member.key in by_key else record).way != method.way:
            if SlideVersion.if_still(member.path, record.fingerprint):
                by_key[member.key] = request_measuring(member, None, method, None, record)
            else:
                others += 1
    requests = list(by_key.values())
    _announce_change(known, method, again=len(requests), others=others)
    return requests


def _stored_requests(
    folder: ResultsFolder, members: Sequence[Member], method: Method, *, with_model: bool
) -> list[SlideRequest]:
    """Ask for the stored results that can come nearer to the method without their slides."""
    results = [(member, record) for member in members if (record := folder.result(member))]
    asked = [(request_stored(member, record, method, with_model=with_model), record) for member, record in results]
    return [request for request, record in asked if not request.is_met_by(record)]


def _announce_change(old: Method | None, new: Method, *, again: int, others: int) -> None:
    if old and (changes := changes_in_words(old, new)):
        rest = f" Not in this run, and left as they are: {others}." * (others > 0)
        log.warning("The study's method changes: %s. Slides that will be measured again: %d.%s", changes, again, rest)
    elif again:
        log.warning("Slides that were measured otherwise or have lost files, and will be measured again: %d.", again)
