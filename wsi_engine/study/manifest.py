"""A manifest: the user's word on which slides make a case."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from wsi_engine.common.errors import InputError
from wsi_engine.common.read_tables import read_table, tidy
from wsi_engine.common.validation import checked

REQUIRED = {
    "slide": ("slide", "file", "filename", "file name", "path", "slide id", "slide name", "slide file", "image"),
    "case": ("case", "case id", "case number", "accession", "accession number", "patient", "patient id"),
}
OPTIONAL = {
    "block": ("block", "block id"),
    "thickness_mm": ("thickness mm", "slice thickness mm", "slice thickness", "thickness"),
    "exclude": ("exclude", "excluded", "exclusion", "exclusion reason"),
}
NO = {"no", "n", "false", "0", "0.0", "-", "none", "na", "n/a", "include", "included", "nein", "falsch", "non", "faux"}


class ManifestRow(BaseModel):
    slide: str  # a file name, with or without its extension and folders
    case: str
    block: str = ""
    thickness_mm: float | None = Field(default=None, ge=0.5, le=20)  # of the gross slice, not of the section
    exclude: str = ""  # the reason, or any word for yes


def read_manifest(path: Path) -> list[ManifestRow]:
    rows: dict[tuple[str, str], ManifestRow] = {}
    spellings: dict[str, str] = {}
    for cells in read_table(path, REQUIRED, OPTIONAL):
        cells = {
            name: cell
            for name, cell in cells.items()
            if name not in ("thickness_mm", "exclude") or cell.casefold() not in NO
        }
        if "thickness_mm" in cells:
            cells["thickness_mm"] = cells["thickness_mm"].casefold().removesuffix("mm").strip().replace(",", ".")
        cells["case"] = spellings.setdefault(cells["case"].casefold(), cells["case"])
        row = checked(ManifestRow, cells, f"The row for {cells['slide']} in {path}")
        if rows.setdefault((row.slide, row.case), row) != row:
            raise InputError(f"{path} has two different rows for {row.slide} of {row.case}. Delete one.")
    if not rows:
        raise InputError(f"{path} lists no slides. Add a row for each.")
    return list(rows.values())


def match_rows(rows: Sequence[ManifestRow], paths: Iterable[Path]) -> tuple[dict[Path, ManifestRow], list[ManifestRow]]:
    """Return the row of each slide that has one, and the rows that name no slide."""
    by_name = defaultdict(list)
    for path in paths:
        for name in {tidy(path.name).casefold(), tidy(path.stem).casefold()}:
            by_name[name].append(path)
    matched: dict[Path, ManifestRow] = {}
    missing = []
    for row in rows:
        *folders, name = (part for part in row.slide.replace("\\", "/").casefold().split("/") if part not in ("", "."))
        found = [path for path in by_name[name] if _folders(path)[len(_folders(path)) - len(folders) :] == folders]
        if len(found) > 1:
            found = [path for path in found if row.case.casefold() in _folders(path)] or found
        if len(found) > 1:
            raise InputError(f"The manifest's '{row.slide}' could be {found[0]} or {found[1]}. Write its folder too.")
        if not found:
            missing.append(row)
        elif matched.setdefault(found[0], row) != row:
            raise InputError(f"The manifest has two rows for {found[0]}. Delete one, or write each slide's folder.")
    return matched, missing


def _folders(path: Path) -> list[str]:
    return [tidy(part).casefold() for part in path.parent.parts[1:]]
