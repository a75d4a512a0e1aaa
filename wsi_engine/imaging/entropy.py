"""Local entropy, and Otsu's threshold."""

import numpy as np

from wsi_engine.imaging.jit import kernel

LEVEL_BITS = 4  # gray values are counted in 16 levels
STEPS_PER_BIT = 64


def local_entropy(rgb: np.ndarray) -> np.ndarray:
    """Return the entropy of each 3 × 3 window, averaged over the color channels, in bytes of 1/STEPS_PER_BIT bit.

    The result lacks one pixel a side.
    """
    products = np.ones((rgb.shape[0] - 2, rgb.shape[1] - 2), np.float32)
    for channel in range(3):
        _multiply_counts(np.ascontiguousarray(rgb[..., channel]) >> (8 - LEVEL_BITS), products)
    steps = np.log2(products, out=products)
    steps *= np.float32(-STEPS_PER_BIT / 27)
    steps += np.float32(np.log2(9) * STEPS_PER_BIT + 0.5)
    return steps.astype(np.uint8)


@kernel
def _multiply_counts(levels: np.ndarray, products: np.ndarray) -> None:
    """Multiply, over a window, how often each of its pixels' values occurs in it.

    Entropy is the mean of -log(share of the window equal to a pixel), so it needs no histogram.
    """
    counts = np.empty(products.shape[1], np.uint8)
    for y in range(len(products)):
        line = products[y]
        for place in range(9):
            own = levels[y + place // 3, place % 3 :]
            counts[:] = 0
            for row in range(y, y + 3):
                other = levels[row]
                for x in range(len(counts)):
                    counts[x] += (
                        np.uint8(own[x] == other[x])
                        + np.uint8(own[x] == other[x + 1])
                        + np.uint8(own[x] == other[x + 2])
                    )
            for x in range(len(counts)):
                line[x] *= np.float32(counts[x])


def otsu(histogram: np.ndarray) -> int:
    """Return the highest value of the lower class, for the split with the most variance between the two."""
    below, mass = np.cumsum(histogram, dtype=float), np.cumsum(histogram * np.arange(len(histogram)), dtype=float)
    weights = below * (below[-1] - below)
    between = np.divide(
        (mass[-1] * below - mass * below[-1]) ** 2, weights, out=np.zeros(len(below)), where=weights > 0
    )
    return int(between.argmax())
