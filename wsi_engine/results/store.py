"""A slide's zarr store: pyramids of labels, probabilities, patterns, tissue, lumina and quality, and the calculi."""

from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
import orjson
import zarr
from pydantic import TypeAdapter

from wsi_engine.common.errors import InputError, LostFileError
from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import LabelBox, OutlineBox, ScanBox
from wsi_engine.imaging.labels import TISSUE_CLASSES
from wsi_engine.imaging.runs import Runs
from wsi_engine.models.calculi import Calculus
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.results.pyramids import LEVEL_FACTOR, Pyramid, first_sample
from wsi_engine.slides.view import Frame

FORMAT_VERSION = 2  # format 1 has no checksums, and holds the calculi as an array
OUTLINE_SHRINK = LEVEL_FACTOR  # the tissue mask and all outlines lie on level 1 of the labels
COARSE_SHRINK = OUTLINE_SHRINK * LEVEL_FACTOR
OUTLINE_BLOCK = 2048
DESCRIPTORS = "descriptors"
NEW_STORE, NEW_OBJECTS = "maps.zarr", "objects"  # a store and the stem of its GeoJSON files, until they are published
CHECKSUMS, CALCULI = "checksums/.zattrs", "calculi/.zattrs"

MapName = Literal["labels", "probabilities", "patterns", "tissue", "lumina", "quality"]
ON_LATTICE = "probabilities", "patterns"


class Geometry(NamedTuple):
    """Where a store's pixels lie, and how they are shared out."""

    frame: Frame
    extent: LabelBox
    regions: list[LabelBox]
    scanned: list[ScanBox]  # the same regions
    lattice_step: int
    tile: int  # the side of a chunk of labels
    batch: int  # the side of the square of tiles that one task writes
    has_glands: bool = True  # as in the model's Layout
    has_patterns: bool = False

    @property
    def maps(self) -> list[MapName]:
        return [name for name in get_args(MapName) if name != "patterns" or self.has_patterns]

    def lattice_corner(self, region: LabelBox) -> tuple[int, int]:
        """Return where a region's first probability is stored: the nearest point that leaves room for the others."""
        room = self.extent.cells(self.lattice_step)
        own = Box.of_shape(region.shape).cells(self.lattice_step)
        x, y = (round(edge / self.lattice_step) for edge in region[:2])
        return min(x, room.right - own.right), min(y, room.bottom - own.bottom)

    def shrink(self, name: MapName) -> int:
        """Return how many pixels of the labels make the side of a map's finest pixel."""
        return 1 if name == "labels" else self.lattice_step if name in ON_LATTICE else OUTLINE_SHRINK

    def placement(self, name: MapName, level: int) -> tuple[tuple[float, float], tuple[float, float]]:
        """Return a level's pixel size, and its first sample's offset from that of the labels, as x and y in µm."""
        x, y = self.frame.coarser(self.shrink(name)).mpp
        center = 0 if name in ("labels", *ON_LATTICE) else (OUTLINE_SHRINK - 1) / 2 / OUTLINE_SHRINK
        factor, offset = LEVEL_FACTOR**level, center + first_sample(level)
        return (x * factor, y * factor), (x * offset, y * offset)


class SlideStore(NamedTuple):
    """Its arrays follow from its geometry, so tasks write to them before the metadata exists."""

    files: CheckedFolder
    geometry: Geometry

    @classmethod
    def open(cls, path: Path) -> "SlideStore":
        """Open a finished store of any format."""
        try:
            own = orjson.loads((path / ".zattrs").read_bytes())["wsi_engine"]
            if own["format"] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer wsi-engine. Upgrade wsi-engine to use it.")
            geometry = TypeAdapter(Geometry).validate_python([own[name] for name in Geometry._fields if name in own])
            if own["format"] == 1:
                return cls(CheckedFolder(path, {}, is_listed=False), geometry)
            return cls(CheckedFolder(path, orjson.loads((path / CHECKSUMS).read_bytes())["crc32"]), geometry)
        except (FileNotFoundError, ValueError, KeyError) as error:
            raise LostFileError(f"{path} is missing or damaged. Run that slide again.") from error

    def pyramid(self, name: MapName) -> Pyramid:
        geometry, extent = self.geometry, self.geometry.extent.cells(self.geometry.shrink(name))
        if name == "labels":
            return Pyramid.lay_out(self.files, extent, block=geometry.batch, tile=geometry.tile)
        if name in ON_LATTICE:
            block, channels = geometry.batch // geometry.lattice_step, len(TISSUE_CLASSES) * (name == "probabilities")
            return Pyramid.lay_out(self.files.below(name), extent, block=block, channels=channels)
        return Pyramid.lay_out(self.files.below(name), extent, block=OUTLINE_BLOCK)

    def read(self, name: MapName, level: int, box: Box | None = None) -> np.ndarray:
        """Return a box of one level of a map, in that level's pixels, or all of it."""
        return self.pyramid(name).levels[level].read(box)

    def sample(self, name: MapName, box: Box, shrink: float | tuple[float, ...]) -> np.ndarray:
        """Return a box of a map, on a grid `shrink` times coarser than the labels. That may differ in x and y."""
        step, (across, down) = self.geometry.shrink(name), np.broadcast_to(shrink, 2)
        to_center = step // 2 if name in ON_LATTICE else 0  # these lie at the corners of their pixels
        ys = ((np.arange(box.top, box.bottom) + 0.5) * down + to_center) // step
        xs = ((np.arange(box.left, box.right) + 0.5) * across + to_center) // step
        return self.pyramid(name).sample(ys, xs, min(across, down) / step)

    def outline_labels(self, box: OutlineBox) -> np.ndarray:
        return self.read("labels", 1, box)

    def coarse_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the whole slide's labels and tissue, one level coarser than the outlines."""
        return self.read("labels", 2), self.read("tissue", 1)

    def tissue_runs(self) -> Runs:
        blocks = self.geometry.extent.cells(OUTLINE_SHRINK).blocks(OUTLINE_BLOCK)
        return runs.unite([runs.find_runs(self.read("tissue", 0, block).view(bool), *block[:2]) for block in blocks])

    def write_calculi(self, calculi: list[Calculus]) -> None:
        """Store their shapes and scores, which the labels alone do not give back.

        They are attributes, because QuPath takes every array for an image.
        """
        rows = [{"runs": calculus.runs.tolist(), "score": calculus.score} for calculus in calculi]
        self.files.write(CALCULI, orjson.dumps({"calculi": rows}))

    def read_calculi(self) -> list[Calculus]:
        if self.files.is_listed:
            rows = orjson.loads(self.files.read(CALCULI))["calculi"]
            return [Calculus(Runs(np.array(row["runs"], np.int32)), row["score"]) for row in rows]
        array = zarr.open_array(str(self.files.path / "calculi"), mode="r", zarr_format=2)
        counts, scores = (np.array(array.attrs[name]) for name in ("runs", "scores"))
        shapes = np.split(np.asarray(array[...]), np.cumsum(counts, dtype=int))
        return list(map(Calculus, map(Runs, shapes), scores.tolist()))

    def seal(self) -> None:
        """Store the checksums of all other files."""
        listing = self.files.listing()
        self.files.vouch_for(listing)
        self.files.write(CHECKSUMS, orjson.dumps({"crc32": listing}))
