"""The commands: each calls the library and prints. They import what they need, so that --help is quick."""

import contextlib
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wsi_engine
from wsi_engine.cli.arguments import REPEATED, parser
from wsi_engine.common.errors import WsiEngineError
from wsi_engine.engine.launch import warmed_up
from wsi_engine.settings import TumorRule

if TYPE_CHECKING:
    from wsi_engine.api.results import Results


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    _set_up_process()
    options = vars(parser().parse_args(arguments))
    command = options.pop("command")
    options |= {name: dict(options[name]) for name in REPEATED if name in options}
    try:
        with warmed_up() if _needs_local_cluster(command, options) else contextlib.nullcontext():
            return COMMANDS[command](**options)
    except (WsiEngineError, OSError) as error:
        print(f"wsi-engine: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("wsi-engine: interrupted.", file=sys.stderr)
        return 130


def _set_up_process() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers have the cores
    gc.set_threshold(100_000)  # or the collector would walk a large study's records again and again
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # some code pages have no ² or µ
    log = logging.getLogger("wsi_engine")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


def _needs_local_cluster(command: str, options: dict[str, Any]) -> bool:
    has_work = command != "report" or any(options[name] is not None for name in (*TumorRule.model_fields, "model"))
    return has_work and "workers" in options and not (options.get("scheduler") or options.get("percentages"))


def _run(**options: Any) -> int:
    return _print_results(wsi_engine.run(progress=True, **options))


def _report(**options: Any) -> int:
    return _print_results(wsi_engine.report(progress=True, **options))


def _resolve(**options: Any) -> int:
    return _print_results(wsi_engine.resolve(**options))


def _methods(out: str) -> int:
    print(wsi_engine.methods(out))
    return 0


def _view(folder: str, port: int) -> int:
    from wsi_engine.viewer.server import viewer_server

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the tables are finished then too
    with viewer_server(folder, port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"Open {server.address} in a browser. Ctrl-C stops the viewer.", flush=True)
        server.serve_forever()
    return 0


def _demo(out: Path, workers: int | None) -> int:
    from wsi_engine.cli.demo import demo

    print(f"Writing generated slides to {out}, and training on one of them.")
    return _print_results(demo(out, workers))


def _print_results(results: "Results") -> int:
    from wsi_engine.study.membership import with_folder

    for case in results.cases:
        print(f"{case.case}: {with_folder(case.in_words(), results.folder)}")
    print(f"Results are in {results.folder}: open index.html, or cases.csv.")
    return int(bool(results.failed))


def _inspect(target: str) -> int:
    from wsi_engine.cli.inspection import inspect

    for name, value in inspect(target).items():
        print(f"{name}: {value}")
    return 0


def _train(out: Path, **options: Any) -> int:
    stored = wsi_engine.train(out=out, **options)
    figures = dict(stored.provenance.figures)
    print(f"Trained the {stored.model.kind} model on {figures.pop('images'):.0f} images or slides.")
    _print_figures(figures)
    option = "--calculi" if stored.model.kind == "calculi" else "--model"
    print(f"Run with {option} {out}. `wsi-engine evaluate` measures it on other data.")
    return 0


def _import(out: Path, **options: Any) -> int:
    model = wsi_engine.import_model(out=out, **options).model
    meanings = zip(model.settings.class_names, model.settings.meanings, strict=True)
    print(f"Imported a network for {model.settings.task}: {'; '.join(f'{name} is {is_}' for name, is_ in meanings)}.")
    print(f"Run with --model {out}. `wsi-engine evaluate` measures it against your annotations.")
    return 0


def _evaluate(out: Path, **options: Any) -> int:
    from wsi_engine.study.agreement import Agreement
    from wsi_engine.training.evaluation import Evaluation

    evaluation = wsi_engine.evaluate(out=out, **options)
    if isinstance(evaluation, Evaluation) and evaluation.figures:
        print(f"{'':20}{'images':>7}{'mean ± SD':>15}{'pooled':>9}")
        for name, row in evaluation.figures.items():
            spread = f" ± {row.sd:4.1f}" if row.images > 1 else ""
            print(f"{name.replace('_', ' '):20}{row.images:7}{row.mean:8.1f}{spread:7}{row.pooled:9.1f}")
    _print_figures(evaluation.overall)
    if isinstance(evaluation, Agreement):
        if left_out := evaluation.left_out:
            print(f"Warning: the study has no percentage for {len(left_out)} of the cases, such as {left_out[0]}.")
    elif seen := evaluation.seen_in_training:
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


COMMANDS: dict[str, Callable[..., int]] = {
    command.__name__.lstrip("_"): command
    for command in (_run, _report, _resolve, _methods, _view, _demo, _inspect, _train, _import, _evaluate)
}
