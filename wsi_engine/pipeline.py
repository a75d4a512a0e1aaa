"""A whole run, from folders of slides to tables."""

import hashlib
import json
import math
from collections.abc import Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from distributed import Client, KilledWorker

from wsi_engine import __version__
from wsi_engine.engine.cluster import connect, share
from wsi_engine.engine.graph import RunSettings, SharedModels, SlideGraph
from wsi_engine.engine.survey import survey_slide
from wsi_engine.errors import InputError, ModelError, SlideError, WsiEngineError
from wsi_engine.models.calculi import CalculusModel
from wsi_engine.models.file import StoredModel, TissueModel, load_calculus_model, load_tissue_model
from wsi_engine.progress import RunProgress
from wsi_engine.report.cases import write_reports
from wsi_engine.results.cases import assemble, still_current
from wsi_engine.results.folder import Results, ResultsFolder
from wsi_engine.results.grouping import Grouping
from wsi_engine.results.records import SlideRecord
from wsi_engine.settings import checked
from wsi_engine.slides.find import SlideFile, find_slides
from wsi_engine.slides.handles import SlideVersion

THREADS_PER_SLIDE = 16  # more slides run at once on a larger cluster
COARSE_SCAN = 1.5  # times the model's pixel size


def run(
    inputs: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    model: str | Path | None = None,
    calculi: str | Path | None = None,
    manifest: str | Path | None = None,
    case_pattern: str | None = None,
    folders_are_cases: bool = False,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    **settings: float | bool | None,
) -> Results:
    """Measure slides, and return all that `out` then holds. A slide that fails does not stop the others.

    `settings` are mpp, tile_size, merge_distance_um, smallest_focus_mm2, keep_descriptors and export_lumina.
    """
    options = checked(RunSettings, settings)
    slides = find_slides(map(Path, [inputs] if isinstance(inputs, str | Path) else inputs))
    models = load_tissue_model(model), load_calculus_model(calculi)
    folder = ResultsFolder(Path(out))
    given = Grouping.from_options(manifest, case_pattern, folders_are_cases)
    slides = folder.with_known_names(slides)
    folder.prepare(slides)
    records = {SlideFile(record.case, Path(record.source)): record for record in still_current(folder.records())}
    earlier = set(records)
    places, missing = (given or folder.grouping()).place(sorted(earlier.union(slides)))
    if given:
        folder.set_grouping(given)
    wanted = [slide for slide in slides if not places[slide].is_excluded]
    for slide in set(slides).difference(wanted, earlier):
        excluded = SlideRecord(case=slide.case, slide=slide.name, source=str(slide.path), status="excluded")
        folder.publish(excluded, folder.new_draft())
    requests = {slide: _request(slide, options, *(each.hash for each in models)) for slide in wanted}
    finished = {
        slide for slide, record in records.items() if record.request == requests.get(slide) and folder.holds(record)
    }
    requests = {slide: request for slide, request in requests.items() if slide not in finished}
    try:
        with RunProgress(list(requests), visible=progress) as bar:
            bar.show_cases([places[slide] for slide in slides], missing, len(finished))
            if requests:
                with connect(client, workers=workers, scheduler=scheduler) as cluster:
                    _SlideRunner(cluster, *models, options, folder, bar).run_all(requests)
    finally:
        folder.discard_drafts()
        results = folder.write_tables()
    sources = {str(slide.path) for slide in slides}
    write_reports(results, None if given else sources)
    failed = (
        slide for slide in results.slides if slide.status == "failed" and (slide.source in sources or not slide.source)
    )
    return results._replace(failed=tuple(failed))


def report(
    out: str | Path,
    *,
    manifest: str | Path | None = None,
    case_pattern: str | None = None,
    folders_are_cases: bool = False,
    corrections: str | Path | None = None,
) -> Results:
    """Make the tables and pages again from stored results, perhaps regrouped or corrected. No slide is read."""
    folder = ResultsFolder(Path(out))
    records = folder.records()
    if not records:
        raise InputError(f"{out} holds no results. Name the folder that a run was given as --out.")
    if given := Grouping.from_options(manifest, case_pattern, folders_are_cases):
        assemble(records, given)  # a grouping that does not fit must not replace one that does
        folder.set_grouping(given)
    if corrections:
        from wsi_engine.review import take_corrections

        take_corrections(folder, Path(corrections))
    results = folder.write_tables()
    write_reports(results)
    return results._replace(failed=tuple(slide for slide in results.slides if slide.status == "failed"))


def _request(slide: SlideFile, settings: RunSettings, *model_hashes: str) -> str:
    try:
        version = SlideVersion.of(slide.path)
    except SlideError:
        return ""  # the run will say why
    return _digest([__version__, str(version.path), *version[1:], settings.model_dump(), model_hashes])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class _SlideRunner:
    def __init__(
        self,
        client: Client,
        stored: StoredModel[TissueModel],
        calculi: StoredModel[CalculusModel],
        settings: RunSettings,
        folder: ResultsFolder,
        bar: RunProgress,
    ) -> None:
        self.client, self.stored, self.settings, self.folder, self.bar = client, stored, settings, folder, bar
        self.is_stopping = False
        self.models = SharedModels(share(client, stored.model), share(client, calculi.model), stored.model.layout)
        self.deciding = {**settings.rule.model_dump(), "calculi": calculi.hash}  # the settings that change a figure

    def run_all(self, requests: dict[SlideFile, str]) -> None:
        """Slides overlap, so that one slide's overview and stitching leave no worker idle."""
        pool = ThreadPoolExecutor(2 + sum(self.client.nthreads().values()) // THREADS_PER_SLIDE)
        try:
            list(pool.map(self._run_one, requests, requests.values()))
        except CancelledError as error:
            raise WsiEngineError(f"The cluster went away ({error}). Start it again, and repeat the run.") from error
        finally:
            self.is_stopping = True
            pool.shutdown(wait=False, cancel_futures=True)

    def _run_one(self, slide: SlideFile, request: str) -> None:
        record = SlideRecord(
            case=slide.case,
            slide=slide.name,
            source=str(slide.path),
            status="failed",
            model=self.stored.hash,
            model_kind=self.stored.model.kind,
            settings=_digest(self.deciding),
            settings_used=self.deciding,
            version=__version__,
            request=request,
        )
        draft = self.folder.new_draft()
        try:
            self._measure(slide, record, draft)
        except Exception as error:
            if self.is_stopping or isinstance(error, ModelError | CancelledError):
                raise  # it is no fault of this slide, whose earlier result must stay
            record.message = _explain(error, slide.path)
        self.bar.finish(slide, self.folder.publish(record, draft))

    def _measure(self, slide: SlideFile, record: SlideRecord, draft: Path) -> None:
        survey = survey_slide(self.client, slide.path, self.models.layout.mpp, self.settings.mpp)
        self.bar.plan(slide, survey.tiles(self.settings.tile))
        graph = SlideGraph(survey, self.models, self.settings, draft)
        record.measures = graph.compute(self.client, partial(self.bar.advance, slide))
        record.status, record.fingerprint = "ok", survey.slide.fingerprint
        record.slide_mpp = survey.slide.frame.slide_mpp
        mpp, given = max(record.slide_mpp), self.settings.mpp
        if not len(survey.tissue):
            record.flag("no-tissue", "No tissue was found.")
        if mpp > COARSE_SCAN * self.models.layout.mpp:
            record.flag("coarse-scan", f"At {mpp:.3g} µm a pixel, the scan is coarser than the model was trained for.")
        if given and not math.isclose(mpp, given, rel_tol=0.02):
            record.flag("own-mpp", f"The slide's own pixel size, {mpp:.4g} µm, was used instead of --mpp.")


def _explain(error: Exception, path: Path) -> str:
    if isinstance(error, SlideError):
        return str(error)
    if isinstance(error, KilledWorker):
        return f"{path} kept crashing its worker. Check the file, and the workers' memory."
    if isinstance(error, OSError):
        return f"{path} was not finished ({error}). Check the results folder and its free space."
    return f"{path} met a fault in wsi-engine ({error!r}). Please report it."
