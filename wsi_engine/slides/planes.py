"""One resolution of one scanned region, as something that boxes of pixels are read from.

A pixel's value never depends on the box that it was read with.
"""

import math
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import openslide
from PIL import Image

from wsi_engine.common.errors import SlideError
from wsi_engine.imaging import pixels
from wsi_engine.imaging.boxes import Box, paste, read_mirrored
from wsi_engine.imaging.frames import ScanBox

LARGEST_PICTURE_PIXELS = 8192**2  # of an image without tiles, which is held in memory
LARGEST_SOURCE_READ = 32_000_000  # pixels


class Plane(Protocol):
    @property
    def extent(self) -> Box: ...

    def read(self, box: Box) -> np.ndarray:
        """Return RGBA of a box inside the extent, which the caller may change."""


class Region(NamedTuple):
    box: ScanBox
    levels: list[Plane]  # largest first


def require_small_picture(path: Path, extent: Box | None) -> None:
    """Refuse an image without tiles that is too large to hold. `extent` is None if it is too large even to open."""
    if extent is None or math.prod(extent.shape) > LARGEST_PICTURE_PIXELS:
        raise SlideError(
            f"{path} has no tiles, and more than {LARGEST_PICTURE_PIXELS:,} pixels. Save it as a tiled TIFF."
        )


class ArrayPlane:
    def __init__(self, rgba: np.ndarray) -> None:
        self.rgba, self.extent = rgba, Box.of_shape(rgba.shape)

    def read(self, box: Box) -> np.ndarray:
        return self.rgba[box.slices].copy()


class OpenSlidePlane:
    """OpenSlide resamples a coarse level by the position of the read, so those are read on a fixed grid."""

    GRID = 512

    def __init__(self, handle: openslide.OpenSlide, region: Box, level: int) -> None:
        self.handle, self.region, self.level = handle, region, level
        self.downsample = handle.level_downsamples[level]
        self.extent = Box(0, 0, *(max(round(side / self.downsample), 1) for side in (region.width, region.height)))

    def read(self, box: Box) -> np.ndarray:
        if self.level == 0:
            return self._read_once(box)
        rgba = pixels.unscanned(box.shape)
        for block in box.blocks(self.GRID):
            piece = block.clip(self.extent)
            paste(rgba, box, self._read_once(piece), piece)
        return rgba

    def _read_once(self, box: Box) -> np.ndarray:
        left = self.region.left + round(box.left * self.downsample)
        top = self.region.top + round(box.top * self.downsample)
        return pixels.from_image(self.handle.read_region((left, top), self.level, (box.width, box.height)))


class ResampledPlane:
    """A plane with `ratio` source pixels to a pixel, in x and in y."""

    GRID = 256

    def __init__(self, source: Plane, ratio: tuple[float, float], extent: Box) -> None:
        self.source, self.ratio, self.extent = source, ratio, extent
        self.is_whole = all(float(side).is_integer() for side in ratio)

    def read(self, box: Box) -> np.ndarray:
        if self.ratio == (1, 1):
            return self._read_source(box)
        rgba = np.empty((*box.shape, 4), np.uint8)
        cover = box if self.is_whole else box.align(self.GRID)
        rows = max(int(LARGEST_SOURCE_READ / (cover.width * math.prod(self.ratio))) // self.GRID, 1) * self.GRID
        for top in range(cover.top, cover.bottom, rows):
            band = cover._replace(top=top, bottom=min(top + rows, cover.bottom))
            source_box = self._source_box(band)
            source = self._read_source(source_box)
            if self.is_whole:
                factors = int(self.ratio[0]), int(self.ratio[1])
                paste(rgba, box, np.asarray(pixels.as_image(source).reduce(factors)), band)
            else:
                for block in band.blocks(self.GRID):
                    paste(rgba, box, self._resize(block, source, source_box), block)
        return rgba

    def _source_box(self, box: Box) -> Box:
        x, y = self.ratio
        covered = Box(int(box.left * x), int(box.top * y), math.ceil(box.right * x), math.ceil(box.bottom * y))
        return covered if self.is_whole else covered.grow(math.ceil(2 * max(x, y, 1)))

    def _resize(self, block: Box, source: np.ndarray, source_box: Box) -> np.ndarray:
        needed = self._source_box(block)
        x, y = self.ratio
        left, top = block.left * x - needed.left, block.top * y - needed.top
        area = left, top, left + block.width * x, top + block.height * y
        image = pixels.as_image(source[needed.relative_to(source_box).slices])
        return np.asarray(image.resize((block.width, block.height), Image.Resampling.BICUBIC, area))

    def _read_source(self, box: Box) -> np.ndarray:
        return read_mirrored(self.source.read, self.source.extent, box)
