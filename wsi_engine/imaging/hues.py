"""Whether a scan's hues are those of hematoxylin and eosin, from sums that add up over blocks."""

import numpy as np

LEAST_EOSIN = 1.35  # optical density of green over red. Hematoxylin alone has 1.1, and real H&E over 1.7.
LEAST_DENSITY = 0.6  # summed over the channels; a paler pixel has no reliable hue
LEAST_HUE_SPREAD, MOST_CORRELATION = 0.02, 0.3


def hue_sums(standard: np.ndarray) -> np.ndarray:
    """Return the sums of products, shape (5, 5), of some stained pixels, shape (count, channels).

    The terms are 1, the densities of red and green, the excess of red's density over blue's, and green's share of all.
    """
    densities = -np.log(standard[:, :3].clip(4) / 255)
    red, green, blue = densities[densities.sum(axis=1) > LEAST_DENSITY].T
    total = red + green + blue
    terms = np.stack([np.ones_like(total), red, green, (red - blue) / total, green / total])
    return terms @ terms.T


def lacks_eosin(sums: np.ndarray) -> bool:
    return bool(sums[0, 2] < LEAST_EOSIN * sums[0, 1])


def has_swapped_channels(sums: np.ndarray) -> bool:
    """Tell whether red and blue are exchanged. In H&E, a pixel with more eosin absorbs less red."""
    count = max(sums[0, 0], 1)
    means = sums[0, 3:] / count
    (excess, both), (_, share) = sums[3:, 3:] / count - np.outer(means, means)
    return bool(excess > LEAST_HUE_SPREAD**2 and both > MOST_CORRELATION * np.sqrt(excess * max(share, 1e-6)))
