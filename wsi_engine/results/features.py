"""A model's features of one scanned region, on disk."""

from typing import NamedTuple

import numpy as np
import zarr

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import CellBox, LabelBox, RegionBox
from wsi_engine.models.base import Features, Layout
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.results.chunks import QUICK, ChunkedImage


class StoredFeatures(NamedTuple):
    """The foreground as bits, and the descriptor grids. All are anchored at the region's corner."""

    files: CheckedFolder
    region: LabelBox
    layout: Layout

    @property
    def image(self) -> RegionBox:
        return Box.of_shape(self.region.shape)

    def write(self, box: RegionBox, features: Features) -> None:
        self._bits().write(_bytes_of(box), np.packbits(features.foreground, axis=1))
        for name, values in features.grids.items():
            self._grid(name).write(box.cells(self.layout.grids[name].cell), values)

    def foreground(self, box: RegionBox) -> np.ndarray:
        bits = self._bits().read(_bytes_of(box))
        return np.unpackbits(bits, axis=1).view(bool)[:, box.left % 8 :][:, : box.width]

    def grid(self, name: str, cells: CellBox) -> np.ndarray:
        return self._grid(name).read(cells)

    def declare(self, group: zarr.Group) -> None:
        """Add the metadata of the arrays to a group."""
        cells = {name: grid.cell for name, grid in self.layout.grids.items()}
        group.update_attributes({"box": list(self.region), "cell_pixels": cells})
        self._bits().declare(group, "foreground", ["row", "byte"])
        for name in cells:
            self._grid(name).declare(group, name, [f"{name}_{axis}" for axis in ("row", "column", "value")])

    def _bits(self) -> ChunkedImage:
        extent, side = self.layout.feature_extent(self.image), self.layout.block_size // 2
        shape = extent.height, extent.width // 8
        return ChunkedImage(self.files.below("foreground"), shape, (side, side // 8), codec=QUICK)

    def _grid(self, name: str) -> ChunkedImage:
        cell, values, dtype = self.layout.grids[name]
        cells, side = self.layout.feature_extent(self.image).cells(cell), self.layout.block_size // 2 // cell
        return ChunkedImage(self.files.below(name), (*cells.shape, values), (side, side, values), dtype, QUICK)


def _bytes_of(box: RegionBox) -> Box:
    return box.cells(8)._replace(top=box.top, bottom=box.bottom)
