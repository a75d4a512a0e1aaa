"""The dask graph of one slide. Tasks exchange pixels through zarr, and only summaries through dask."""

import math
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from dask.task_spec import DataNode, List, Task, TaskRef
from distributed import Client, Future, as_completed
from pydantic import Field

from wsi_engine.engine import calculi, objects, tiles
from wsi_engine.engine.survey import Survey
from wsi_engine.imaging import lumina
from wsi_engine.imaging.boxes import Box, ceil_div
from wsi_engine.models.base import Layout
from wsi_engine.results.records import Measures
from wsi_engine.results.store import OUTLINE_BLOCK, OUTLINE_SHRINK, SlideStore
from wsi_engine.vectors.geojson import BENIGN_GLAND, CANCER_GLAND, LUMEN, TISSUE, TUMOR, ObjectClass
from wsi_engine.vectors.tumor import TumorRule

TILE_MULTIPLE = 16
BATCH_TILES, LARGEST_BATCH = 4, 4800  # a task takes up to 4 × 4 tiles, which keeps scheduling cheap
DESCRIBING_SHARE = 0.65  # of a slide's time, for the progress bar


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
    def __init__(self, survey: Survey, models: SharedModels, settings: RunSettings, draft: Path) -> None:
        self.survey, self.model, self.layout, self.settings = survey, models.tissue, models.layout, settings
        self.token = uuid.uuid4().hex
        self.tasks: dict[Any, Task | DataNode] = {}
        self.shares: dict[Any, float] = {}
        slide = survey.slide
        store = SlideStore.create(
            draft / "maps.zarr",
            slide.frame,
            slide.extent,
            slide.regions,
            self.layout,
            settings.tile,
            settings.batch,
        )
        self.job = TaskRef(f"job-{self.token}")
        self.tasks[self.job.key] = DataNode(self.job.key, tiles.Job(survey, store))
        found = {block: self._add(calculi.find_calculi, models.calculi, block) for block in self._outline_blocks()}
        batches = self._classify(self._describe(), found)
        outlined = self._outline(batches, found)
        classes = [self._add(objects.stitch_class, settings.rule, kind, *outlined) for kind in settings.object_classes]
        completed = self._add(objects.complete_store, settings.keep_descriptors, *outlined, *batches.values())
        parts = List(*batches.values()), List(*classes), List(*found.values())
        self.last = self._add(objects.measure_slide, draft / "objects.geojson", *parts, completed)

    def compute(self, client: Client, advance: Callable[[float], None]) -> Measures:
        """Run the graph, and tell `advance` of each share of the work that is done."""
        futures = client.get(self.tasks, [*self.shares, self.last.key], sync=False)
        try:
            for future in as_completed(futures, loop=client.loop):
                if future.status != "finished":
                    future.result()
                advance(self.shares.get(future.key, 0))
            return futures[-1].result()
        finally:
            for future in futures:  # unlike cancelling, this leaves the shared model alone
                future.release()

    def _add(self, function: Callable[..., object], *arguments: object) -> TaskRef:
        key = f"{function.__name__}-{self.token}", len(self.tasks)
        self.tasks[key] = Task(key, function, self.job, *arguments)
        return TaskRef(key)

    def _weigh(self, boxes: dict[TaskRef, Box], share: float) -> None:
        total = sum(math.prod(box.shape) for box in boxes.values())
        self.shares.update({task.key: share * math.prod(box.shape) / total for task, box in boxes.items()})

    def _describe(self) -> list[dict[Box, TaskRef]]:
        """For each region, the task of each block that holds tissue."""
        regions, work = [], {}
        for index, region in enumerate(self.survey.slide.regions):
            blocks = {}
            for block in self.layout.described_extent(region).blocks(self.layout.block_size):
                box = tiles.box_to_describe(self.survey, self.layout, region, block)
                if not box.is_empty:
                    blocks[block] = self._add(tiles.describe_block, self.model, index, box)
                    work[blocks[block]] = box
            regions.append(blocks)
        self._weigh(work, DESCRIBING_SHARE)
        return regions

    def _classify(self, described: list[dict[Box, TaskRef]], found: dict[Box, TaskRef]) -> dict[Box, TaskRef]:
        batches, work = {}, {}
        for batch in self.survey.slide.extent.blocks(self.settings.batch):
            tissue = self.survey.tissue_bounds(batch.grow(self.layout.lattice_step))
            if tissue.is_empty:
                continue
            needed = [
                task
                for region, blocks in zip(self.survey.slide.regions, described, strict=True)
                for task in _touching(
                    blocks, tissue.grow(self.layout.reach).relative_to(region), self.layout.block_size
                )
            ]
            near = _touching(found, tissue.cells(OUTLINE_SHRINK).grow(lumina.REACH), OUTLINE_BLOCK)
            batches[batch] = self._add(tiles.classify_batch, self.model, batch, List(*near), *needed)
            work[batches[batch]] = tissue
        self._weigh(work, 1 - DESCRIBING_SHARE)
        return batches

    def _outline_blocks(self) -> list[Box]:
        """Those with tissue. An outline runs half a pixel outside its mask, so the grid covers one pixel more."""
        extent = self.survey.slide.extent.cells(OUTLINE_SHRINK).grow(1)._replace(left=0, top=0)
        blocks = extent.blocks(OUTLINE_BLOCK)
        return [
            block for block in blocks if not self.survey.tissue_bounds(block.grow(1).times(OUTLINE_SHRINK)).is_empty
        ]

    def _outline(self, batches: dict[Box, TaskRef], found: dict[Box, TaskRef]) -> list[TaskRef]:
        rule, outlined = self.settings.rule, []
        reach = rule.reach(objects.outline_mpp(self.survey.slide.frame.coarser(OUTLINE_SHRINK)))
        for block in found:
            needed = _touching(batches, block.grow(reach).times(OUTLINE_SHRINK), self.settings.batch)
            needed += _touching(found, block.grow(reach), OUTLINE_BLOCK)
            outlined.append(self._add(objects.outline_block, rule, self.settings.object_classes, block, *needed))
        return outlined


def _touching(tasks: dict[Box, TaskRef], box: Box, size: int) -> list[TaskRef]:
    return [tasks[block] for block in box.blocks(size) if block in tasks]
