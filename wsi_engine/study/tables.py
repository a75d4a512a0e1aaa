"""slides.csv and cases.csv."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from wsi_engine.common.files import replacing
from wsi_engine.results.records import CaseRecord, SlideRecord

SLIDE_COLUMNS = (
    *("case", "slide", "status", "message", "tissue_mm2", "tumor_mm2", "tumor_percent"),
    *("stroma_mm2", "benign_mm2", "cancer_mm2", "calculi", "excluded_mm2", "flags", "reviewed"),
    *("model", "settings", "geojson", "zarr", "block", "thickness_mm", "blurred_mm2", "fat_mm2"),
)
CASE_COLUMNS = (
    *("case", "status", "slides", "tissue_mm2", "tumor_mm2", "tumor_percent", "report", "cap_bin", "cancer_percent"),
    *("slides_involved", "largest_focus_mm", "largest_focus_mm2", "calculi", "tumor_volume_mm3", "message"),
    *("tumor_percent_low", "tumor_percent_high", "tumor_percent_without_fat", "excluded_mm2", "blurred_mm2", "fat_mm2"),
)


def write_tables(folder: Path, slides: Sequence[SlideRecord], cases: Sequence[CaseRecord]) -> None:
    write_csv(folder / "slides.csv", SLIDE_COLUMNS, map(_slide_row, slides))
    write_csv(folder / "cases.csv", CASE_COLUMNS, (case.model_dump() for case in cases))


def _slide_row(slide: SlideRecord) -> dict[str, object]:
    areas = slide.measures.model_dump() if slide.measures and slide.counts else {}
    extras = {
        "tumor_percent": slide.tumor_percent if slide.counts else None,
        "flags": " ".join(slide.flags),
        "reviewed": "true" if slide.reviewed else "false",
    }
    return slide.model_dump() | areas | extras


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """What was not measured is left empty."""
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}"
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return value
