"""Writing tables that are safe to open in a spreadsheet. A row has a value for each column, and None is left empty."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from wsi_engine.common.files import replacing


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as partial_file, partial_file.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, columns))
        writer.writerows(
            [value if type(value) is int else _SPELLINGS.get(type(value), _spell)(value) for value in row]
            for row in rows
        )


def write_workbook(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write xlsx, in which Excel takes no name for a number, a date or a formula."""
    import openpyxl

    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    sheet.title, sheet.freeze_panes = path.stem, "B2"
    for number, row in enumerate([columns, *rows], 1):
        for column, value in enumerate(row, 1):
            cell: Any = sheet.cell(number, column)
            if isinstance(value, str | list):
                cell.value = re.sub(r"[\x00-\x1f]", " ", value if isinstance(value, str) else " ".join(value))
                cell.data_type = "s"
            else:
                cell.value = value
    with replacing(path) as partial_file:
        book.save(partial_file)


@lru_cache(maxsize=256)
def _as_text(value: str) -> str:
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value  # or it would run as a formula


def _spell(value: object) -> object:
    return f"{value:.6f}" if isinstance(value, float) else value


_SPELLINGS: dict[type, Callable[[Any], object]] = {
    float: "{:.6f}".format,
    str: _as_text,
    list: lambda words: _as_text(" ".join(words)),
    bool: lambda value: str(value).lower(),
}
