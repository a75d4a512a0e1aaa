"""Telling tissue from glass at low magnification."""

import numpy as np

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.morphology import close_disk
from wsi_engine.imaging.pixels import as_words
from wsi_engine.imaging.runs import Runs

FAINTEST_STAIN, CLEAR_STAIN = 5, 20  # gray levels of magenta
NOISE = 3  # gray levels of the scan, which standardizing a faded one enlarges
CLOSING_RADIUS = 3
LARGEST_CYST_MM2 = 20.0
LARGEST_LUMEN_MM2 = 0.25  # a larger gap beside a mark is glass within a ring
SMALLEST_FRAGMENT_MM2 = 0.002
SMALLEST_FAT_MM2 = 0.025  # about five cells; a few cribriform lumens can pass for fewer
LEAST_FAT_SHARE = 0.3  # a gap with less is a lumen, whose secretion passed for fat


def stained_mask(standard: np.ndarray, density: float) -> np.ndarray:
    """Mark H&E in the standard image of a scan with this stain density. It is exact 8 pixels from the border.

    JPEG smears color past an edge. So a pixel needs half the stain of the strongest near it, and a
    faint one must also be darker than the glass.
    """
    faintest = max(FAINTEST_STAIN, round(NOISE / density))
    return close_disk(_stained(np.ascontiguousarray(as_words(standard)).view(np.int32), faintest), CLOSING_RADIUS)


@kernel
def _stained(words: np.ndarray, faintest: int) -> np.ndarray:
    height, width = words.shape
    stain, is_stained = np.full((height + 4, width + 4), -255, np.int16), np.empty(words.shape, np.bool_)
    for y in range(height):
        row, stains, line = words[y], stain[y + 2, 2:], is_stained[y]
        for x in range(width):
            green = (row[x] >> 8) & 255
            color = (((row[x] & 255) + ((row[x] >> 16) & 255)) >> 1) - green
            stains[x] = color
            is_darker = green + (color >> 1) <= 255 - faintest
            line[x] = (color >= faintest) & (is_darker | (color >= CLEAR_STAIN))
    tallest = np.empty(width + 4, np.int16)
    for y in range(height):
        for x in range(width + 4):
            tallest[x] = max(stain[y, x], stain[y + 1, x], stain[y + 2, x], stain[y + 3, x], stain[y + 4, x])
        stains, line = stain[y + 2, 2:], is_stained[y]
        for x in range(width):
            line[x] &= 2 * stains[x] >= max(tallest[x], tallest[x + 1], tallest[x + 2], tallest[x + 3], tallest[x + 4])
    return is_stained


def section_mask(
    stained: Runs, unscanned: Runs, extent: Box, pixel_mm2: float, near_marks: Runs = runs.EMPTY, fat: Runs = runs.EMPTY
) -> Runs:
    """Return the runs of the section: stained runs and the lumens and cysts they enclose, without specks.

    `unscanned` and `fat` hold no stained pixel.
    """
    gaps = runs.invert(stained, extent.grow(1))
    component = runs.components(gaps, False)
    areas = runs.component_totals(component, runs.lengths(gaps)) * pixel_mm2

    def area_of(parts: Runs) -> np.ndarray:
        """Return, for each run of the gaps, how many mm² of these parts its whole gap holds."""
        holders = np.searchsorted(runs.positions(gaps), runs.positions(parts), side="right") - 1
        return np.bincount(component[holders], runs.lengths(parts), len(gaps))[component] * pixel_mm2

    outside = (component == 0) | (areas > LARGEST_CYST_MM2) | (area_of(unscanned) > 0)
    outside |= (area_of(runs.intersect(gaps, near_marks)) > 0) & (areas > LARGEST_LUMEN_MM2)
    outside |= area_of(fat) > LEAST_FAT_SHARE * areas
    return runs.drop_small(runs.invert(runs.select(gaps, outside), extent), SMALLEST_FRAGMENT_MM2 / pixel_mm2)
