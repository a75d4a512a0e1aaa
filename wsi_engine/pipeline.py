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
from wsi_engine.engine.survey import Survey, survey_slide
from wsi_engine.errors import ModelError, SlideError, WsiEngineError
from wsi_engine.models.calculi import CalculusModel
from wsi_engine.models.file import StoredModel, TissueModel, load_calculus_model, load_tissue_model
from wsi_engine.progress import RunProgress
from wsi_engine.report.cases import write_case_reports
from wsi_engine.results.folder import Results, ResultsFolder
from wsi_engine.results.records import SlideRecord
from wsi_engine.settings import checked
from wsi_engine.slides.find import SlideFile, find_slides

THREADS_PER_SLIDE = 16  # more slides run at once on a larger cluster
COARSE_SCAN = 1.5  # times the model's pixel size


def run(
    inputs: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    model: str | Path | None = None,
    calculi: str | Path | None = None,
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
    folder.prepare(slides)
    try:
        with (
            RunProgress(slides, visible=progress) as bar,
            connect(client, workers=workers, scheduler=scheduler) as cluster,
        ):
            records = _SlideRunner(cluster, *models, options, folder, bar).run_all(slides)
    finally:
        folder.discard_drafts()
        results = folder.write_tables()
    write_case_reports(results, {slide.case for slide in slides})
    return results._replace(failed=tuple(record for record in records if record.status == "failed"))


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

    def run_all(self, slides: list[SlideFile]) -> list[SlideRecord]:
        """Slides overlap, so that one slide's overview and stitching leave no worker idle."""
        pool = ThreadPoolExecutor(2 + sum(self.client.nthreads().values()) // THREADS_PER_SLIDE)
        try:
            return list(pool.map(self._run_one, slides))
        except CancelledError as error:
            raise WsiEngineError(f"The cluster went away ({error}). Start it again, and repeat the run.") from error
        finally:
            self.is_stopping = True
            pool.shutdown(wait=False, cancel_futures=True)

    def _run_one(self, slide: SlideFile) -> SlideRecord:
        record = SlideRecord(
            case=slide.case,
            slide=slide.name,
            source=str(slide.path),
            status="failed",
            model=self.stored.hash,
            settings=hashlib.sha256(json.dumps(self.deciding).encode()).hexdigest()[:16],
            settings_used=self.deciding,
            version=__version__,
        )
        draft = self.folder.new_draft()
        try:
            self._measure(slide, record, draft)
        except Exception as error:
            if self.is_stopping or isinstance(error, ModelError | CancelledError):
                raise  # it is no fault of this slide, whose earlier result must stay
            record.message = _explain(error, slide.path)
        record = self.folder.publish(record, draft)
        self.bar.finish(slide, record)
        return record

    def _measure(self, slide: SlideFile, record: SlideRecord, draft: Path) -> None:
        survey = survey_slide(self.client, slide.path, self.models.layout.mpp, self.settings.mpp)
        self.bar.plan(slide, survey.tiles(self.settings.tile))
        graph = SlideGraph(survey, self.models, self.settings, draft)
        record.measures = graph.compute(self.client, partial(self.bar.advance, slide))
        record.status, record.fingerprint = "ok", survey.slide.fingerprint
        record.slide_mpp = survey.slide.frame.slide_mpp
        warnings = self._warnings(survey)
        record.flags, record.message = list(warnings), " ".join(warnings.values())

    def _warnings(self, survey: Survey) -> dict[str, str]:
        mpp, given = max(survey.slide.frame.slide_mpp), self.settings.mpp
        warnings = {}
        if not len(survey.tissue):
            warnings["no-tissue"] = "No tissue was found."
        if mpp > COARSE_SCAN * self.stored.model.layout.mpp:
            warnings["coarse-scan"] = f"At {mpp:.3g} µm a pixel, the scan is coarser than the model was trained for."
        if given and not math.isclose(mpp, given, rel_tol=0.02):
            warnings["own-mpp"] = f"The slide's own pixel size, {mpp:.4g} µm, was used instead of --mpp."
        return warnings


def _explain(error: Exception, path: Path) -> str:
    if isinstance(error, SlideError):
        return str(error)
    if isinstance(error, KilledWorker):
        return f"{path} kept crashing its worker. Check the file, and the workers' memory."
    if isinstance(error, OSError):
        return f"{path} was not finished ({error}). Check the results folder and its free space."
    return f"{path} met a fault in wsi-engine ({error!r}). Please report it."
