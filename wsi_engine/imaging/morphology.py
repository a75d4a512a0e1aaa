"""Morphology with a flat disk, on 64 pixels at a time."""

import math

import numpy as np


def close_disk(mask: np.ndarray, radius: float) -> np.ndarray:
    """Close a boolean mask. The result is exact at two radii or more from the border."""
    packed = np.packbits(mask, axis=1, bitorder="little")
    words = np.pad(packed, ((0, 0), (0, 8 + -packed.shape[1] % 8))).view("<u8")
    closed = ~_dilate(~_dilate(words, radius), radius)
    return np.unpackbits(closed.view(np.uint8), axis=1, count=mask.shape[1], bitorder="little").view(bool)


def _dilate(words: np.ndarray, radius: float) -> np.ndarray:
    """A disk is a stack of rows, so widen the mask pixel by pixel and lay each width above and below."""
    dilated, widened = np.zeros_like(words), words.ravel()
    half_width = 0
    for rise in range(int(radius), -1, -1):
        while half_width < int(math.sqrt(radius**2 - rise**2)):
            wider = widened | (widened << 1) | (widened >> 1)
            wider[1:] |= widened[:-1] >> 63
            wider[:-1] |= widened[1:] << 63
            widened = wider
            half_width += 1
        rows = widened.reshape(words.shape)
        kept = max(len(rows) - rise, 0)
        dilated[rise:] |= rows[:kept]
        dilated[:kept] |= rows[rise:]
    return dilated
