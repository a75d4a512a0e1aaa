"""Zarr v2 arrays of images, read and written chunk by chunk.

zarr writes their metadata. Its own way to the chunks takes two to five times as long as the codec.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from numcodecs import Blosc

from wsi_engine.common.files import replacing
from wsi_engine.imaging.boxes import Box, paste

COMPACT = Blosc("zstd", 1, Blosc.BITSHUFFLE, blocksize=2**21)
QUICK = Blosc("lz4", 5, Blosc.SHUFFLE)


def create_array(
    path: Path, shape: Sequence[int], chunks: Sequence[int], dtype: str = "uint8", compressor: Blosc = COMPACT
) -> zarr.Array:
    """Version 2 is the last that QuPath reads. An array that a stopped run left is kept."""
    layout: dict[str, Any] = {"shape": tuple(shape), "chunks": tuple(chunks), "dtype": dtype, "fill_value": 0}
    return zarr.open_array(path, mode="a", compressor=compressor, zarr_format=2, dimension_separator="/", **layout)


class ChunkedImage(NamedTuple):
    """An array whose other axis, if it has one, is not split into chunks. In memory that axis comes last."""

    path: Path
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    dtype: str
    codec: Blosc
    channels_first: bool

    @classmethod
    def of(cls, path: Path, array: Any, *, channels_first: bool = False) -> "ChunkedImage":
        turn = channels_first and array.ndim == 3
        shape, chunk = (sizes[turn:] + sizes[:turn] for sizes in (array.shape, array.chunks))
        return cls(path, shape, chunk, array.dtype.str, array.compressors[0], turn)

    @property
    def extent(self) -> Box:
        return Box.of_shape(self.shape)

    def read(self, box: Box | None = None) -> np.ndarray:
        """A box, or all of it. What was never written is zero, and so is what lies outside."""
        box = box or self.extent
        values = np.zeros((*box.shape, *self.shape[2:]), self.dtype)
        for place, path in self._chunks(box):
            try:
                flat = np.frombuffer(self.codec.decode(path.read_bytes()), self.dtype)
            except FileNotFoundError:
                continue
            planes = (
                flat.reshape(-1, *place.shape).transpose(1, 2, 0) if self.channels_first else flat.reshape(self.chunk)
            )
            paste(values, box, planes, place)
        return values

    def write(self, box: Box, values: np.ndarray) -> None:
        """Replace every chunk that the box touches. Glass is not stored."""
        for place, path in self._chunks(box):
            chunk, part = np.zeros(self.chunk, self.dtype), place.clip(box).clip(self.extent)
            paste(chunk, place, values[part.relative_to(box).slices], part)
            if chunk.max():
                stored = np.ascontiguousarray(chunk.transpose(2, 0, 1)) if self.channels_first else chunk
                with replacing(path) as draft:
                    draft.write_bytes(self.codec.encode(stored))

    def _chunks(self, box: Box) -> Iterator[tuple[Box, Path]]:
        (height, width), inside = self.chunk[:2], box.clip(self.extent)
        for row in () if inside.is_empty else range(inside.top // height, (inside.bottom - 1) // height + 1):
            for column in range(inside.left // width, (inside.right - 1) // width + 1):
                key = f"0/{row}/{column}" if self.channels_first else f"{row}/{column}{'/0' * len(self.chunk[2:])}"
                yield Box(0, 0, width, height).shift(column * width, row * height), self.path / key
