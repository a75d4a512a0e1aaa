"""The `calculi` model: principal components of a candidate's features, and an RBF SVM on them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from wsi_engine.imaging import lumina, runs
from wsi_engine.imaging.boxes import Box, read_mirrored
from wsi_engine.imaging.lumina import Body, Thresholds
from wsi_engine.imaging.runs import Runs
from wsi_engine.models.base import sigmoid
from wsi_engine.models.calculus_features import FEATURE_SETS, STRUCTURE, ZOOM, body_features, read_body
from wsi_engine.models.calculus_sites import SHRINK, GlandMap, Limits, Site
from wsi_engine.models.svm import SLOPE, Svm
from wsi_engine.settings import CalculusSettings
from wsi_engine.slides.planes import ArrayPlane, ResampledPlane

IMAGE_MARGIN = 64  # an image is mirrored this far, so that a body which its edge cuts is whole again


def feature_columns(settings: CalculusSettings) -> np.ndarray:
    """Return the indices of the features that the classifier takes."""
    chosen = FEATURE_SETS[settings.features]
    return np.concatenate([chosen, STRUCTURE]) if settings.fine_structure and settings.features != "paper" else chosen


class Calculus(NamedTuple):
    runs: Runs  # in the pixels of an OutlineBox
    score: float


class CalculusModel:
    kind = "calculi"

    def __init__(
        self, settings: CalculusSettings, center: np.ndarray, projection: np.ndarray, svm: Svm, limits: Limits | None
    ) -> None:
        count = len(feature_columns(settings))
        fits = center.shape == projection.shape[:1] == (count,) and projection.ndim == 2
        if not (fits and center.dtype == projection.dtype == np.float64 and svm.fits(projection.shape[1])):
            raise ValueError("its classifier does not fit its features")
        self.settings, self.center, self.projection, self.svm = settings, center, projection, svm
        self.limits = limits  # of the screening

    @classmethod
    def from_parts(cls, settings: Mapping[str, object], arrays: Mapping[str, np.ndarray]) -> "CalculusModel":
        svm = Svm(*(arrays[f"svm.{name}"] for name in Svm._fields))
        checked = CalculusSettings.model_validate(settings)
        limits = arrays["limits"].astype(float).reshape(len(Limits._fields)) if checked.screening else None
        if limits is not None and not np.isfinite(limits).all():
            raise ValueError("its limits are not numbers")
        return cls(checked, arrays["center"], arrays["projection"], svm, None if limits is None else Limits(*limits))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        svm = {f"svm.{name}": array for name, array in self.svm._asdict().items()}
        limits = {"limits": np.array(self.limits)} if self.limits else {}
        return {"center": self.center, "projection": self.projection, **svm, **limits}

    def admits(self, site: Site) -> bool:
        """Tell whether a candidate passes the screening."""
        return self.limits is None or self.limits.admit(site)

    def score(self, features: np.ndarray) -> np.ndarray:
        """Score each row of all features from 0 to 1. Above 0.5 is a calculus."""
        chosen = features[:, feature_columns(self.settings)]
        return sigmoid(SLOPE * self.svm.decide((chosen - self.center) @ self.projection))

    def select(self, bodies: Iterable[Body], read: Callable[[Box], np.ndarray], glands: GlandMap) -> list[Calculus]:
        """Return the calculi among the candidates. `read` is as for `read_body`."""
        calculi = []
        for body in bodies:
            if self.admits(glands.site(body)):
                features = body_features(body, read_body(body, read), feature_columns(self.settings))
                (score,) = self.score(features[None]).tolist()
                if score > 0.5:
                    calculi.append(Calculus(runs.find_runs(body.mask, *body.box[:2]), score))
        return calculi


def reduce_image(rgba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an image at a tissue model's pixel size, reduced for candidates and for their features."""
    extents = {factor: Box.of_shape(rgba.shape).cells(factor) for factor in (SHRINK, SHRINK // ZOOM)}
    coarse, fine = (
        ResampledPlane(ArrayPlane(rgba), (factor, factor), box).read(box) for factor, box in extents.items()
    )
    return coarse, fine


def image_candidates(
    coarse: np.ndarray, fine: np.ndarray, thresholds: Thresholds
) -> tuple[list[Body], Callable[[Box], np.ndarray]]:
    """Return the candidates of an image in memory, given at their own pixel size and ZOOM times finer, and a `read`."""
    extent = Box.of_shape(coarse.shape)
    mirrored = read_mirrored(ArrayPlane(coarse).read, extent, extent.grow(IMAGE_MARGIN))
    _, bodies = lumina.find_lumina(mirrored, np.ones(mirrored.shape[:2], bool), thresholds)
    read = partial(read_mirrored, ArrayPlane(fine).read, Box.of_shape(fine.shape))
    return bodies_centered_in(bodies, -IMAGE_MARGIN, -IMAGE_MARGIN, extent.grow(1)), read


def image_glands(probabilities: np.ndarray, step: int) -> GlandMap:
    """Return the map for `image_candidates`, from a tissue model's probabilities of the whole image."""
    return GlandMap.sample(probabilities, step).mirrored(IMAGE_MARGIN)


def bodies_centered_in(bodies: Sequence[Body], left: int, top: int, box: Box) -> list[Body]:
    """Move bodies out of a window whose corner is (left, top), and keep those that the box owns."""
    moved = (body._replace(box=body.box.shift(left, top)) for body in bodies)
    return [body for body in moved if box.overlaps(body.box.center())]
