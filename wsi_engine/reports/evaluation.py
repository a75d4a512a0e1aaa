"""The files that `evaluate` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from wsi_engine.annotations.truth import Truth
from wsi_engine.common.files import replacing
from wsi_engine.common.write_tables import write_csv
from wsi_engine.reports.pages import data_url, overlay, write_page
from wsi_engine.study.agreement import Agreement, Pair
from wsi_engine.training.calculi.evaluation import CalculusEvaluation
from wsi_engine.training.evaluation import Evaluation
from wsi_engine.training.scoring import Score

OVERALL_WORDS = {
    "tumor_percent_error_pooled": "Tumor percentage less the truth's, pooled, in points",
    "tumor_percent_error_mean_absolute": "Its mean distance from the truth's, in points",
    "patch_auc": "AUC of patches with cancer against those without",
    "cancer_patch_tissue_called_cancer": "Tissue of cancer patches called cancer, %",
    "non_cancer_patch_tissue_called_cancer": "Tissue of the other patches called cancer, %",
    "pattern_auc": "AUC of pattern 4 or 5 against 3, by area",
    "pattern_balanced_accuracy": "Balanced accuracy of the pattern, by area, %",
    "patch_pattern_auc": "AUC of pattern 4 or 5 against 3, by patch",
    "patch_pattern_balanced_accuracy": "Balanced accuracy of the pattern, by patch, %",
}


def write_evaluation(evaluations: Sequence[Evaluation], folder: Path, models: Sequence[str]) -> None:
    """Write the page and the tables of one model, or of two on the same images. `models` name them."""
    first, *others = evaluations
    rows = [
        row | {f"other_{name}": value for each in others for name, value in list(each.images[index].items())[2:]}
        for index, row in enumerate(first.images)
    ]
    write_csv(folder / "evaluation.csv", list(rows[0]), (row.values() for row in rows))
    summaries = [_summary(each, model) for each, model in zip(evaluations, models, strict=True)]
    _write_json(folder, summaries[0] | dict(zip(["other"], summaries[1:], strict=False)))
    by_name = [{(score.name, score.identity): score for score in each.pictures} for each in evaluations]
    pictures = [_side_by_side([each[key] for each in by_name], models) for key in by_name[0]]
    shown = len({score.identity for score in first.pictures})
    values = {"evaluations": evaluations, "models": models, "rows": pictures, "shown": shown}
    write_page(folder / "evaluation.html", "evaluation.html", overall_words=OVERALL_WORDS, **values)


def _summary(evaluation: Evaluation, model: str) -> dict[str, Any]:
    return {
        "model": model,
        "figures": {name: summary._asdict() for name, summary in evaluation.figures.items()},
        "confusion": evaluation.confusion.tolist(),
        **evaluation.overall,
        "seen_in_training": evaluation.seen_in_training,
        "folds": [sorted(fold) for fold in evaluation.folds],
    }


def _side_by_side(scores: Sequence[Score], models: Sequence[str]) -> list[tuple[str, str]]:
    """Return the caption and the address of each picture of one field. A patch's truth is only its label."""
    (rgb, truth, _), name, label = scores[0].pictures, scores[0].name, scores[0].patch_truth
    if label:
        pictures = [(f"{name}, labelled {'cancer' if label & Truth.CANCER else 'no cancer'}", rgb)]
    else:
        pictures = [(name, rgb), ("truth", overlay(rgb, truth))]
    for score, model in zip(scores, models, strict=True):
        verdict = f"probability of cancer {score.cancer_probability:.2f}" if label else f"{score.error:.0%} wrong"
        pictures.append((f"{model}: {verdict}", overlay(rgb, score.pictures[2])))
    return [(caption, data_url(picture)) for caption, picture in pictures]


def write_agreement(agreement: Agreement, folder: Path) -> None:
    pairs = sorted(agreement.pairs, key=lambda pair: -abs(pair.model_tumor_percent - pair.pathologist_percent))
    write_csv(folder / "evaluation.csv", Pair._fields, pairs)
    _write_json(folder, {**agreement.overall, "left_out": agreement.left_out})
    levels = [agreement.overall[name] for name in ("mean_difference", "limit_low", "limit_high")]
    differences = [(case, (own + given) / 2, own - given) for case, given, own, _ in pairs]
    write_page(
        folder / "evaluation.html",
        "agreement.html",
        agreement=agreement,
        pairs=pairs,
        scatter=[pair[:3] for pair in pairs],
        differences=differences,
        levels=[(level, level) for level in levels],
        top=min(10 * (max(max(pair[1:3]) for pair in pairs) // 10 + 1), 100),
        reach=5 * (max(map(abs, [*levels, differences[0][2]])) // 5 + 1),
    )


def write_calculus_evaluation(evaluation: CalculusEvaluation, folder: Path) -> None:
    _write_json(folder, {**evaluation.overall, "repeats": evaluation.repeats})
    write_page(folder / "evaluation.html", "calculi.html", evaluation=evaluation)


def _write_json(folder: Path, summary: Mapping[str, object]) -> None:
    with replacing(folder / "evaluation.json") as partial_file:
        partial_file.write_bytes(orjson.dumps({"format": 1, **summary}, option=orjson.OPT_INDENT_2))
