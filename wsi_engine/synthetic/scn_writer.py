"""Writes Leica .scn files, for the demo, the tests and the benchmarks."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image

from wsi_engine.common.files import replacing
from wsi_engine.imaging.boxes import Box, ceil_div, paste

GLASS = (243, 243, 243)
LEVEL_FACTOR = 4
GLASS_MARGIN = 1000  # pixels of unscanned glass to the right of and below the regions


class Scan(NamedTuple):
    """A scanned region: where it lies on the glass, and the RGB of a box counted from its corner."""

    box: Box
    read: Callable[[Box], np.ndarray]

    @classmethod
    def of_image(cls, rgb: np.ndarray, left: int = 0, top: int = 0) -> "Scan":
        return cls(Box.of_shape(rgb.shape).shift(left, top), lambda box: rgb[box.slices])


def write_scn(
    path: Path,
    scans: Sequence[Scan],
    *,
    mpp: float = 0.5,
    quality: int | None = 90,
    tile_size: int = 512,
    levels: int = 3,
) -> None:
    """Write a macro image and a pyramid for each scan. With `quality` None the tiles are lossless."""
    glass = Box(0, 0, max(scan.box.right for scan in scans), max(scan.box.bottom for scan in scans))
    glass = glass._replace(right=glass.right + GLASS_MARGIN, bottom=glass.bottom + GLASS_MARGIN)
    with replacing(path) as partial_file, tifffile.TiffWriter(partial_file, bigtiff=True) as tiff:
        macro = np.full((64, 64, 3), GLASS, np.uint8)
        description = _header(glass, scans, mpp, levels)
        tiff.write(macro, tile=(64, 64), photometric="rgb", description=description, metadata=None)
        for scan in scans:
            for level in range(levels):
                scan = _write_level(tiff, scan, mpp * LEVEL_FACTOR**level, quality, tile_size)


def _write_level(tiff: tifffile.TiffWriter, scan: Scan, mpp: float, quality: int | None, tile_size: int) -> Scan:
    """Write one level tile by tile, and return the next."""
    extent = Box.of_shape(scan.box.shape)
    smaller = np.empty((*extent.cells(LEVEL_FACTOR).shape, 3), np.uint8)

    def tiles() -> Iterator[np.ndarray]:
        for tile in extent.blocks(tile_size):
            rgb = scan.read(tile.clip(extent))
            reduced = np.asarray(Image.fromarray(rgb).reduce(LEVEL_FACTOR))
            smaller[tile.clip(extent).cells(LEVEL_FACTOR).slices] = reduced
            yield np.pad(rgb, ((0, tile_size - rgb.shape[0]), (0, tile_size - rgb.shape[1]), (0, 0)), "edge")

    tiff.write(
        tiles(),
        shape=(*extent.shape, 3),
        dtype=np.uint8,
        tile=(tile_size, tile_size),
        photometric="rgb",
        compression="zlib" if quality is None else "jpeg",
        compressionargs={"level": quality or 1},
        resolution=(1e4 / mpp, 1e4 / mpp),
        resolutionunit="centimeter",
        metadata=None,
    )
    return Scan.of_image(smaller)


def _header(glass: Box, scans: Sequence[Scan], mpp: float, levels: int) -> str:
    def add(parent: ElementTree.Element, *tags: str, **numbers: int) -> ElementTree.Element:
        for tag in tags:
            parent = ElementTree.SubElement(parent, tag)
        parent.attrib.update({name: str(number) for name, number in numbers.items()})
        return parent

    def add_image(box: Box, sizes: list[tuple[int, int]], first_directory: int, objective: float) -> None:
        image = add(collection, "image")
        pyramid = add(image, "pixels", sizeX=sizes[0][0], sizeY=sizes[0][1])
        for level, (width, height) in enumerate(sizes):
            add(pyramid, "dimension", sizeX=width, sizeY=height, r=level, ifd=first_directory + level)
        place = box.times(nanometers)
        add(image, "view", sizeX=place.width, sizeY=place.height, offsetX=place.left, offsetY=place.top)
        settings = add(image, "scanSettings")
        add(settings, "objectiveSettings", "objective").text = f"{objective:g}"
        add(settings, "illuminationSettings", "illuminationSource").text = "brightfield"

    nanometers = round(mpp * 1000)
    root = ElementTree.Element("scn", xmlns="http://www.leica-microsystems.com/scn/2010/10/01")
    collection = add(root, "collection", sizeX=glass.width * nanometers, sizeY=glass.height * nanometers)
    add_image(glass, [(64, 64)], 0, 0.6)
    for index, scan in enumerate(scans):
        factors = [LEVEL_FACTOR**level for level in range(levels)]
        sizes = [(ceil_div(scan.box.width, factor), ceil_div(scan.box.height, factor)) for factor in factors]
        add_image(scan.box, sizes, 1 + index * levels, round(10 / mpp))
    return '<?xml version="1.0"?>\n' + ElementTree.tostring(root, encoding="unicode")


def paved_scan(images: Sequence[np.ndarray], box: Box, tissue_share: float = 0.64, seed: int = 0) -> Scan:
    """Return a region with a round section in its middle, paved with the images in random order and orientation."""
    side = min(min(image.shape[:2]) for image in images)
    extent = Box.of_shape(box.shape)
    places = list(extent.blocks(side))
    places.sort(key=lambda p: ((p.left + p.right) / box.width - 1) ** 2 + ((p.top + p.bottom) / box.height - 1) ** 2)
    covered = np.cumsum([np.prod(place.clip(extent).shape) for place in places]) / np.prod(extent.shape)
    random = np.random.default_rng(seed)
    pavement = {}
    for place in places[: np.searchsorted(covered, tissue_share - 1e-9) + 1]:
        image = np.rot90(images[int(random.integers(len(images)))][:side, :side], int(random.integers(4)))
        pavement[place] = image[::-1] if random.integers(2) else image

    def read(part: Box) -> np.ndarray:
        rgb = np.full((*part.shape, 3), GLASS, np.uint8)
        for place in pavement.keys() & part.blocks(side):
            paste(rgb, part, pavement[place], place)
        return rgb

    return Scan(box, read)
