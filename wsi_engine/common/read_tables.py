"""Reading the small tables that users keep beside their slides and images: CSV or xlsx."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from wsi_engine.common.errors import InputError

LARGEST_TABLE_BYTES = 100 * 2**20  # unpacked
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 20

Headings = Mapping[str, Sequence[str]]
Lines = Iterator[tuple[int, list[str]]]


def read_table(path: Path, required: Headings, optional: Headings | None = None) -> list[dict[str, str]]:
    """Read the rows of a table. Each column comes with its possible headings, in lower case and without punctuation.

    An optional column's empty cells are left out of their rows.
    """
    try:
        for lines in _readings(path):
            for _, cells in islice(lines, HEADER_SEARCH_ROWS):
                headings = [" ".join(re.findall(r"[^\W_]+", cell.casefold())) for cell in cells]
                if all(set(names) & set(headings) for names in required.values()):
                    columns = _find_columns(path, headings, {**required, **(optional or {})})
                    return [_row(path, line, cells, columns, required) for line, cells in lines if any(cells)]
    except (OSError, ValueError, KeyError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as xlsx, or as CSV in UTF-8.") from error
    raise InputError(f"{path} has no header row with the columns {' and '.join(required)}. Add one.")


def tidy(text: str) -> str:
    """Give one spelling to no-break spaces, wide letters, and accents as macOS writes them."""
    return unicodedata.normalize("NFKC", text).strip()


def _readings(path: Path) -> Iterator[Lines]:
    """Yield each sheet of a workbook, or a text split at each separator."""
    is_workbook = path.suffix.lower() == ".xlsx"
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
            yield enumerate(([tidy("" if cell is None else str(cell)) for cell in row] for row in sheet.values), 1)
        return
    text = path.read_text("utf-8-sig")
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        yield ((reader.line_num, [tidy(cell) for cell in cells]) for cells in reader)


def _find_columns(path: Path, headings: list[str], wanted: Headings) -> dict[str, int]:
    columns = {}
    for column, names in wanted.items():
        if heading := next((name for name in names if name in headings), None):
            if headings.count(heading) > 1:
                raise InputError(f"{path} has two columns named {heading}. Rename one.")
            columns[column] = headings.index(heading)
    return columns


def _row(path: Path, line: int, cells: list[str], columns: Mapping[str, int], required: Headings) -> dict[str, str]:
    row = {column: cells[index] for column, index in columns.items() if index < len(cells) and cells[index]}
    for column in required:
        if column not in row:
            raise InputError(f"{path}, line {line}, has no {column}. Fill it in, or delete the row.")
    return row
