"""Zarr v2 arrays of images, read and written chunk by chunk. zarr writes their metadata.

`benchmarks/libraries.py` times this against zarr's own way to the chunks.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import zarr
from numcodecs import Blosc

from wsi_engine.imaging.boxes import Box, paste
from wsi_engine.results.checksums import CheckedFolder

COMPACT = Blosc("zstd", 1, Blosc.BITSHUFFLE, blocksize=2**21)
QUICK = Blosc("lz4", 5, Blosc.SHUFFLE)


class ChunkedImage(NamedTuple):
    """An array of shape (height, width) or (height, width, channels). Channels are not split into chunks."""

    files: CheckedFolder
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: str = "uint8"
    codec: Blosc = COMPACT
    channels_first: bool = False  # on disk, as OME-Zarr wants them

    @property
    def extent(self) -> Box:
        return Box.of_shape(self.shape)

    def declare(self, group: zarr.Group, name: str, dimensions: Sequence[str]) -> None:
        """Add the array's metadata to a group. xarray needs the `dimensions`, which name the axes of `shape`."""
        turn = -self.channels_first
        shape, chunks, axes = ([*sizes[turn:], *sizes[:turn]] for sizes in (self.shape, self.chunk, dimensions))
        layout: dict[str, Any] = {"shape": shape, "chunks": chunks, "dtype": self.dtype, "compressors": self.codec}
        keys: Any = {"name": "v2", "separator": "/"}
        group.create_array(
            name, fill_value=0, chunk_key_encoding=keys, attributes={"_ARRAY_DIMENSIONS": axes}, **layout
        )

    def read(self, box: Box | None = None) -> np.ndarray:
        """Return a box of the array, or all of it. What was never written is zero, and so is what lies outside."""
        box = box or self.extent
        values = np.zeros((*box.shape, *self.shape[2:]), self.dtype)
        for place, name in self._chunks(box):
            if content := self.files.read(name):
                flat = np.frombuffer(self.codec.decode(content), self.dtype)
                if self.channels_first:
                    paste(values, box, flat.reshape(-1, *place.shape).transpose(1, 2, 0), place)
                else:
                    paste(values, box, flat.reshape(self.chunk), place)
        return values

    def write(self, box: Box, values: np.ndarray) -> None:
        """Write every chunk that the box touches, with zeros outside the box. A chunk of only zeros is not stored."""
        for place, name in self._chunks(box):
            chunk, part = np.zeros(self.chunk, self.dtype), place.clip(box).clip(self.extent)
            paste(chunk, place, values[part.relative_to(box).slices], part)
            if chunk.view(np.uint8).max():
                stored = np.ascontiguousarray(chunk.transpose(2, 0, 1)) if self.channels_first else chunk
                self.files.write(name, self.codec.encode(stored))

    def _chunks(self, box: Box) -> Iterator[tuple[Box, str]]:
        (height, width), inside = self.chunk[:2], box.clip(self.extent)
        for row in () if inside.is_empty else range(inside.top // height, (inside.bottom - 1) // height + 1):
            for column in range(inside.left // width, (inside.right - 1) // width + 1):
                name = f"0/{row}/{column}" if self.channels_first else f"{row}/{column}{'/0' * len(self.chunk[2:])}"
                yield Box(0, 0, width, height).shift(column * width, row * height), name
