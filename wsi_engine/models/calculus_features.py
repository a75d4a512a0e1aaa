"""What describes a candidate body: the 70 features of the calculus paper, and its shape and layers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.cooccurrence import LEVELS, STATISTICS, cooccurrence, statistics
from wsi_engine.imaging.lumina import Body

ZOOM = 2  # features are taken at 1 µm a pixel, twice as fine as the candidates
PAPER_FEATURES = 5 * len(STATISTICS)
SHAPE_FEATURES = 16
FEATURE_SETS = {
    "paper": np.arange(PAPER_FEATURES),
    "shape": np.arange(PAPER_FEATURES, PAPER_FEATURES + SHAPE_FEATURES),
    "all": np.arange(PAPER_FEATURES + SHAPE_FEATURES),
}


class Candidate(NamedTuple):
    body: Body
    features: np.ndarray


def describe_body(body: Body, read: Callable[[Box], np.ndarray]) -> Candidate:
    """`read` gives the RGBA of a box at ZOOM times the body's resolution."""
    rgb = read(body.box.times(ZOOM))[..., :3].astype(np.float32)
    gray = rgb @ np.array([0.299, 0.587, 0.114], np.float32)
    mask = body.mask.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)
    texture = [statistics(matrix) for matrix in cooccurrence((gray * (LEVELS / 256)).astype(np.uint8), mask)]
    return Candidate(body, np.concatenate([*texture, _shape_and_layers(body, rgb, gray, mask)]))


def _shape_and_layers(body: Body, rgb: np.ndarray, gray: np.ndarray, mask: np.ndarray) -> np.ndarray:
    from scipy import ndimage

    depth = ndimage.distance_transform_edt(mask)
    inner, edge = depth > min(5, depth.max() / 2), mask & (depth <= 3)
    fine, coarse = ndimage.gaussian_filter(gray, 1), ndimage.gaussian_filter(gray, 3)
    down, across = np.gradient(fine)
    slope = np.hypot(down, across)
    inward_down, inward_across = np.gradient(ndimage.gaussian_filter(depth, 2))
    inward = (down * inward_down + across * inward_across) / (np.hypot(inward_down, inward_across) + 1e-3)
    red = ndimage.gaussian_filter(rgb[..., 0], 1)  # hematoxylin absorbs it, and eosin hardly does
    stain = 255 - gray[inner].mean()

    def layering(where: np.ndarray) -> float:
        """The share of the contrast that runs inward: 1 for concentric layers, 0.5 for grain."""
        return (inward[where] ** 2).sum() / ((slope[where] ** 2).sum() + 1e-6)

    def log(value: float) -> float:
        return np.log(value + 0.01)

    return np.array(
        [
            np.log(mask.sum()),
            np.log(depth.max()),
            log(1 - min(body.fullness, 1)),
            body.clear_rim,
            body.smooth_share,
            body.smooth_rim,
            layering(inner),
            layering(edge),
            log(slope[edge].mean() / (slope[inner].mean() + 0.1)),
            log(np.median(slope[inner]) / (stain + 1)),
            log((fine - coarse)[inner].std() / (stain + 1)),
            log((np.median(red[inner]) - np.percentile(red[inner], 1)) / (stain + 1)),  # nuclei inside it
            log((red[~mask] < np.median(red[inner]) - 30).mean()),  # nuclei around it
            log((np.median(fine[inner]) - np.percentile(fine[inner], 25)) / (stain + 1)),
            np.log(stain + 1),
            (rgb[inner, 0] - rgb[inner, 2]).mean() / (stain + 1),
        ]
    )
