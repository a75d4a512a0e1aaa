"""`run` and `report`: from folders of slides, or from stored results, to tables and pages."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from distributed import Client

from wsi_engine.api.results import Results
from wsi_engine.common.docstrings import with_parameters
from wsi_engine.common.errors import InputError
from wsi_engine.common.validation import picked
from wsi_engine.engine.cluster import LazyCluster
from wsi_engine.engine.cohort import Cohort
from wsi_engine.engine.gpu import require_float_network
from wsi_engine.engine.progress import RunProgress
from wsi_engine.engine.slide import SharedModels, measure_slide, relabel_slide
from wsi_engine.models.base import WORKER_MB
from wsi_engine.models.file import ModelLike
from wsi_engine.reports.cases import write_outputs
from wsi_engine.results.records import SlideRecord
from wsi_engine.settings import HELPS, DeviceChoice, LabelSettings, RunSettings, StudySettings, TumorRule
from wsi_engine.slides.find import find_slides
from wsi_engine.study.corrections import Corrections
from wsi_engine.study.enrollment import change_method, enroll, regroup
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.method import Models, choose_models


@with_parameters(HELPS)
def run(
    inputs: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    model: ModelLike | None = None,
    calculi: ModelLike | None = None,
    mpp: float | None = None,
    cancer_threshold: float | None = None,
    merge_distance_um: float | None = None,
    smallest_focus_mm2: float | None = None,
    tile_size: int | None = None,
    export_lumina: bool | None = None,
    keep_descriptors: bool | None = None,
    manifest: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    case_pattern: str | None = None,
    folders_are_cases: bool = False,
    shrinkage: float | None = None,
    scratch: str | Path | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    progress: bool = False,
) -> Results:
    """Measure slides, and write their maps, outlines, tables and pages.

    A slide that fails does not stop the others, and one that is already measured alike is skipped.
    A model or setting that is not given is the one that `out` was last measured with.

    Parameters
    ----------
    inputs : path or iterable of paths
        Slides, or folders of them. Slides that share a folder are one case.
    out : path
        The results folder, or ``s3://BUCKET/PREFIX``.
    model : str, path or model, optional
        ``network`` (the default), ``fast``, ``texture``, a model file, or what `load_model` or `train` returned.
    client : distributed.Client, optional
        The cluster to work on. By default a local one is started.
    progress : bool, optional
        Show the cases and a progress bar.

    Returns
    -------
    Results
        All that `out` then holds, earlier runs included. ``failed`` has the slides that failed in this one.

    Raises
    ------
    WsiEngineError
        If the run cannot start or go on. The message names the cause and the remedy.
    """
    settings, grouping = picked(RunSettings, locals()), picked(StudySettings, locals())
    failures: dict[str, SlideRecord] = {}
    folder, device = ResultsFolder(out, grouping.scratch), picked(DeviceChoice, locals()).device
    models = choose_models(folder.path, folder.ledger().method, model, calculi)
    if device == "cuda":
        require_float_network(models.tissue.model)

    with LazyCluster(client, workers=workers, scheduler=scheduler, worker_mb=_memory(models)) as cluster:
        slides = find_slides(inputs, cluster.read_headers)
        enrolled = enroll(folder, slides, models, settings, grouping)
        with RunProgress(enrolled.requests, visible=progress) as bar, _writing_outputs_on_error(folder):
            bar.show_cases(enrolled)
            if enrolled.requests:
                if enrolled.changes_figures:  # a run that is killed must not leave the old ones
                    write_outputs(folder)
                client = cluster.seeing([each.member.path for each in enrolled.requests if each.sighting], folder.work)
                measure = partial(measure_slide, SharedModels(client, models, device, is_local=cluster.is_local))
                failures = Cohort(client, folder, bar, measure).run(enrolled.requests)
    return Results(write_outputs(folder), failures, enrolled.concerned)


@with_parameters(HELPS)
def report(
    out: str | Path,
    *,
    model: ModelLike | None = None,
    cancer_threshold: float | None = None,
    merge_distance_um: float | None = None,
    smallest_focus_mm2: float | None = None,
    corrections: str | Path | None = None,
    classes: Mapping[str, str] | None = None,
    frame: str | None = None,
    manifest: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    case_pattern: str | None = None,
    folders_are_cases: bool = False,
    shrinkage: float | None = None,
    scratch: str | Path | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Results:
    """Write the tables and pages again from stored results: regrouped, corrected, or under another tumor rule.

    Without `model` no slide is classified again, and a setting that is not given stays as it was.

    Parameters
    ----------
    out : path
        The results folder, or ``s3://BUCKET/PREFIX``.
    model : str, path or model, optional
        Measure the study's slides again with it. Where their descriptors were kept and fit it, none is read.
    client : distributed.Client, optional
        The cluster for applying another rule. By default a local one is started.
    progress : bool, optional
        Show a progress bar.

    Returns
    -------
    Results
        All that `out` then holds.
    """
    rule, grouping = picked(TumorRule, locals()), picked(StudySettings, locals())
    labels, folder = picked(LabelSettings, locals()), ResultsFolder(out, grouping.scratch).require_study()
    failures: dict[str, SlideRecord] = {}
    models = choose_models(folder.path, folder.ledger().method, model, None) if model else None

    with _writing_outputs_on_error(folder):
        with folder.editing() as ledger:
            regroup(ledger, grouping)
            if corrections:
                Corrections(folder, ledger, labels).take(Path(corrections))
            requests = change_method(folder, ledger, rule, models)
        if requests:
            write_outputs(folder)  # they then say which cases still have the old rule
            with (
                RunProgress(requests, visible=progress) as bar,
                LazyCluster(client, workers=workers, scheduler=scheduler, worker_mb=_memory(models)) as cluster,
            ):
                client = cluster.seeing([], folder.work)
                relabel = partial(measure_slide, SharedModels(client, models)) if models else relabel_slide
                failures = Cohort(client, folder, bar, relabel).run(requests)
    return Results(write_outputs(folder, every_page=True), failures)


def _memory(models: Models | None) -> int:
    return models.tissue.model.layout.memory_mb if models else WORKER_MB


@contextmanager
def _writing_outputs_on_error(folder: ResultsFolder) -> Iterator[None]:
    """Write the tables and pages if the block fails, so that they never show replaced results."""
    try:
        yield
    except BaseException:
        with suppress(OSError, InputError):
            write_outputs(folder)
        raise
