"""Which slides make a case. Two patients are never pooled unless the user says that they are one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from wsi_engine.common.errors import InputError
from wsi_engine.settings import StudySettings
from wsi_engine.slides.find import SlideFile
from wsi_engine.study.manifest import ManifestRow, match_rows, read_manifest

MOST_SLIDES = 100  # a whole prostate takes 20 to 80 blocks
REMEDY = "Group them with --manifest or --case-pattern, or confirm with --folders-are-cases."

# A scanner's own serial number, dates and times are not accession numbers.
_NOT_ACCESSIONS = re.compile(
    r"ImageCollection_\d+|(?<!\d)(19|20)\d\d([-_.]?)[01]\d\2[0-3]\d(?!\d)([-_ T]+[0-2]\d([-_.:h]?[0-5]\d){1,2})?", re.I
)
_ACCESSION = re.compile(
    r"(?<!\d)\d{2,4}[-_ .]\d{3,}|\d{3,}[-_.]\d\d(?=[-_ .][a-z])|\d{5,}|(?:case|patient|pat|pt)[-_ ]?\d+", re.I
)


class Place(NamedTuple):
    """A slide's place in the study."""

    case: str
    row: ManifestRow | None = None
    doubt: str = ""  # why its case gets no figure

    @property
    def is_excluded(self) -> bool:
        return bool(self.row and self.row.exclude)


class Grouping(BaseModel):
    """It is kept in the results folder, and holds until the user gives another."""

    format: Literal[1] = 1
    manifest: list[ManifestRow] = []
    pattern: str | None = None
    trust_folders: bool = False
    shrinkage: float = StudySettings().shrinkage  # fresh volume over processed volume

    def updated(self, given: StudySettings) -> "Grouping":
        """Return the grouping that some settings ask for. What they do not give stays as it was."""
        manifest, pattern, trust_folders = given.manifest, given.case_pattern, given.folders_are_cases
        if sum(map(bool, (manifest, pattern, trust_folders))) > 1:
            raise InputError("Give only one of --manifest, --case-pattern and --folders-are-cases.")
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise InputError(f"--case-pattern {pattern} is no regular expression ({error}). Correct it.") from error
        values = given.model_dump(include={"shrinkage"}, exclude_unset=True)
        if manifest or pattern or trust_folders:
            rows = read_manifest(manifest) if manifest else []
            values |= {"manifest": rows, "pattern": pattern, "trust_folders": trust_folders}
        return self.model_copy(update=values)

    def place(self, slides: Sequence[SlideFile]) -> tuple[dict[SlideFile, Place], list[ManifestRow]]:
        """Return each slide's place, and the manifest's rows that name none of the slides."""
        if self.manifest:
            rows, missing = match_rows(self.manifest, [slide.path for slide in slides])
            return {slide: _by_row(slide, rows.get(slide.path)) for slide in slides}, missing
        if self.pattern:
            return {slide: _by_pattern(slide, self.pattern) for slide in slides}, []
        names = defaultdict(list)
        for slide in slides:
            names[slide.case].append(slide.path.stem)
        doubts = {case: "" if self.trust_folders else _doubt(stems) for case, stems in names.items()}
        return {slide: Place(slide.case, doubt=doubts[slide.case]) for slide in slides}, []


def _by_row(slide: SlideFile, row: ManifestRow | None) -> Place:
    return (
        Place(row.case, row) if row else Place(slide.case, doubt=f"{slide.name} has no row in the manifest. Add one.")
    )


def _by_pattern(slide: SlideFile, pattern: str) -> Place:
    match = re.search(pattern, slide.path.stem, re.IGNORECASE)
    case = match and match[min(match.re.groups, 1)]
    return Place(case.upper()) if case else Place(slide.case, doubt=f"{slide.name} does not fit --case-pattern.")


def _doubt(stems: Sequence[str]) -> str:
    if len(stems) > MOST_SLIDES:
        return f"{len(stems)} slides are too many for one prostatectomy. {REMEDY}"
    matches = filter(None, (_ACCESSION.search(_NOT_ACCESSIONS.sub(" ", stem)) for stem in stems))
    numbers = {tuple(map(int, re.findall(r"\d+", match[0]))): match[0] for match in matches}
    if len(numbers) > 1:
        return f"The file names show several accession numbers ({', '.join(sorted(numbers.values())[:3])}). {REMEDY}"
    return ""
