"""Scorers, called as ``scorer(estimator, X)`` on held-out data. Higher is better.

Each takes the estimator alone or as the last step of a Pipeline, and is finite for a model that
diverges, so that one such model does not spoil a mean over folds.
"""

import math
import warnings
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.manifold import trustworthiness

from rctorch._backend import to_host
from rctorch.estimators import NoiseTransitionRC
from rctorch.series import read_recordings
from rctorch.transitions import Comparison, FitWarning
from rctorch.tuning._steps import last_step

_STARTS_PER_STATE, _RELAXATION_STEPS = 10, 2000
_WORST_MISMATCH, _WORST_DISTANCE, _WORST_LOG_RATIO, _WORST_DECIBELS = 1e3, 10.0, 10.0, 100.0
_MOST_ROWS, _N_NEIGHBORS = 1000, 10


def generation_score(estimator: Any, X: Any, y: Any = None) -> float:
    """``-log(1 + mismatch)``: rates, dwell times, distribution and spectrum together.

    It ranks models as ``NoiseTransitionRC.score`` does, on a scale that outliers do not dominate.
    """
    return -math.log1p(np.fmin(_compare(estimator, X).mismatch, _WORST_MISMATCH))


def transition_score(estimator: Any, X: Any, y: Any = None) -> float:
    """Minus the RMS log-ratio of generated to counted, over the rate and each mean dwell time."""
    comparison = _compare(estimator, X)
    if comparison.distribution == math.inf:
        return -_WORST_LOG_RATIO
    ratios = np.log([comparison.rate_ratio, *comparison.dwell_ratios])
    return -float(np.fmin(np.sqrt(np.mean(ratios**2)), _WORST_LOG_RATIO))


def spectrum_score(estimator: Any, X: Any, y: Any = None) -> float:
    """The paper's second criterion: minus the RMS gap between the power spectra, in dB."""
    return -float(np.fmin(_compare(estimator, X).spectrum, _WORST_DECIBELS))


def convergence_score(estimator: Any, X: Any, y: Any = None) -> float:
    """The paper's first criterion: whether noise-free paths settle at the stable states.

    Paths start at each state, and at ten rows of X that clearly belong to it. The score is minus
    their mean distance from that state after 2,000 steps, in units of the smallest distance between
    two states, or of the deviation of X if there is only one.
    """
    model, X = _generator(estimator, X)
    encode, rows = model.coordinates_.encode, read_recordings(X).series.samples(10_000)
    states = encode(model.stable_states_)
    distances = cdist(encode(rows), states)
    starts, homes = [], []
    for index, state in enumerate(model.stable_states_):
        elsewhere = np.delete(distances, index, axis=1).min(axis=1, initial=np.inf)
        own = rows[distances[:, index] < elsewhere / 2]
        picked = own[:: max(1, len(own) // _STARTS_PER_STATE)][:_STARTS_PER_STATE]
        starts += [state, *picked]
        homes += [index] * (1 + len(picked))
    with warnings.catch_warnings(action="ignore", category=FitWarning), np.errstate(all="ignore"):
        ends = encode(model.relax(np.array(starts), _RELAXATION_STEPS)[:, -1])
        unit = pdist(states).min() if len(states) > 1 else np.sqrt(np.mean(distances**2))
        misses = np.linalg.norm(ends - states[homes], axis=1) / unit
    return -float(np.fmin(misses, _WORST_DISTANCE).mean())


def neighbor_score(estimator: Any, X: Any, y: Any = None) -> float:
    """For a transformer without labels: how far neighbours in its features are neighbours in X.

    This is scikit-learn's trustworthiness, from 0 to 1, on at most 1,000 rows and 10 neighbours.
    """
    transformer, X = last_step(estimator, X)
    features, X = np.asarray(to_host(transformer.transform(X))), to_host(X)
    every = slice(None, None, -(-len(features) // _MOST_ROWS))
    features = features[every].reshape(len(features[every]), -1)
    n_neighbors = max(1, min(_N_NEIGHBORS, len(features) // 3))
    return float(trustworthiness(X[every], features, n_neighbors=n_neighbors))


def _compare(estimator: Any, X: Any) -> Comparison:
    model, X = _generator(estimator, X)
    return model.compare(X)


def _generator(estimator: Any, X: Any) -> tuple[NoiseTransitionRC, Any]:
    model, X = last_step(estimator, X)
    if not isinstance(model, NoiseTransitionRC):
        raise TypeError(
            "This scorer needs a NoiseTransitionRC, alone or as the last step of a Pipeline; "
            f"got {type(model).__name__}."
        )
    return model, X
