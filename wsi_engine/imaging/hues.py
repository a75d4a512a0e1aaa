"""Whether a scan's hues are those of hematoxylin and eosin, from sums that add up over blocks."""

import numpy as np

EOSIN_RATIOS = 1.35, 1.25  # green's optical density over red's and blue's. Hematoxylin has 1.1, and DAB 0.7.
LEAST_EOSIN = 0.2  # of all density lies in pixels above both; in real prostate it is over 0.8
LEAST_PIXELS = 200
LEAST_DENSITY = 0.6  # summed over the channels; a paler pixel has no reliable hue
LEAST_HUE_SPREAD, MOST_CORRELATION = 0.02, 0.3
SAMPLE = 4  # every so many rows and columns are looked at
LEAST_TINT, LEAST_GRAIN = 8, 5  # gray levels


def hue_sums(standard: np.ndarray, stained: np.ndarray, unmarked: np.ndarray) -> np.ndarray:
    """Return sums over a sample of the tissue in a standard image, shape (4, 3).

    The first row has the count of pixels, and the density of those with eosin and of all. The others hold the
    products of 1, the excess of red's density over blue's, and green's share of all.

    A counterstain can be too pale or blue to be `stained`, so all that is tinted and grainy counts as well.
    """
    rgb, grid = standard[::SAMPLE, ::SAMPLE, :3].astype(np.int16), np.s_[::SAMPLE, ::SAMPLE]
    red, green, blue = rgb.transpose(2, 0, 1)
    is_tinted = np.maximum(abs(red - blue), abs(red - green)) >= LEAST_TINT
    is_grainy = abs(red - np.roll(red, 1, 0)) + abs(red - np.roll(red, 1, 1)) >= 2 * LEAST_GRAIN
    is_tissue = stained[grid] | (unmarked[grid] & is_tinted & is_grainy)
    densities = -np.log(rgb[is_tissue].clip(4) / np.float32(255))
    has_eosin = (densities[:, 1:2] > densities[:, ::2] * EOSIN_RATIOS).all(axis=1)
    red, green, blue = densities[stained[grid][is_tissue] & (densities.sum(axis=1) > LEAST_DENSITY)].T
    total = (red + green + blue).astype(float)
    terms = np.stack([np.ones_like(total), (red - blue) / total, green / total])
    return np.vstack([[len(densities), densities[has_eosin].sum(), densities.sum()], terms @ terms.T])


def lacks_eosin(sums: np.ndarray) -> bool:
    count, eosin, density = sums[0]
    return bool(count >= LEAST_PIXELS and eosin < LEAST_EOSIN * density)


def has_swapped_channels(sums: np.ndarray) -> bool:
    """Tell whether red and blue are exchanged. In H&E, a pixel with more eosin absorbs less red."""
    count = max(sums[1, 0], 1)
    means = sums[1, 1:] / count
    (excess, both), (_, share) = sums[2:, 1:] / count - np.outer(means, means)
    return bool(excess > LEAST_HUE_SPREAD**2 and both > MOST_CORRELATION * np.sqrt(excess * max(share, 1e-6)))
