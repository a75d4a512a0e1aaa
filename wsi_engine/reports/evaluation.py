"""The files that `evaluate` writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from wsi_engine.common.files import replacing
from wsi_engine.reports.pages import data_url, overlay, write_page
from wsi_engine.study.tables import write_csv
from wsi_engine.training.calculi import CalculusEvaluation

if TYPE_CHECKING:
    from wsi_engine.training.evaluate import Evaluation


def write_evaluation(folder: Path, evaluation: "Evaluation", model: str) -> None:
    write_csv(folder / "evaluation.csv", list(evaluation.images[0]), evaluation.images)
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


def write_calculus_evaluation(folder: Path, evaluation: CalculusEvaluation) -> None:
    _write_json(folder, {**evaluation.overall, "repeats": evaluation.repeats})
    write_page(folder / "evaluation.html", "calculi.html", evaluation=evaluation)


def _write_json(folder: Path, summary: Mapping[str, object]) -> None:
    with replacing(folder / "evaluation.json") as draft:
        draft.write_bytes(orjson.dumps({"format": 1, **summary}, option=orjson.OPT_INDENT_2))
