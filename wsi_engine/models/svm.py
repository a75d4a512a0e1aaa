"""A fitted RBF support vector machine, as arrays."""

from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.jit import kernel

SLOPE = 2.0  # turns the margins, at ±1, into scores of 0.12 and 0.88
LANES = 128  # samples that are scored side by side


class Svm(NamedTuple):
    """The decision is `intercept + Σ weight × exp(-|(sample - center) × scale - vector|²)`.

    `scale` holds both the z-score and the square root of gamma.
    """

    center: np.ndarray
    scale: np.ndarray
    vectors: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray

    def decide(self, samples: np.ndarray) -> np.ndarray:
        """Return the decision value of each row. Unlike a BLAS product, it does not depend on the other rows."""
        return _decide(np.ascontiguousarray(samples, np.float32), *self[:4]) + self.intercept

    def fits(self, features: int) -> bool:
        count = self.weights.size
        shapes = [(features,), (features,), (count, features), (count,), ()]
        return all(
            array.shape == shape and array.dtype == np.float32 and np.isfinite(array).all()
            for array, shape in zip(self, shapes, strict=True)
        )


@kernel
def _decide(
    samples: np.ndarray, center: np.ndarray, scale: np.ndarray, vectors: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    count, features = samples.shape
    decisions = np.zeros(count + LANES, np.float32)
    batch = np.zeros((features + -features % 6, LANES), np.float32)
    padded = np.zeros((len(vectors), len(batch)), np.float32)
    padded[:, :features] = -2 * vectors
    vector_squares = (vectors * vectors).sum(axis=1)
    squares, distance = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for first in range(0, count, LANES):
        squares[:] = 0
        for lane in range(min(LANES, count - first)):
            for feature in range(features):
                value = (samples[first + lane, feature] - center[feature]) * scale[feature]
                batch[feature, lane] = value
                squares[lane] += value * value
        totals = decisions[first:]
        for index in range(len(vectors)):
            vector_square, weight = vector_squares[index], weights[index]
            for lane in range(len(distance)):
                distance[lane] = squares[lane] + vector_square
            for at in range(0, len(batch), 6):
                a, b, c = padded[index, at], padded[index, at + 1], padded[index, at + 2]
                d, e, f = padded[index, at + 3], padded[index, at + 4], padded[index, at + 5]
                for lane in range(len(distance)):
                    partial = distance[lane] + a * batch[at, lane] + b * batch[at + 1, lane] + c * batch[at + 2, lane]
                    distance[lane] = (
                        partial + d * batch[at + 3, lane] + e * batch[at + 4, lane] + f * batch[at + 5, lane]
                    )
            for lane in range(len(distance)):
                totals[lane] += weight * _decay(distance[lane])
    return decisions[:count]


@kernel
def _decay(value: np.float32) -> np.float32:
    """Return exp(-value) within 1e-6, in arithmetic that the compiler can vectorize."""
    real = np.float32
    small = min(value, real(16)) * real(-1 / 16)
    tail = real(1 / 6) + small * (real(1 / 24) + small * real(1 / 120))
    result = real(1) + small * (real(1) + small * (real(1 / 2) + small * tail))
    for _ in range(4):
        result *= result
    return result
