"""Sums of exponentials, fitted to dwell times by maximum likelihood."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from rctorch._backend import Floats, Integers, Mask

_MOST_COMPONENTS, _MOST_STEPS, _TOLERANCE = 4, 2000, 1e-5


@dataclass(frozen=True)
class DwellMixture:
    """The dwells in one state, as a sum of exponentials.

    A dwell lasts longer than ``t`` with probability ``Σ weights[k] (1 - dt / means[k])^(t / dt)``,
    which is the exponential law of a sampled signal.

    Attributes
    ----------
    means, weights : arrays
        Each component's mean dwell, in ascending order, and its share of all dwells, those briefer
        than ``shortest`` included.
    shortest, dt : float
        The briefest dwell that was fitted, and the interval at which the signal was read.
    n_dwells : int
        The number of whole dwells that were fitted.

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> made = systems.level_signal(n_levels=2, dwell=50, noise=0.1, random_state=1)
    >>> len(kinetics.measure(made.data).dwell_mixture(0).means)
    1
    """

    means: Floats
    weights: Floats
    shortest: float
    dt: float
    n_dwells: int

    def expected(self, edges: ArrayLike) -> Floats:
        """The number of dwells that the fit expects between successive ``edges``, in time."""
        steps = np.ceil(np.append(self.shortest, edges) / self.dt - 1e-9).clip(1) - 1
        at_least = (1 - self.dt / self.means) ** steps[:, None] @ self.weights
        return -self.n_dwells * np.diff(at_least[1:]) / at_least[0]


def fit_exponentials(
    lengths: Integers,
    is_whole: Mask,
    shortest: int,
    n_components: int | str,
    dt: float,
) -> DwellMixture:
    """EM on the steps for which each dwell outlasted ``shortest``. Unfinished ones are censored."""
    # A finished dwell of n steps stayed n - 1 times; an unfinished one stayed n times.
    stays = lengths - is_whole - (shortest - 1)
    cases, counts = np.unique(
        np.stack([stays, is_whole])[:, stays >= 0], axis=1, return_counts=True
    )
    n_whole = int(counts @ cases[1])
    if not n_whole:
        raise ValueError(
            f"The state has no whole dwell of at least {shortest * dt:g}, so there is nothing to "
            "fit. Record for longer, or lower shortest."
        )
    sizes = range(1, _MOST_COMPONENTS + 1) if isinstance(n_components, str) else [n_components]
    best: tuple[float, Floats, Floats] = (-np.inf, np.ones(1), np.ones(1))
    for size in sizes:
        likelihood, leaving, weights = _fit(cases[0], cases[1], counts, size)
        if (evidence := likelihood - size * np.log(n_whole + 1)) <= best[0]:
            break
        best = (evidence, leaving, weights)
    _, leaving, weights = best
    weights, order = weights / (1 - leaving) ** (shortest - 1), np.argsort(-leaving)
    return DwellMixture(
        dt / leaving[order], weights[order] / weights.sum(), shortest * dt, dt, n_whole
    )


def _fit(
    stays: Integers, ends: Integers, counts: Integers, size: int
) -> tuple[float, Floats, Floats]:
    brief, long = np.quantile(np.repeat(stays, counts), [0.1, 0.95]) + 1.5
    leaving, weights = 1 / np.geomspace(brief, 1.5 * long, size), np.full(size, 1 / size)
    likelihood = -np.inf
    for _ in range(_MOST_STEPS):
        joint = (
            np.log(weights) + np.outer(stays, np.log1p(-leaving)) + np.outer(ends, np.log(leaving))
        )
        total = logsumexp(joint, axis=1)
        shares = np.exp(joint - total[:, None]) * counts[:, None] + 1e-300
        leaving = (ends @ shares / ((stays + ends) @ shares)).clip(1e-12, 1 - 1e-9)
        weights = shares.sum(axis=0) / counts.sum()
        before, likelihood = likelihood, float(counts @ total)
        if likelihood - before < _TOLERANCE:
            break
    return likelihood, leaving, weights
