"""One slide on a cluster. `measure_slide` names the stages in order."""

import math
import uuid
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from dask.task_spec import TaskRef
from distributed import Client, Future

from wsi_engine.common.errors import InputError, LostFileError, SlideError
from wsi_engine.engine.checkpoints import WorkFolder
from wsi_engine.engine.cluster import Broadcast, wait_for
from wsi_engine.engine.gpu import on_gpus
from wsi_engine.engine.graph import TaskGraph
from wsi_engine.engine.plan import SlidePlan
from wsi_engine.engine.progress import RunProgress
from wsi_engine.imaging.quality import Quality
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.results.records import Measures, SlideRecord
from wsi_engine.results.store import SlideStore
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.stages.flags import flag_slide
from wsi_engine.stages.restore import restore_maps
from wsi_engine.stages.survey import Survey, join_overviews, open_slide, overview_block, scanned_blocks
from wsi_engine.stages.workspace import Workspace, lay_out
from wsi_engine.study.identity import content_or_none
from wsi_engine.study.method import Models
from wsi_engine.study.requests import SlideRequest

SURVEY_PRIORITY = 1  # ahead of other slides' tiles, so that this slide's are ready in time
FLAW_AREAS = {"excluded_mm2": Quality.MARK, "blurred_mm2": Quality.BLUR, "fat_mm2": Quality.FAT}


class SlideRun(NamedTuple):
    """One attempt at one slide."""

    client: Client
    request: SlideRequest
    folder: WorkFolder
    priority: int
    progress: RunProgress
    poll: Callable[[], None]  # raises once the run is stopping
    earlier: SlideRecord | None  # a result with the same probabilities, or with the same descriptors
    results: Path  # the folder that holds it

    @property
    def files(self) -> CheckedFolder:
        return CheckedFolder(self.folder.path, {})

    def compute(self, plan: SlidePlan, last: TaskRef) -> Measures:
        def show(share: float) -> None:
            self.poll()
            self.progress.advance(self.request.member.key, share)

        self.progress.plan(self.request.member.key, plan.tile_count)
        return plan.graph.compute(self.client, last, priority=self.priority, on_progress=show).value


class SharedModels:
    """The models of a run, each sent to the cluster once."""

    def __init__(self, client: Client, stored: Models, device: str = "cpu", *, is_local: bool = False) -> None:
        self.stored, self.device, tissue = stored, device, stored.tissue.model
        if device == "cuda":
            tissue, self._gpus = on_gpus(client, tissue, is_local=is_local)
        self.tissue, self.calculi = Broadcast(client, tissue), Broadcast(client, stored.calculi.model)


def measure_slide(models: SharedModels, run: SlideRun) -> SlideRecord:
    """Take a slide through every stage, or only through those after the stored probabilities or descriptors."""
    if run.earlier and (record := _relabel_if_intact(run, models)):
        return record
    settings, layout = run.request.settings, models.stored.tissue.model.layout
    survey = survey_slide(
        run.client, run.request.member.path, layout.mpp, settings.mpp, folder=run.folder, poll=run.poll
    )
    geometry = lay_out(survey, layout, settings.tile_size)
    workspace = Workspace(run.files, geometry, survey.tissue, layout, keeps_features=settings.keep_descriptors)
    plan = SlidePlan(TaskGraph(run.folder), workspace, settings)
    surveyed = plan.graph.constant(survey)

    features = plan.extract_features(surveyed, models.tissue.future)
    probabilities = plan.predict(models.tissue.future, features)
    calculi = plan.find_calculi(survey, surveyed, models.calculi.future, probabilities)
    labels = plan.label(features, probabilities, calculi)
    store = plan.complete_store(calculi.all)
    outlines = plan.outline(labels, store, with_lumina=settings.export_lumina)
    measures = plan.measure(outlines, slide=survey.slide.version, labels=labels, found=calculi.all, store=store)

    return _measured_record(run, survey, run.compute(plan, measures), models)


def survey_slide(
    client: Client,
    path: Path,
    model_mpp: float,
    fallback_mpp: float | None,
    *,
    folder: WorkFolder | None = None,
    poll: Callable[[], None] = lambda: None,
) -> Survey:
    """Survey a slide on the workers, with checkpoints if it has a `folder`."""

    def submit(stage: Callable[..., Any], *arguments: object, part: str = "") -> Future:
        task = (folder.run, stage.__name__ + part, stage) if folder else (stage,)
        return client.submit(*task, *arguments, key=(stage.__name__, uuid.uuid4().hex), priority=SURVEY_PRIORITY)

    def result(future: Future) -> Any:
        return wait_for(future, poll).value if folder else wait_for(future, poll)

    slide = result(submit(open_slide, path, model_mpp, fallback_mpp))
    overviews = [submit(overview_block, slide, box, part=f"-{box.left}-{box.top}") for box in scanned_blocks(slide)]
    return result(submit(join_overviews, slide, overviews))


def relabel_slide(run: SlideRun) -> SlideRecord:
    """Apply another rule to a slide's stored probabilities."""
    if record := run.earlier and _relabel_if_intact(run, None):
        return record
    raise InputError(f"The stored maps of {run.request.record.source} are gone or damaged. Run that slide again.")


def _relabel_if_intact(run: SlideRun, models: SharedModels | None) -> SlideRecord | None:
    earlier, asked = run.earlier, run.request.record
    assert earlier and earlier.measures
    is_new_head = earlier.classified != asked.classified
    try:
        published = SlideStore.open(run.results / earlier.zarr)
        restored = run.folder.run("restore_maps", restore_maps, run.files, published, is_new_head)
    except LostFileError:
        return None
    geometry, tissue, calculi = restored.value
    workspace = Workspace(run.files, geometry, tissue)
    if is_new_head:
        assert models
        layout = models.stored.tissue.model.layout
        geometry = geometry._replace(has_patterns=layout.has_patterns)
        workspace = Workspace(run.files, geometry, tissue, layout, keeps_features=True)
    plan = SlidePlan(TaskGraph(run.folder), workspace, run.request.settings)
    found, slide = plan.graph.constant(calculi), SlideVersion.if_still(earlier.path, earlier.fingerprint)
    maps = plan.graph.constant(restored._replace(value=None))

    labels = plan.rescore(maps, models.tissue.future, found) if models and is_new_head else plan.relabel(maps, found)
    store = plan.complete_store([found])
    outlines = plan.outline(labels, store, with_lumina=run.request.settings.export_lumina)
    measures = run.compute(plan, plan.measure(outlines, slide=slide, labels=labels, found=[found], store=store))

    if not is_new_head and not all(map(math.isclose, earlier.measures.beyond_the_rule, measures.beyond_the_rule)):
        run.folder.forget()  # a store of format 1 has no checksums, and shows a lost chunk only here
        return None
    measures = measures.model_copy(update=earlier.measures.model_dump(include={*FLAW_AREAS, "counts_fat"}))
    changed = asked.model_dump(include={"model", "classified", "settings", "settings_used", "export_lumina"})
    return earlier.model_copy(update=changed | {"measures": measures})


def _measured_record(run: SlideRun, survey: Survey, measures: Measures, models: SharedModels) -> SlideRecord:
    record, slide, sighting = run.request.record.model_copy(), survey.slide, run.request.sighting
    if sighting and content_or_none(sighting.slide) != run.request.member.content:
        raise SlideError(f"{sighting.slide.path} has changed since the run began. Run again once it is copied.")
    record.measures = measures.model_copy(update={name: survey.flaw_mm2(kind) for name, kind in FLAW_AREAS.items()})
    record.status, record.fingerprint, record.slide_mpp = "ok", slide.fingerprint, slide.frame.slide_mpp
    record.device, record.date = models.device, date.today().isoformat()
    flag_slide(record, survey, models.stored.tissue, record.given_mpp)
    return record
