"""The one function from a study's stored facts to its slides and cases. It never looks at the disk."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from wsi_engine.results.records import Review, SlideRecord
from wsi_engine.slides.formats import name_without_format
from wsi_engine.study.accessions import REMEDY, doubt_about
from wsi_engine.study.figures import sum_up
from wsi_engine.study.filing import REVIEWED, placed
from wsi_engine.study.ledger import Ledger, Member
from wsi_engine.study.manifest import ManifestRow
from wsi_engine.study.membership import question
from wsi_engine.study.publishing import unfinished
from wsi_engine.study.rows import CaseRow, StudySlide
from wsi_engine.study.spot_checks import Estimate, SpotCheck, basis

REPORTS = "reports"
SAME_TISSUE = 0.05
OUT_OF_CASE = {"removed": "It was removed from the case.", "replaced": "It was replaced by a rescan."}

Stored = tuple[SlideRecord | None, Review | None]


class Study(NamedTuple):
    folder: Path
    ledger: Ledger
    slides: list[StudySlide]
    cases: list[CaseRow]
    spot_checks: dict[str | None, Estimate]  # by case, and under None that of the whole study

    @property
    def slides_with_figures(self) -> list[StudySlide]:
        """The slides that count in a case with a tumor percentage."""
        cases = {case.case for case in self.cases if case.tumor_percent is not None}
        return [slide for slide in self.slides if slide.case in cases and slide.counts]


def assemble(
    folder: Path, ledger: Ledger, stored: Mapping[str, Stored], spot_check: Callable[[str], SpotCheck | None] | None
) -> Study:
    """Place each slide in its case, with its review, and sum up the cases. `stored` is by the members' keys.

    `spot_check` gives that of a `basis`, if the study has any.
    """
    members, slides = ledger.by_case(), defaultdict(list)
    reviewed_rescans = {each.source for each in ledger.members if each.state != "present" and stored[each.key][1]}
    for case, group in members.items():
        for member in sorted(
            group,
            key=lambda each: (
                _in_counting_order(each.folder),
                _in_counting_order(each.name),
                each.is_in_case,
                each.state == "present",
            ),
        ):
            slide = _study_slide(case, member, *stored[member.key])
            if (
                member.source in reviewed_rescans
                and member.state == "present"
                and slide.measures
                and not slide.reviewed
            ):
                slide.flag("stale-review", "Its corrections were drawn on another scan, and are not used.")
            slides[case].append(slide)
    for row in ledger.expected:
        message = f"{row.slide} is in the manifest, but was not found. Add it to the input, or exclude it."
        absent = StudySlide(case=row.case, slide=row.slide, source="", status="failed", message=message)
        slides[row.case].append(_with_row(absent, row))
    cases = sorted(slides, key=_in_counting_order)
    every = [slide for case in cases for slide in slides[case]]
    _flag_copies(every)
    rows = []
    for case in cases:
        _flag_conversions(slides[case])
        _weigh(slides[case])
        doubts = question(case, members.get(case, ())), _grouping_doubt(ledger, members.get(case, ()))
        way = ledger.method.way if ledger.method else None
        rows.append(sum_up(slides[case], doubts=doubts, way=way, report=report_path(case), shrinkage=ledger.shrinkage))
    study = Study(folder, ledger, every, rows, {})
    if spot_check:
        scopes = {row.case: slides[row.case] for row in rows if row.tumor_percent is not None}
        for scope, checked in ({None: study.slides_with_figures} | scopes).items():
            if (check := spot_check(basis(checked))) and (found := check.estimate()):
                study.spot_checks[scope] = found
        for own in rows:
            if found := study.spot_checks.get(own.case):
                own.spot_check_points, own.spot_check_percent, own.spot_check_low, own.spot_check_high = found[:4]
    return study


@lru_cache(maxsize=2**15)
def _in_counting_order(name: str) -> tuple[str, str]:
    """Sort A2 before A10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), name), name


def _study_slide(case: str, member: Member, record: SlideRecord | None, review: Review | None) -> StudySlide:
    if record is None or record.status == "excluded":
        record = unfinished(SlideRecord(case=case, slide=member.name, source=member.source, status="failed"))
    record = placed(record, member, member.stem)
    own: dict[str, Any] = {"case": case, "message": record.public_message, "key": member.key, "content": member.content}
    slide = StudySlide.model_construct(**(dict(record) | own), unreviewed=record.measures, carried={}, checked=[])
    if review:
        slide.revision, slide.checked, slide.awaits_review = review.revision, review.checked, review.is_partial
    if review and record.measures:
        if review.format == 1 and review.fingerprint != record.fingerprint:
            slide.flag("stale-review", "Its corrections were drawn on another scan, and are not used.")
        elif review.fits(record):
            slide.measures, slide.reviewed = review.applied_to(record.measures), f"{member.stem}{REVIEWED}"
        else:
            slide.fail("Its review has not been applied to its new labels. Run `wsi-engine report`.")
            slide.awaits_review = True
    if member.state == "missing":
        slide.fail(f"{member.name} has vanished from its folder. Its result is kept; see the case's message.")
    _with_row(slide, member.row)
    if not member.is_in_case:
        slide.status, slide.message = "excluded", OUT_OF_CASE[member.state]
    return slide


def _with_row(slide: StudySlide, row: ManifestRow | None) -> StudySlide:
    if row:
        slide.block, slide.thickness_mm, slide.sections = row.block, row.thickness_mm, row.sections
        slide.carried = row.carried
    if row and row.exclude:
        slide.status, slide.message = "excluded", f"Excluded in the manifest: {row.exclude}"
    return slide


def _grouping_doubt(ledger: Ledger, all_members: Sequence[Member]) -> str:
    """Say why some slides may not be one case. Two patients are never pooled unless the user says that they are one."""
    members = [member for member in all_members if member.is_in_case]
    if ledger.has_manifest or ledger.pattern:
        fault = "has no row in the manifest. Add one." if ledger.has_manifest else "does not fit --case-pattern."
        return next((f"{each.name} {fault}" for each in members if not (each.case or ledger.stated_case(each))), "")
    if ledger.trust_folders:
        return ""
    doubt = next((f"{member.doubt} {REMEDY}" for member in members if member.doubt), "")
    return doubt or doubt_about([PurePath(member.name).stem for member in members])


def _flag_copies(slides: Sequence[StudySlide]) -> None:
    """Flag copies. One within a case counts once; between cases nothing says which is right, so both are flagged."""
    twins = defaultdict(list)
    for slide in slides:
        if slide.status == "ok":
            twins[slide.content].append(slide)
    for same in twins.values():
        firsts: dict[str, StudySlide] = {}
        for slide in sorted(same, key=lambda each: not each.reviewed):
            if firsts.setdefault(slide.case, slide) is not slide:
                slide.flag("copy", f"It is a copy of {firsts[slide.case].slide}, and is not counted again.")
        for slide in firsts.values() if len(firsts) > 1 else ():
            other = next(case for case in firsts if case != slide.case)
            slide.flag("in-two-cases", f"The same file is also in the case {other}.")


def _flag_conversions(slides: Sequence[StudySlide]) -> None:
    """Count a slide once where it is there in two formats: under one name, and with as much tissue."""
    firsts: dict[str, StudySlide] = {}
    for slide in sorted(
        (each for each in slides if each.counts and each.status == "ok"), key=lambda each: not each.reviewed
    ):
        first = firsts.setdefault(name_without_format(slide.slide), slide)
        assert first.measures
        assert slide.measures
        is_alike = math.isclose(first.measures.tissue_mm2, slide.measures.tissue_mm2, rel_tol=SAME_TISSUE)
        if is_alike and first.slide.lower() != slide.slide.lower():
            slide.flag("copy", f"It is {first.slide} in another format, and is not counted again.")


def _weigh(slides: Sequence[StudySlide]) -> None:
    """Let each slice of the prostate count once: levels of a block, and sections on one glass, are averaged."""
    levels = Counter(slide.block.casefold() for slide in slides if slide.counts and slide.block)
    for slide in slides:
        slide.weight = slide.counts / slide.sections / max(levels[slide.block.casefold()], 1)


def report_path(case: str) -> str:
    """Name a case's page. Its name is the user's text, so only a plain one is used as it is."""
    plain = re.sub(r"[^\w-]+", "-", case, flags=re.ASCII).strip("-")[:80]
    suffix = "" if plain == case else f"-{hashlib.sha256(case.encode()).hexdigest()[:8]}"
    return f"{REPORTS}/case-{plain}{suffix}.html"
