"""The arguments of each command. The options come from `settings`."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from wsi_engine import __version__, settings

REPEATED = {"classes": "--class", "columns": "--column"}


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
    _add_options(
        run,
        "measuring; by default as the study was last measured",
        settings.ModelChoice,
        settings.CalculusChoice,
        settings.RunSettings,
    )
    _add_options(run, "the study", settings.StudySettings)
    _add_options(run, "the cluster", settings.ClusterSettings, settings.DeviceChoice)

    report = add("report", "the tables and reports again, from stored results; may change the rule or the cases")
    report.add_argument("out", metavar="DIR", help="the results folder")
    _add_options(report, "the method, which stays as it was unless given", settings.TumorRule, settings.HeadChoice)
    _add_options(report, "the study", settings.StudySettings)
    _add_options(
        report, "corrections", settings.ReviewSettings, settings.LabelSettings, only=["corrections", "classes", "frame"]
    )
    _add_options(report, "the cluster", settings.ClusterSettings)

    resolve = add("resolve", "say what became of a case's vanished slides, or whose its unknown ones are")
    resolve.add_argument("out", metavar="DIR", help="the results folder")
    resolve.add_argument("case", metavar="CASE")
    resolve.add_argument("answer", choices=get_args(settings.Answer))
    resolve.add_argument(
        "--slide", dest="slides", action="append", default=[], metavar="NAME", help="only this absent slide; repeatable"
    )
    resolve.add_argument("--name", metavar="CASE", help="of the other patient's case")
    _add_options(resolve, "the study", settings.StudySettings, only=["scratch"])

    methods = add("methods", "the methods paragraph for a paper, from what a study has stored")
    methods.add_argument("out", metavar="DIR", help="the results folder")

    view = add("view", "look at the results in a browser, and correct them")
    view.add_argument("folder", metavar="DIR", help="the results folder")
    view.add_argument("--port", type=int, default=0, help="on loopback (a free one)")

    demo = add("demo", "the whole workflow on generated slides")
    demo.add_argument("--out", type=Path, default=Path("wsi-engine-demo"), metavar="DIR", help="(wsi-engine-demo)")
    _add_options(demo, "the cluster", settings.ClusterSettings, only=["workers"])

    inspect = add("inspect", "what a slide, a folder of slides, a model or a results folder holds")
    inspect.add_argument("target", metavar="PATH")

    train = add("train", "fit a model to annotated slides, image and mask pairs, or labelled patches")
    train.add_argument("--out", required=True, type=Path, metavar="FILE", help="the model file, such as lab.wsimodel")
    _add_training_options(train)

    evaluate = add("evaluate", "measure a model against annotated slides, pairs or patches, or compare two")
    evaluate.add_argument("--out", type=Path, default=Path("evaluation"), metavar="DIR", help="(evaluation)")
    evaluate.add_argument("--percentages", metavar="TABLE", help="pathologists' figures by case; INPUT is then results")
    evaluate.set_defaults(against=None)
    _add_options(evaluate, "cross-validation", settings.FoldSettings)
    _add_training_options(evaluate)

    taking = add("import", "somebody else's patch classifier or segmentation network, as a model file")
    taking.add_argument("source", metavar="MODEL", help="ONNX or TorchScript, its folder, or a name in WSInfer's zoo")
    taking.add_argument("--out", required=True, type=Path, metavar="FILE", help="the model file to write")
    _add_options(taking, "its description", settings.ImportSettings, settings.LabelSettings, only=["config", "classes"])
    return root


def _add_training_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a slide, or a folder of labelled data")
    _add_options(command, "reading labels", settings.LabelSettings)
    _add_options(
        command, "training; the defaults below are those of --model", settings.ModelChoice, settings.TrainingSettings
    )
    _add_options(command, "a network model (by default only its head, in seconds)", settings.NetworkSettings)
    for title, group in (("a texture model", settings.TextureSettings), ("--model calculi", settings.CalculusSettings)):
        _add_options(command, title, group, only=group.model_fields.keys() - {"seed"})
    _add_options(command, "the cluster", settings.ClusterSettings)


def _add_options(
    command: argparse.ArgumentParser, title: str, *groups: type[settings.Settings], only: Collection[str] | None = None
) -> None:
    """Add a section with an option for each setting. One that is not given is None or False."""
    section = command.add_argument_group(title)
    for group in groups:
        for name, field in group.model_fields.items():
            option = REPEATED.get(name, f"--{name.replace('_', '-')}")
            if only is None or name in only:
                help_text = settings.help_of(group, name) + "; repeatable" * (name in REPEATED)
                section.add_argument(option, dest=name, help=help_text, **_reading(name, field, group))


def _reading(name: str, field: FieldInfo, group: type[settings.Settings]) -> dict[str, Any]:
    """Return how argparse is to read a setting."""
    kinds = get_args(field.annotation) or (field.annotation,)
    if name == "model":
        return {"action": _Model, "metavar": "NAME_OR_FILE"}
    if name in REPEATED:
        return {"type": _name_and_meaning, "action": "append", "default": [], "metavar": "NAME=MEANING"}
    if bool in kinds:
        is_remembered = group in (*settings.MODEL_SETTINGS, settings.RunSettings)  # so there must be a way to undo it
        return {"action": argparse.BooleanOptionalAction if is_remembered else "store_true"}
    if get_origin(field.annotation) is Literal:
        return {"type": type(kinds[0]), "choices": kinds}
    assert isinstance(field.json_schema_extra, dict)
    return {"type": str if Any in kinds else kinds[0], "metavar": field.json_schema_extra["metavar"]}


class _Model(argparse.Action):
    """`evaluate` compares a second model with the first. Any other repetition is an error."""

    def __call__(self, command: Any, options: argparse.Namespace, value: Any, *_: Any) -> None:
        free = [name for name in ("model", "against") if getattr(options, name, "") is None]
        if not free:
            command.error("--model is given too often")
        setattr(options, free[0], value)


def _name_and_meaning(text: str) -> tuple[str, str]:
    name, _, meaning = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"write NAME=MEANING, not '{text}'")
    return name, meaning
