"""Linear weights out of scikit-learn's estimators, and the weights that fuse several scores."""

import warnings
from typing import Any

import numpy as np

from codemaps.errors import InputError

MAX_SAMPLE_VALUES = 2**26  # in a matrix of training features: 256 MB
NEVER = -1e4  # the bias of a class that has no example


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, strength: float, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """(outputs, D) weights and (outputs,) biases."""
    from sklearn.linear_model import Ridge

    return linear_form(Ridge(strength).fit(features, targets, weights), features.shape[1])


def fit_estimator(estimator: Any, features: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> Any:
    """A fitted copy; the user's own is left as it was."""
    from sklearn.base import clone
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils.validation import has_fit_parameter

    if not hasattr(estimator, "get_params") or isinstance(estimator, type):
        raise InputError(f"estimator= takes a scikit-learn estimator such as LinearSVC(), not {estimator!r}")
    weighted = weights is not None and has_fit_parameter(estimator, "sample_weight")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return clone(estimator).fit(features, targets, **({"sample_weight": weights} if weighted else {}))


def linear_form(fitted: Any, dims: int) -> tuple[np.ndarray, np.ndarray]:
    if not hasattr(fitted, "coef_"):
        raise InputError(
            f"{type(fitted).__name__} is not linear, so a region's score is no sum of lex scores (condition 2); "
            "use a linear estimator, or fit this one on Codemap.pool()"
        )
    weights = np.array(fitted.coef_, np.float32).reshape(-1, dims)
    return weights, np.array(np.broadcast_to(np.ravel(fitted.intercept_), len(weights)), np.float32)


def fusion_weights(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(k,) non-negative weights under which (n, k) scores add up closest to (n,) targets."""
    from scipy.optimize import nnls

    weights = nnls(scores.astype(np.float64), targets.astype(np.float64))[0]
    return (weights if weights.any() else np.full(len(weights), 1 / len(weights))).astype(np.float32)
