"""Bring a model's rates back to the counted ones, where they differ by more than chance."""

from collections.abc import Callable
from functools import cache

import numpy as np

from rctorch._backend import Floats, Integers
from rctorch.kinetics import Kinetics, Labeller
from rctorch.series import Series
from rctorch.transitions._comparison import Reference, log_rate_ratios
from rctorch.transitions._model import TransitionModel
from rctorch.transitions._regression import Regression

_MOST_ROUNDS = 5
# Standard errors within which a model is left alone. One with no memory has less to get wrong.
_TRUST, _WIDE_TRUST = 1.0, 2.0
_CLOSE_ENOUGH = 0.3


def reweight_transitions(
    model: TransitionModel, regression: Regression, reference: Reference, seed: int
) -> tuple[TransitionModel, Series]:
    """Draw the residuals that lead from state ``i`` to ``j`` more or less often than the rest.

    Those are the residuals of the recorded passages. They are a small share of the regressed
    rows, so each rate moves while the noise within the states stays as it is. Returns the model
    and its paths.
    """
    passages = cache(lambda: _passages(regression.series, reference.labeller)[regression.rows])

    def adjusted(knobs: Floats) -> TransitionModel:
        return model.with_noise(model.loop.noise.reweighted(np.exp(knobs.ravel()[passages()])))

    return _calibrate(model, adjusted, (), 3.0, reference, seed)


def _passages(series: Series, labeller: Labeller) -> Integers:
    """For each row on the way from core ``i`` to core ``j``, ``i K + j``. Elsewhere ``0``."""
    dwells = labeller.dwells(series)
    done = dwells.next_state >= 0
    arrivals = (dwells.start + dwells.length)[done]
    # The last rows in a core are the first ones when time runs backwards.
    last = len(series.values) - 1 - labeller.dwells(series.reversed()).start[::-1]
    departures = last[(np.searchsorted(last, arrivals) - 1).clip(0)].clip(max=arrivals)
    ways = Series(series.values, np.stack([departures, arrivals], axis=1))
    pairs = np.zeros(len(series.values), np.int64)
    codes = (dwells.state * len(labeller.centres) + dwells.next_state)[done]
    pairs[ways.rows()] = np.repeat(codes, ways.lengths)
    return pairs


def scale_noise(
    model: TransitionModel, reference: Reference, seed: int
) -> tuple[TransitionModel, Series]:
    """The paper's noise factor, chosen by the rate. Returns the model and its paths."""

    def adjusted(log_rate: Floats) -> TransitionModel:
        # Over a moderate barrier, the rate grows as about the fifth power of the noise.
        return model.with_noise(model.loop.noise, float(np.exp(log_rate / 5)))

    return _calibrate(model, adjusted, None, 2.0, reference, seed)


def _calibrate(
    model: TransitionModel,
    adjusted: Callable[[Floats], TransitionModel],
    axis: tuple[()] | None,
    bound: float,
    reference: Reference,
    seed: int,
) -> tuple[TransitionModel, Series]:
    """Search for knobs, each of which raises the log of one rate by about its own value."""
    data, labeller = reference.statistics.kinetics, reference.labeller

    def run(candidate: TransitionModel) -> tuple[Series, Kinetics]:
        paths = reference.simulate(candidate, seed)
        with np.errstate(all="ignore"):
            return paths, labeller.count(paths)

    paths, generated = run(model)
    if not data.n_transitions:
        return model, paths
    seen = data.counts.sum(axis=axis) > 0
    excess, error = log_rate_ratios(generated, data, axis)
    overall = np.divide(*log_rate_ratios(generated, data, None))
    misfit = max(abs(overall), np.abs(excess * seen / error).max())
    trust = _TRUST if model.has_memory else _WIDE_TRUST
    if misfit <= trust:
        return model, paths
    # A sound model knows more than the count, because near misses inform it. The further it lies
    # from the count, the likelier it is unsound, and the less of its own opinion it keeps.
    target = excess * np.exp(-((misfit / trust) ** 2))
    remaining, knobs, gain = (excess - target) * seen, np.zeros_like(excess), 1.0
    best = (np.abs(remaining / error).max(), model, paths)
    for _ in range(_MOST_ROUNDS):
        change = (knobs - (remaining / gain).clip(-1, 1)).clip(-bound, bound) - knobs
        knobs = knobs + change
        candidate = adjusted(knobs)
        paths, generated = run(candidate)
        before, remaining = remaining, (log_rate_ratios(generated, data, axis)[0] - target) * seen
        best = min(best, (np.abs(remaining / error).max(), candidate, paths), key=lambda x: x[0])
        if best[0] <= _CLOSE_ENOUGH or not change.any():
            break
        slope = np.sum((remaining - before) * change / error**2) / np.sum((change / error) ** 2)
        gain = float(np.clip(slope, 0.4, 3))
    return best[1], best[2]
