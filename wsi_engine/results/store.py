"""A slide's zarr store: pyramids of labels, probabilities, tissue and lumina, and the descriptor grids."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zarr
from numcodecs import Blosc

from wsi_engine.imaging.boxes import Box
from wsi_engine.labels import COLORS, TISSUE_CLASSES, Label
from wsi_engine.models.base import Description, Layout
from wsi_engine.results.pyramids import LEVEL_FACTOR, Pyramid, create_array, read_padded
from wsi_engine.slides.view import Frame

FORMAT_VERSION = 1
OUTLINE_SHRINK = LEVEL_FACTOR  # the tissue mask and all outlines lie on level 1 of the labels
OUTLINE_BLOCK = 2048
DESCRIPTORS = "descriptors"
QUICK = Blosc("lz4", 5, Blosc.SHUFFLE)


class StoredDescriptors(NamedTuple):
    """The descriptors of one scanned region, on grids anchored at its corner."""

    image: Box
    layout: Layout
    foreground_bits: zarr.Array
    grids: dict[str, zarr.Array]

    @classmethod
    def create(cls, path: Path, region: Box, layout: Layout) -> "StoredDescriptors":
        image = Box.of_shape(region.shape)
        extent, chunk = layout.described_extent(image), layout.block_size // 2
        cells = {name: grid.cell for name, grid in layout.grids.items()}
        zarr.create_group(path, zarr_format=2, attributes={"box": list(region), "cell_pixels": cells})
        bits = create_array(
            path / "foreground", (extent.height, extent.width // 8), (chunk, chunk // 8), "uint8", QUICK
        )
        grids = {}
        for name, (cell, values, dtype) in layout.grids.items():
            shape, chunks = (*extent.cells(cell).shape, values), (chunk // cell, chunk // cell, values)
            grids[name] = create_array(path / name, shape, chunks, dtype, QUICK)
        return cls(image, layout, bits, grids)

    def write(self, box: Box, description: Description) -> None:
        self.foreground_bits[box.top : box.bottom, box.cells(8).slices[1]] = np.packbits(description.foreground, axis=1)
        for name, values in description.grids.items():
            self.grids[name][box.cells(self.layout.grids[name].cell).slices] = values

    def foreground(self, box: Box) -> np.ndarray:
        bits = np.asarray(self.foreground_bits[box.top : box.bottom, box.cells(8).slices[1]])
        return np.unpackbits(bits, axis=1).view(bool)[:, box.left % 8 :][:, : box.width]

    def grid(self, name: str, cells: Box) -> np.ndarray:
        return np.asarray(self.grids[name][cells.slices])


class SlideStore(NamedTuple):
    path: Path
    labels: Pyramid
    probabilities: Pyramid
    tissue: Pyramid
    lumina: Pyramid
    descriptors: list[StoredDescriptors]

    @classmethod
    def create(
        cls,
        path: Path,
        frame: Frame,
        extent: Box,
        regions: Sequence[Box],
        layout: Layout,
        tile: int,
        batch: int,
    ) -> "SlideStore":
        """An empty store for tasks that each write a square batch of tiles."""
        names = {str(label.value): label.name.lower() for label in Label}
        labels = Pyramid.create(
            path,
            extent,
            name="labels",
            mpp=frame.mpp,
            block=batch,
            tile=tile,
            channels={"label": (255, 255, 255)},
            brightest=max(Label).value,
            attributes={
                "wsi_engine": {
                    "format": FORMAT_VERSION,
                    "labels": names,
                    "downsample": frame.downsample,
                    "lattice_step": layout.lattice_step,
                }
            },
        )
        probabilities = Pyramid.create(
            path / "probabilities",
            extent.cells(layout.lattice_step),
            name="probabilities",
            mpp=frame.coarser(layout.lattice_step).mpp,
            block=batch // layout.lattice_step,
            channels={label.name.lower(): COLORS[label] for label in TISSUE_CLASSES},
            brightest=255,
        )
        center = (OUTLINE_SHRINK - 1) / 2
        tissue, lumina = (
            Pyramid.create(
                path / name,
                extent.cells(OUTLINE_SHRINK),
                name=name,
                mpp=frame.coarser(OUTLINE_SHRINK).mpp,
                block=OUTLINE_BLOCK,
                first_center=(center * frame.mpp[0], center * frame.mpp[1]),
                channels={name: (255, 255, 255)},
                brightest=1,
            )
            for name in ("tissue", "lumina")
        )
        zarr.create_group(path / DESCRIPTORS, zarr_format=2)
        descriptors = [
            StoredDescriptors.create(path / DESCRIPTORS / str(index), region, layout)
            for index, region in enumerate(regions)
        ]
        return cls(path, labels, probabilities, tissue, lumina, descriptors)

    def outline_labels(self, box: Box) -> np.ndarray:
        return read_padded(self.labels.levels[1], box)

    def coarse_maps(self) -> tuple[np.ndarray, np.ndarray]:
        """The whole slide's labels and tissue, one level coarser than the outlines."""
        return np.asarray(self.labels.levels[2][...]), np.asarray(self.tissue.levels[1][...])
