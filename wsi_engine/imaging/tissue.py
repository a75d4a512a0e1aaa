"""Telling tissue from glass at low magnification."""

from typing import NamedTuple

import numpy as np

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.morphology import close_disk
from wsi_engine.imaging.pixels import as_words, magenta

FAINTEST_STAIN, CLEAR_STAIN = 5, 20  # gray levels of magenta above the glass
STRONGEST_TINT = 9  # a flat area more magenta than this is pale tissue, not tinted glass
CLOSING_RADIUS = 3
LARGEST_CYST_MM2 = 20.0
SMALLEST_FRAGMENT_MM2 = 0.002


class Glass(NamedTuple):
    tint: int  # its magenta
    brightness: int


def _brightness(rgb: np.ndarray) -> np.ndarray:
    return rgb[..., 1] + (magenta(rgb) >> 1)


def measure_glass(squares: np.ndarray) -> Glass:
    """The color of bare glass, from small squares of shape (count, pixels, 4).

    Pure white does not count, because scanners pad their pictures with it.
    """
    darkest, tint = squares[..., 1].min(axis=1), magenta(squares).mean(axis=1)
    is_flat = np.ptp(squares[..., 1], axis=1) <= 8
    is_glass = is_flat & (darkest > 180) & (darkest < 253) & (tint <= STRONGEST_TINT)
    if is_glass.mean() < 0.01:
        return Glass(0, 255)
    return Glass(round(max(float(np.median(tint[is_glass])), 0)), int(np.median(_brightness(squares[is_glass]))))


def stained_mask(rgba: np.ndarray, glass: Glass) -> np.ndarray:
    """Where H&E is. The result is exact at 8 pixels or more from the border.

    JPEG smears color past an edge. So a pixel needs half the stain of the strongest near it, and a
    faint one must also be darker than the glass.
    """
    return close_disk(_stained(np.ascontiguousarray(as_words(rgba)).view(np.int32), *glass), CLOSING_RADIUS)


@kernel
def _stained(words: np.ndarray, tint: int, brightness: int) -> np.ndarray:
    height, width = words.shape
    stain, is_stained = np.full((height + 4, width + 4), -255, np.int16), np.empty(words.shape, np.bool_)
    for y in range(height):
        row, stains, line = words[y], stain[y + 2, 2:], is_stained[y]
        for x in range(width):
            green = (row[x] >> 8) & 255
            color = (((row[x] & 255) + ((row[x] >> 16) & 255)) >> 1) - green
            stains[x] = color - tint
            is_faint = (color - tint >= FAINTEST_STAIN) & (green + (color >> 1) < brightness - 4)
            line[x] = (color - tint >= CLEAR_STAIN) | is_faint
    tallest = np.empty(width + 4, np.int16)
    for y in range(height):
        for x in range(width + 4):
            tallest[x] = max(stain[y, x], stain[y + 1, x], stain[y + 2, x], stain[y + 3, x], stain[y + 4, x])
        stains, line = stain[y + 2, 2:], is_stained[y]
        for x in range(width):
            line[x] &= 2 * stains[x] >= max(tallest[x], tallest[x + 1], tallest[x + 2], tallest[x + 3], tallest[x + 4])
    return is_stained


def section_mask(stained: np.ndarray, unscanned: np.ndarray, extent: Box, pixel_mm2: float) -> np.ndarray:
    """The runs of the section: stained runs and the lumens and cysts they enclose, without specks."""
    gaps = runs.invert(stained, extent.grow(1))
    component = runs.components(gaps, False)
    outside = (component == 0) | (runs.component_totals(component, runs.lengths(gaps)) * pixel_mm2 > LARGEST_CYST_MM2)
    holders = np.searchsorted(runs.positions(gaps), runs.positions(unscanned), side="right") - 1
    outside |= np.isin(component, component[holders])
    return runs.drop_small(runs.invert(gaps[outside], extent), SMALLEST_FRAGMENT_MM2 / pixel_mm2)
