"""Reinhard color normalization and Ruifrok stain separation, through one color table a slide."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.exposure import Color, Exposure, measure_exposure, sample_squares
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.pixels import as_words, magenta

BRIGHT_GRAY = 210
WHITE_GRAY = 240  # a color this bright in the scan is bright, wherever normalization would put it
MOST_COLORS = 50_000
COMMON_SHARE = 0.004
LEAST_SD = (3.0, 2.0, 1.5)  # keeps noise on flat colors from being stretched

_HEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_STAINS = np.array([_HEMATOXYLIN, _EOSIN, np.cross(_HEMATOXYLIN, _EOSIN)])
STAINS_FROM_DENSITY = np.linalg.inv(_STAINS / np.linalg.norm(_STAINS, axis=1, keepdims=True))

# sRGB to CIE XYZ, relative to the D65 white.
_XYZ_FROM_RGB = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / np.array([[0.95047], [1.0], [1.08883]])
_RGB_FROM_XYZ = np.linalg.inv(_XYZ_FROM_RGB)
_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92)
_DENSITY = -np.log(np.maximum(_LEVELS, 1e-6))


class Stain(NamedTuple):
    """The mean and standard deviation of a slide's tissue colors in CIELAB, and its exposure."""

    mean: tuple[float, ...]
    sd: tuple[float, ...]
    exposure: Exposure = Exposure()


REFERENCE_STAIN = Stain((56.0, 37.0, -22.3), (20.0, 11.2, 8.5))  # the look that BRIGHT_GRAY was set for


@kernel
def _mix(matrix: np.ndarray, row: int, first: float, second: float, third: float) -> float:
    return matrix[row, 0] * first + matrix[row, 1] * second + matrix[row, 2] * third


@kernel
def _to_lab(red: int, green: int, blue: int) -> tuple[float, float, float]:
    def curved(row: int) -> float:
        value = _mix(_XYZ_FROM_RGB, row, _LINEAR[red], _LINEAR[green], _LINEAR[blue])
        return np.cbrt(value) if value > 0.008856 else 7.787 * value + 16 / 116

    x, y, z = curved(0), curved(1), curved(2)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


@kernel
def _from_lab(lightness: float, a: float, b: float) -> tuple[int, int, int]:
    def straight(value: float) -> float:
        return value**3 if value > 0.2068966 else (value - 16 / 116) / 7.787

    middle = (lightness + 16) / 116
    x, y, z = straight(middle + a / 500), straight(middle), straight(max(middle - b / 200, 0.0))

    def level(row: int) -> int:
        value = min(max(_mix(_RGB_FROM_XYZ, row, x, y, z), 0.0), 1.0)
        return round(255 * (1.055 * value ** (1 / 2.4) - 0.055 if value > 0.0031308 else 12.92 * value))

    return level(0), level(1), level(2)


@kernel
def to_lab(colors: np.ndarray) -> np.ndarray:
    """Return CIELAB of a list of RGB bytes."""
    lab = np.empty((len(colors), 3))
    for index in range(len(colors)):
        lab[index] = _to_lab(colors[index, 0], colors[index, 1], colors[index, 2])
    return lab


@kernel
def _gray(red: int, green: int, blue: int) -> float:
    return 0.299 * red + 0.587 * green + 0.114 * blue


@kernel
def _table_entry(color: int, gain: np.ndarray, offset: np.ndarray) -> int:
    """Return bytes of hematoxylin, eosin, brightness, and a mark that the entry is filled."""
    red, green, blue = color & 255, (color >> 8) & 255, color >> 16
    white = _gray(red, green, blue) > WHITE_GRAY
    lightness, a, b = _to_lab(red, green, blue)
    red, green, blue = _from_lab(lightness * gain[0] + offset[0], a * gain[1] + offset[1], b * gain[2] + offset[2])

    def transmitted(stain: int) -> int:
        amount = _mix(STAINS_FROM_DENSITY.T, stain, _DENSITY[red], _DENSITY[green], _DENSITY[blue])
        return round(255 * math.exp(-max(amount, 0.0)))

    bright = white or _gray(red, green, blue) > BRIGHT_GRAY
    return transmitted(0) | transmitted(1) << 8 | bright << 16 | 1 << 24


@kernel
def _look_up(
    words: np.ndarray, left: int, table: np.ndarray, gain: np.ndarray, offset: np.ndarray, planes: np.ndarray
) -> None:
    """Fill the last so many of the three planes."""
    entries = np.empty(planes.shape[2], np.uint32)
    for y in range(words.shape[0]):
        row = words[y, left:]
        for x in range(len(entries)):
            entries[x] = table[np.uint32(row[x] & 0xFFFFFF)]
        if entries.min() == 0:
            for x in range(len(entries)):
                if entries[x] == 0:
                    color = row[x] & 0xFFFFFF
                    if table[color] == 0:
                        table[color] = _table_entry(color, gain, offset)
                    entries[x] = table[color]
        for plane in range(3 - len(planes), 3):
            line = planes[plane - 3, y]
            for x in range(len(entries)):
                line[x] = entries[x] >> np.uint32(8 * plane)


@lru_cache(maxsize=3)
def _color_table(source: Stain, target: Stain) -> np.ndarray:
    """Return an entry for each of the 2^24 colors. It is filled when its color first turns up."""
    return np.zeros(1 << 24, np.uint32)


def separate_stains(rgba: np.ndarray, source: Stain, target: Stain) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Normalize colors, and return hematoxylin and eosin as transmitted light (bytes) and the bright mask."""
    hematoxylin, eosin, bright = _planes(rgba, Box.of_shape(rgba.shape), source, target, 3)
    return hematoxylin, eosin, bright.view(bool)


def bright_mask(rgba: np.ndarray, box: Box, source: Stain) -> np.ndarray:
    return _planes(rgba, box, source, REFERENCE_STAIN, 1)[0].view(bool)


def _planes(rgba: np.ndarray, box: Box, source: Stain, target: Stain, count: int) -> np.ndarray:
    gain = np.divide(target.sd, source.sd)
    offset = target.mean - gain * source.mean
    planes, rows = np.empty((count, *box.shape), np.uint8), np.ascontiguousarray(as_words(rgba)[box.slices[0]])
    _look_up(rows, box.left, _color_table(source, target), gain, offset, planes)
    return planes


def stain_of(images: Iterable[np.ndarray], glass: Color | None = None) -> Stain:
    """Return the statistics and the exposure of some RGBA images of one slide."""
    samples = [(sample_colors(image), sample_squares(image)) for image in images]
    stain = measure_stain(np.concatenate([np.empty((0, 4), np.uint8), *(colors for colors, _ in samples)]))
    return stain._replace(exposure=measure_exposure((squares for _, squares in samples), glass))


def measure_stain(colors: np.ndarray) -> Stain:
    """Return the statistics of the stained colors in a list of RGBA.

    A color's weight hardly grows with how common it is. A plain mean would darken with the share of
    tumor, and normalization would then change the look of every gland on the slide.
    """
    tinted = colors[magenta(colors) > 3]
    if len(tinted) < 2:
        return REFERENCE_STAIN
    stained = tinted[magenta(tinted) > 0.15 * np.percentile(magenta(tinted), 99)]  # without glass and lumens
    lab = to_lab(np.ascontiguousarray(stained[:: len(stained) // MOST_COLORS + 1]))
    mean, sd = lab.mean(axis=0), np.maximum(lab.std(axis=0), LEAST_SD)
    for _ in range(3):
        rarity = 1 / np.maximum(_crowding((lab - mean) / sd), COMMON_SHARE)
        mean = np.average(lab, 0, rarity)
        sd = np.maximum(np.sqrt(np.average((lab - mean) ** 2, 0, rarity)), LEAST_SD)
    return Stain(tuple(mean.tolist()), tuple(sd.tolist()))


def _crowding(scores: np.ndarray) -> np.ndarray:
    """Return, for each z-scored color, the share of all colors within about a third of a standard deviation."""
    side = 41
    places = np.ravel_multi_index(tuple(np.rint(scores * 5).astype(np.int64).T + side // 2), (side,) * 3, "clip")
    counts = np.bincount(places, minlength=side**3).reshape((side,) * 3)
    for axis in range(3):
        counts = counts + np.roll(counts, 1, axis) + np.roll(counts, -1, axis)
    return counts.ravel()[places] / len(scores)


def sample_colors(rgba: np.ndarray) -> np.ndarray:
    """Return the colors that `measure_stain` takes from an image."""
    return rgba[::8, ::8].reshape(-1, 4)
