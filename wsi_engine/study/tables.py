"""slides.csv, cases.csv and foci.csv, and the cases once more for Excel."""

from collections.abc import Iterable
from dataclasses import fields
from operator import attrgetter
from typing import Any

from wsi_engine.common.errors import InputError
from wsi_engine.common.write_tables import write_csv, write_workbook
from wsi_engine.study.cases import Study
from wsi_engine.study.rows import CaseRow, FocusRow, SlideRow


def write_tables(study: Study) -> None:
    """Write each table that can be replaced, and then name those that cannot."""
    tables = (
        ("cases.csv", write_csv, _cells(CaseRow, study.cases)),
        ("slides.csv", write_csv, _cells(SlideRow, list(map(SlideRow.of, study.slides)))),
        (
            "foci.csv",
            write_csv,
            _cells(FocusRow, (focus for slide in study.slides for focus in FocusRow.all_of(slide))),
        ),
        ("cases.xlsx", write_workbook, _cells(CaseRow, study.cases)),
    )
    stale = []
    for name, write, (columns, rows) in tables:
        try:
            write(study.folder / name, columns, rows)
        except PermissionError:  # Windows cannot replace an open file
            stale.append(name)
    if stale:
        raise InputError(
            f"{' and '.join(stale)} cannot be replaced, and may be open in another program. All else is up to date. "
            f'Close it, and run: wsi-engine report "{study.folder}"'
        )


def _cells(kind: type, rows: Iterable[Any]) -> tuple[list[str], Iterable[Iterable[object]]]:
    """Return the headings and the rows of a table. The manifest's carried columns come last."""
    names = [field.name for field in fields(kind) if field.name != "carried"]
    own = attrgetter(*names)
    if kind is FocusRow:
        return names, map(own, rows)
    rows = list(rows)
    carried = list(dict.fromkeys(heading for row in rows for heading in row.carried))
    headings = [f"manifest {heading}" if heading.casefold() in names else heading for heading in carried]
    return names + headings, [(*own(row), *map(row.carried.get, carried)) for row in rows]
