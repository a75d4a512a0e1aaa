"""Labels for an image in memory."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from wsi_engine.common.errors import InputError
from wsi_engine.imaging import pixels, runs
from wsi_engine.imaging.labels import Label
from wsi_engine.imaging.lumina import find_thresholds
from wsi_engine.imaging.stains import Stain, stain_of
from wsi_engine.models.base import MPP
from wsi_engine.models.calculi import CalculusModel, image_candidates, image_glands, reduce_image
from wsi_engine.models.calculus_sites import SHRINK, GlandMap
from wsi_engine.models.file import ModelLike, load_calculus_model, load_tissue_model
from wsi_engine.models.inference import ImageFeatures, predict
from wsi_engine.settings import COARSEST_MPP, FINEST_MPP
from wsi_engine.slides.view import resample_image, resize_labels


def segment(
    rgb: ArrayLike,
    mpp: float,
    model: ModelLike | None = None,
    stain: Stain | None = None,
    calculi: ModelLike | bool = True,
) -> np.ndarray:
    """Label each pixel of an H&E image.

    Parameters
    ----------
    rgb : array of uint8, shape (height, width, 3 or 4)
    mpp : float
        Its µm a pixel: 0.5 at 20×, 0.25 at 40×.
    model : str, path or model, optional
        ``network`` (the default), ``fast``, ``texture``, a model file, or what `load_model` or `train` returned.
    stain : Stain, optional
        From `stain_statistics`; tiles of one slide should share it. By default the image's own colors are used.
    calculi : bool, path or model, optional
        Another model for calculi, or False to leave them out.

    Returns
    -------
    array of uint8, shape (height, width)
        0 glass and lumens, 1 stroma, 2 benign epithelium, 3 cancer, 4 calculus; see `Label`.
    """
    model = load_tissue_model(model).model
    if not FINEST_MPP <= mpp <= COARSEST_MPP:
        raise InputError(f"mpp is {mpp}. Give the µm a pixel, from {FINEST_MPP} to {COARSEST_MPP} (0.5 at 20×).")
    original = _rgba(rgb)
    rgba, frame = resample_image(original, mpp, model.layout.mpp)
    pixels_read = rgba if model.layout.zoom == 1 else resample_image(original, mpp, MPP, model.layout.zoom)[0]
    features = ImageFeatures(model, pixels_read, stain or stain_of([rgba]))
    labels, probabilities, _ = predict(model, features, features.image)
    if calculi and model.layout.has_glands:
        glands = image_glands(probabilities, model.layout.lattice_step)
        _paint_calculi(labels, rgba, glands, load_calculus_model(None if calculi is True else calculi).model)
    return resize_labels(labels, original.shape[:2], (1 / frame.downsample[0], 1 / frame.downsample[1]))


def _paint_calculi(labels: np.ndarray, rgba: np.ndarray, glands: GlandMap, model: CalculusModel) -> None:
    coarse, fine = reduce_image(rgba)
    for calculus in model.select(*image_candidates(coarse, fine, find_thresholds([coarse])), glands):
        runs.fill(labels, calculus.runs, np.uint8(Label.CALCULUS), left=0, top=0, scale=SHRINK)


def stain_statistics(images: Iterable[ArrayLike]) -> Stain:
    """Measure the glass and the stain of a slide.

    Parameters
    ----------
    images : iterable of arrays of uint8, shape (height, width, 3 or 4)
        Some tiles of that slide.

    Returns
    -------
    Stain
        What `segment` takes as ``stain``.
    """
    return stain_of(map(_rgba, images))


def _rgba(rgb: ArrayLike) -> np.ndarray:
    array = np.asarray(rgb)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in (3, 4) or not array.size:
        raise InputError(
            f"The image is {array.dtype} with shape {array.shape}. Give uint8 with shape (height, width, 3 or 4)."
        )
    return pixels.from_image(Image.fromarray(array))
