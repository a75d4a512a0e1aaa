"""The page and the tables of the tissue paper's experiments."""

from pathlib import Path

from wsi_engine.common.write_tables import write_csv
from wsi_engine.reports.pages import write_page
from wsi_engine.training.paper.tables import PaperResults


def write_paper(out: Path, results: PaperResults) -> None:
    """Write paper.html, and a CSV file for each table."""
    tables, errors, experiment = results
    for name, table in tables.items():
        rows = [
            {"setting": key, "figure": figure, **row[figure]._asdict()}
            for key, row in table.rows.items()
            for figure in table.figures
        ]
        write_csv(out / f"{name}.csv", list(rows[0]), (row.values() for row in rows))
    points = [
        {"curve": curve, "at": at, "error": error} for curve, values in errors.items() for at, error in values.items()
    ]
    write_csv(out / "figure-8a.csv", list(points[0]), (point.values() for point in points))
    charts = {title: {"": values} for title, values in errors.items()}
    by_share = tables["figure-8b"]
    charts["Agreement by share of samples, %"] = {
        figure.replace("_", " "): {name: row[figure].mean for name, row in by_share.rows.items()}
        for figure in by_share.figures
    }
    write_page(out / "paper.html", "paper.html", tables=tables.values(), charts=charts, experiment=experiment)
