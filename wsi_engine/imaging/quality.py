"""Ink and dust, blur, and fat, at 2 µm a pixel."""

from enum import IntEnum

import numpy as np

from wsi_engine.imaging import runs
from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.morphology import close_disk, dilate_disk
from wsi_engine.imaging.runs import Runs

SMALLEST_MARK = 150  # pixels; nuclei, red cells and JPEG's color noise stay well below it
BLUR_CELL = 64  # pixels
LEAST_SHARPNESS = 0.15  # real tissue is above 0.23, and falls below 0.15 under a blur with an SD of 2 µm
LEAST_CONTRAST = 2.5  # gray levels; of anything flatter, nothing can be said
NECK, WALL = 5, 7  # pixels: an erosion that parts fat cells whose membrane has gaps, and the most between two
VACUOLE_AREAS = 20, 4000  # pixels of an eroded fat cell, which is 30 to 160 µm across
LEAST_VACUOLES = 5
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


def fat_runs(clear: np.ndarray) -> Runs:
    """Find clusters of round, empty cells with walls far thinner than any epithelium."""
    extent = Box.of_shape(clear.shape)
    cores = runs.find_runs(~dilate_disk(~clear, NECK))
    component = runs.components(cores, False)
    measures = runs.measure_components(cores, component, clear)
    sides, areas = measures[:, 2:4] - measures[:, :2], measures[:, 4]
    is_round = areas > 0.3 * sides.max(axis=1, initial=0) ** 2
    is_vacuole = is_round & (areas >= VACUOLE_AREAS[0]) & (areas <= VACUOLE_AREAS[1])
    if is_vacuole.sum() < LEAST_VACUOLES:
        return runs.EMPTY
    grown = runs.find_runs(
        dilate_disk(runs.to_mask(runs.select(cores, is_vacuole[component]), extent), NECK + WALL / 2)
    )
    cluster = runs.components(grown, False)
    holders = cluster[np.searchsorted(runs.positions(grown), runs.positions(cores[is_vacuole]), side="right") - 1]
    fat = grown[np.bincount(holders, minlength=len(grown))[cluster] >= LEAST_VACUOLES]
    return runs.find_runs(close_disk(runs.to_mask(fat, extent), 8)) if len(fat) else fat
