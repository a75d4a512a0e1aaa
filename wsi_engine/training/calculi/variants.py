"""A candidate as other labs might have stained and scanned it."""

from collections.abc import Callable

import numpy as np

from wsi_engine.imaging.boxes import Box
from wsi_engine.imaging.lumina import Body
from wsi_engine.imaging.stains import STAINS_FROM_DENSITY
from wsi_engine.models.calculus_features import body_features, read_body

VARIANTS = 3
GLASS = 246
DENSITY_SD, STAIN_SDS = 0.15, (0.25, 0.15, 0.15)  # of the logs: all stains together; hematoxylin, eosin and the rest
MOST_BLUR = 0.8  # SD in µm


def variant_features(body: Body, read: Callable[[Box], np.ndarray]) -> np.ndarray:
    """Return a row of features for the candidate as it is, and one for each variant.

    They depend on its pixels alone.
    """
    rgba = read_body(body, read)
    random = np.random.default_rng(int(rgba.sum()))
    looks = [rgba, *(_restain(rgba[..., :3], random) for _ in range(VARIANTS))]
    return np.array([body_features(body, look) for look in looks])


def _restain(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    from scipy import ndimage

    stains = -np.log((rgb + 1.0) / GLASS) @ STAINS_FROM_DENSITY
    stains *= np.exp(random.normal(0, DENSITY_SD) + random.normal(0, STAIN_SDS))
    restained, blur = GLASS * np.exp(-stains @ np.linalg.inv(STAINS_FROM_DENSITY)) - 1, random.uniform(0, MOST_BLUR)
    return ndimage.gaussian_filter(restained, (blur, blur, 0)).clip(0, 255)
