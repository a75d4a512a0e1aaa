"""An open slide: its scanned regions, their levels, and its pixel size."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openslide
import tifffile

from wsi_engine.errors import SlideError
from wsi_engine.imaging.boxes import Box
from wsi_engine.slides.jpeg_tiles import JpegTilePlane, holds_jpeg_tiles
from wsi_engine.slides.leica import leica_regions
from wsi_engine.slides.planes import OpenSlidePlane, Plane

FINEST_MPP, COARSEST_MPP = 0.05, 2.5
COPY_AGAIN = "Copy it again from the scanner, or rescan the slide."


class Region(NamedTuple):
    box: Box  # in full-resolution pixels from the corner of the slide's bounds
    levels: list[Plane]  # largest first


class Slide:
    """Only the pixel pyramid is read. Label, macro image and barcode are never touched."""

    def __init__(self, path: Path, *, direct: bool = True) -> None:
        self.path = path
        with self.reading():
            self.handle = openslide.OpenSlide(path)
            properties = self.handle.properties
            self.vendor = properties["openslide.vendor"]
            self.bounds = _box(properties, "openslide.bounds-") or Box(0, 0, *self.handle.dimensions)
            self.regions = [
                Region(
                    box.relative_to(self.bounds),
                    [OpenSlidePlane(self.handle, box, level) for level in range(self.handle.level_count)],
                )
                for box in list(_region_boxes(properties)) or [self.bounds]
            ]
            self.header_mpp: float | None = None
            if self.vendor in ("leica", "aperio", "generic-tiff"):
                self._read_tiff_directories(direct)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report what a decoder raises as a fault of this slide."""
        try:
            yield
        except openslide.OpenSlideUnsupportedFormatError as error:
            raise SlideError(f"{self.path} {_why_unsupported(self.path)}") from error
        except (openslide.OpenSlideError, tifffile.TiffFileError, OSError, ValueError) as error:
            raise SlideError(f"{self.path} cannot be read ({error}). {COPY_AGAIN}") from error

    def _read_tiff_directories(self, direct: bool) -> None:
        with tifffile.TiffFile(self.path) as tiff:
            pages = [page.aspage() for page in tiff.pages]
            ends = (np.add(page.dataoffsets, page.databytecounts).max() for page in pages if page.is_tiled)
            if max(ends) > tiff.filehandle.size:
                raise SlideError(f"{self.path} is cut short, or is still being copied. {COPY_AGAIN}")
            if self.vendor == "leica":
                described = leica_regions(pages[0].description)
                self.header_mpp = described[0].mpp
                pyramids = [[pages[index] for index in region.directories] for region in described]
            else:
                by_size = {(page.imagewidth, page.imagelength): page for page in reversed(pages) if page.is_tiled}
                pyramids = [[by_size[size] for size in self.handle.level_dimensions if size in by_size]]
            for region, pyramid in zip(self.regions, pyramids, strict=True):
                if direct and pyramid and all(map(holds_jpeg_tiles, pyramid)):
                    planes = [JpegTilePlane(self.path, page) for page in pyramid]
                    if _same_pixels(planes[0], region.levels[0]):
                        region.levels[:] = planes

    @property
    def origins(self) -> dict[str, tuple[int, int]]:
        """Where QuPath may put (0, 0), in full-resolution pixels from the corner of the bounds."""
        regions = {f"region-{number}": region.box[:2] for number, region in enumerate(self.regions, 1)}
        return {"bounds": (0, 0), "glass": (-self.bounds.left, -self.bounds.top), **regions}

    def pixel_size(self, fallback: float | None = None) -> tuple[float, float]:
        """µm a pixel in x and y. `fallback` stands in where the file has no believable size of its own."""
        x, y = (float(self.handle.properties.get(f"openslide.mpp-{axis}", "nan")) for axis in "xy")
        header = "" if self.header_mpp is None else f", and its Leica header says {self.header_mpp:.4g} µm"
        if math.isnan(x + y):
            problem = "has no pixel size in its tags"
        elif not FINEST_MPP <= min(x, y) <= max(x, y) <= COARSEST_MPP:
            problem = f"claims a pixel size of {x:.5g} × {y:.5g} µm, outside {FINEST_MPP} to {COARSEST_MPP} µm"
        elif self.header_mpp is not None and not math.isclose(x, self.header_mpp, rel_tol=0.02):
            problem = f"has a pixel size of {x:.4g} µm in its tags"
        else:
            return x, y
        if fallback is None:
            raise SlideError(f"{self.path} {problem}{header}. Give the true size with --mpp (0.5 at 20×, 0.25 at 40×).")
        return fallback, fallback


def _same_pixels(direct: JpegTilePlane, reference: Plane) -> bool:
    probe = direct.busiest_tile()
    try:
        return direct.extent == reference.extent and np.array_equal(direct.read(probe), reference.read(probe))
    except ValueError:
        return False


def _box(properties: Mapping[str, str], prefix: str) -> Box | None:
    if f"{prefix}width" not in properties:
        return None
    left, top, width, height = (int(properties[prefix + name]) for name in ("x", "y", "width", "height"))
    return Box(left, top, left + width, top + height)


def _region_boxes(properties: Mapping[str, str]) -> Iterator[Box]:
    index = 0
    while box := _box(properties, f"openslide.region[{index}]."):
        yield box
        index += 1


def _why_unsupported(path: Path) -> str:
    try:
        with path.open("rb") as file:
            is_empty = not file.read(1)
    except OSError as error:
        return f"cannot be opened ({error.strerror}). Check that it exists and that you may read it."
    if is_empty:
        return f"is empty. {COPY_AGAIN}"
    return f"is not a slide that OpenSlide can read: it is damaged, or of another format. {COPY_AGAIN}"
