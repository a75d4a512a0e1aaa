"""The files that `evaluate` writes."""

from collections.abc import Mapping
from functools import singledispatch
from pathlib import Path
from typing import Any

import orjson

from wsi_engine.common.files import replacing
from wsi_engine.common.write_tables import write_csv
from wsi_engine.reports.pages import data_url, overlay, write_page
from wsi_engine.training.calculi.evaluation import CalculusEvaluation


@singledispatch
def write_evaluation(evaluation: Any, folder: Path, model: str) -> None:
    """Write the page and the tables of an Evaluation, or of a kind that is registered. `model` names its subject."""
    write_csv(folder / "evaluation.csv", list(evaluation.images[0]), (row.values() for row in evaluation.images))
    summary = {
        "model": model,
        "figures": {name: summary._asdict() for name, summary in evaluation.figures.items()},
        "confusion": evaluation.confusion.tolist(),
        **evaluation.overall,
        "seen_in_training": evaluation.seen_in_training,
        "folds": [sorted(fold) for fold in evaluation.folds],
    }
    _write_json(folder, summary)
    pictures = [
        (score.image, [data_url(rgb), *(data_url(overlay(rgb, mask)) for mask in masks)])
        for score in evaluation.pictures
        for rgb, *masks in [score.pictures]
    ]
    write_page(folder / "evaluation.html", "evaluation.html", evaluation=evaluation, model=model, pictures=pictures)


@write_evaluation.register
def _write_calculus_evaluation(evaluation: CalculusEvaluation, folder: Path, model: str) -> None:
    _write_json(folder, {**evaluation.overall, "repeats": evaluation.repeats})
    write_page(folder / "evaluation.html", "calculi.html", evaluation=evaluation)


def _write_json(folder: Path, summary: Mapping[str, object]) -> None:
    with replacing(folder / "evaluation.json") as partial_file:
        partial_file.write_bytes(orjson.dumps({"format": 1, **summary}, option=orjson.OPT_INDENT_2))
