"""The weights with which several classifiers' scores are added."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

_PRIOR_STRENGTH = 5.0


def fit_blend(scores: np.ndarray, targets: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The weights w >= 0 under which softmax(Σ_e w_e scores_e) best predicts held-out labels.

    ``scores`` is ``(classifiers, rows, classes)``. The weights maximise the likelihood of the
    ``targets`` times a Gaussian about ``prior``, which therefore decides while labels are few.
    """

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, gap = log_softmax(np.tensordot(weights, scores, 1), axis=1), weights - prior
        slope = np.tensordot(scores, np.exp(logs) - targets, 2) + 2 * _PRIOR_STRENGTH * gap
        return _PRIOR_STRENGTH * gap @ gap - (logs * targets).sum(), slope

    bounds = [(0, None)] * len(prior)
    return minimize(loss, prior, jac=True, bounds=bounds, tol=1e-12).x
