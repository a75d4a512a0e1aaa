"""Ink, dust and blur, at 2 µm a pixel."""

import math
from enum import IntEnum

import numpy as np

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import Exposure
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.morphology import close_disk, dilate_disk
from wsi_engine.imaging.runs import Runs

SMALLEST_MARK = 150  # pixels; nuclei, red cells and JPEG's color noise stay well below it
DARK_SHARE = 0.38  # of the glass's red and green; only single nuclei are darker
DIM_SHARE, DULL = 0.5, 45  # tissue with so little green has more red and blue than this above it, together
DARK_CORE, DARK_FRINGE = 5, 3  # pixels: the radius that no cluster of nuclei fills, and the paler rim of a stroke
BLACK = 4  # gray levels of a converter's fill; no pen is as dark
BLUR_CELL = 64  # pixels
LEAST_SHARPNESS = 0.15  # real tissue is above 0.23, and falls below 0.15 under a blur with an SD of 2 µm
LEAST_CONTRAST = 2.5  # gray levels; of anything flatter, nothing can be said
REACH = BLUR_CELL


class Quality(IntEnum):
    GOOD = 0
    MARK = 1  # pen, ink, dust, or the edge of a coverslip
    BLUR = 2
    FAT = 3


def mark_runs(rgba: np.ndarray) -> Runs:
    """Return areas of a color that hematoxylin and eosin cannot make, with their fringe."""
    marks = runs.drop_small(runs.find_runs(close_disk(_foreign_colors(rgba), 1.5)), SMALLEST_MARK)
    if not len(marks):
        return marks
    return runs.find_runs(dilate_disk(close_disk(runs.to_mask(marks, Box.of_shape(rgba.shape)), 6), 3))


def is_dark(rgb: np.ndarray, exposure: Exposure) -> np.ndarray:
    """Mark the colors of marker: darker than tissue, or dim and too gray. A dense stain moves the limits."""
    (dark_red, dark_green, _), (_, dim_green, _) = (
        [int(level * share ** max(exposure.density, 1)) for level in exposure.glass]
        for share in (DARK_SHARE, DIM_SHARE)
    )
    dull = math.ceil(DULL * min(exposure.density, 1))
    return _dark(np.ascontiguousarray(rgb), dark_red, dark_green, dim_green, dull)


@kernel
def _dark(rgb: np.ndarray, dark_red: int, dark_green: int, dim_green: int, dull: int) -> np.ndarray:
    dark = np.empty(rgb.shape[:2], np.bool_)
    for y in range(len(rgb)):
        for x in range(rgb.shape[1]):
            red, green, blue = np.int32(rgb[y, x, 0]), np.int32(rgb[y, x, 1]), np.int32(rgb[y, x, 2])
            is_gray = red + blue - 2 * green < dull
            dark[y, x] = (green < dim_green) & (is_gray | ((red < dark_red) & (green < dark_green)))
    return dark


def dark_runs(rgba: np.ndarray, exposure: Exposure) -> tuple[Runs, Runs]:
    """Return the dark marker and the black fill of a scan in its own colors. Marker can have the hue of H&E."""
    dark = _wide_runs(is_dark(rgba, exposure))
    if not len(dark):
        return dark, dark
    fill = _wide_runs(rgba[..., :3].max(axis=-1) <= BLACK)
    return runs.subtract(dark, fill), fill


def _wide_runs(mask: np.ndarray) -> Runs:
    """Return the parts of a mask that are wider than nuclei, with their fringe."""
    if not len(runs.drop_small(runs.find_runs(mask), SMALLEST_MARK)):
        return runs.EMPTY
    return runs.find_runs(dilate_disk(~dilate_disk(~mask, DARK_CORE), DARK_CORE + DARK_FRINGE))


@kernel
def _foreign_colors(rgba: np.ndarray) -> np.ndarray:
    """Mark the colors that are not H&E. Both stains absorb green most, and let some blue through."""
    foreign = np.empty(rgba.shape[:2], np.bool_)
    for y in range(len(rgba)):
        words, line = rgba[y].reshape(-1).view(np.int32), foreign[y]
        for x in range(len(line)):
            red, green, blue = words[x] & 255, (words[x] >> 8) & 255, (words[x] >> 16) & 255
            is_green_or_blue = ((green > red + 10) & (red < 200)) | ((blue > red + 70) & (green > red - 10))
            is_yellow_or_red = ((green > blue + 15) & (blue < 190)) | ((red > green + 90) & (blue < green + 15))
            is_gray_or_black = (red + blue - 2 * green < (24 if green < 50 else 12)) & (green < 170)
            line[x] = is_green_or_blue | is_yellow_or_red | is_gray_or_black
    return foreign


def blurred_cells(green: np.ndarray, stained: np.ndarray) -> np.ndarray:
    """Mark the squares of BLUR_CELL pixels that are out of focus.

    Fine detail is measured against coarser detail. Smooth stroma has little of both, and blur takes only the fine.
    """
    fine, coarse, count = _detail(green, stained).transpose(2, 0, 1)
    is_measurable = (count >= BLUR_CELL**2 / 6) & (coarse >= 2 * count * LEAST_CONTRAST**2)  # half of it is stained
    return is_measurable & (fine < LEAST_SHARPNESS * coarse)


@kernel
def _detail(green: np.ndarray, stained: np.ndarray) -> np.ndarray:
    """Sum for each cell, on every third row: squared second differences, those over 4 pixels, and pixels."""
    height, width = green.shape
    sums = np.zeros((-(-height // BLUR_CELL), -(-width // BLUR_CELL), 3), np.int64)
    for y in range(2, height - 2, 3):  # out of step with JPEG's blocks
        for x in range(2, width - 2):
            if stained[y, x]:
                twice, cell = 2 * np.int64(green[y, x]), sums[y // BLUR_CELL, x // BLUR_CELL]
                cell[0] += (twice - green[y, x - 1] - green[y, x + 1]) ** 2
                cell[0] += (twice - green[y - 1, x] - green[y + 1, x]) ** 2
                cell[1] += (np.int64(green[y, x - 2]) - green[y, x + 2]) ** 2
                cell[1] += (np.int64(green[y - 2, x]) - green[y + 2, x]) ** 2
                cell[2] += 1
    return sums
