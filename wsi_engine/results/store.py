"""A slide's zarr store: pyramids of labels, probabilities, tissue, quality and lumina, and the descriptor grids."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from pydantic import TypeAdapter

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.labels import COLORS, TISSUE_CLASSES, Label
from wsi_engine.imaging.quality import Quality
from wsi_engine.models.base import Description, Layout
from wsi_engine.models.calculi import Calculus
from wsi_engine.results.chunks import QUICK, ChunkedImage, create_array
from wsi_engine.results.pyramids import LEVEL_FACTOR, Pyramid
from wsi_engine.slides.view import Frame

FORMAT_VERSION = 1
OUTLINE_SHRINK = LEVEL_FACTOR  # the tissue mask and all outlines lie on level 1 of the labels
OUTLINE_BLOCK = 2048
DESCRIPTORS = "descriptors"
MASKS = {"tissue": 1, "lumina": 1, "quality": max(Quality).value}  # with their largest values


class StoredDescriptors(NamedTuple):
    """The descriptors of one scanned region, on grids anchored at its corner."""

    image: Box
    layout: Layout
    foreground_bits: ChunkedImage
    grids: dict[str, ChunkedImage]

    @classmethod
    def create(cls, path: Path, region: Box, layout: Layout) -> "StoredDescriptors":
        image = Box.of_shape(region.shape)
        extent, chunk = layout.described_extent(image), layout.block_size // 2
        cells = {name: grid.cell for name, grid in layout.grids.items()}
        zarr.open_group(path, mode="a", zarr_format=2).update_attributes({"box": list(region), "cell_pixels": cells})
        bits = create_array(
            path / "foreground", (extent.height, extent.width // 8), (chunk, chunk // 8), "uint8", QUICK
        )
        grids = {}
        for name, (cell, values, dtype) in layout.grids.items():
            shape, chunks = (*extent.cells(cell).shape, values), (chunk // cell, chunk // cell, values)
            grids[name] = ChunkedImage.of(path / name, create_array(path / name, shape, chunks, dtype, QUICK))
        return cls(image, layout, ChunkedImage.of(path / "foreground", bits), grids)

    def write(self, box: Box, description: Description) -> None:
        self.foreground_bits.write(_bytes_of(box), np.packbits(description.foreground, axis=1))
        for name, values in description.grids.items():
            self.grids[name].write(box.cells(self.layout.grids[name].cell), values)

    def foreground(self, box: Box) -> np.ndarray:
        bits = self.foreground_bits.read(_bytes_of(box))
        return np.unpackbits(bits, axis=1).view(bool)[:, box.left % 8 :][:, : box.width]

    def grid(self, name: str, cells: Box) -> np.ndarray:
        return self.grids[name].read(cells)


def _bytes_of(box: Box) -> Box:
    return box.cells(8)._replace(top=box.top, bottom=box.bottom)


class Geometry(NamedTuple):
    """Where a store's pixels lie, and how they are shared out."""

    frame: Frame
    extent: Box
    regions: list[Box]
    scanned: list[Box]  # the regions in full-resolution pixels
    lattice_step: int
    tile: int
    batch: int  # a task writes a square of this many pixels

    def lattice_corner(self, region: Box) -> tuple[int, int]:
        """Where a region's first probability is stored: at the nearest point that leaves room for the others."""
        room = self.extent.cells(self.lattice_step)
        own = Box.of_shape(region.shape).cells(self.lattice_step)
        x, y = (round(edge / self.lattice_step) for edge in region[:2])
        return min(x, room.right - own.right), min(y, room.bottom - own.bottom)


class SlideStore(NamedTuple):
    path: Path
    geometry: Geometry
    labels: Pyramid
    probabilities: Pyramid
    tissue: Pyramid
    lumina: Pyramid
    quality: Pyramid

    @classmethod
    def create(cls, path: Path, geometry: Geometry) -> "SlideStore":
        frame, extent, step = geometry.frame, geometry.extent, geometry.lattice_step
        names = {str(label.value): label.name.lower() for label in Label}
        labels = Pyramid.create(
            path,
            extent,
            name="labels",
            mpp=frame.mpp,
            block=geometry.batch,
            tile=geometry.tile,
            channels={"label": (255, 255, 255)},
            brightest=max(Label).value,
            attributes={"wsi_engine": {"format": FORMAT_VERSION, "labels": names, **geometry._asdict()}},
        )
        probabilities = Pyramid.create(
            path / "probabilities",
            extent.cells(step),
            name="probabilities",
            mpp=frame.coarser(step).mpp,
            block=geometry.batch // step,
            channels={label.name.lower(): COLORS[label] for label in TISSUE_CLASSES},
            brightest=255,
        )
        center = (OUTLINE_SHRINK - 1) / 2
        masks = (
            Pyramid.create(
                path / name,
                extent.cells(OUTLINE_SHRINK),
                name=name,
                mpp=frame.coarser(OUTLINE_SHRINK).mpp,
                block=OUTLINE_BLOCK,
                first_center=(center * frame.mpp[0], center * frame.mpp[1]),
                channels={name: (255, 255, 255)},
                brightest=brightest,
            )
            for name, brightest in MASKS.items()
        )
        return cls(path, geometry, labels, probabilities, *masks)

    @classmethod
    def open(cls, path: Path) -> "SlideStore":
        own: Any = zarr.open_group(str(path), mode="r", zarr_format=2).attrs["wsi_engine"]
        geometry = TypeAdapter(Geometry).validate_python([own[name] for name in Geometry._fields])
        blocks = {"": geometry.batch, "probabilities": geometry.batch // geometry.lattice_step}
        blocks |= dict.fromkeys(MASKS, OUTLINE_BLOCK)
        return cls(path, geometry, *(Pyramid.open(path / name, block) for name, block in blocks.items()))

    def write_calculi(self, calculi: Sequence[Calculus]) -> None:
        """Their shapes and scores, which the labels alone do not give back."""
        shapes = np.concatenate([np.empty((0, 3), np.int32), *(calculus.runs for calculus in calculi)])
        array = create_array(self.path / "calculi", shapes.shape, (2**20, 3), "int32")
        array[...] = shapes
        array.update_attributes(
            {"runs": [len(each.runs) for each in calculi], "scores": [each.score for each in calculi]}
        )

    def read_calculi(self) -> list[Calculus]:
        array: Any = zarr.open_array(self.path / "calculi", mode="r", zarr_format=2)
        return list(map(Calculus, np.split(array[...], np.cumsum(array.attrs["runs"])), array.attrs["scores"]))

    def tissue_runs(self) -> np.ndarray:
        blocks = self.geometry.extent.cells(OUTLINE_SHRINK).blocks(OUTLINE_BLOCK)
        mask = self.tissue.levels[0]
        return runs.unite([runs.find_runs(mask.read(block).view(bool), *block[:2]) for block in blocks])

    def outline_labels(self, box: Box) -> np.ndarray:
        return self.labels.levels[1].read(box)

    def coarse_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """The whole slide's labels and tissue, one level coarser than the outlines."""
        return self.labels.levels[2].read(), self.tissue.levels[1].read()

    def sample(self, name: str, box: Box, shrink: int) -> np.ndarray:
        """A box of a pyramid, on a grid `shrink` times coarser than the labels."""
        step = {"labels": 1, "probabilities": self.geometry.lattice_step}.get(name, OUTLINE_SHRINK)
        to_center = step // 2 if name == "probabilities" else 0  # these lie at the corners of their pixels
        ys, xs = (((np.arange(*ends) + 0.5) * shrink + to_center) // step for ends in (box[1::2], box[::2]))
        return getattr(self, name).sample(ys, xs, shrink / step)
