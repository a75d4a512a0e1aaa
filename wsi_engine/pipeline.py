"""`run` and `report`: from folders of slides, or from stored results, to tables and pages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from distributed import Client

from wsi_engine.api.results import Results
from wsi_engine.common.docstrings import with_parameters
from wsi_engine.common.errors import InputError
from wsi_engine.common.validation import picked
from wsi_engine.engine.cluster import check_workers, connect
from wsi_engine.engine.cohort import Cohort
from wsi_engine.engine.progress import RunProgress
from wsi_engine.engine.slide import SharedModels, measure_slide, relabel_slide
from wsi_engine.models.file import ModelLike, load_calculus_model, load_tissue_model
from wsi_engine.reports.cases import write_outputs
from wsi_engine.settings import HELPS, RunSettings, StudySettings, TumorRule
from wsi_engine.slides.find import find_slides
from wsi_engine.study.cases import still_current
from wsi_engine.study.enrollment import enroll, regroup
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.requests import Models, SlideRequest, request_measuring, request_rule
from wsi_engine.study.reviews import take_corrections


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
    export_lumina: bool = False,
    keep_descriptors: bool = False,
    manifest: str | Path | None = None,
    case_pattern: str | None = None,
    folders_are_cases: bool = False,
    shrinkage: float | None = None,
    scratch: str | Path | None = None,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Results:
    """Measure slides, and write their maps, outlines, tables and pages.

    A slide that fails does not stop the others, and one that is already measured alike is skipped.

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
    slides = find_slides(inputs)
    models = Models(load_tissue_model(model), load_calculus_model(calculi))
    folder = ResultsFolder(out, grouping.scratch)
    enrolled = enroll(folder, slides, grouping)
    requests = folder.announce([request_measuring(slide, settings, models) for slide in enrolled.wanted])
    changed = None if enrolled.is_regrouped else enrolled.sources

    with RunProgress(requests, visible=progress) as bar, _writing_outputs_on_error(folder, changed):
        bar.show_cases(enrolled, finished=len(enrolled.wanted) - len(requests))
        if requests:
            with _checked_cluster(folder, requests, client, workers, scheduler) as cluster:
                Cohort(cluster, folder, bar, partial(measure_slide, SharedModels(cluster, models))).run(requests)
    return Results(write_outputs(folder, changed), enrolled.sources)


@with_parameters(HELPS)
def report(
    out: str | Path,
    *,
    cancer_threshold: float | None = None,
    merge_distance_um: float | None = None,
    smallest_focus_mm2: float | None = None,
    corrections: str | Path | None = None,
    manifest: str | Path | None = None,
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

    No slide is classified again, and a setting that is not given stays as it was.

    Parameters
    ----------
    out : path
        The results folder, or ``s3://BUCKET/PREFIX``.
    client : distributed.Client, optional
        The cluster for applying another rule. By default a local one is started.
    progress : bool, optional
        Show a progress bar.

    Returns
    -------
    Results
        All that `out` then holds.
    """
    changes, grouping = picked(TumorRule, locals()).model_dump(exclude_unset=True), picked(StudySettings, locals())
    folder = ResultsFolder(out, grouping.scratch)
    if not (records := folder.records()):
        raise InputError(f"{out} holds no results. Name the folder that a run was given as --out.")
    regroup(folder, records, grouping)
    if corrections:
        take_corrections(folder, Path(corrections))
    measured = [record for record in still_current(records) if record.measures and changes]
    requests = folder.announce([request_rule(record, changes) for record in measured])

    if requests:
        with (
            RunProgress(requests, visible=progress) as bar,
            _writing_outputs_on_error(folder, None),
            _checked_cluster(folder, requests, client, workers, scheduler) as cluster,
        ):
            Cohort(cluster, folder, bar, relabel_slide).run(requests)
    return Results(write_outputs(folder))


@contextmanager
def _checked_cluster(
    folder: ResultsFolder,
    requests: Sequence[SlideRequest],
    client: Client | None,
    workers: int | None,
    scheduler: str | None,
) -> Iterator[Client]:
    with connect(client, workers=workers, scheduler=scheduler) as cluster:
        if client or scheduler:
            check_workers(cluster, [request.record.file.path for request in requests], folder.work)
        yield cluster


@contextmanager
def _writing_outputs_on_error(folder: ResultsFolder, changed: set[str] | None) -> Iterator[None]:
    """Write the tables and pages if the block fails, so that they never show replaced results."""
    try:
        yield
    except BaseException:
        with suppress(OSError, InputError):
            write_outputs(folder, changed)
        raise
