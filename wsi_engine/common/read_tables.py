"""Reading the small tables that users keep beside their slides and images: CSV or xlsx."""

import csv
import datetime
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from wsi_engine.common.errors import InputError

LARGEST_TABLE_BYTES = 100 * 2**20  # unpacked
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 20
TOTALS = "total", "totals", "sum", "count", "mean", "average", "median"

Headings = Mapping[str, Sequence[str]]  # for each column, its possible headings; the first that is there counts
Lines = Iterator[tuple[int, list[str]]]


class MissingColumnsError(InputError):
    """No row of a table has all the headings that it needs."""


class Row(NamedTuple):
    """Empty cells are left out."""

    line: int
    cells: dict[str, str]  # by column
    others: dict[str, str]  # by heading


class Table(NamedTuple):
    headings: dict[str, str]  # of each column that was found, as written
    other_headings: list[str]
    rows: list[Row]


class _Reformatted(str):
    """A workbook's cell that Excel shows otherwise than it is stored."""


def read_table(path: Path, required: Headings, optional: Headings | None = None, names: Collection[str] = ()) -> Table:
    """Read a table. Letter case, spaces and punctuation do not matter in its headings.

    Passed over are rows without any required cell, as of units or notes, a row of totals, and a repeated header.
    The columns in `names` hold names, which a spreadsheet must not have turned into dates or rounded numbers.
    """
    nearest: list[str] = []
    try:
        for lines in _readings(path):
            for _, headings in islice(lines, HEADER_SEARCH_ROWS):
                keys = {heading_key(heading) for heading in headings}
                if all(keys.intersection(map(heading_key, choices)) for choices in required.values()):
                    columns = _find_columns(path, headings, {**required, **(optional or {})})
                    return _table(path, headings, columns, lines, required=required, names=names)
                nearest = max(nearest, list(filter(None, headings)), key=len)
    except (OSError, ValueError, KeyError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as xlsx or CSV.") from error
    found = f"Its widest row has {', '.join(map(repr, nearest[:12]))}" if nearest else "It is empty"
    raise MissingColumnsError(f"{path} has no header row with the columns {' and '.join(required)}. {found}. Add them.")


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def tidy(text: str) -> str:
    """Give one spelling to no-break spaces, wide letters, and accents as macOS writes them."""
    return unicodedata.normalize("NFKC", text).strip()


def _readings(path: Path) -> Iterator[Lines]:
    """Yield each sheet of a workbook, or a text split at each separator."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    if is_workbook:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    else:
        size = path.stat().st_size
    if size > LARGEST_TABLE_BYTES:
        raise InputError(f"{path} is larger than the limit of {LARGEST_TABLE_BYTES // 2**20} MB. Split it.")
    if is_workbook:
        import openpyxl

        for sheet in openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True):
            yield enumerate(([_as_shown(cell) for cell in row] for row in sheet.iter_rows()), 1)
        return
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        yield ((reader.line_num, [tidy(cell) for cell in cells]) for cells in reader)


def _as_shown(cell: Any) -> str:
    """Return a workbook's cell as Excel shows it, where that is plain."""
    value = cell.value
    if isinstance(value, datetime.datetime | datetime.time | datetime.timedelta):
        return _Reformatted(str(value).removesuffix(" 00:00:00"))
    if isinstance(value, bool) or not isinstance(value, int | float) or cell.number_format in ("General", "@"):
        return "" if value is None else tidy(str(value))
    if digits := re.fullmatch(r"0+(?:\.(0+))?", cell.number_format):
        shown = f"{value:0{len(digits[0])}.{len(digits[1] or '')}f}"
        if float(shown) == value:
            return shown
    return _Reformatted(f"{100 * value:.10g}%" if "%" in re.sub(r'".*?"|\\.', "", cell.number_format) else value)


def _find_columns(path: Path, headings: list[str], wanted: Headings) -> dict[str, int]:
    keys, columns = [heading_key(heading) for heading in headings], {}
    for column, choices in wanted.items():
        if key := next((key for key in map(heading_key, choices) if key in keys), None):
            if keys.count(key) > 1:
                raise InputError(f"{path} has two columns named {headings[keys.index(key)]}. Rename one.")
            columns[column] = keys.index(key)
    return columns


def _table(
    path: Path,
    headings: list[str],
    columns: dict[str, int],
    lines: Lines,
    *,
    required: Headings,
    names: Collection[str],
) -> Table:
    others: dict[str, int] = {}
    for index, heading in enumerate(headings):
        if heading and index not in columns.values():
            others[f"{heading} ({index + 1})" if heading in others else heading] = index
    rows = []
    for line, cells in lines:
        own, rest = (
            {name: cells[index] for name, index in places.items() if index < len(cells) and cells[index]}
            for places in (columns, others)
        )
        given = [heading_key(own[column]) for column in required if column in own]
        if not given or cells == headings or (len(given) < len(required) and given[0] in (*TOTALS, "")):
            continue
        if lacking := [column for column in required if column not in own]:
            raise InputError(f"{path}, line {line}, has no {lacking[0]}. Fill it in, or delete the row.")
        for column, cell in own.items():
            if column in names and (isinstance(cell, _Reformatted) or re.fullmatch(r"\d[.,]\d+E\+\d+", cell)):
                raise InputError(
                    f"{path}, line {line}: the {column} is stored as the date or number {cell}, and not as it was "
                    "typed. Format that column as text, and type it again."
                )
        rows.append(Row(line, own, {heading: str(cell) for heading, cell in rest.items()}))
    return Table({column: headings[index] for column, index in columns.items()}, list(others), rows)
