"""What the stages of one slide share."""

from typing import NamedTuple

from wsi_engine.imaging.boxes import ceil_div
from wsi_engine.imaging.runs import Runs
from wsi_engine.models.base import Layout
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.results.features import StoredFeatures
from wsi_engine.results.store import DESCRIPTORS, NEW_STORE, OUTLINE_SHRINK, Geometry, SlideStore
from wsi_engine.slides.view import Frame
from wsi_engine.stages.survey import Survey

TILE_MULTIPLE = 16
BATCH_TILES, LARGEST_BATCH = 4, 4800  # a task takes up to 4 × 4 tiles, which keeps scheduling cheap


class Workspace(NamedTuple):
    """A task sees the files that it writes itself, and those of the tasks that it waits for."""

    files: CheckedFolder
    geometry: Geometry
    tissue: Runs  # in the pixels of an OutlineBox
    layout: Layout | None = None  # of the model; stored probabilities need none
    keeps_features: bool = False

    @property
    def store(self) -> SlideStore:
        return SlideStore(self.files.below(NEW_STORE), self.geometry)

    @property
    def outline_frame(self) -> Frame:
        return self.geometry.frame.coarser(OUTLINE_SHRINK)

    def features(self, region: int) -> StoredFeatures:
        assert self.layout
        home = self.store.files if self.keeps_features else self.files
        return StoredFeatures(home.below(f"{DESCRIPTORS}/{region}"), self.geometry.regions[region], self.layout)


def lay_out(survey: Survey, layout: Layout, tile_size: int) -> Geometry:
    """Plan the tiles and batches of a slide."""
    slide, tile = survey.slide, ceil_div(tile_size, TILE_MULTIPLE) * TILE_MULTIPLE
    return Geometry(
        frame=slide.frame,
        extent=slide.extent,
        regions=slide.regions,
        scanned=slide.scanned,
        lattice_step=layout.lattice_step,
        tile=tile,
        batch=tile * max(min(BATCH_TILES, LARGEST_BATCH // tile), 1),
        has_glands=layout.has_glands,
        has_patterns=layout.has_patterns,
    )
