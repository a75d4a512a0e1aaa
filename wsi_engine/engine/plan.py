"""The tasks of each stage of a slide, and which others they wait for."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dask.task_spec import TaskRef
from distributed import Future

from wsi_engine.engine.graph import TaskGraph
from wsi_engine.imaging import lumina, runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.results.store import OUTLINE_BLOCK, OUTLINE_SHRINK
from wsi_engine.settings import TumorRule
from wsi_engine.slides.handles import SlideVersion
from wsi_engine.stages import calculi, classify, features, maps, measure, outline
from wsi_engine.stages.survey import Survey
from wsi_engine.stages.tumor import tumor_halo
from wsi_engine.stages.workspace import Workspace
from wsi_engine.vectors.geojson import BENIGN_GLAND, CANCER_GLAND, LUMEN, TISSUE, TUMOR, ObjectClass

FEATURES_SHARE, PROBABILITIES_SHARE, LABELS_SHARE = 0.65, 0.15, 0.2  # of a slide's time, for the progress bar
EVERYWHERE = 2**30  # pixels


class Blocks(NamedTuple):
    """The tasks of one stage, by their squares in a grid."""

    size: int
    tasks: dict[Box, TaskRef]

    @classmethod
    def everywhere(cls, task: TaskRef) -> "Blocks":
        return cls(EVERYWHERE, {Box(0, 0, EVERYWHERE, EVERYWHERE): task})

    def touching(self, box: Box) -> list[TaskRef]:
        """Return the tasks whose squares touch a box."""
        return [self.tasks[block] for block in box.blocks(self.size) if block in self.tasks]

    @property
    def all(self) -> list[TaskRef]:
        return list(self.tasks.values())


class SlidePlan:
    """Each method adds one stage to `graph`, and returns its tasks for the later stages."""

    def __init__(self, graph: TaskGraph, workspace: Workspace, rule: TumorRule) -> None:
        self.graph, self.rule, self.workspace = graph, rule, graph.constant(workspace)
        self.geometry, self.tissue, self.layout = workspace.geometry, workspace.tissue, workspace.layout
        self.tumor_halo = tumor_halo(rule, workspace.outline_frame.mean_mpp)
        self.batches = classify.tissue_batches(self.tissue, self.geometry)
        self.writers = [graph.add(maps.declare_store, self.workspace)]  # all that write to the store

    @property
    def tile_count(self) -> int:
        """How many tiles hold tissue."""
        return runs.area(runs.coarsen(self.tissue, self.geometry.tile // OUTLINE_SHRINK))

    def extract_features(self, survey: TaskRef, model: Future) -> list[Blocks]:
        """Return the blocks of each scanned region."""
        assert self.layout
        regions, costs = [], {}
        for index, region in enumerate(self.geometry.regions):
            tasks = {}
            for block, box in features.feature_blocks(self.tissue, self.layout, region):
                arguments = self.workspace, survey, model, index, box
                tasks[block] = self.graph.add(features.extract_features, *arguments, part=(index, *block[:2]))
                costs[tasks[block]] = math.prod(box.shape)
            regions.append(Blocks(self.layout.block_size, tasks))
        self.graph.weigh(costs, FEATURES_SHARE)
        self.writers += costs
        return regions

    def predict(self, model: Future, feature_blocks: list[Blocks]) -> Blocks:
        assert self.layout
        tasks = {}
        for batch, tissue in self.batches.items():
            reads = self._in_regions(feature_blocks, tissue.grow(classify.feature_halo(self.layout)))
            tasks[batch] = self.graph.add(
                classify.predict_batch, self.workspace, model, batch, part=batch[:2], reads=reads
            )
        return self._batched(tasks, PROBABILITIES_SHARE)

    def find_calculi(self, survey: Survey, shared: TaskRef, model: Future, probabilities: Blocks) -> Blocks:
        """Add the tasks that find calculi, and those that store the masks. `shared` is the survey in the graph."""
        tasks = {}
        for block in outline.outline_blocks(runs.unite([self.tissue, *survey.flaws.values()]), self.geometry):
            glands = probabilities.touching(calculi.surroundings(block))
            arguments = self.workspace, shared, model, block, glands
            tasks[block] = self.graph.add(calculi.find_calculi, *arguments, part=block[:2])
            self.writers += (
                tasks[block],
                self.graph.add(maps.write_masks, self.workspace, shared, block, part=block[:2]),
            )
        return Blocks(OUTLINE_BLOCK, tasks)

    def label(self, feature_blocks: list[Blocks], probabilities: Blocks, found: Blocks) -> Blocks:
        tasks, halo = {}, classify.probability_halo(self.geometry)
        for batch, tissue in self.batches.items():
            arguments = (
                self.rule.cancer_threshold,
                batch,
                found.touching(tissue.cells(OUTLINE_SHRINK).grow(lumina.REACH)),
            )
            reads = [*probabilities.touching(batch.grow(halo)), *self._in_regions(feature_blocks, tissue)]
            tasks[batch] = self.graph.add(classify.label_batch, self.workspace, *arguments, part=batch[:2], reads=reads)
        return self._batched(tasks, LABELS_SHARE)

    def relabel(self, restored: TaskRef, found: TaskRef) -> Blocks:
        """Label from restored probabilities, whose calculi are `found`."""
        self.writers.append(restored)
        tasks = {}
        for batch in self.batches:
            arguments = self.workspace, self.rule.cancer_threshold, batch, found
            tasks[batch] = self.graph.add(classify.relabel_batch, *arguments, part=batch[:2], reads=[restored])
        return self._batched(tasks, 1)

    def rescore(self, restored: TaskRef, model: Future, found: TaskRef) -> Blocks:
        """Label from restored descriptors, under another head."""
        self.writers.append(restored)
        descriptors = [Blocks.everywhere(restored)] * len(self.geometry.regions)
        return self.label(descriptors, self.predict(model, descriptors), Blocks.everywhere(found))

    def complete_store(self, found: list[TaskRef]) -> TaskRef:
        return self.graph.add(maps.complete_store, self.workspace, found, reads=self.writers)

    def outline(self, labels: Blocks, store: TaskRef, *, with_lumina: bool) -> dict[ObjectClass, TaskRef]:
        """Return the task that stitches each class."""
        annotations, detections = (
            (TISSUE, TUMOR),
            (*[CANCER_GLAND, BENIGN_GLAND] * self.geometry.has_glands, *[LUMEN] * with_lumina),
        )
        blocks: dict[tuple[ObjectClass, ...], list[TaskRef]] = {annotations: [], detections: []}
        for block in outline.outline_blocks(self.tissue, self.geometry):
            near = labels.touching(block.grow(self.tumor_halo).times(OUTLINE_SHRINK))
            for kinds, reads in ((annotations, near), (detections, [store]))[: 1 + bool(detections)]:
                arguments, part = (self.workspace, self.rule, kinds, block), (kinds[0].name, *block[:2])
                blocks[kinds].append(self.graph.add(outline.outline_block, *arguments, part=part, reads=reads))
        self.graph.deferred |= {task.key for task in blocks[detections]}  # they fill in while the tumor is stitched
        return {
            kind: self.graph.add(
                outline.stitch_class, self.workspace, self.rule, kind, tasks, part=[kind.name], reads=[store]
            )
            for kinds, tasks in blocks.items()
            for kind in kinds
        }

    def measure(
        self,
        outlines: Mapping[ObjectClass, TaskRef],
        *,
        slide: SlideVersion | None,
        labels: Blocks,
        found: list[TaskRef],
        store: TaskRef,
    ) -> TaskRef:
        """Return the last task. It gives the Measures, once it has checked all that will be published."""
        patterns = self.graph.add(outline.outline_patterns, self.workspace, outlines[TUMOR], reads=[store])
        geojson = self.graph.add(outline.write_geojson, self.workspace, [*outlines.values(), patterns], found)
        measures = self.graph.add(
            measure.measure_areas,
            self.workspace,
            slide=slide,
            tissue=outlines[TISSUE],
            tumor=outlines[TUMOR],
            patterns=patterns,
            label_counts=labels.all,
            calculi=found,
            shifts=self.graph.add(measure.threshold_shifts, self.workspace, self.rule, reads=[store]),
            reads=[store],
        )
        return self.graph.add(measure.check_files, self.workspace, measures, reads=[store, geojson])

    def _batched(self, tasks: dict[Box, TaskRef], progress_share: float) -> Blocks:
        self.graph.weigh({task: math.prod(self.batches[batch].shape) for batch, task in tasks.items()}, progress_share)
        self.writers += tasks.values()
        return Blocks(self.geometry.batch, tasks)

    def _in_regions(self, feature_blocks: list[Blocks], box: Box) -> Iterator[TaskRef]:
        for region, blocks in zip(self.geometry.regions, feature_blocks, strict=True):
            yield from blocks.touching(box.relative_to(region))
