"""What describes a candidate body: the 70 features of the calculus paper, its shape, and its fine structure."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.cooccurrence import LEVELS, STATISTICS, cooccurrence, statistics
from wsi_engine.imaging.lumina import Body
from wsi_engine.imaging.patterns import pattern_codes

ZOOM = 2  # features are taken at 1 µm a pixel, twice as fine as the candidates
PATTERN_POINTS = 8
PATTERN_BINS = PATTERN_POINTS + 2
_COUNTS = 5 * len(STATISTICS), 16, 19 + 3 * PATTERN_BINS
EVERY_FEATURE = np.arange(sum(_COUNTS))
PAPER, SHAPE, STRUCTURE = np.split(EVERY_FEATURE, np.cumsum(_COUNTS[:-1]))
FEATURE_SETS = {"paper": PAPER, "shape": SHAPE, "all": np.concatenate([PAPER, SHAPE])}


def read_body(body: Body, read: Callable[[Box], np.ndarray]) -> np.ndarray:
    """Return the pixels of a body's box. `read` gives the RGBA of a box at ZOOM times the body's resolution."""
    return read(body.box.times(ZOOM))


def body_features(body: Body, pixels: np.ndarray, wanted: np.ndarray = EVERY_FEATURE) -> np.ndarray:
    """Return a row of every feature, from what `read_body` gives. A group of features that is not wanted is NaN."""
    from scipy import ndimage

    rgb = pixels[..., :3].astype(np.float32)
    gray = rgb @ np.array([0.299, 0.587, 0.114], np.float32)
    depth = ndimage.distance_transform_edt(body.mask.repeat(ZOOM, axis=0).repeat(ZOOM, axis=1))
    crop = _Crop(body, rgb, gray, depth, depth > min(5, depth.max() / 2))
    features = np.full(len(EVERY_FEATURE), np.nan)
    for columns, describe in ((PAPER, _texture), (SHAPE, _shape_and_layers), (STRUCTURE, _fine_structure)):
        if columns[0] in wanted:
            features[columns] = describe(crop)
    return features


class _Crop(NamedTuple):
    body: Body
    rgb: np.ndarray
    gray: np.ndarray
    depth: np.ndarray  # below the body's outline
    inner: np.ndarray  # the body without its edge

    @property
    def stain(self) -> float:
        return 256 - self.gray[self.inner].mean()


def _texture(crop: _Crop) -> np.ndarray:
    levels = (crop.gray * (LEVELS / 256)).astype(np.uint8)
    return np.concatenate([statistics(matrix) for matrix in cooccurrence(levels, crop.depth > 0)])


def _log(value: float) -> float:
    return np.log(value + 0.01)


def _shape_and_layers(crop: _Crop) -> np.ndarray:
    from scipy import ndimage

    body, rgb, gray, depth, inner = crop
    mask = depth > 0
    edge = mask & (depth <= 3)
    fine, coarse = ndimage.gaussian_filter(gray, 1), ndimage.gaussian_filter(gray, 3)
    down, across = np.gradient(fine)
    slope = np.hypot(down, across)
    inward_down, inward_across = np.gradient(ndimage.gaussian_filter(depth, 2))
    inward = (down * inward_down + across * inward_across) / (np.hypot(inward_down, inward_across) + 1e-3)
    red = ndimage.gaussian_filter(rgb[..., 0], 1)  # hematoxylin absorbs it, and eosin hardly does
    stain = 255 - gray[inner].mean()

    def layering(where: np.ndarray) -> float:
        """Return the share of the contrast that runs inward: 1 for concentric layers, 0.5 for grain."""
        return (inward[where] ** 2).sum() / ((slope[where] ** 2).sum() + 1e-6)

    return np.array(
        [
            np.log(mask.sum()),
            np.log(depth.max()),
            _log(1 - min(body.fullness, 1)),
            body.clear_rim,
            body.smooth_share,
            body.smooth_rim,
            layering(inner),
            layering(edge),
            _log(slope[edge].mean() / (slope[inner].mean() + 0.1)),
            _log(np.median(slope[inner]) / (stain + 1)),
            _log((fine - coarse)[inner].std() / (stain + 1)),
            _log((np.median(red[inner]) - np.percentile(red[inner], 1)) / (stain + 1)),  # nuclei inside it
            _log((red[~mask] < np.median(red[inner]) - 30).mean()),  # nuclei around it
            _log((np.median(fine[inner]) - np.percentile(fine[inner], 25)) / (stain + 1)),
            np.log(stain + 1),
            (rgb[inner, 0] - rgb[inner, 2]).mean() / (stain + 1),
        ]
    )


def _fine_structure(crop: _Crop) -> np.ndarray:
    """Measure grain, curvature, outline and hue.

    A calculus is glassy or layered, and has a clean edge. Secretions are granular, and stroma has nuclei.
    """
    from scipy import ndimage

    fine, smooth = (ndimage.gaussian_filter(crop.gray, sd) for sd in (0.7, 1.3))
    rounded = ndimage.gaussian_filter((crop.depth > 0).astype(np.float32), 4)
    outline, edge = (rounded > 0.2) & (rounded < 0.8), (crop.depth > 0) & (crop.depth < 4)
    return np.concatenate(
        [
            _grain(crop, fine, outline),
            _curvature(crop, smooth, outline),
            _outline(crop, smooth, rounded, outline),
            _hue(crop),
            _patterns(fine, 1, crop.inner),
            _patterns(smooth, 3, crop.inner),
            _patterns(fine, 2, edge),
        ]
    )


def _grain(crop: _Crop, fine: np.ndarray, outline: np.ndarray) -> list[float]:
    """Measure the structure tensor. Layers and a clean edge have one direction at each place."""
    from scipy import ndimage

    down, across = np.gradient(fine)
    tensor = ndimage.gaussian_filter(np.stack([down * down, across * across, down * across]), (0, 3, 3))
    energy, aligned = _sum_and_gap(*tensor)
    coherence, inner = aligned / (energy + 1e-3), crop.inner
    undirected = np.sqrt(np.median((energy - aligned)[inner].clip(0)))
    contrasts = undirected, np.median(abs(crop.gray - fine)[inner]), fine[inner].std()
    return [
        np.median(coherence[inner]),
        *(_log(1 - value) for value in np.percentile(coherence[outline], [50, 75])),
        *(_log(10 * contrast / crop.stain) for contrast in contrasts),
    ]


def _curvature(crop: _Crop, smooth: np.ndarray, outline: np.ndarray) -> list[float]:
    """Measure second derivatives. Granules and nuclei curve both ways, and their contours bend sharply."""
    down, across = np.gradient(smooth)
    (down_down, mixed), across_across = np.gradient(down), np.gradient(across, axis=1)
    slope = np.hypot(down, across) + 1e-2
    bending = abs(across_across * down**2 - 2 * mixed * down * across + down_down * across**2) / slope**2
    inner = crop.inner
    bend, ridge = _sum_and_gap(down_down[inner], across_across[inner], mixed[inner])
    blob = abs(abs(bend) - ridge)  # twice the weaker curvature, which a line lacks
    return [
        blob.sum() / ((abs(bend) + ridge).sum() + 1e-3),
        _log(50 * blob.mean() / crop.stain),
        _log(50 * np.percentile((bend - ridge).clip(0), 98) / crop.stain),  # dark spots
        _log(bending[inner].sum() / slope[inner].sum()),
        _log((bending * slope)[outline].sum() / (slope[outline] ** 2).sum()),
    ]


def _outline(crop: _Crop, smooth: np.ndarray, rounded: np.ndarray, outline: np.ndarray) -> list[float]:
    """Measure how long and ragged the outline is, how well the picture's edges follow it, and how dark the rim is."""
    (down, across), (in_down, in_across) = ([part[outline] for part in np.gradient(each)] for each in (smooth, rounded))
    along = (down * in_across - across * in_down) / (np.hypot(in_down, in_across) + 1e-6)
    shorter, longer = np.linalg.eigvalsh(np.cov(np.nonzero(crop.body.mask)) + np.eye(2) / 12)
    rim = (crop.depth > 0) & (crop.depth <= 4.5)
    return [
        np.log(longer / shorter),
        _log(((rounded > 0.5) ^ (crop.depth > 0)).sum() / (crop.depth == 1).sum()),
        _log(10 * (along**2).sum() / ((down**2 + across**2).sum() + 1e-3)),
        (np.median(crop.gray[crop.inner]) - np.median(crop.gray[rim])) / crop.stain,
    ]


def _hue(crop: _Crop) -> list[float]:
    """Return the shares of red and green in the optical density. Hematoxylin raises red's, and blood lowers it."""
    from scipy import ndimage

    density = -np.log((crop.rgb + 1) / 256)
    red, total = (ndimage.gaussian_filter(plane, 1)[crop.inner] for plane in (density[..., 0], density.sum(axis=2)))
    hue = red / (total + 0.05)
    middle, highest = np.percentile(hue, [50, 98])
    return [
        middle,
        np.median(density[crop.inner, 1] / (total + 0.05)),
        _log(10 * hue.std()),
        _log(10 * (highest - middle)),
    ]


def _patterns(image: np.ndarray, radius: int, where: np.ndarray) -> np.ndarray:
    """Return the roots of the shares of the uniform local binary patterns."""
    codes = pattern_codes(np.pad(image, radius + 1, "edge"), PATTERN_POINTS, radius, np.empty(0))
    return np.sqrt(np.bincount(codes[where], minlength=PATTERN_BINS) / where.sum())


def _sum_and_gap(first: np.ndarray, second: np.ndarray, mixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the difference of the two eigenvalues of symmetric 2 × 2 matrices."""
    return first + second, np.hypot(first - second, 2 * mixed)
