"""Fitting the `calculi` model."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wsi_engine.common.errors import InputError
from wsi_engine.models.calculi import CalculusModel, feature_columns
from wsi_engine.models.calculus_sites import Limits, Site
from wsi_engine.settings import CalculusSettings
from wsi_engine.training.calculi.samples import Labelled
from wsi_engine.training.svm import svm_arrays

KEPT_VARIANCE = 0.98
STRICTEST = Limits(least_gland_share=0.3, most_cancer_share=0.6, least_lining=0.15)
MOST_SCREENED_OUT = 0.02  # of the calculi in training, by each limit
INNER_FOLDS = 3


class Samples(NamedTuple):
    features: np.ndarray  # shape (candidates, looks, features); the first look is the real one
    is_calculus: np.ndarray
    sites: np.ndarray  # rows of a Site
    groups: np.ndarray

    def at(self, rows: np.ndarray) -> "Samples":
        return Samples(*(column[rows] for column in self))

    def admitted_by(self, model: CalculusModel) -> np.ndarray:
        return np.array([model.admits(Site(*row)) for row in self.sites], bool)

    def called_by(self, model: CalculusModel) -> np.ndarray:
        """Tell which of them a run would count."""
        return (model.score(self.features[:, 0]) > 0.5) & self.admitted_by(model)

    @classmethod
    def of(cls, images: Sequence[Labelled]) -> "Samples":
        rows = [
            (*row, image.group)
            for image in images
            for row in zip(image.features, image.is_calculus, image.sites, strict=True)
        ]
        if not rows:
            raise InputError("No labelled object became a candidate. Mark calculi, and a Region around them.")
        return cls(*map(np.array, zip(*rows, strict=True)))


class Tuning(NamedTuple):
    """The free choices of the SVM. The paper names none."""

    penalty: float = 3.0
    sharpness: float = 0.1  # gamma, times the features' total variance
    balance: float = 0.5  # 1 weighs the two classes alike, and 0 each candidate


KERNELS = (1, 0.1), (1, 1), (3, 0.3), (10, 0.03)
TUNINGS = [Tuning(penalty, sharpness, balance) for penalty, sharpness in KERNELS for balance in (0.25, 0.5)]


def fit_calculi(samples: Samples, settings: CalculusSettings) -> CalculusModel:
    """Choose the SVM's tuning by cross-validation inside these samples, and fit it to them all.

    Only the limits depend on the map of glands, so the SVM holds for every model of tissue.
    """
    from sklearn.metrics import fbeta_score

    if settings.screening:
        samples = samples.at(np.flatnonzero(Site(*samples.sites.T).is_stained))
    if samples.is_calculus.all() or not samples.is_calculus.any():
        raise InputError("Training needs candidates that are calculi and others that are not. Mark more of both.")
    if min(len(set(samples.groups[samples.is_calculus == flag])) for flag in (False, True)) < 2 * INNER_FOLDS:
        return _fit(samples, settings, Tuning())
    real = samples._replace(features=samples.features[:, :1])  # the variants would make tuning slow
    splits = group_splits(samples, INNER_FOLDS, settings.seed)

    def merit(tuning: Tuning) -> float:
        """Return the F-score in which precision counts double, since most candidates on a slide are no calculi."""
        called = np.zeros(len(samples.groups), bool)
        for training, test in splits:
            called[test] = _fit(real.at(training), settings, tuning).score(real.features[test, 0]) > 0.5
        return fbeta_score(samples.is_calculus, called, beta=0.5, zero_division=0)

    return _fit(samples, settings, max(TUNINGS, key=merit))


def group_splits(samples: Samples, folds: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    from sklearn.model_selection import StratifiedGroupKFold

    with warnings.catch_warnings(action="ignore"):  # a class may have fewer members than there are folds
        splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
        return list(splitter.split(samples.sites, samples.is_calculus, samples.groups))


def _fit(samples: Samples, settings: CalculusSettings, tuning: Tuning) -> CalculusModel:
    """Fit the PCA and the SVM. Unlike the paper's, this PCA sees the training data alone."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    looks = samples.features.shape[1]
    chosen, is_calculus = (
        np.concatenate(samples.features)[:, feature_columns(settings)],
        samples.is_calculus.repeat(looks),
    )
    scaler = StandardScaler().fit(chosen)
    analysis = PCA(KEPT_VARIANCE, svd_solver="full").fit(scaler.transform(chosen))
    projection = analysis.components_.T / scaler.scale_[:, None]
    weights = {True: ((~is_calculus).sum() / is_calculus.sum()) ** tuning.balance}
    fitted = SVC(
        C=tuning.penalty / looks, gamma=tuning.sharpness / chosen.shape[1], class_weight=weights, random_state=0
    )
    fitted.fit((chosen - scaler.mean_) @ projection, is_calculus)
    count = projection.shape[1]
    svm, limits = svm_arrays(fitted, np.zeros(count), np.ones(count)), _fit_limits(samples.sites[samples.is_calculus])
    return CalculusModel(settings, scaler.mean_, projection, svm, limits if settings.screening else None)


def _fit_limits(sites: np.ndarray) -> Limits:
    """Return the strictest limits, loosened where this model of tissue would make them cost too many calculi."""
    low = Site(*np.quantile(sites, MOST_SCREENED_OUT, axis=0, method="lower"))
    high = Site(*np.quantile(sites, 1 - MOST_SCREENED_OUT, axis=0, method="higher"))
    return Limits(
        min(low.gland_share, STRICTEST.least_gland_share),
        max(high.cancer_share, STRICTEST.most_cancer_share),
        STRICTEST.least_lining,  # any less admits clefts in plain stroma
    )
