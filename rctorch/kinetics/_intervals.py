"""Confidence intervals of rates."""

from typing import Any

import numpy as np
from scipy.special import chdtrc, gammaincinv, ndtri, stdtrit

from rctorch._backend import Floats

_UNSEEN_ERROR = 0.15  # of the transitions that are inferred and not seen, which rest on the model


def ratio(numerator: Any, denominator: Any) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(numerator, denominator)


def rate_interval(
    counts: Floats, times: Floats, dispersion: Any, information: float, level: float
) -> Floats:
    """Garwood's exact interval, with count and time divided by the count's variance over its mean.

    ``counts`` and ``times`` have a recording on their first axis. ``dispersion`` is that of a
    perfect count in one recording. It grows by what the noise hides, and to the scatter between
    recordings where that is more than chance.
    """
    count, time = counts.sum(axis=0), times.sum(axis=0)
    dispersion, tail = dispersion / information, (1 - level) / 2
    if (freedom := len(counts) - 1) > 0:
        scatter = ((counts - np.nan_to_num(ratio(count, time)) * times) ** 2).sum(axis=0)
        scatter = np.nan_to_num(ratio(scatter, count)) * len(counts) / freedom
        is_real = chdtrc(freedom, freedom * scatter / (dispersion * information)) < 0.05
        widening = (stdtrit(freedom, tail) / ndtri(tail)) ** 2
        dispersion = np.maximum(dispersion, is_real * scatter * widening / information)
    dispersion = dispersion + count * (_UNSEEN_ERROR * (1 - information)) ** 2
    events = count / dispersion
    low = np.where(events > 0, gammaincinv(np.maximum(events, 1e-9), tail), 0.0)
    high = gammaincinv(events + 1, 1 - tail)
    return np.stack([ratio(bound * dispersion, time) for bound in (low, high)], axis=-1)


def double_steps(chances: Floats) -> Floats:
    """The chance of going from ``i`` to ``j`` within one step by way of a third state.

    ``chances`` ``(K, K)`` are those of one step, with a zero diagonal. This is the leading term of
    the matrix exponential, with each state's chance of staying taken out of its factors.
    """
    staying = (1 - chances.sum(axis=1)).clip(0.05)
    return chances / staying @ chances / 2
