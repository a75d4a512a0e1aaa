"""The dask graph of one slide. Tasks exchange pixels through zarr, and only summaries through dask."""

import math
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from dask.task_spec import DataNode, List, Task, TaskRef
from distributed import Client, Future
from pydantic import Field

from wsi_engine.engine import calculi, objects, summary, tiles
from wsi_engine.engine.cluster import outcome
from wsi_engine.engine.draft import Draft
from wsi_engine.engine.survey import Survey, tissue_bounds
from wsi_engine.imaging import lumina, runs
from wsi_engine.imaging.boxes import Box, ceil_div
from wsi_engine.models.base import Layout
from wsi_engine.models.calculi import Calculus
from wsi_engine.results.records import Measures
from wsi_engine.results.store import (
    DESCRIPTORS,
    OUTLINE_BLOCK,
    OUTLINE_SHRINK,
    Geometry,
    SlideStore,
    StoredDescriptors,
)
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.stages.tumor import TumorRule
from wsi_engine.study.folder import DRAFT_OBJECTS, DRAFT_STORE
from wsi_engine.vectors.geojson import BENIGN_GLAND, CANCER_GLAND, LUMEN, TISSUE, TUMOR, ObjectClass

TILE_MULTIPLE = 16
BATCH_TILES, LARGEST_BATCH = 4, 4800  # a task takes up to 4 × 4 tiles, which keeps scheduling cheap
DESCRIBING_SHARE, SCORING_SHARE = 0.65, 0.15  # of a slide's time, for the progress bar


class RunSettings(TumorRule):
    mpp: float | None = Field(
        default=None, ge=0.05, le=2.5, description="µm a pixel, for slides with no believable size"
    )
    tile_size: int = Field(default=1200, ge=16, le=8192, description="side of a tile and of a zarr chunk, in pixels")
    keep_descriptors: bool = Field(default=False, description="leave the descriptor grids in the zarr store")
    export_lumina: bool = Field(default=False, description="add the lumina to the GeoJSON")

    @property
    def object_classes(self) -> list[ObjectClass]:
        return [TISSUE, TUMOR, CANCER_GLAND, BENIGN_GLAND] + [LUMEN] * self.export_lumina

    @property
    def rule(self) -> TumorRule:
        return TumorRule(**self.model_dump(include=set(TumorRule.model_fields)))

    @property
    def tile(self) -> int:
        return ceil_div(self.tile_size, TILE_MULTIPLE) * TILE_MULTIPLE

    @property
    def batch(self) -> int:
        return self.tile * max(min(BATCH_TILES, LARGEST_BATCH // self.tile), 1)


class SharedModels(NamedTuple):
    tissue: Future
    calculi: Future
    layout: Layout


class SlideGraph:
    """Either `classify` or `relabel` fills it. The same request gives the same tasks in the same order."""

    def __init__(self, draft: Draft, settings: RunSettings, geometry: Geometry, tissue: np.ndarray) -> None:
        self.draft, self.settings, self.geometry, self.tissue = draft, settings, geometry, tissue
        self.token = uuid.uuid4().hex
        self.tasks: dict[Any, Task | DataNode] = {}
        self.shares: dict[Any, float] = {}

    @property
    def tile_count(self) -> int:
        """How many tiles hold tissue."""
        return runs.area(runs.coarsen(self.tissue, self.geometry.tile // OUTLINE_SHRINK))

    def classify(self, survey: Survey, models: SharedModels) -> None:
        surveyed, layout, step = self._data(survey), models.layout, models.layout.lattice_step
        home = self.draft.path / DRAFT_STORE if self.settings.keep_descriptors else self.draft.path
        self.job = self._unremembered(_create_job, self.draft.path, self.geometry, surveyed, home / DESCRIPTORS, layout)
        work, size, threshold = self._batches(), self.geometry.batch, self.settings.cancer_threshold
        scored = self._score(work, self._describe(survey, surveyed, models), models)
        found, batches = {}, {}
        for block in self._outline_blocks(runs.unite([self.tissue, *survey.flaws.values()])):
            glands = _touching(scored, calculi.surroundings(block), size)
            found[block] = self._add(calculi.find_calculi, surveyed, models.calculi, block, *glands)
        for batch, tissue in work.items():
            near = List(*_touching(found, tissue.cells(OUTLINE_SHRINK).grow(lumina.REACH), OUTLINE_BLOCK))
            needed = _touching(scored, batch.grow(tiles.LATTICE_REACH * step), size)
            batches[batch] = self._add(tiles.label_batch, threshold, batch, near, *needed)
        self._weigh({batches[batch]: tissue for batch, tissue in work.items()}, 1 - DESCRIBING_SHARE - SCORING_SHARE)
        self._finish(survey.slide.version, batches, found, List(*found.values()))

    def relabel(self, job: tiles.Job, found: list[Calculus], slide: SlideVersion | None) -> None:
        """For a draft that holds a copy of the store. The slide is needed only for close-ups."""
        self.job, shared, threshold = self._data(job), self._data(found), self.settings.cancer_threshold
        work = self._batches()
        batches = {batch: self._add(tiles.relabel_batch, threshold, batch, shared) for batch in work}
        self._weigh({batches[batch]: tissue for batch, tissue in work.items()}, 1)
        self._finish(slide, batches, {}, List(shared))

    def compute(self, client: Client, priority: int, advance: Callable[[float], None]) -> Measures:
        """Run the graph, and keep telling `advance` the share of the work that is done."""
        priorities = {key: priority - (key in self.deferred) for key in self.tasks}
        futures = client.get(self.tasks, [*self.shares, self.last.key], sync=False, priority=priorities.get)
        try:
            parts = futures[:-1]
            measures = outcome(
                futures[-1], lambda: advance(sum(self.shares[part.key] for part in parts if part.done()))
            )
            return Measures.model_validate_json(measures)
        finally:
            for future in futures:  # unlike cancelling, this leaves the shared model alone
                future.release()

    def _key(self, name: str) -> tuple[str, str, int]:
        """The scheduler keeps a record for each first part of a key, so that part names no slide."""
        return name, self.token, len(self.tasks)

    def _data(self, value: object) -> TaskRef:
        key = self._key("data")
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def _add(self, function: Callable[..., object], *arguments: object) -> TaskRef:
        """A task that the draft remembers."""
        key = self._key(function.__name__)
        self.tasks[key] = Task(key, self.draft.once, f"{key[0]}-{key[2]}", function, self.job, *arguments)
        return TaskRef(key)

    def _unremembered(self, function: Callable[..., object], *arguments: object) -> TaskRef:
        key = self._key(function.__name__.lstrip("_"))
        self.tasks[key] = Task(key, self.draft.call, function, *arguments)
        return TaskRef(key)

    def _weigh(self, boxes: dict[TaskRef, Box], share: float) -> None:
        total = sum(math.prod(box.shape) for box in boxes.values())
        self.shares.update({task.key: share * math.prod(box.shape) / total for task, box in boxes.items()})

    def _describe(self, survey: Survey, surveyed: TaskRef, models: SharedModels) -> list[dict[Box, TaskRef]]:
        """For each region, the task of each block that holds tissue."""
        regions, work, layout = [], {}, models.layout
        for index, region in enumerate(self.geometry.regions):
            blocks = {}
            for block in layout.described_extent(region).blocks(layout.block_size):
                box = tiles.box_to_describe(survey, layout, region, block)
                if not box.is_empty:
                    blocks[block] = self._add(tiles.describe_block, surveyed, models.tissue, index, box)
                    work[blocks[block]] = box
            regions.append(blocks)
        self._weigh(work, DESCRIBING_SHARE)
        return regions

    def _score(
        self, work: dict[Box, Box], described: list[dict[Box, TaskRef]], models: SharedModels
    ) -> dict[Box, TaskRef]:
        """The task of each batch, which waits for the blocks within the model's reach."""
        scored, layout = {}, models.layout
        for batch, tissue in work.items():
            reached = tissue.grow(layout.reach + 2 * tiles.LATTICE_REACH * layout.lattice_step)
            needed = [
                task
                for region, tasks in zip(self.geometry.regions, described, strict=True)
                for task in _touching(tasks, reached.relative_to(region), layout.block_size)
            ]
            scored[batch] = self._add(tiles.score_batch, models.tissue, batch, *needed)
        self._weigh({scored[batch]: tissue for batch, tissue in work.items()}, SCORING_SHARE)
        return scored

    def _batches(self) -> dict[Box, Box]:
        """Each batch whose lattice points tissue is interpolated from, and the bounds of the tissue near it."""
        margin = (tiles.LATTICE_REACH + 1) * self.geometry.lattice_step
        batches = self.geometry.extent.blocks(self.geometry.batch)
        near = {batch: tissue_bounds(self.tissue, batch.grow(margin)) for batch in batches}
        return {batch: tissue for batch, tissue in near.items() if not tissue.is_empty}

    def _outline_blocks(self, mask: np.ndarray) -> list[Box]:
        """An outline runs half a pixel outside its mask, so the grid covers one pixel more."""
        extent = self.geometry.extent.cells(OUTLINE_SHRINK).grow(1)._replace(left=0, top=0)
        return [block for block in extent.blocks(OUTLINE_BLOCK) if len(runs.crop(mask, block.grow(1)))]

    def _finish(
        self, slide: SlideVersion | None, batches: dict[Box, TaskRef], masks: dict[Box, TaskRef], found: List
    ) -> None:
        rule = self.settings.rule
        reach = rule.reach(objects.outline_mpp(self.geometry.frame.coarser(OUTLINE_SHRINK)))
        completed = self._add(summary.complete_store, found, *batches.values())
        regions: list[TaskRef] = []
        glands: list[TaskRef] = []
        annotated = [kind for kind in self.settings.object_classes if not kind.is_detection]
        detected = [kind for kind in self.settings.object_classes if kind.is_detection]
        for block in self._outline_blocks(self.tissue):
            needed = _touching(batches, block.grow(reach).times(OUTLINE_SHRINK), self.geometry.batch)
            needed += _touching(masks, block.grow(reach), OUTLINE_BLOCK)
            regions.append(self._add(objects.outline_block, rule, annotated, block, *needed))
            glands.append(self._add(objects.outline_block, rule, detected, block, completed))
        self.deferred = {task.key for task in glands}  # they occupy the other workers while one stitches the tumor
        classes = {
            kind: self._add(
                objects.stitch_class, rule, kind, List(*(glands if kind.is_detection else regions)), completed
            )
            for kind in self.settings.object_classes
        }
        shifts = self._add(summary.threshold_shifts, rule, completed)
        geojson = self.draft.path / f"{DRAFT_OBJECTS}.geojson"
        written = self._add(summary.write_geojson, geojson, List(*classes.values()), found)
        parts = classes[TISSUE], classes[TUMOR], List(*batches.values()), found, shifts
        self.last = self._add(summary.measure_slide, self.draft.path, slide, *parts, written)


def _create_job(draft: Path, geometry: Geometry, survey: Survey, descriptors: Path, layout: Layout) -> tiles.Job:
    store = SlideStore.create(draft / DRAFT_STORE, geometry)
    zarr.open_group(descriptors, mode="a", zarr_format=2)
    regions = enumerate(geometry.regions)
    return tiles.Job(
        store, survey.tissue, [StoredDescriptors.create(descriptors / str(i), box, layout) for i, box in regions]
    )


def reopen_store(draft: Path) -> tuple[tiles.Job, list[Calculus]]:
    store = SlideStore.open(draft / DRAFT_STORE)
    return tiles.Job(store, store.tissue_runs()), store.read_calculi()


def _touching(tasks: dict[Box, TaskRef], box: Box, size: int) -> list[TaskRef]:
    return [tasks[block] for block in box.blocks(size) if block in tasks]
