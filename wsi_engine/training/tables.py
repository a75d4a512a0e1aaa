"""Reading the small tables that users keep beside their images."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

from wsi_engine.errors import InputError

LARGEST_TABLE_BYTES = 100 * 2**20
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 20


def read_table(
    path: Path, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]] | None = None
) -> list[dict[str, str]]:
    """The rows of a CSV file. Each column is given with the lower-case headings that it may have."""
    try:
        if path.stat().st_size > LARGEST_TABLE_BYTES:
            raise InputError(f"{path} is larger than the limit of {LARGEST_TABLE_BYTES // 2**20} MB. Split it.")
        text = path.read_text("utf-8-sig")
        for separator in SEPARATORS:
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            for _, cells in zip(range(HEADER_SEARCH_ROWS), reader, strict=False):
                headings = [cell.strip().casefold() for cell in cells]
                if all(set(names) & set(headings) for names in required.values()):
                    columns = _find_columns(path, headings, {**required, **(optional or {})})
                    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
                    return [_row(path, line, cells, columns) for line, cells in rows if any(cells)]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read ({error}). Save it as CSV in UTF-8.") from error
    raise InputError(
        f"{path} has no header row with the columns {' and '.join(required)}. Add one, and save it as CSV in UTF-8."
    )


def _find_columns(path: Path, headings: list[str], wanted: Mapping[str, Sequence[str]]) -> dict[str, int]:
    columns = {}
    for column, names in wanted.items():
        if heading := next((name for name in names if name in headings), None):
            if headings.count(heading) > 1:
                raise InputError(f"{path} has two columns named {heading}. Rename one.")
            columns[column] = headings.index(heading)
    return columns


def _row(path: Path, line: int, cells: list[str], columns: Mapping[str, int]) -> dict[str, str]:
    row = {column: cells[index] if index < len(cells) else "" for column, index in columns.items()}
    for column, value in row.items():
        if not value:
            raise InputError(f"{path}, line {line}, has no {column}. Fill it in, or delete the row.")
    return row
