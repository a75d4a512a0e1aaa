"""Reading a manifest: the user's word on which slides make a case."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field

from wsi_engine.common.errors import InputError
from wsi_engine.common.read_tables import MissingColumnsError, Row, heading_key, read_table
from wsi_engine.common.validation import checked

NUMBERED = "", "id", "no", "nr", "num", "number"
YES_OR_NO = "", "yes no", "y n", "slide", "from analysis", "from study", "in analysis", "in study"


def _spellings(nouns: str, endings: Iterable[str]) -> list[str]:
    return [f"{noun} {ending}" for noun in nouns.split(", ") for ending in endings]


HEADINGS = {
    "slide": [
        *_spellings("file, slide file, scan file, image file, wsi file", ["", "name", "path"]),
        *_spellings("slide, path, scan, image, wsi", [*NUMBERED, "name", "path"]),
    ],
    "case": _spellings("case, accession, surgical pathology, pathology, patient, subject", NUMBERED),
    "block": _spellings("block, cassette, tissue block, paraffin block", [*NUMBERED, "label", "name"]),
    "thickness_mm": [*_spellings("slice thickness, gross slice thickness, thickness", ["mm", "in mm", ""]), "slice mm"],
    "sections": _spellings("sections, serial sections, number of sections", ["", "on slide", "per slide", "on glass"]),
    "exclude": _spellings("exclude, excluded, exclusion, omit, omitted, skip", YES_OR_NO),
    "include": _spellings("include, included", YES_OR_NO),
    "reason": _spellings("exclusion, exclude, omit", ["reason"])
    + _spellings("reason for, reason of, reason", ["exclusion", "excluded", "omission"]),
}
REQUIRED, CARRIED = ("slide", "case"), "other"

# Excel writes its true and false in the computer's language.
NO = set(
    """no n false f 0 00 none na nan null keep kept include included ok use notexcluded donotexclude notapplicable
    nein non nee nej nei nie não ei
    falsch faux falso onwaar falsk falskt epätosi fałsz nepravda hamis yanliş ложь""".split()  # noqa: SIM905
)
YES = set(
    """yes y true t 1 10 x ja oui si sí sim tak kyllä
    wahr vrai verdadero vero verdadeiro waar sand sann sant tosi prawda pravda igaz doğru истина""".split()  # noqa: SIM905
)
UNSURE = re.compile(r".*\?|maybe|tbd|tbc|unsure|unknown|pending|check", re.IGNORECASE)
TICKS = {"✓", "✔", "√", "×", "✗", "✘", "+", "*"}


class ManifestRow(BaseModel):
    slide: str  # a file name, with or without its extension and folders
    case: str
    block: str = ""
    thickness_mm: float | None = Field(default=None, ge=0.5, le=20)  # of the gross slice, not of the section
    sections: int = Field(default=1, ge=1, le=20)  # serial ones on this glass
    exclude: str = ""  # the reason, or any word for yes
    carried: dict[str, str] = {}  # the other columns, by heading
    sheet: str = ""  # the name of the manifest's file


class Manifest(NamedTuple):
    rows: list[ManifestRow]
    headings: dict[str, str]  # of each column that is used, as written
    carried: list[str]

    def merged(self, row: ManifestRow, earlier: ManifestRow | None) -> ManifestRow:
        """Complete a row with what an earlier sheet said of that slide, in columns that this one lacks."""
        if not earlier or earlier.case != row.case:
            return row
        given = {"exclude" if column in ("include", "reason") else column for column in self.headings}
        kept = {
            name: getattr(earlier, name)
            for name in ("block", "thickness_mm", "sections", "exclude")
            if name not in given
        }
        return row.model_copy(update=kept | {"carried": earlier.carried | row.carried})

    def in_words(self) -> str:
        used = ", ".join(f"'{heading}' as {column}" for column, heading in self.headings.items())
        carried = f" It only carries along {', '.join(map(repr, self.carried))}." if self.carried else ""
        cases, excluded = {row.case for row in self.rows}, [row for row in self.rows if row.exclude]
        reasons = ", ".join(sorted({repr(row.exclude) for row in excluded})[:10])
        return (
            f"The manifest lists {len(self.rows)} slides of {len(cases)} cases, and excludes {len(excluded)}"
            f"{f' for {reasons}' if excluded else ''}. The run reads {used}.{carried}"
        )


def read_manifest(path: Path, columns: Mapping[str, str] | None = None) -> Manifest:
    """Read a manifest. `columns` gives the meaning of headings that are not usual, or overrules a usual one."""
    wanted = _wanted_headings(columns or {})
    required = {column: wanted.pop(column) for column in REQUIRED}
    try:
        table = read_table(path, required, wanted, names=["slide", "case", "block"])
    except MissingColumnsError as error:
        raise InputError(f"{error} Or say which they are, as in --column 'HEADING=slide'.") from error
    rows: dict[tuple[str, str], ManifestRow] = {}
    spellings: dict[str, str] = {}
    for row in table.rows:
        source, cells = f"{path}, line {row.line},", row.cells
        if not re.search(r"[^/\\. ]", re.split(r"[/\\]", cells["slide"])[-1]):
            raise InputError(f"{source} has '{cells['slide']}' for a slide. Write the name of its file.")
        values = {
            "slide": cells["slide"],
            "case": spellings.setdefault(cells["case"].casefold(), cells["case"]),
            "block": cells.get("block") if re.search(r"\w", cells.get("block", "")) else None,
            "thickness_mm": _number(cells.get("thickness_mm", "").casefold().removesuffix("mm")),
            "sections": _number(cells.get("sections", "")),
            "exclude": _exclusion(row, source, has_include="include" in table.headings),
            "carried": dict.fromkeys(table.other_headings, "") | row.others,
            "sheet": path.name.encode(errors="replace").decode(),
        }
        read = checked(ManifestRow, values, f"The row for {cells['slide']} in {path}")
        if rows.setdefault((read.slide, read.case), read) != read:
            raise InputError(f"{path} has two different rows for {read.slide} of {read.case}. Delete one.")
    if not rows:
        raise InputError(f"{path} lists no slides. Add a row for each.")
    return Manifest(list(rows.values()), table.headings, table.other_headings)


def _wanted_headings(columns: Mapping[str, str]) -> dict[str, list[str]]:
    meanings = {heading_key(meaning): meaning for meaning in (*HEADINGS, CARRIED)} | {"thickness": "thickness_mm"}
    own = {heading_key(heading): meanings.get(heading_key(meaning)) for heading, meaning in columns.items()}
    for heading, meaning in columns.items():
        if not own[heading_key(heading)]:
            raise InputError(
                f"The column '{heading}' cannot mean '{meaning}'. Choose from {', '.join(HEADINGS)}, {CARRIED}."
            )
    return {
        column: [key for key in reversed(own) if own[key] == column]
        + [each for each in usual if heading_key(each) not in own]
        for column, usual in HEADINGS.items()
    }


def _number(cell: str) -> str | None:
    return None if _answer(cell) is False else cell.strip().replace(",", ".")


def _answer(cell: str) -> bool | None:
    """Read yes or no. An empty cell or a dash is no, and other text is neither."""
    key = heading_key(cell)
    return True if key in YES or cell in TICKS else False if key in NO or not key else None


def _exclusion(row: Row, source: str, *, has_include: bool) -> str:
    """Return why a slide is excluded, or nothing if it counts."""
    if row.cells.get("include") is None and has_include and not row.cells.keys() & {"exclude", "reason"}:
        raise InputError(f"{source} does not say whether its slide is included. Write yes or no.")
    flag, include, reason = (row.cells.get(column, "") for column in ("exclude", "include", "reason"))
    is_included = True if heading_key(include) in ("keep", "include", "included", "ok", "use") else _answer(include)
    for cell in (flag, reason, include):
        if UNSURE.fullmatch(cell) or (cell is include and is_included is None):
            raise InputError(f"{source} does not say whether its slide counts ('{cell}'). Write yes or no.")
    against = [cell for cell in (reason, flag) if _answer(cell) is not False]
    against += ["not included"] * bool(include and not is_included)
    if against and (is_included or (flag and _answer(flag) is False)):
        raise InputError(f"{source} both keeps its slide and excludes it ('{against[0]}'). Correct one of the cells.")
    return against[0] if against else ""
