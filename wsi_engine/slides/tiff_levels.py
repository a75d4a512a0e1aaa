"""Which reduced levels of a TIFF to believe, and how much of each is picture."""

import math

import numpy as np
import tifffile

from wsi_engine.imaging.boxes import Box
from wsi_engine.slides.tiff_tiles import page_extent, tile_lengths


def tagged_mpp(page: tifffile.TiffPage) -> tuple[float, ...]:
    """Return the µm a pixel in x and y, which are NaN if the page does not say."""
    if page.resolutionunit == tifffile.RESUNIT.NONE or "XResolution" not in page.tags:
        return math.nan, math.nan
    return tuple(1 / per_um if per_um else math.nan for per_um in page.get_resolution(tifffile.RESUNIT.MICROMETER))


def believed_extent(full: tifffile.TiffPage, level: tifffile.TiffPage) -> Box | None:
    """Return the part of a level that shows the full image, or None if its scale or its content is in doubt."""
    extent = _without_padding(full, level)
    return None if extent is None or _has_holes(full, level, extent) else extent


def _without_padding(full: tifffile.TiffPage, level: tifffile.TiffPage) -> Box | None:
    """Some writers round each level's size up to whole tiles. Its scale is then its own spacing, or a power of two."""
    extent = page_extent(level)
    if not level.is_tiled or extent.width % level.tilewidth or extent.height % level.tilelength:
        return extent

    def reduced(factor: float) -> Box:
        return Box(0, 0, round(full.imagewidth / factor), round(full.imagelength / factor))

    def fits(factor: float) -> bool:
        spare = np.subtract(extent.shape, reduced(factor).shape)
        return factor >= 1 and bool(np.all((spare >= -1) & (spare < (level.tilelength, level.tilewidth))))

    spacing = tagged_mpp(level)[0] / tagged_mpp(full)[0]
    likely = {2**power for power in range(12)}
    if full.imagewidth % extent.width == 0 == full.imagelength % extent.height:  # it may not be padded at all
        likely.add(full.imagewidth // extent.width)
    factors = [spacing] if spacing > 1 and fits(spacing) else list(filter(fits, likely))
    return reduced(factors[0]).clip(extent) if len(factors) == 1 else None


def _has_holes(full: tifffile.TiffPage, level: tifffile.TiffPage, extent: Box) -> bool:
    """Tell whether a level lacks a tile under the center of one that the full image has."""
    if not (full.is_tiled and level.is_tiled) or all(level.databytecounts):
        return False
    rows, columns = np.nonzero(tile_lengths(full)[0])
    ys = np.minimum((rows + 0.5) * full.tilelength * extent.height / full.imagelength, extent.height - 1)
    xs = np.minimum((columns + 0.5) * full.tilewidth * extent.width / full.imagewidth, extent.width - 1)
    return not tile_lengths(level)[:, ys.astype(int) // level.tilelength, xs.astype(int) // level.tilewidth].all()
