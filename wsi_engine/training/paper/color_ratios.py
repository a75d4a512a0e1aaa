"""The baseline of Table 3 in Gertych et al. 2015: Chen's k-means on color ratios.

It is built from that paper's short description, not from Chen's own paper or code. The description
gives color ratios, small blocks, k-means centroids and training areas like the SVM's. The three ratios,
the block size and the number of centroids are this project's choices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from wsi_engine.annotations.truth import Truth
from wsi_engine.training.fields import Example

BLOCK = 8
CENTROIDS_PER_CLASS = 5
BLOCKS_PER_CLASS = 76 * (64 // BLOCK) ** 2  # the area of the paper's 152 windows


def color_ratios(rgba: np.ndarray) -> np.ndarray:
    """Return R/G, R/B and G/B of each block's mean color."""
    means = np.asarray(Image.fromarray(rgba[..., :3]).reduce(BLOCK)) + np.float32(1)
    return means[..., [0, 0, 1]] / means[..., [1, 2, 2]]


class ColorRatioBaseline(NamedTuple):
    centroids: np.ndarray  # those of stroma, then those of epithelium

    @classmethod
    def fit(cls, examples: Sequence[Example], foregrounds: Sequence[np.ndarray], seed: int = 0) -> "ColorRatioBaseline":
        from sklearn.cluster import KMeans

        ratios = np.concatenate([color_ratios(example.rgba).reshape(-1, 3) for example in examples])
        masks = (example.truth * foreground for example, foreground in zip(examples, foregrounds, strict=True))
        truths = np.concatenate([mask[::BLOCK, ::BLOCK].ravel() for mask in masks])
        random, centroids = np.random.default_rng(seed), []
        for wanted in ([Truth.STROMA], [Truth.BENIGN, Truth.CANCER]):
            blocks = random.choice(ratios[np.isin(truths, wanted)], BLOCKS_PER_CLASS)
            centroids.append(KMeans(CENTROIDS_PER_CLASS, n_init=3, random_state=seed).fit(blocks).cluster_centers_)
        return cls(np.concatenate(centroids))

    def epithelium(self, rgba: np.ndarray) -> np.ndarray:
        """Give each block the class of the nearest centroid."""
        nearest = ((color_ratios(rgba)[..., None, :] - self.centroids) ** 2).sum(axis=-1).argmin(axis=-1)
        blocks = nearest >= CENTROIDS_PER_CLASS
        return blocks.repeat(BLOCK, axis=0).repeat(BLOCK, axis=1)[: rgba.shape[0], : rgba.shape[1]]
