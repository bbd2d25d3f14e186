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
from rctorch.series import read_controls, read_recordings
from rctorch.transitions import Comparison, FitWarning
from rctorch.tuning._steps import last_step

_STARTS_PER_STATE, _RELAXATION_STEPS = 10, 2000
_WORST_MISMATCH, _WORST_DISTANCE, _WORST_LOG_RATIO, _WORST_DECIBELS = 1e3, 10.0, 10.0, 100.0
_MOST_ROWS, _N_NEIGHBORS = 1000, 10


def generation_score(estimator: Any, X: Any, y: Any = None, *, controls: Any = None) -> float:
    r"""How well generated paths match X in rates, dwell times, distribution and spectrum.

    The score is :math:`-\log(1 + m)`, where :math:`m` is the mismatch of ``compare(X)``. It ranks
    models as ``NoiseTransitionRC.score`` does, on a scale that outliers do not dominate.

    Parameters
    ----------
    estimator : NoiseTransitionRC or Pipeline
        The fitted model.
    X : array-like
        Recordings that it was not fitted on.
    y : None
        Ignored.
    controls : array-like, optional
        Those of X, if the model has any.

    Returns
    -------
    float
        At most 0, which is best.

    Examples
    --------
    >>> from rctorch import systems
    >>> x, later = systems.double_well(10_000, 2, random_state=0)
    >>> model = NoiseTransitionRC(30, random_state=0).fit(x)
    >>> -2 < generation_score(model, later) <= 0
    True
    """
    return -math.log1p(np.fmin(_compare(estimator, X, controls).mismatch, _WORST_MISMATCH))


def transition_score(estimator: Any, X: Any, y: Any = None, *, controls: Any = None) -> float:
    r"""How well generated paths match X in the rate of transitions and the mean dwell times.

    With :math:`r_i` the ratio of generated to counted for each of these, the score is
    :math:`-\sqrt{\mathrm{mean}_i \log^2 r_i}`.

    Parameters
    ----------
    estimator, X, y, controls
        As in ``generation_score``.

    Returns
    -------
    float
        At most 0, which is best.

    Examples
    --------
    >>> from rctorch import systems
    >>> x, later = systems.double_well(10_000, 2, random_state=0)
    >>> model = NoiseTransitionRC(30, random_state=0).fit(x)
    >>> -1 < transition_score(model, later) <= 0
    True
    """
    comparison = _compare(estimator, X, controls)
    if comparison.distribution == math.inf:
        return -_WORST_LOG_RATIO
    ratios = np.log([comparison.rate_ratio, *comparison.dwell_ratios])
    return -float(np.fmin(np.sqrt(np.mean(ratios**2)), _WORST_LOG_RATIO))


def spectrum_score(estimator: Any, X: Any, y: Any = None, *, controls: Any = None) -> float:
    """Minus the root-mean-square gap between the generated and the measured spectrum, in dB.

    This is the second criterion of the paper on noise-induced transitions.

    Parameters
    ----------
    estimator, X, y, controls
        As in ``generation_score``.

    Returns
    -------
    float
        At most 0, which is best.

    Examples
    --------
    >>> from rctorch import systems
    >>> x, later = systems.double_well(10_000, 2, random_state=0)
    >>> model = NoiseTransitionRC(30, random_state=0).fit(x)
    >>> -3 < spectrum_score(model, later) <= 0
    True
    """
    return -float(np.fmin(_compare(estimator, X, controls).spectrum, _WORST_DECIBELS))


def convergence_score(estimator: Any, X: Any, y: Any = None, *, controls: Any = None) -> float:
    """Whether noise-free paths settle at the stable states, which is the paper's first criterion.

    Paths start at each state, and at ten rows of X that clearly belong to it. The score is minus
    their mean distance from that state after 2,000 steps. The unit is the smallest distance between
    two states, or the deviation of X if there is only one. Controls are held at their median.

    Parameters
    ----------
    estimator, X, y, controls
        As in ``generation_score``.

    Returns
    -------
    float
        At most 0, which is best.

    Examples
    --------
    >>> from rctorch import systems
    >>> x, later = systems.double_well(10_000, 2, random_state=0)
    >>> model = NoiseTransitionRC(30, random_state=0).fit(x)
    >>> -1 < convergence_score(model, later) <= 0
    True
    """
    model, X = _generator(estimator, X)
    recordings = read_recordings(X)
    if controls is not None:
        controls = np.nanmedian(read_controls(controls, recordings, model.controls_)[0], axis=0)
    encode, rows = model.coordinates_.encode, recordings.series.samples(10_000)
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
        ends = encode(model.relax(np.array(starts), _RELAXATION_STEPS, controls=controls)[:, -1])
        unit = pdist(states).min() if len(states) > 1 else np.sqrt(np.mean(distances**2))
        misses = np.linalg.norm(ends - states[homes], axis=1) / unit
    return -float(np.fmin(misses, _WORST_DISTANCE).mean())


def neighbor_score(estimator: Any, X: Any, y: Any = None) -> float:
    """For a transformer without labels: how far neighbours in its features are neighbours in X.

    This is scikit-learn's trustworthiness, on at most 1,000 rows and 10 neighbours.

    Parameters
    ----------
    estimator : transformer or Pipeline
        The fitted transformer.
    X : array of shape (n, d)
        Rows that it was not fitted on.
    y : None
        Ignored.

    Returns
    -------
    float
        From 0 to 1, which is best. Random features get about 0.5.

    Examples
    --------
    >>> from sklearn.preprocessing import FunctionTransformer
    >>> X = np.random.default_rng(0).normal(size=(50, 3))
    >>> neighbor_score(FunctionTransformer(np.negative), X)
    1.0
    """
    transformer, X = last_step(estimator, X)
    features, X = np.asarray(to_host(transformer.transform(X))), to_host(X)
    every = slice(None, None, -(-len(features) // _MOST_ROWS))
    features = features[every].reshape(len(features[every]), -1)
    n_neighbors = max(1, min(_N_NEIGHBORS, len(features) // 3))
    return float(trustworthiness(X[every], features, n_neighbors=n_neighbors))


def _compare(estimator: Any, X: Any, controls: Any) -> Comparison:
    model, X = _generator(estimator, X)
    return model.compare(X, controls=controls)


def _generator(estimator: Any, X: Any) -> tuple[NoiseTransitionRC, Any]:
    model, X = last_step(estimator, X)
    if not isinstance(model, NoiseTransitionRC):
        raise TypeError(
            "This scorer needs a NoiseTransitionRC, alone or as the last step of a Pipeline; "
            f"got {type(model).__name__}."
        )
    return model, X
