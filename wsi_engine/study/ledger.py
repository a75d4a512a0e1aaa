"""study.json: which slides the study has, how they make cases, and the method that measures them."""

import hashlib
import json
import re
import secrets
from pathlib import Path, PurePath
from typing import Literal

from pydantic import BaseModel, Field

from wsi_engine.settings import RunSettings, StudySettings, TumorRule
from wsi_engine.slides.find import text_to_path
from wsi_engine.study.manifest import ManifestRow

LEDGER = "study.json"

State = Literal[
    "present",
    "missing",  # it has vanished, and the user has not said what became of it
    "archived",  # it counts without its file
    "removed",  # it is out of its case until its file turns up again
    "replaced",  # by a rescan; it stays out while its file is in that folder
]


class Member(BaseModel):
    """A slide of the study. It is known by its content, and keeps its key through renaming and moving."""

    key: str = Field(default_factory=lambda: secrets.token_hex(5))
    content: str  # empty if the file could never be read
    name: str
    folder: str  # the name of its folder, which is that of its case unless the grouping says otherwise
    source: str  # where it was last seen; see `path_to_text`
    directory: str  # the same of its folder
    stamp: tuple[int, ...] = ()  # of the file then; while it is the same, so is the content
    state: State = "present"
    arrival: int = 0  # the number of the scan that brought it into its case
    is_stranger: bool = False  # it came to a case none of whose slides was there, and may be another patient's
    doubt: str = ""  # why its folder may not be one case
    row: ManifestRow | None = None
    case: str = ""  # given by `resolve`, in spite of the manifest or the pattern
    stem: str = ""  # of its files, from the results folder; empty while it has none
    moving_to: str = ""  # the stem that they are on their way to

    @property
    def path(self) -> Path:
        return text_to_path(self.source)

    @property
    def is_in_case(self) -> bool:
        return self.state not in ("removed", "replaced")

    @property
    def is_excluded(self) -> bool:
        return bool(self.row and self.row.exclude)


class Method(BaseModel):
    """How the study's slides are to be measured."""

    version: int
    model: str  # the hash of its file, as is `calculi`
    model_kind: str
    extractor: str = ""  # a hash of the part of the model that gives its descriptors
    calculi: str
    settings: RunSettings  # without `mpp`, which belongs to single slides

    @property
    def deciding(self) -> dict[str, float | str]:
        """The settings that change a figure."""
        return {**self.settings.model_dump(include=set(TumorRule.model_fields)), "calculi": self.calculi}

    @property
    def way(self) -> tuple[int, str, str]:
        """The `way` of a record that was measured by this method."""
        return self.version, self.model, digest(self.deciding)


class Ledger(BaseModel):
    format: Literal[2] = 2
    method: Method | None = None
    shrinkage: float = StudySettings().shrinkage  # fresh volume over processed volume
    has_manifest: bool = False
    pattern: str | None = None
    trust_folders: bool = False
    columns: dict[str, str] = {}  # the meanings that the user gave to headings of manifests
    expected: list[ManifestRow] = []  # rows whose slides have not come
    folders: dict[str, str] = {}  # the name that each directory has here
    scans: int = 0  # how many have brought slides
    members: list[Member] = []

    def case_of(self, member: Member) -> str:
        return member.case or self.stated_case(member) or member.folder

    def stated_case(self, member: Member) -> str | None:
        """Return the case that the manifest or the pattern gives a slide, if any."""
        if member.row:
            return member.row.case
        match = re.search(self.pattern, PurePath(member.name).stem, re.IGNORECASE) if self.pattern else None
        return (match[min(match.re.groups, 1)] or "").upper() or None if match else None

    def of_case(self, case: str) -> "Ledger":
        members, expected = self.by_case()[case], [row for row in self.expected if row.case == case]
        return self.model_copy(update={"members": members, "expected": expected})

    def by_case(self) -> dict[str, list[Member]]:
        cases: dict[str, list[Member]] = {}
        for member in self.members:
            cases.setdefault(self.case_of(member), []).append(member)
        return cases


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
