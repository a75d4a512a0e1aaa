"""Take up a finished store again, so that another rule or head needs no slide."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from wsi_engine.common.files import TRANSFERS
from wsi_engine.imaging.runs import Runs
from wsi_engine.models.calculi import Calculus
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.results.store import DESCRIPTORS, NEW_STORE, ON_LATTICE, Geometry, SlideStore

PREVIOUS = "previous"  # the folder of the labels that are being replaced


class Restored(NamedTuple):
    geometry: Geometry
    tissue: Runs
    calculi: list[Calculus]


def restore_maps(files: CheckedFolder, published: SlideStore, for_new_head: bool) -> Restored:
    """Copy all that no rule changes into a new store, and the labels beside it. A new head needs fewer maps."""
    kept = SlideStore(files.below(NEW_STORE), published.geometry)

    def copy(name: str) -> None:
        home = files.below(PREVIOUS) if name.startswith("0/") else kept.files
        home.write(name, published.files.read(name))

    levels = []
    for name in published.geometry.maps:
        if not (for_new_head and name in ("labels", *ON_LATTICE)):
            pyramid = published.pyramid(name)
            levels += pyramid.levels[: 1 if name == "labels" else pyramid.block_levels]
    folders = tuple(level.files.prefix for level in levels)
    stored = published.files.names()
    chunks = [name for name in stored if name.startswith(folders) and name[-1].isdigit()]
    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(copy, chunks + [name for name in stored if name.startswith(f"{DESCRIPTORS}/")]))
    return Restored(published.geometry, kept.tissue_runs(), published.read_calculi())
