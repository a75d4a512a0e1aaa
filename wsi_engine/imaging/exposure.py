"""How bright a scan's glass is and how dense its stain, and the same scan with both made standard."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.pixels import as_words, magenta

Color = tuple[float, float, float]

WHITE: Color = (255.0, 255.0, 255.0)
FILL = 253.5  # gray; scanners pad their pictures with pure white
DIMMEST_GLASS = 140  # gray; anything darker is no brightfield scan
STRONGEST_TINT = 0.12  # magenta over green; a color beyond it is tissue, not tinted glass
LEAST_GLASS_SHARE, AMPLE_GLASS_SHARE = 0.003, 0.1
SQUARE = 8  # sampled pixels along the side of a square whose flatness is measured
MOST_SQUARES_ACROSS = 128
FLAT_SHARE = 0.12  # of the spread in the busiest squares; glass has less
FAINTEST_STAIN = 4  # gray levels of magenta, on white glass
STANDARD_DENSITY = 0.52  # the median optical density of tissue in a typical scan
DENSITY_RANGE = 0.1, 3.0  # anything fainter is a shade of the glass
BRIGHT_GRAY = 228  # in a standard image, glass and lumens are brighter


class Exposure(NamedTuple):
    glass: Color = WHITE
    density: float = 1.0  # of the stain, over STANDARD_DENSITY


def sample_squares(rgba: np.ndarray) -> np.ndarray:
    """Return what `measure_exposure` takes from an image: the RGB of its scanned squares, shape (count, pixels, 3)."""
    sampled = rgba[::2, ::2]
    rows, columns = (size // SQUARE for size in sampled.shape[:2])
    squares = sampled[: rows * SQUARE, : columns * SQUARE].reshape(rows, SQUARE, columns, SQUARE, 4).swapaxes(1, 2)
    squares = squares[:: rows // MOST_SQUARES_ACROSS + 1, :: columns // MOST_SQUARES_ACROSS + 1].reshape(
        -1, SQUARE**2, 4
    )
    return squares[squares[..., 3].min(axis=1) > 127, :, :3]


def measure_exposure(samples: Iterable[np.ndarray], glass: Color | None = None) -> Exposure:
    """Measure the `sample_squares` of some images. `glass` is that of the slide, for images that show none."""
    squares = np.concatenate([np.empty((0, SQUARE**2, 3), np.uint8), *samples])
    glass, rgb = _glass_color(squares, glass), squares[:, ::13].reshape(-1, 3)
    densities = -np.log(_balanced(rgb[is_stained(rgb, glass)], glass).clip(8) / 255).mean(axis=1)
    if len(densities) < 20:
        return Exposure(glass)
    tissue = densities[densities >= 0.25 * np.percentile(densities, 90)]  # without the fringe of lumens
    density = round(float(np.median(tissue)) / STANDARD_DENSITY, 3)
    return Exposure(glass, min(density, DENSITY_RANGE[1])) if density >= DENSITY_RANGE[0] else Exposure(glass)


def is_stained(rgb: np.ndarray, glass: Color) -> np.ndarray:
    """Tell which colors hold any hematoxylin or eosin."""
    balanced = _balanced(rgb[..., :3], glass)
    return (magenta(balanced) >= FAINTEST_STAIN) & (balanced[..., 1] < 245)


def _balanced(rgb: np.ndarray, glass: Color) -> np.ndarray:
    return np.rint(rgb * (255 / np.array(glass, np.float32))).clip(0, 255).astype(np.uint8)


def _glass_color(squares: np.ndarray, elsewhere: Color | None) -> Color:
    if not len(squares):
        return elsewhere or WHITE
    color = _bare_glass(squares) or elsewhere or _brightest_specks(squares[:, ::5].reshape(-1, 3))
    return color if min(color) >= DIMMEST_GLASS else WHITE


def _bare_glass(squares: np.ndarray) -> Color | None:
    """Return the color of the squares that are flat and among the brightest, if there are any.

    Single pixels can be brighter than glass, since scanners sharpen the edges of tissue.
    """
    grays = squares @ np.full(3, 1 / 3, np.float32)
    gray, spread = grays.mean(axis=1), grays.std(axis=1)
    is_real = (grays > FILL).mean(axis=1) < 0.25
    if not is_real.any():
        return None
    is_flat = spread <= max(FLAT_SHARE * np.percentile(spread, 99), 1.5)
    is_glass = is_real & is_flat & (gray >= 0.96 * np.percentile(gray[is_real], 99))
    if is_glass.sum() < max(LEAST_GLASS_SHARE * is_real.sum(), 2):
        return None
    red, green, blue = np.median(squares[is_glass].mean(axis=1), axis=0).round().tolist()
    strongest = STRONGEST_TINT * green
    if is_glass.mean() < AMPLE_GLASS_SHARE:  # these may be the palest parts of faded tissue
        strongest = min(strongest, 0.4 * float(np.percentile(magenta(squares[:, 0]), 90)))
    return (red, green, blue) if (red + blue) / 2 - green <= strongest else None


def _brightest_specks(rgb: np.ndarray) -> Color:
    """Estimate the glass from the brightest pixels. They still hold stain, which absorbs green most and red least."""
    red, green, blue = np.percentile(rgb, 100 * (1 - LEAST_GLASS_SHARE), axis=0, method="lower").astype(float).tolist()
    if (red + blue) / 2 > green * (1 + STRONGEST_TINT):
        return (max(red, blue),) * 3
    return red, max(green, min(red, blue)), blue


def standardize(rgba: np.ndarray, exposure: Exposure) -> np.ndarray:
    """Return a copy of an image, as it would be with white glass and the standard density of stain."""
    words = _look_up(np.ascontiguousarray(as_words(rgba)), _level_tables(exposure))
    return words[..., None].view(np.uint8)


@lru_cache(maxsize=16)
def _level_tables(exposure: Exposure) -> np.ndarray:
    """Return, for red, green and blue, the standard value of each level, shifted to its place in a pixel's word."""
    transmitted = np.minimum(np.arange(256) / np.array(exposure.glass)[:, None], 1)
    return np.rint(255 * transmitted ** (1 / exposure.density)).astype(np.uint32) << np.array(
        [[0], [8], [16]], np.uint32
    )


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
    """Mark where a box of a standard image is as bright as glass or lumen."""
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
