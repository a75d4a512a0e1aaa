"""Morphology with a flat disk, on 64 pixels at a time."""

import numpy as np

from wsi_engine.imaging.jit import kernel


def close_disk(mask: np.ndarray, radius: float) -> np.ndarray:
    """Close a boolean mask. The result is exact at two radii or more from the border."""
    return _unpack(~_dilate(~_dilate(pack(mask), float(radius)), float(radius)), mask.shape[1])


def dilate_disk(mask: np.ndarray, radius: float) -> np.ndarray:
    return _unpack(_dilate(pack(mask), float(radius)), mask.shape[1])


def pack(mask: np.ndarray, spare: int = 0) -> np.ndarray:
    """Return rows of 64-bit words, with room for `spare` more pixels."""
    packed = np.zeros((len(mask), (mask.shape[1] + spare + 63) // 64 * 8), np.uint8)
    packed[:, : (mask.shape[1] + 7) // 8] = np.packbits(mask, axis=1, bitorder="little")
    return packed.view("<u8")


def _unpack(words: np.ndarray, width: int) -> np.ndarray:
    return np.unpackbits(words.view(np.uint8), axis=1, count=width, bitorder="little").view(bool)


@kernel
def _dilate(words: np.ndarray, radius: float) -> np.ndarray:
    """Dilate packed rows with a disk: widen each row pixel by pixel, and lay each width above and below it."""
    height, length = words.shape
    dilated = np.zeros_like(words)
    row, wider = np.zeros(length + 2, np.uint64), np.zeros(length + 2, np.uint64)
    one, top = np.uint64(1), np.uint64(63)
    for y in range(height):
        row[1:-1] = words[y]
        half_width = 0
        for rise in range(int(radius), -1, -1):
            while (half_width + 1) ** 2 + rise**2 <= radius**2:
                for x in range(length):
                    word = row[x + 1]
                    wider[x + 1] = word | word << one | word >> one | row[x] >> top | row[x + 2] << top
                row, wider = wider, row
                half_width += 1
            for target in (y - rise, y + rise):
                if 0 <= target < height:
                    for x in range(length):
                        dilated[target, x] |= row[x + 1]
    return dilated
