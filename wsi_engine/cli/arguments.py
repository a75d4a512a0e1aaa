"""The arguments of each command. The options come from `settings`."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from wsi_engine import __version__, settings


def parser() -> argparse.ArgumentParser:
    summary = "Tissue maps, QuPath overlays and tumor percentages from prostatectomy slides."
    root = argparse.ArgumentParser(prog="wsi-engine", description=summary)
    root.add_argument("--version", action="version", version=f"wsi-engine {__version__}")
    commands = root.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    run = add("run", "measure slides; those that share a folder are one case")
    run.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a slide, or a folder of slides or cases")
    run.add_argument("--out", required=True, metavar="DIR", help="the results folder, or s3://BUCKET/PREFIX")
    _add_options(run, "measuring", settings.ModelChoice, settings.CalculusChoice, settings.RunSettings)
    _add_options(run, "the study", settings.StudySettings)
    _add_options(run, "the cluster", settings.ClusterSettings)

    report = add("report", "the tables and reports again, from stored results; may change the rule or the cases")
    report.add_argument("out", metavar="DIR", help="the results folder")
    _add_options(report, "the tumor rule, which stays as it was unless given", settings.TumorRule)
    _add_options(report, "the study", settings.ReviewSettings, settings.StudySettings)
    _add_options(report, "the cluster", settings.ClusterSettings)

    view = add("view", "the slides and their overlays in a browser")
    view.add_argument("folder", metavar="DIR", help="the results folder")
    view.add_argument("--port", type=int, default=0, help="on loopback (a free one)")

    demo = add("demo", "the whole workflow on generated slides")
    demo.add_argument("--out", type=Path, default=Path("wsi-engine-demo"), metavar="DIR", help="(wsi-engine-demo)")
    _add_options(demo, "the cluster", settings.ClusterSettings, without=["scheduler"])

    inspect = add("inspect", "what a slide, a folder of slides, a model or a results folder holds")
    inspect.add_argument("target", metavar="PATH")

    train = add("train", "fit a model to annotated slides, image and mask pairs, or labelled patches")
    train.add_argument("--out", required=True, type=Path, metavar="FILE", help="the model file, such as lab.wsimodel")
    _add_training_options(train)

    evaluate = add("evaluate", "measure a model against annotated slides, pairs or patches")
    evaluate.add_argument("--out", type=Path, default=Path("evaluation"), metavar="DIR", help="(evaluation)")
    _add_options(evaluate, "cross-validation", settings.FoldSettings)
    _add_training_options(evaluate)
    return root


def _add_training_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a slide, or a folder of labelled data")
    labels = _add_options(command, "reading labels", settings.LabelSettings, without=["classes"])
    class_help = f"{settings.HELPS['classes']}; repeatable"
    labels.add_argument(
        "--class",
        dest="classes",
        type=_class_meaning,
        action="append",
        default=[],
        metavar="NAME=MEANING",
        help=class_help,
    )
    _add_options(
        command, "training; the defaults below are those of --model", settings.ModelChoice, settings.TrainingSettings
    )
    _add_options(command, "a network model (by default only its head, in seconds)", settings.NetworkSettings)
    _add_options(command, "a texture model", settings.TextureSettings, without=["seed"])
    _add_options(command, "a model of calculi (--model calculi)", settings.CalculusSettings, without=["seed"])
    _add_options(command, "the cluster", settings.ClusterSettings)


def _add_options(
    command: argparse.ArgumentParser, title: str, *groups: type[settings.Settings], without: Collection[str] = ()
) -> Any:
    """Add a section with an option for each setting, and return it. An option that is not given is None or False."""
    section = command.add_argument_group(title)
    for group in groups:
        for name, field in group.model_fields.items():
            if name in without:
                continue
            kinds, extra = get_args(field.annotation) or (field.annotation,), field.json_schema_extra
            details: dict[str, Any]
            if bool in kinds:
                details = {
                    "action": argparse.BooleanOptionalAction if group in settings.MODEL_SETTINGS else "store_true"
                }
            elif get_origin(field.annotation) is Literal:
                details = {"type": type(kinds[0]), "choices": kinds}
            else:
                assert isinstance(extra, dict)
                details = {"type": str if Any in kinds else kinds[0], "metavar": extra["metavar"]}
            section.add_argument(f"--{name.replace('_', '-')}", help=settings.help_of(group, name), **details)
    return section


def _class_meaning(text: str) -> tuple[str, str]:
    name, _, meaning = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"write NAME=MEANING, as in '{text}=cancer'")
    return name, meaning
