"""An open slide: its scanned regions, their levels, and its pixel size."""

import errno
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
import openslide
import tifffile
from PIL import Image

from wsi_engine.common.errors import SlideError, is_out_of_handles
from wsi_engine.imaging import pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.frames import ScanBox
from wsi_engine.settings import COARSEST_MPP, FINEST_MPP
from wsi_engine.slides.leica import leica_regions
from wsi_engine.slides.planes import ArrayPlane, OpenSlidePlane, Plane
from wsi_engine.slides.tiff_tiles import JpegTilePlane, TiffTilePlane, holds_jpeg_tiles

LARGEST_PICTURE_PIXELS = 8192**2  # of an image without tiles, which is held in memory
COPY_AGAIN = "Copy it again from the scanner, or rescan the slide."


class Region(NamedTuple):
    box: ScanBox
    levels: list[Plane]  # largest first


class Slide:
    """Only the pixel pyramid is read. Label, macro image and barcode are never touched."""

    def __init__(self, path: Path, *, direct: bool = True) -> None:
        self.path, self.direct = Path(path), direct
        self.header_mpp: float | None = None
        with self.reading():
            self.vendor = openslide.OpenSlide.detect_format(path) or "picture"
            regions = self._open_picture() if self.vendor == "picture" else self._open_scan()
        lefts, tops, rights, bottoms = zip(*(region.box for region in regions), strict=True)
        self.bounds = Box(min(lefts), min(tops), max(rights), max(bottoms))
        self.regions = [region._replace(box=region.box.relative_to(self.bounds)) for region in regions]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Report what a decoder raises as a fault of this slide."""
        try:
            yield
        except (openslide.OpenSlideError, OSError, ValueError, RuntimeError, LookupError, ParseError) as error:
            if is_out_of_handles(error):
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE)) from error
            raise SlideError(f"{self.path} cannot be read ({error}). {COPY_AGAIN}") from error

    def _open_scan(self) -> list[Region]:
        try:
            handle = openslide.OpenSlide(self.path)
        except openslide.OpenSlideError:
            if self.vendor != "leica":
                raise
            return self._open_refused_leica()
        properties = handle.properties
        self.tagged_mpp = tuple(float(properties.get(f"openslide.mpp-{axis}", "nan")) for axis in "xy")
        bounds = _box(properties, "openslide.bounds-") or Box(0, 0, *handle.dimensions)
        regions = [
            Region(box, [OpenSlidePlane(handle, box, level) for level in range(handle.level_count)])
            for box in list(_region_boxes(properties)) or [bounds]
        ]
        if self.vendor not in ("leica", "aperio", "generic-tiff"):
            return regions
        with self._tiff_pages() as pages:
            if self.vendor == "leica":
                described = leica_regions(pages[0].description)
                self.header_mpp = described[0].mpp
                pyramids = [[pages[index] for index in region.directories] for region in described]
            else:
                by_size = {(page.imagewidth, page.imagelength): page for page in reversed(pages) if page.is_tiled}
                pyramids = [[by_size[size] for size in handle.level_dimensions if size in by_size]]
            return [self._fastest(*pair) for pair in zip(regions, pyramids, strict=True)]

    def _open_refused_leica(self) -> list[Region]:
        """Open regions of differing objectives or numbers of levels, or beside a macro that is not the whole glass."""
        with self._tiff_pages() as pages:
            described = [region for region in leica_regions(pages[0].description) if region.mpp <= COARSEST_MPP]
            if not described:
                raise SlideError(f"{self.path} has no brightfield region. Only H&E can be measured: take it out.")
            finest = min(described, key=lambda region: region.mpp)
            self.header_mpp, self.tagged_mpp = finest.mpp, _tagged_mpp(pages[finest.directories[0]])
            regions = []
            for region in described:
                pyramid = [pages[index] for index in region.directories]
                plain = Region(region.box(finest.mpp), [TiffTilePlane(self.path, page) for page in pyramid])
                regions.append(self._fastest(plain, pyramid))
            return regions

    def _open_picture(self) -> list[Region]:
        """Open a field of view. Only a TIFF's tags can give its pixel size."""
        try:
            with Image.open(self.path, formats=("TIFF", "PNG", "JPEG")) as image:
                if image.width * image.height > LARGEST_PICTURE_PIXELS:
                    raise Image.DecompressionBombError
                rgba, is_tiff = pixels.from_image(image), image.format == "TIFF"
        except Image.DecompressionBombError as error:
            raise SlideError(
                f"{self.path} has no tiles, and more than {LARGEST_PICTURE_PIXELS:,} pixels. Save it as a tiled TIFF."
            ) from error
        except (Image.UnidentifiedImageError, PermissionError, FileNotFoundError) as error:
            raise SlideError(f"{self.path} {_why_unsupported(self.path)}") from error
        self.tagged_mpp = math.nan, math.nan
        if is_tiff:
            with self._tiff_pages() as pages:
                self.tagged_mpp = _tagged_mpp(pages[0])
                if self.path.suffix.lower() not in (".tif", ".tiff") or pages[0].size < max(
                    each.size for each in pages
                ):
                    raise SlideError(f"{self.path} {_why_unsupported(self.path)}")  # its first picture may be a label
        return [Region(Box.of_shape(rgba.shape), [ArrayPlane(rgba)])]

    @contextmanager
    def _tiff_pages(self) -> Iterator[list[tifffile.TiffPage]]:
        with tifffile.TiffFile(self.path) as tiff:
            pages = [page.aspage() for page in tiff.pages]
            ends = (np.add(page.dataoffsets, page.databytecounts).max() for page in pages if page.is_tiled)
            if max(ends, default=0) > tiff.filehandle.size:
                raise SlideError(f"{self.path} is cut short, or is still being copied. {COPY_AGAIN}")
            yield pages

    def _fastest(self, region: Region, pyramid: list[tifffile.TiffPage]) -> Region:
        if self.direct and pyramid and all(map(holds_jpeg_tiles, pyramid)):
            planes = [JpegTilePlane(self.path, page) for page in pyramid]
            if _same_pixels(planes[0], region.levels[0]):
                return Region(region.box, list(planes))
        return region

    def pixel_size(self, fallback: float | None = None) -> tuple[float, float]:
        """Return the µm a pixel in x and y. `fallback` stands in where the file has no believable size of its own."""
        x, y = self.tagged_mpp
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


def _tagged_mpp(page: tifffile.TiffPage) -> tuple[float, ...]:
    if page.resolutionunit == tifffile.RESUNIT.NONE or "XResolution" not in page.tags:
        return math.nan, math.nan
    return tuple(1 / per_um if per_um else math.nan for per_um in page.get_resolution(tifffile.RESUNIT.MICROMETER))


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
    return f"is not a slide or picture that can be read: it is damaged, or of another format. {COPY_AGAIN}"
