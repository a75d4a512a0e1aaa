"""An open slide: its scanned regions, their levels, and its pixel size."""

import errno
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import openslide
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from wsi_engine.common.errors import SlideError, is_out_of_handles
from wsi_engine.imaging import pixels
from wsi_engine.imaging.boxes import Box
from wsi_engine.settings import COARSEST_MPP
from wsi_engine.slides.formats import COPY_AGAIN, TIFF_SUFFIXES, UNREAD_SUFFIXES, is_picture, why_unread
from wsi_engine.slides.leica import leica_regions
from wsi_engine.slides.planes import ArrayPlane, OpenSlidePlane, Plane, Region, require_small_picture
from wsi_engine.slides.tiff_levels import believed_extent, tagged_mpp
from wsi_engine.slides.tiff_scenes import open_scenes
from wsi_engine.slides.tiff_tiles import (
    JpegTilePlane,
    TiffTilePlane,
    holds_jpeg_2000_tiles,
    holds_jpeg_tiles,
    holds_rgb_tiles,
    page_extent,
)

FINEST_SCAN_MPP = 0.1  # an oil lens of 100× gives 0.11; a finer size in a file is a misplaced decimal point


class Slide:
    """Only the pixel pyramid is read. Label, macro image and barcode are never touched."""

    def __init__(self, path: Path, *, direct: bool = True) -> None:
        self.path, self.direct = Path(path), direct
        self.header_mpp: float | None = None
        self.tagged_mpp: tuple[float, ...]
        self.profile: bytes | None = None  # ICC
        with self.reading():
            self.vendor = openslide.OpenSlide.detect_format(path) or "picture"
            regions = self._open()
        lefts, tops, rights, bottoms = zip(*(region.box for region in regions), strict=True)
        left, top = (0, 0) if self.vendor == "ventana" else (min(lefts), min(tops))  # as QuPath counts
        self.bounds = Box(left, top, max(rights), max(bottoms))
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

    def _open(self) -> list[Region]:
        if self.vendor == "picture" and is_picture(self.path):
            return self._open_picture()
        suffix = self.path.suffix.lower()
        if suffix in UNREAD_SUFFIXES or (self.vendor == "picture" and suffix not in TIFF_SUFFIXES):
            raise SlideError(why_unread(self.path))  # it may begin as a TIFF, whose first picture is the label
        if self.vendor == "picture" or (self.vendor == "generic-tiff" and not self._is_plain_pyramid()):
            return self._open_other_tiff()
        try:
            return self._open_scan(openslide.OpenSlide(self.path))
        except openslide.OpenSlideError:
            if self.vendor not in ("leica", "generic-tiff"):
                raise
            return self._open_refused_leica() if self.vendor == "leica" else self._open_other_tiff()

    def _is_plain_pyramid(self) -> bool:
        """Tell whether OpenSlide would see all of a TIFF that no scanner's format claims."""
        with self._tiff() as (tiff, (first, *others)):
            has_more = tiff.is_ome or first.subifds or any(page.is_tiled and not page.is_reduced for page in others)
            return holds_rgb_tiles(first) and not has_more

    def _open_scan(self, handle: openslide.OpenSlide) -> list[Region]:
        properties, self.profile = handle.properties, handle.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")
        self.tagged_mpp = tuple(float(properties.get(f"openslide.mpp-{axis}", "nan")) for axis in "xy")
        bounds = _box(properties, "openslide.bounds-") or Box(0, 0, *handle.dimensions)
        if self.vendor == "generic-tiff":  # a sparse one has bounds, to which QuPath does not crop
            bounds = Box(0, 0, *handle.dimensions)
        regions = [
            Region(box, [OpenSlidePlane(handle, box, level) for level in range(handle.level_count)])
            for box in list(_region_boxes(properties)) or [bounds]
        ]
        if self.vendor not in ("leica", "aperio", "generic-tiff"):
            return regions
        with self._tiff() as (_, pages):
            if self.vendor == "leica":
                described = leica_regions(pages[0].description)
                self.header_mpp = described[0].mpp
                pyramids = [[pages[index] for index in region.directories] for region in described]
            else:
                by_size = {(page.imagewidth, page.imagelength): page for page in reversed(pages) if page.is_tiled}
                pyramids = [[by_size[size] for size in handle.level_dimensions if size in by_size]]
            return [self._best_levels(*pair) for pair in zip(regions, pyramids, strict=True)]

    def _open_refused_leica(self) -> list[Region]:
        """Open regions of differing objectives or numbers of levels, or beside a macro that is not the whole glass."""
        with self._tiff() as (_, pages):
            described = [region for region in leica_regions(pages[0].description) if region.mpp <= COARSEST_MPP]
            if not described:
                raise SlideError(f"{self.path} has no brightfield region. Only H&E can be measured: take it out.")
            finest = min(described, key=lambda region: region.mpp)
            self.header_mpp, self.tagged_mpp = finest.mpp, tagged_mpp(pages[finest.directories[0]])
            self.profile = pages[finest.directories[0]].iccprofile
            regions = []
            for region in described:
                pyramid = [pages[index] for index in region.directories]
                plain = Region(region.box(finest.mpp), [TiffTilePlane(self.path, [page]) for page in pyramid])
                regions.append(self._best_levels(plain, pyramid))
            return regions

    def _open_other_tiff(self) -> list[Region]:
        try:
            with self._tiff() as (tiff, pages):
                if len(pages) == 1 and pages[0].photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED):
                    regions, self.tagged_mpp = self._open_picture(), tagged_mpp(pages[0])
                else:
                    regions, self.tagged_mpp = open_scenes(self.path, tiff)
                    self.profile = max(pages, key=lambda page: page.size).iccprofile
                self.vendor = "ome-tiff" if tiff.is_ome else "tiff"
                return regions
        except (tifffile.TiffFileError, PermissionError, FileNotFoundError) as error:
            raise SlideError(why_unread(self.path)) from error

    def _open_picture(self) -> list[Region]:
        """Open a field of view."""
        self.tagged_mpp = math.nan, math.nan
        try:
            with Image.open(self.path, formats=("TIFF", "PNG", "JPEG")) as image:
                require_small_picture(self.path, Box(0, 0, *image.size))
                rgba, self.profile = pixels.from_image(image), image.info.get("icc_profile")
        except Image.DecompressionBombError:
            require_small_picture(self.path, None)
        except (Image.UnidentifiedImageError, PermissionError, FileNotFoundError) as error:
            raise SlideError(why_unread(self.path)) from error
        return [Region(Box.of_shape(rgba.shape), [ArrayPlane(rgba)])]

    @contextmanager
    def _tiff(self) -> Iterator[tuple[tifffile.TiffFile, list[tifffile.TiffPage]]]:
        with tifffile.TiffFile(self.path) as tiff:
            pages = [page.aspage() for page in tiff.pages]
            ends = (np.add(page.dataoffsets, page.databytecounts).max() for page in pages if page.is_tiled)
            if max(ends, default=0) > tiff.filehandle.size:
                raise SlideError(f"{self.path} is cut short, or is still being copied. {COPY_AGAIN}")
            yield tiff, pages

    def _best_levels(self, region: Region, pyramid: list[tifffile.TiffPage]) -> Region:
        """Drop the levels that cannot be believed, and read the others directly where that is faster or more right."""
        if len(pyramid) != len(region.levels):
            return region
        planes, is_direct = list(region.levels), False
        if self.direct and (direct := _direct_planes(self.path, pyramid)):
            is_direct = direct[0].is_mistagged or _same_pixels(direct[0], planes[0])
            planes = list(direct) if is_direct else planes
        believed = planes[:1]
        for plane, page in zip(planes[1:], pyramid[1:], strict=True):
            extent = believed_extent(pyramid[0], page)
            if extent == page_extent(page):
                believed.append(plane)
            elif extent and (is_direct or self.vendor == "generic-tiff"):  # OpenSlide scales it by its padded size
                cropped = plane if isinstance(plane, TiffTilePlane) else TiffTilePlane(self.path, [page])
                cropped.extent = extent
                believed.append(cropped)
        return Region(region.box, believed)

    def pixel_size(self, fallback: float | None = None) -> tuple[float, float]:
        """Return the µm a pixel in x and y. `fallback` stands in where the file has no believable size of its own."""
        x, y = self.tagged_mpp
        header = "" if self.header_mpp is None else f", and its Leica header says {self.header_mpp:.4g} µm"
        if math.isnan(x + y):
            problem = "has no pixel size in its tags"
        elif not FINEST_SCAN_MPP <= min(x, y) <= max(x, y) <= COARSEST_MPP:
            problem = f"claims a pixel size of {x:.5g} × {y:.5g} µm, outside {FINEST_SCAN_MPP} to {COARSEST_MPP} µm"
        elif self.header_mpp is not None and not math.isclose(x, self.header_mpp, rel_tol=0.02):
            problem = f"has a pixel size of {x:.4g} µm in its tags"
        else:
            return x, y
        if fallback is None:
            raise SlideError(f"{self.path} {problem}{header}. Give the true size with --mpp (0.5 at 20×, 0.25 at 40×).")
        return fallback, fallback


def _direct_planes(path: Path, pyramid: list[tifffile.TiffPage]) -> list[TiffTilePlane]:
    """Return readers for levels that are decoded faster without OpenSlide, or none."""
    if all(map(holds_jpeg_tiles, pyramid)):
        return [JpegTilePlane(path, page) for page in pyramid]
    return [TiffTilePlane(path, [page]) for page in pyramid] if all(map(holds_jpeg_2000_tiles, pyramid)) else []


def _same_pixels(direct: TiffTilePlane, reference: Plane) -> bool:
    probe = direct.tile_box(*direct.busiest_tiles(1)[0]).clip(direct.extent)
    try:
        return direct.extent == reference.extent and np.array_equal(direct.read(probe), reference.read(probe))
    except (ValueError, RuntimeError):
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
