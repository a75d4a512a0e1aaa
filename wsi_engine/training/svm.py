"""From scikit-learn's SVM to arrays."""

from typing import TYPE_CHECKING

import numpy as np

from wsi_engine.models.svm import Svm

if TYPE_CHECKING:
    from sklearn.svm import SVC


def svm_arrays(fitted: "SVC", center: np.ndarray, spread: np.ndarray) -> Svm:
    """Return the arrays of an SVM that was fitted on `(samples - center) / spread`."""
    root = np.sqrt(fitted.gamma)
    arrays = center, root / spread, root * fitted.support_vectors_, fitted.dual_coef_[0], fitted.intercept_[0]
    return Svm(*(np.array(array, np.float32) for array in arrays))
