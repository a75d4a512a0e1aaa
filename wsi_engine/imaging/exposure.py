"""How bright a scan's glass is and how dense its stain, and the same scan with both made standard."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.pixels import as_words, magenta

Color = tuple[float, float, float]

WHITE: Color = (255.0, 255.0, 255.0)
FILL = 254  # gray; scanners pad their pictures with pure white
DIMMEST_GLASS = 140  # gray; anything darker is no brightfield scan
STRONGEST_TINT = 0.12  # magenta over green; a color beyond it is tissue, not tinted glass
LEAST_GLASS_SHARE = 0.003
FAINTEST_STAIN = 4  # gray levels of magenta, on white glass
STANDARD_DENSITY = 0.52  # the median optical density of tissue in a typical scan
DENSITY_RANGE = 0.1, 3.0  # anything fainter is a shade of the glass
BRIGHT_GRAY = 222  # in a standard image, glass and lumens are brighter


class Exposure(NamedTuple):
    glass: Color = WHITE
    density: float = 1.0  # of the stain, over STANDARD_DENSITY


def measure_exposure(colors: np.ndarray, glass: Color | None = None) -> Exposure:
    """Measure a list of RGBA colors. `glass` is given where it is known from elsewhere on the slide."""
    rgb = colors[colors[:, 3] > 127, :3]
    glass = glass or _glass_color(rgb)
    balanced = _balanced(rgb, glass)
    densities = -np.log(balanced[is_stained(rgb, glass)].clip(8) / 255).mean(axis=1)
    if len(densities) < 20:
        return Exposure(glass)
    tissue = densities[densities >= 0.25 * np.percentile(densities, 90)]  # without the fringe of lumens
    density = round(float(np.median(tissue)) / STANDARD_DENSITY, 3)
    return Exposure(glass, min(density, DENSITY_RANGE[1])) if density >= DENSITY_RANGE[0] else Exposure(glass)


def is_stained(rgb: np.ndarray, glass: Color) -> np.ndarray:
    """Which colors hold any hematoxylin or eosin."""
    balanced = _balanced(rgb[..., :3], glass)
    return (magenta(balanced) >= FAINTEST_STAIN) & (balanced[..., 1] < 245)


def _balanced(rgb: np.ndarray, glass: Color) -> np.ndarray:
    return np.rint(rgb * (255 / np.array(glass, np.float32))).clip(0, 255).astype(np.uint8)


def _glass_color(rgb: np.ndarray) -> Color:
    if not len(rgb):
        return WHITE
    color = _bare_glass(rgb) or _brightest_specks(rgb)
    return color if min(color) >= DIMMEST_GLASS else WHITE


def _bare_glass(rgb: np.ndarray) -> Color | None:
    """The color of a narrow peak at the bright end of the grays, if there is one."""
    gray = rgb.sum(axis=1, dtype=np.int32) // 3
    counts = np.bincount(gray[gray < FILL], minlength=256)
    near = np.convolve(counts, np.ones(5, int), "same")
    brighter = counts.sum() - np.cumsum(counts)[np.minimum(np.arange(256) + 6, 255)]
    prominence = near - 1.5 * np.pad(near, (8, 0))[:256] - 0.7 * brighter
    prominence[:DIMMEST_GLASS] = 0
    if prominence.max() < max(LEAST_GLASS_SHARE * len(gray), 8):
        return None
    red, green, blue = np.median(rgb[abs(gray - prominence.argmax()) <= 3], axis=0).tolist()
    return (red, green, blue) if (red + blue) / 2 <= green * (1 + STRONGEST_TINT) else None


def _brightest_specks(rgb: np.ndarray) -> Color:
    """They still hold some stain, which absorbs green most and red least."""
    red, green, blue = np.percentile(rgb, 100 * (1 - LEAST_GLASS_SHARE), axis=0, method="lower").astype(float).tolist()
    if (red + blue) / 2 > green * (1 + STRONGEST_TINT):
        return (max(red, blue),) * 3
    return red, max(green, min(red, blue)), blue


def standardize(rgba: np.ndarray, exposure: Exposure) -> np.ndarray:
    """A copy of an image, as it would be with white glass and the standard density of stain."""
    words = _look_up(np.ascontiguousarray(as_words(rgba)), _level_tables(exposure))
    return words[..., None].view(np.uint8)


@lru_cache(maxsize=16)
def _level_tables(exposure: Exposure) -> np.ndarray:
    """For red, green and blue, the standard value of each level, shifted to its place in a pixel's word."""
    transmitted = np.minimum(np.arange(256) / np.array(exposure.glass)[:, None], 1)
    return np.rint(255 * transmitted ** (1 / exposure.density)).astype(np.uint32) << np.array([[0], [8], [16]], np.uint32)


@kernel
def _look_up(words: np.ndarray, tables: np.ndarray) -> np.ndarray:
    standard = np.empty_like(words)
    red, green, blue = tables[0], tables[1], tables[2]
    for y in range(len(words)):
        row, line = words[y], standard[y]
        for x in range(len(row)):
            word = row[x]
            color = red[np.uint8(word)] | green[np.uint8(word >> np.uint32(8))] | blue[np.uint8(word >> np.uint32(16))]
            line[x] = color | (word & np.uint32(0xFF000000))
    return standard


def bright_pixels(standard: np.ndarray, box: Box) -> np.ndarray:
    """Where a box of a standard image is as bright as glass or lumen."""
    return _bright(np.ascontiguousarray(as_words(standard)[box.slices[0]]).view(np.int32), box.left, box.width)


@kernel
def _bright(words: np.ndarray, left: int, width: int) -> np.ndarray:
    bright = np.empty((len(words), width), np.bool_)
    for y in range(len(words)):
        row, line = words[y, left:], bright[y]
        for x in range(width):
            gray = 77 * (row[x] & 255) + 150 * ((row[x] >> 8) & 255) + 29 * ((row[x] >> 16) & 255)
            line[x] = np.int32(gray) > 256 * BRIGHT_GRAY
    return bright
