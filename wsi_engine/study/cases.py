"""From the stored records of slides to the cases that they make."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence

from wsi_engine.results.records import SlideRecord
from wsi_engine.study.figures import sum_up
from wsi_engine.study.grouping import Grouping
from wsi_engine.study.manifest import ManifestRow
from wsi_engine.study.rows import CaseRow

REPORTS = "reports"


def assemble(records: Sequence[SlideRecord], grouping: Grouping) -> tuple[list[SlideRecord], list[CaseRow]]:
    current = {record.file: record for record in still_current(records)}
    places, missing = grouping.place(list(current))
    members = defaultdict(list)
    doubts: dict[str, str] = {}
    for file, (case, row, doubt) in places.items():
        members[case].append(_placed(current[file].model_copy(update={"case": case}), row))
        if doubt:
            doubts.setdefault(case, doubt)
    for row in missing:
        message = f"{row.slide} is in the manifest, but was not found. Add it to the input, or exclude it."
        absent = SlideRecord(case=row.case, slide=row.slide, source="", status="failed", message=message)
        members[row.case].append(_placed(absent, row))
    slides = [slide for case in sorted(members) for slide in members[case]]
    _flag_copies(slides)
    return slides, [
        sum_up(members[case], doubt=doubts.get(case, ""), report=report_path(case), shrinkage=grouping.shrinkage)
        for case in sorted(members)
    ]


def still_current(records: Sequence[SlideRecord]) -> list[SlideRecord]:
    """Leave out a slide that was renamed or moved, and a failed one that was taken out of its folder.

    A measured slide that went to an archive stays, and so does a failure whose whole folder went.
    """
    present = {record.source for record in records if os.path.lexists(record.source)}
    folders = {record.case for record in records if record.source in present}
    fingerprints = {record.fingerprint for record in records if record.source in present}
    return [
        record
        for record in records
        if record.source in present
        or (record.fingerprint not in fingerprints if record.measures else record.case not in folders)
    ]


def _placed(record: SlideRecord, row: ManifestRow | None) -> SlideRecord:
    if row:
        record.block, record.thickness_mm = row.block, row.thickness_mm
    if row and row.exclude:
        record.status, record.message = "excluded", f"Excluded in the manifest: {row.exclude}"
    elif record.status == "excluded":
        record.status, record.message = "failed", f"{record.slide} was excluded, and so not measured. Run it again."
    return record


def _flag_copies(slides: Sequence[SlideRecord]) -> None:
    """Flag copies. One within a case counts once; between cases nothing says which is right, so both are flagged."""
    twins = defaultdict(list)
    for slide in slides:
        if slide.status == "ok":
            twins[slide.fingerprint].append(slide)
    for same in twins.values():
        firsts: dict[str, SlideRecord] = {}
        for slide in same:
            if firsts.setdefault(slide.case, slide) is not slide:
                slide.flag("copy", f"It is a copy of {firsts[slide.case].slide}, and is not counted again.")
        for slide in firsts.values() if len(firsts) > 1 else ():
            other = next(case for case in firsts if case != slide.case)
            slide.flag("in-two-cases", f"The same file is also in the case {other}.")


def report_path(case: str) -> str:
    """Name a case's page. Its name is the user's text, so only a plain one is used as it is."""
    plain = re.sub(r"[^\w-]+", "-", case, flags=re.ASCII).strip("-")[:80]
    suffix = "" if plain == case else f"-{hashlib.sha256(case.encode()).hexdigest()[:8]}"
    return f"{REPORTS}/case-{plain}{suffix}.html"
