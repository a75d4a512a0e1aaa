"""A fitted two-class random forest, as arrays."""

from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.jit import kernel


class Forest(NamedTuple):
    """The nodes of all trees, end to end. A leaf has feature -1, and its probability as its value."""

    roots: np.ndarray
    features: np.ndarray
    values: np.ndarray  # a sample goes to the first child if its feature is at most this
    children: np.ndarray

    def vote(self, samples: np.ndarray) -> np.ndarray:
        """Return the probability of the second class for each row."""
        return _vote(np.ascontiguousarray(samples, np.float32), *self)

    def fits(self, features: int) -> bool:
        """Tell whether every walk stays inside the arrays and ends. The kernel does not check."""
        count = self.values.size
        layout = [(array.dtype, array.shape) for array in self]
        expected = [(self.roots.size,), (count,), (count,), (count, 2)]
        if layout != list(zip([np.int32, np.int32, np.float64, np.int32], expected, strict=True)):
            return False
        splits = np.flatnonzero(self.features >= 0)
        children, leaves = self.children[splits], self.values[self.features < 0]
        return bool(
            self.roots.size
            and ((self.roots >= 0) & (self.roots < count)).all()
            and (self.features < features).all()
            and ((children > splits[:, None]) & (children < count)).all()
            and ((leaves >= 0) & (leaves <= 1)).all()
        )


@kernel
def _vote(
    samples: np.ndarray, roots: np.ndarray, features: np.ndarray, values: np.ndarray, children: np.ndarray
) -> np.ndarray:
    """Walk each sample down all trees in step, so that the processor need not wait for one before the next."""
    votes = np.zeros(len(samples), np.float32)
    walking = np.empty(len(roots), np.int32)
    for index in range(len(samples)):
        walking[:], count, total = roots, len(roots), 0.0
        while count:
            unfinished = 0
            for position in range(count):
                node = np.uint32(walking[position])
                is_split = features[node] >= 0
                total += values[node] * (1 - is_split)
                goes_right = samples[index, np.uint32(max(features[node], 0))] > values[node]
                walking[np.uint32(unfinished)] = children[node, np.uint32(goes_right)]
                unfinished += is_split
            count = unfinished
        votes[index] = total / len(roots)
    return votes
