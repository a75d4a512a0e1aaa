"""Many slides on one cluster: a bounded stream, in which each slide succeeds or fails alone."""

import itertools
import math
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import filelock
from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

from wsi_engine.common import files
from wsi_engine.common.errors import InputError, SlideError, WsiEngineError
from wsi_engine.engine.cluster import outcome, share
from wsi_engine.engine.draft import Draft, discard_drafts
from wsi_engine.engine.graph import RunSettings, SharedModels, SlideGraph, reopen_store
from wsi_engine.engine.progress import RunProgress
from wsi_engine.engine.survey import SURVEY_PRIORITY, Survey, survey_slide
from wsi_engine.imaging.quality import Quality
from wsi_engine.models.calculi import CalculusModel
from wsi_engine.models.file import StoredModel, TissueModel
from wsi_engine.results.records import Measures, SlideRecord
from wsi_engine.results.store import Geometry
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.study.folder import DRAFT_STORE, ResultsFolder

MOST_SLIDES_AT_ONCE = 64
COARSE_SCAN = 1.5  # times the model's pixel size
NOTABLE_SHARE = 0.05  # of the tissue; more blur or ink than this is flagged
RESUME = "The same command continues where this one stopped."

Models = tuple[StoredModel[TissueModel], StoredModel[CalculusModel]]


class Order(NamedTuple):
    record: SlideRecord  # says what is asked for
    settings: RunSettings


class _Stopped(WsiEngineError):
    """The run is ending, for a cause that is reported elsewhere."""


class CohortRunner:
    """Without models, it can only apply another rule to stored probabilities."""

    def __init__(self, client: Client, folder: ResultsFolder, bar: RunProgress, models: Models | None) -> None:
        self.client, self.folder, self.bar, self.models = client, folder, bar, models
        self.stopping, self.ranks = threading.Event(), itertools.count(step=2)
        self.crashed: list[Order] = []
        self.shared: SharedModels | None = None

    def run_all(self, orders: Sequence[Order]) -> None:
        """A crash also ends other slides' tasks on that worker, so each slide that met one gets a second try alone."""
        try:
            self._stream(orders)
            for order in self.crashed:
                self._share_models()
                self._run_one(order, is_alone=True)
        except (CancelledError, CommClosedError, TimeoutError) as error:
            raise WsiEngineError(f"The cluster went away ({error}). Start it again. {RESUME}") from error
        except OSError as error:
            raise WsiEngineError(
                f"The results cannot be written ({error}). Check {self.folder.work} and its free space. {RESUME}"
            ) from error

    def _stream(self, orders: Sequence[Order]) -> None:
        """Slides overlap, so that one slide's serial steps leave no worker idle. Workers may join and leave."""
        waiting, pool = list(reversed(orders)), ThreadPoolExecutor(MOST_SLIDES_AT_ONCE)
        running: set[Future] = set()
        try:
            while waiting or running:
                self._share_models()
                room = min(2 + sum(self.client.nthreads().values()), MOST_SLIDES_AT_ONCE) - len(running)
                running |= {pool.submit(self._run_one, waiting.pop()) for _ in range(min(room, len(waiting)))}
                done, running = wait(running, timeout=2, return_when=FIRST_COMPLETED)
                for future in done:
                    future.result()
        except BaseException:
            self.stopping.set()
            raise
        finally:
            pool.shutdown()

    def _share_models(self) -> None:
        """Once, and again if a crash took them along."""
        if self.models and (not self.shared or "error" in (self.shared.tissue.status, self.shared.calculi.status)):
            tissue, calculi = (stored.model for stored in self.models)
            self.shared = SharedModels(
                share(self.client, tissue), share(self.client, calculi), self.models[0].model.layout
            )

    def _run_one(self, order: Order, is_alone: bool = False) -> None:
        slide, lock = order.record.file, self.folder.lock(order.record.file)
        while not lock.is_locked:  # another run has this slide
            self._go_on()
            with suppress(filelock.Timeout):
                lock.acquire(timeout=1)
        try:
            record = self.folder.finished(slide)
            if not record or record.request != order.record.request:
                record = self._replace(order, record, is_alone)
            if record:
                discard_drafts(self.folder.drafts(slide))
                self.bar.finish(slide, record)
        finally:
            lock.release()

    def _replace(self, order: Order, earlier: SlideRecord | None, is_alone: bool) -> SlideRecord | None:
        record = order.record
        draft = Draft.claim(self.folder.drafts(record.file), record.request)
        if earlier and earlier.classified != record.classified:
            earlier = None
        try:
            record = self._relabel(order, earlier, draft) if earlier else self._classify(order, draft)
        except Exception as error:
            if isinstance(error, KilledWorker) and not is_alone:
                self.crashed.append(order)
                return None
            is_general = isinstance(error, WsiEngineError | OSError | CancelledError) and not isinstance(
                error, SlideError
            )
            if is_general or self.stopping.is_set():
                raise  # it is no fault of this slide, whose draft and earlier result must stay
            if earlier:
                raise WsiEngineError(f"{_explain(error, record.file.path)} Its earlier result stays.") from error
            return self.folder.publish_record(record.model_copy(update={"message": _explain(error, record.file.path)}))
        return self.folder.publish(record, draft.path, draft.close)

    def _classify(self, order: Order, draft: Draft) -> SlideRecord:
        record, settings = order.record.model_copy(), order.settings
        if not (self.models and self.shared):
            raise InputError(f"The stored maps of {record.source} are gone or have changed. Run that slide again.")
        layout = self.shared.layout
        survey = survey_slide(self.client, record.file.path, layout.mpp, settings.mpp, draft, self._go_on)
        slide = survey.slide
        geometry = Geometry(
            slide.frame, slide.extent, slide.regions, slide.scanned, layout.lattice_step, settings.tile, settings.batch
        )
        graph = SlideGraph(draft, settings, geometry, survey.tissue)
        graph.classify(survey, self.shared)
        record.measures = measures = self._compute(order, graph)
        measures.excluded_mm2, measures.blurred_mm2, measures.fat_mm2 = (
            survey.flaw_mm2(kind) for kind in (Quality.MARK, Quality.BLUR, Quality.FAT)
        )
        record.status, record.fingerprint, record.slide_mpp = "ok", slide.fingerprint, slide.frame.slide_mpp
        _flag(record, measures, survey, self.models[0], settings.mpp)
        return record

    def _relabel(self, order: Order, earlier: SlideRecord, draft: Draft) -> SlideRecord:
        assert earlier.measures
        draft.once("fetch", files.fetch, self.folder.path / earlier.zarr, draft.path / DRAFT_STORE)
        key = "reopen_store", uuid.uuid4().hex
        reopened = self.client.submit(draft.call, reopen_store, draft.path, key=key, priority=SURVEY_PRIORITY)
        job, calculi = outcome(reopened, self._go_on)
        graph = SlideGraph(draft, order.settings, job.store.geometry, job.tissue)
        graph.relabel(job, calculi, SlideVersion.if_still(earlier.file.path, earlier.fingerprint))
        before, after = earlier.measures, self._compute(order, graph)
        if not all(map(math.isclose, _beyond_the_rule(before), _beyond_the_rule(after))):
            draft.close()
            raise InputError(f"{self.folder.path / earlier.zarr} is damaged. Delete it, and run that slide again.")
        measures = after.model_copy(update=before.model_dump(include={"excluded_mm2", "blurred_mm2", "fat_mm2"}))
        asked = order.record.model_dump(include={"settings", "settings_used", "export_lumina"})
        return earlier.model_copy(update=asked | {"measures": measures})

    def _compute(self, order: Order, graph: SlideGraph) -> Measures:
        self.bar.plan(order.record.file, graph.tile_count)
        return graph.compute(self.client, -next(self.ranks), lambda share: self._advance(order, share))

    def _advance(self, order: Order, share: float) -> None:
        self._go_on()
        self.bar.advance(order.record.file, share)

    def _go_on(self) -> None:
        if self.stopping.is_set():
            raise _Stopped


def _beyond_the_rule(measures: Measures) -> tuple[float, ...]:
    return measures.tissue_mm2, measures.stroma_mm2, measures.benign_mm2 + measures.cancer_mm2, measures.calculi


def _flag(
    record: SlideRecord, measures: Measures, survey: Survey, stored: StoredModel[TissueModel], given_mpp: float | None
) -> None:
    mpp = max(survey.slide.frame.slide_mpp)
    if not len(survey.tissue):
        record.flag("no-tissue", "No tissue was found.")
    elif stored.provenance.is_unfamiliar(survey.stain):
        record.flag("unfamiliar", "Its colors are far from all that the model was trained on. Check the map.")
    if measures.blurred_mm2 > NOTABLE_SHARE * measures.tissue_mm2:
        record.flag("blurred", f"{measures.blurred_mm2 / measures.tissue_mm2:.0%} of its tissue is out of focus.")
    if measures.excluded_mm2 > NOTABLE_SHARE * measures.tissue_mm2:
        record.flag("marks", f"{measures.excluded_mm2:.3g} mm² under ink or dust is left out.")
    if mpp > COARSE_SCAN * stored.model.layout.mpp:
        record.flag("coarse-scan", f"At {mpp:.3g} µm a pixel, the scan is coarser than the model was trained for.")
    if given_mpp and not math.isclose(mpp, given_mpp, rel_tol=0.02):
        record.flag("own-mpp", f"The slide's own pixel size, {mpp:.4g} µm, was used instead of --mpp.")


def _explain(error: Exception, path: Path) -> str:
    if isinstance(error, SlideError):
        return str(error)
    if isinstance(error, KilledWorker):
        return f"{path} kept crashing its worker. Check the file, and the workers' memory."
    return f"{path} met a fault in wsi-engine ({error!r}). Please report it."
