"""Gray-level co-occurrence statistics (Haralick et al. 1973) over the pixels of one object."""

import numpy as np

LEVELS = 64
OFFSETS = (0, 1), (1, 1), (1, 0), (1, -1)  # down and right; with the reverse, 0°, 135°, 90° and 45°
STATISTICS = (
    *("energy", "contrast", "correlation", "entropy", "variance", "sum_average", "sum_variance", "homogeneity"),
    *("difference_variance", "sum_entropy", "difference_entropy", "cluster_shade", "cluster_prominence", "maximum"),
)


def cooccurrence(levels: np.ndarray, mask: np.ndarray, count: int = LEVELS) -> np.ndarray:
    """Return symmetric, normalized matrices for the four directions and their mean, shape (5, count, count)."""
    padded = np.pad(np.where(mask, levels, count).astype(np.intp), 1, constant_values=count)  # an extra level: outside
    first, matrices = padded[1:-1, 1:-1][mask] * (count + 1), []
    for down, right in OFFSETS:
        second = padded[1 + down :, 1 + right :][: mask.shape[0], : mask.shape[1]][mask]
        pairs = np.bincount(first + second, minlength=(count + 1) ** 2).reshape(count + 1, -1)[:count, :count]
        matrices.append((pairs + pairs.T) / max(2 * pairs.sum(), 1))
    return np.array([*matrices, np.mean(matrices, axis=0)])


def statistics(matrix: np.ndarray) -> np.ndarray:
    """Return the 14 STATISTICS of one matrix. Energy is the sum of squares, and entropies are in bits."""
    rows, columns = np.nonzero(matrix)
    shares = matrix[rows, columns]
    sums, differences = rows + columns, abs(rows - columns)
    mean, contrast = shares @ rows, shares @ differences**2
    variance, spread = shares @ (rows - mean) ** 2, sums - 2 * mean
    return np.array(
        [
            shares @ shares,
            contrast,
            shares @ ((rows - mean) * (columns - mean)) / variance if variance > 1e-12 else 1,
            _entropy(shares),
            variance,
            2 * mean,
            shares @ spread**2,
            shares @ (1 / (1 + differences**2)),
            contrast - (shares @ differences) ** 2,
            _entropy(np.bincount(sums, shares)),
            _entropy(np.bincount(differences, shares)),
            shares @ spread**3,
            shares @ spread**4,
            shares.max(initial=0),
        ]
    )


def _entropy(shares: np.ndarray) -> float:
    return float(-shares[shares > 0] @ np.log2(shares[shares > 0]))
