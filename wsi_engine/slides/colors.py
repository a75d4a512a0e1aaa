"""Applying a slide's ICC profile. Colors are looked up in a table, which is faster than converting each pixel."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from wsi_engine.imaging.jit import kernel
from wsi_engine.imaging.pixels import UNSCANNED, as_words

LEVELS = 128  # of each channel in the table
SAME_COLOR = 2  # gray levels; a profile that moves no color further is sRGB


@lru_cache(maxsize=2)
def srgb_table(profile: bytes | None) -> np.ndarray | None:
    """Return the sRGB word of each scanned color, or None if the profile is absent, unusable or changes nothing."""
    if not profile:
        return None
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except ImageCms.PyCMSError:
        return None

    def convert(count: int) -> tuple[np.ndarray, np.ndarray]:
        levels = np.linspace(0, 255, count).round().astype(np.uint8)
        colors = np.stack(np.meshgrid(levels, levels, levels, indexing="ij"), axis=-1).reshape(count, -1, 3)
        return colors, np.asarray(transform.point(Image.fromarray(colors)))

    if np.abs(np.subtract(*convert(9), dtype=int)).max() <= SAME_COLOR:
        return None
    return as_words(np.pad(convert(LEVELS)[1], ((0, 0), (0, 0), (0, 1)))).ravel()


def to_srgb(rgba: np.ndarray, table: np.ndarray) -> np.ndarray:
    return _look_up(np.ascontiguousarray(as_words(rgba)), table)[..., None].view(np.uint8)


@kernel
def _look_up(words: np.ndarray, table: np.ndarray) -> np.ndarray:
    converted = np.empty_like(words)
    for y in range(len(words)):
        for x in range(words.shape[1]):
            word = words[y, x]
            index = (word & 0xFE) << 13 | (word & 0xFE00) >> 2 | (word & 0xFE0000) >> 17
            converted[y, x] = word if word == UNSCANNED else table[index] | (word & 0xFF000000)
    return converted
