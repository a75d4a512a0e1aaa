"""The command line: arguments and printing only. Each command imports what it needs, so --help is quick."""

import argparse
import contextlib
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wsi_engine
from wsi_engine.common.errors import WsiEngineError
from wsi_engine.engine.launch import warm_up

if TYPE_CHECKING:
    from wsi_engine.study.folder import Results


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers have the cores
    if "workers" in options and not options.get("scheduler") and (command is not _report or _changes_rule(options)):
        warm_up()
    log = logging.getLogger("wsi_engine")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    try:
        return command(**options)
    except (WsiEngineError, OSError) as error:
        print(f"wsi-engine: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("wsi-engine: interrupted.", file=sys.stderr)
        return 130


def _changes_rule(options: dict[str, Any]) -> bool:
    return any(options[name] is not None for name in ("cancer_threshold", "merge_distance_um", "smallest_focus_mm2"))


def _run(**options: Any) -> int:
    return _print_results(wsi_engine.run(progress=True, **options))


def _report(**options: Any) -> int:
    from wsi_engine.pipeline import report

    return _print_results(report(progress=True, **options))


def _view(folder: str, port: int) -> int:
    from wsi_engine.viewer.server import LOOPBACK, viewer_server

    with viewer_server(folder, port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"Open http://{LOOPBACK}:{server.server_port}/ in a browser. Ctrl-C stops the viewer.", flush=True)
        server.serve_forever()
    return 0


def _demo(out: Path, workers: int | None) -> int:
    from wsi_engine.cli.demo import demo

    print(f"Writing generated slides to {out}, and training on one of them.")
    return _print_results(demo(out, workers))


def _print_results(results: "Results") -> int:
    for case in results.cases:
        print(f"{case.case}: {case.in_words()}")
    print(f"Results are in {results.folder}: open index.html, or cases.csv.")
    return int(bool(results.failed))


def _inspect(target: str) -> int:
    from wsi_engine.cli.inspection import inspect

    for name, value in inspect(target).items():
        print(f"{name}: {value}")
    return 0


def _train(out: Path, classes: list[tuple[str, str]], **options: Any) -> int:
    stored = wsi_engine.train(out=out, classes=dict(classes), **options)
    print(f"Trained a {stored.model.kind} model on {len(stored.provenance.training_data)} images or slides.")
    _print_figures(stored.provenance.figures)
    option = "--calculi" if stored.model.kind == "calculi" else "--model"
    print(f"Run with {option} {out}. `wsi-engine evaluate` measures it on other data.")
    return 0


def _evaluate(out: Path, classes: list[tuple[str, str]], **options: Any) -> int:
    from wsi_engine.training.evaluate import Evaluation

    evaluation = wsi_engine.evaluate(out=out, classes=dict(classes), **options)
    if isinstance(evaluation, Evaluation) and evaluation.figures:
        print(f"{'':20}{'images':>7}{'mean ± SD':>15}{'pooled':>9}")
        for name, row in evaluation.figures.items():
            print(f"{name.replace('_', ' '):20}{row.images:7}{row.mean:8.1f} ± {row.sd:4.1f}{row.pooled:9.1f}")
    _print_figures(evaluation.overall)
    if seen := evaluation.seen_in_training:
        effect = (
            "These figures overstate its accuracy"
            if isinstance(evaluation, Evaluation)
            else "It was not scored on them"
        )
        print(f"Warning: {len(seen)} images were in the model's training set, such as {seen[0]}. {effect}.")
    print(f"The details are in {out / 'evaluation.html'}.")
    return 0


def _print_figures(figures: dict[str, float]) -> None:
    for name, value in figures.items():
        print(f"{name.replace('_', ' ')}: {round(value, 4):g}")


def _class_meaning(text: str) -> tuple[str, str]:
    name, _, meaning = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"write NAME=MEANING, as in '{text}=cancer'")
    return name, meaning


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="wsi-engine",
        description="Tissue maps, QuPath overlays and tumor percentages from prostatectomy slides.",
    )
    parser.add_argument("--version", action="version", version=f"wsi-engine {wsi_engine.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(command: Callable[..., int], summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(command.__name__.lstrip("_"), help=summary, description=summary)
        added.set_defaults(command=command)
        return added

    run = add(_run, "measure slides; those that share a folder are one case")
    run.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a slide, or a folder of slides or cases")
    run.add_argument("--out", required=True, metavar="DIR", help="the results folder, or s3://BUCKET/PREFIX")
    _add_shared_options(run)
    _add_report_options(run)
    run.add_argument("--tile-size", type=int, metavar="PIXELS", help="side of a tile and a zarr chunk (1200)")
    run.add_argument("--calculi", metavar="FILE", help="a model of calculi, in place of the bundled one")
    run.add_argument("--export-lumina", action="store_true", help="add the lumina to the GeoJSON")
    run.add_argument("--keep-descriptors", action="store_true", help="leave the descriptor grids in the zarr store")

    report = add(_report, "the tables and reports again, from stored results; may change the rule or the cases")
    report.add_argument("out", metavar="DIR", help="the results folder")
    report.add_argument("--corrections", type=Path, metavar="DIR", help="Tumor and Tissue outlines corrected in QuPath")
    _add_report_options(report)
    _add_cluster_options(report)

    view = add(_view, "the slides and their overlays in a browser")
    view.add_argument("folder", metavar="DIR", help="the results folder")
    view.add_argument("--port", type=int, default=0, help="on loopback (a free one)")

    demo = add(_demo, "the whole workflow on generated slides")
    demo.add_argument("--out", type=Path, default=Path("wsi-engine-demo"), metavar="DIR", help="(wsi-engine-demo)")
    demo.add_argument("--workers", type=int, metavar="N", help="local worker processes (one a core)")

    inspect = add(_inspect, "what a slide, a folder of slides, a model or a results folder holds")
    inspect.add_argument("target", metavar="PATH")

    train = add(_train, "fit a model to annotated slides, image and mask pairs, or labelled patches")
    train.add_argument("--out", required=True, type=Path, metavar="FILE", help="the model file, such as lab.wsimodel")
    _add_training_options(train)

    evaluate = add(_evaluate, "measure a model against annotated slides, pairs or patches")
    evaluate.add_argument("--out", type=Path, default=Path("evaluation"), metavar="DIR", help="(evaluation)")
    evaluate.add_argument("--folds", type=int, metavar="K", help="cross-validate training, keeping groups whole")
    _add_training_options(evaluate)
    return parser


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="NAME_OR_FILE", help="network (the default), fast, texture, or a model file")
    parser.add_argument(
        "--mpp", type=float, metavar="UM", help="µm a pixel, for files with no believable size of their own"
    )
    _add_cluster_options(parser)


def _add_cluster_options(parser: argparse.ArgumentParser) -> None:
    cluster = parser.add_mutually_exclusive_group()
    cluster.add_argument("--workers", type=int, metavar="N", help="local worker processes (one a core)")
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="join a running dask cluster")


def _add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cancer-threshold", type=float, metavar="P", help="epithelium is cancer above this (0.5)")
    parser.add_argument("--merge-distance-um", type=float, metavar="UM", help="closer glands are one focus (50)")
    parser.add_argument("--smallest-focus-mm2", type=float, metavar="MM2", help="smaller foci are not tumor (0.01)")
    parser.add_argument("--shrinkage", type=float, metavar="FACTOR", help="multiplies the tumor volume (1)")
    parser.add_argument("--scratch", type=Path, metavar="DIR", help="holds the drafts of results that go to S3")
    grouping = parser.add_mutually_exclusive_group()
    grouping.add_argument(
        "--manifest", type=Path, metavar="FILE", help="CSV or xlsx: slide, case, block, thickness, exclude"
    )
    grouping.add_argument("--case-pattern", metavar="REGEX", help="the part of a file name that names its case")
    grouping.add_argument(
        "--folders-are-cases", action="store_true", help="confirm it where the file names raise doubt"
    )


def _add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a slide, or a folder of labelled data")
    _add_shared_options(parser)
    labels = parser.add_argument_group("reading labels")
    labels.add_argument("--annotations", type=Path, metavar="PATH", help="their file or folder (beside the slides)")
    labels.add_argument(
        "--class",
        dest="classes",
        type=_class_meaning,
        action="append",
        default=[],
        metavar="NAME=MEANING",
        help="stroma, benign, cancer, epithelium, non-cancer, tumor-region, region, calculus or ignore; repeatable",
    )
    labels.add_argument("--frame", help="the annotations' origin: bounds (the default), glass, region-1, region-2, ...")
    labels.add_argument("--fill-stroma", action="store_true", help="unannotated tissue inside a Region is stroma")
    fitting = parser.add_argument_group("training (defaults are those of --model)")
    fitting.add_argument("--seed", type=int, help="the same seed gives the same model")
    network = parser.add_argument_group("training a network model (by default only its head, in seconds)")
    network.add_argument("--cancer-bias", type=float, metavar="LOGIT", help="above 0 calls more cancer, below 0 less")
    network.add_argument("--full", action="store_true", default=None, help="train all of it; needs the train extra")
    network.add_argument("--recipe", type=Path, metavar="FILE", help="train all of it as this TOML file says")
    calculi = parser.add_argument_group("training a model of calculi (--model calculi)")
    calculi.add_argument(
        "--features", choices=("paper", "shape", "all"), help="the paper's 70, shape and layers, or both"
    )
    calculi.add_argument("--tissue-model", metavar="NAME_OR_FILE", help="maps the glands that they lie in (network)")
    texture = parser.add_argument_group("training a texture model")
    texture.add_argument("--descriptor", type=int, metavar="1..10", help="a row of the paper's Table 2")
    texture.add_argument("--window", type=int, choices=(64, 128, 256), help="the window for benign against cancer")
    texture.add_argument("--lattice-step", type=int, choices=(1, 2, 4, 8, 16), help="classify every so many pixels")
    texture.add_argument("--interpolate", action=argparse.BooleanOptionalAction, help="interpolate descriptors")
    texture.add_argument("--stroma-windows", type=int, metavar="N", help="training windows of the SVM")
    texture.add_argument("--stain-jitter", type=float, metavar="SD", help="error allowed for in stain statistics")
    texture.add_argument("--trees", type=int, metavar="N", help="trees in the forest")
    texture.add_argument("--sample-share", type=float, metavar="0..1", help="share of points that train the forest")
