"""slides.csv and cases.csv."""

from dataclasses import fields

from wsi_engine.common.errors import InputError
from wsi_engine.common.write_tables import write_csv
from wsi_engine.study.folder import Study
from wsi_engine.study.rows import CaseRow, SlideRow


def write_tables(study: Study) -> None:
    """Write each table that can be replaced, and then name those that cannot."""
    slides = [vars(row) | {"reviewed": str(row.reviewed).lower()} for row in map(SlideRow.of, study.slides)]
    tables = {"slides.csv": (SlideRow, slides), "cases.csv": (CaseRow, list(map(vars, study.cases)))}
    stale = []
    for name, (kind, rows) in tables.items():
        try:
            write_csv(study.folder / name, [field.name for field in fields(kind)], rows)
        except PermissionError:  # Windows cannot replace an open file
            stale.append(name)
    if stale:
        raise InputError(
            f"{' and '.join(stale)} cannot be replaced, and may be open in another program. All else is up to date. "
            f'Close it, and run: wsi-engine report "{study.folder}"'
        )
