"""The scanned regions of a TIFF that OpenSlide misreads: OME-TIFF, ImageJ's, and any but 8-bit color."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from wsi_engine.common.errors import SlideError
from wsi_engine.imaging.boxes import Box
from wsi_engine.settings import COARSEST_MPP
from wsi_engine.slides.planes import ArrayPlane, Plane, Region, require_small_picture
from wsi_engine.slides.tiff_levels import believed_extent, tagged_mpp
from wsi_engine.slides.tiff_tiles import (
    JpegTilePlane,
    TiffTilePlane,
    as_rgba,
    bits_in_use,
    holds_jpeg_tiles,
    page_extent,
)

NOT_SCANS = re.compile(r"(?<![a-z])(label|macro|overview|thumbnail|preview|barcode)( ?image)?$", re.IGNORECASE)
UM_PER_UNIT = {"Å": 1e-4, "pm": 1e-6, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "dm": 1e5, "m": 1e6, "meter": 1e6}
UM_PER_UNIT |= dict.fromkeys(["µm", "μm", "um", r"\u00B5m", "micron", "microns"], 1) | {"in": 25400, "inch": 25400}
SCENE_GAP = 8192  # pixels. Stage positions follow no common rule, so scenes are laid in a row, too far apart to touch.
DEPTH_PROBES = 16  # tiles
ONE_SCAN = "Export each scanned region as an OME-TIFF with its pixel size, as QuPath does."

Pages = list[tifffile.TiffPage]  # one of color, or one each of red, green and blue


class Scene(NamedTuple):
    series: tifffile.TiffPageSeries
    mpp: tuple[float, ...]  # NaN if the file does not say

    @property
    def extent(self) -> Box:
        return page_extent(self.series.keyframe)


def open_scenes(path: Path, tiff: tifffile.TiffFile) -> tuple[list[Region], tuple[float, ...]]:
    """Return the regions, on the grid of the finest, and its pixel size."""
    scenes = _scans_among(path, _scenes(tiff))
    finest, regions, left = min(scene.mpp for scene in scenes), [], 0
    for scene in scenes:
        x, y = np.nan_to_num(np.divide(scene.mpp, finest), nan=1)
        box = Box(0, 0, round(scene.extent.width * x), round(scene.extent.height * y)).shift(left, 0)
        regions.append(Region(box, _planes(path, [_color_pages(path, tiff, level) for level in scene.series.levels])))
        left = box.right + SCENE_GAP
    return regions, finest


def _scenes(tiff: tifffile.TiffFile) -> list[Scene]:
    if tiff.series[0].kind == "ome":
        images = ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image/{*}Pixels")
        if len(images) != len(tiff.series):
            raise ValueError("some of the images that its OME-XML lists are not in it")
        sizes = [_ome_mpp(image.attrib) for image in images]
        if not all(math.isnan(sum(size)) for size in sizes):
            return list(map(Scene, tiff.series, sizes))
    if unit := UM_PER_UNIT.get((tiff.imagej_metadata or {}).get("unit", "")):
        return [Scene(tiff.series[0], tuple(unit / per_unit for per_unit in tiff.series[0].keyframe.resolution))]
    return [Scene(series, tagged_mpp(series.keyframe)) for series in tiff.series]


def _ome_mpp(attributes: dict[str, str]) -> tuple[float, ...]:
    return tuple(
        float(attributes.get(f"PhysicalSize{axis}", "nan"))
        * UM_PER_UNIT.get(attributes.get(f"PhysicalSize{axis}Unit", "µm"), math.nan)
        for axis in "XY"
    )


def _scans_among(path: Path, scenes: Sequence[Scene]) -> list[Scene]:
    """Leave out labels, overviews, and reduced copies of other scenes."""
    scans = [scene for scene in scenes if not NOT_SCANS.search(scene.series.name.strip())]
    if not scans:
        raise SlideError(f"{path} holds only a label or an overview. Export the scan itself, or take it out.")
    scans = [scene for scene in scans if not scene.series.keyframe.is_reduced] or scans
    scans = [scene for scene in scans if max(scene.mpp) <= COARSEST_MPP] or scans
    scans = [scene for scene in scans if not any(_is_reduced_copy(path, scene, other) for other in scans)]
    if len(scans) > 1 and (scans[0].series.kind != "ome" or not max(scans[0].mpp) <= COARSEST_MPP):
        scans = [scene for scene in scans if scene.series.keyframe.is_tiled]
        if len(scans) != 1:
            raise SlideError(f"{path} holds several images, and does not say which are scans. {ONE_SCAN}")
    return scans


def _is_reduced_copy(path: Path, scene: Scene, other: Scene) -> bool:
    """Tell whether a scene is a level of another, as bfconvert writes them by default."""
    factor = other.extent.width / scene.extent.width
    if factor < 1.9 or abs(other.extent.height / factor - scene.extent.height) > 2:
        return False
    if not math.isnan(ratio := scene.mpp[0] / other.mpp[0]) and not math.isclose(ratio, factor, rel_tol=0.02):
        raise SlideError(f"{path} holds an image that may be a reduced copy of another, or a region. {ONE_SCAN}")
    return True


def _color_pages(path: Path, tiff: tifffile.TiffFile, level: tifffile.TiffPageSeries) -> Pages:
    """Return the pages of one resolution. Of several focal planes, the middle one is taken."""
    across = {axis: size for axis, size in level.sizes.items() if axis not in level.keyframe.dims}
    if set(across) - {"channel", "depth"}:
        raise SlideError(f"{path} holds a stack of images, and does not say what they are. {ONE_SCAN}")
    chosen = tuple(size // 2 if axis == "depth" else slice(None) for axis, size in across.items())
    pages = []
    for index in np.arange(math.prod(across.values())).reshape(tuple(across.values()))[chosen].ravel().tolist():
        if (page := level[index]) is None or page.parent is not tiff:
            raise SlideError(f"{path} keeps some of its pixels in other files. {ONE_SCAN}")
        pages.append(page.aspage())
    has_channels = (len(pages), pages[0].samplesperpixel) in ((1, 3), (1, 4), (3, 1))
    if not has_channels or pages[0].dtype not in (np.uint8, np.uint16):
        raise SlideError(f"{path} is not red, green and blue of 8 to 16 bits. Export it as RGB, or take it out.")
    return pages


def _planes(path: Path, levels: Sequence[Pages]) -> list[Plane]:
    full = levels[0][0]
    if not full.is_tiled:
        require_small_picture(path, page_extent(full))
        channels = [page.asarray() for page in levels[0]]
        samples = np.dstack(list(channels[0]) if full.axes == "SYX" else channels)
        return [ArrayPlane(as_rgba(samples, bits_in_use(samples)))]
    bits = 8 if full.dtype == np.uint8 else _depth(TiffTilePlane(path, levels[0]))
    planes: list[Plane] = []
    for pages in levels:
        if pages[0].is_tiled and (extent := believed_extent(full, pages[0])):
            plane = JpegTilePlane(path, pages[0]) if holds_jpeg_tiles(pages[0]) else TiffTilePlane(path, pages, bits)
            plane.extent = extent
            planes.append(plane)
    return planes


def _depth(plane: TiffTilePlane) -> int:
    with plane.path.open("rb") as file:
        tiles = [plane.stored(file, *tile) for tile in plane.busiest_tiles(DEPTH_PROBES)]
    return max((bits_in_use(plane.samples(parts)) for parts in tiles if all(parts)), default=16)
