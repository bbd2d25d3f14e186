"""The rival of a hidden chain: a model in which the signal moves continuously."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage, signal

from rctorch._backend import Floats, Integers
from rctorch.kinetics._chain import LEAST_VARIANCE, N_FOLDS, Track
from rctorch.kinetics._filter import AVERAGING_RATES, BLOCK, N_LAGS
from rctorch.reservoir import solve_ridge

_N_UNITS = 24
_RIDGES = (1e-6, 1e-4, 1e-2, 1e2)  # of the units, per sample; the last leaves a linear model
_KNOTS = np.array([0, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99, 1])  # quantiles of the prediction
_RECENT = 1 / 40  # the rate at which the width follows the last residuals
_BIN, _N_BINS = 0.05, 400  # of asinh(residual)


class SmoothFit(NamedTuple):
    scores: Floats  # each block's held-out log-likelihood
    bend: float  # the held-out nats by which the mean beats a linear one
    tails: float  # the residuals' excess kurtosis, in standard errors


def fit_smooth(track: Track, is_filtered: bool) -> SmoothFit:
    """Score a nonlinear autoregression on held-out blocks.

    A sample is predicted from the chain's lags and running averages, and from tanh units on them.
    The residuals may have any distribution, and a width that depends on the prediction and on
    the last residuals. So a chain gains nothing over this model from skewed or heavy-tailed
    noise, but only from jumps.
    """
    values, known = track.values.copy(), ~np.isnan(track.values[:, 0])
    values = values[np.maximum.accumulate(np.where(known, np.arange(len(known)), known.argmax()))]
    past = _past(values, track.starts)
    n_columns, rng = values.shape[1], np.random.default_rng(0)
    # A unit reads a point between the last sample and a guess of the true position. That is an
    # average under noise, and an extrapolation behind a filter, which lags.
    guess = 3 * (past[0] - past[1]) + past[2] if is_filtered else past[N_LAGS]
    blend = rng.random(_N_UNITS * n_columns) * (np.arange(_N_UNITS * n_columns) % 2 | is_filtered)
    axes = rng.standard_normal((n_columns, len(blend)))
    axes *= rng.uniform(0.5, 2.5, len(blend)) / np.linalg.norm(axes, axis=0)
    weights = np.vstack([axes * (1 - blend), axes * blend]).astype(np.float32)
    recent = np.hstack([past[0], guess])
    units = np.tanh(
        recent @ weights
        - (recent[rng.integers(len(recent), size=len(blend))] * weights.T).sum(axis=1)
    )
    first = np.zeros((len(values), 1), np.float32)
    first[track.starts[:-1]] = 1
    design = np.hstack([1 - first, first, *past, units, values]).astype(np.float64)
    design[track.starts[:-1], 2:-n_columns] = 0
    blocks = np.flatnonzero(known) // BLOCK
    order = np.argsort(blocks % N_FOLDS, kind="stable")
    design, blocks = design[np.flatnonzero(known)[order]], blocks[order]
    folds, truth = blocks % N_FOLDS, design[:, -n_columns:]
    # Samples count by the precision with which they can be predicted.
    last = design[:, 2 : 2 + n_columns]
    spread: Any = sum(
        _widths(now - before, before, folds) for now, before in zip(truth.T, last.T, strict=True)
    )
    cuts = np.searchsorted(folds, np.arange(1, N_FOLDS))
    grams = np.array(
        [part.T @ part for part in np.split(design * (np.median(spread) / spread)[:, None], cuts)]
    )
    n_linear, is_first = 2 + len(past) * n_columns, design[:, 1] > 0

    def residuals_at(ridge: float) -> Floats:
        penalties = np.where(np.arange(1, design.shape[1] - n_columns) < n_linear, 1e-9, ridge)
        others = grams.sum(axis=0) - grams + 1e-9 * np.eye(design.shape[1])  # a fold may be alone
        solutions = [solve_ridge(own, penalties * len(design) / own[0, 0]) for own in others]
        parts = zip(np.split(design[:, :-n_columns], cuts), solutions, strict=True)
        return truth - np.concatenate([part @ solution for part, solution in parts])

    def scores(residuals: Floats) -> Floats:
        # Each column is scored given the columns before it.
        factor = np.linalg.cholesky(residuals.T @ residuals + LEAST_VARIANCE * np.eye(n_columns))
        apart = np.linalg.inv(factor / factor.diagonal()) @ residuals.T
        total = np.zeros(len(design))
        for residual, guess in zip(apart, (truth - residuals).T, strict=True):
            for chosen in (is_first, ~is_first):
                if chosen.any():
                    total[chosen] += _log_density(residual[chosen], guess[chosen], folds[chosen])
        return np.bincount(blocks, total, -(-len(values) // BLOCK)).astype(np.float64)

    residuals = [residuals_at(ridge) for ridge in _RIDGES]
    errors = [np.log(np.abs(r / spread[:, None]).mean(axis=0) + 1e-9).sum() for r in residuals]
    best = int(np.argmin(errors))
    squares = (residuals[best][~is_first] / spread[~is_first, None]) ** 2
    kurtosis = (squares**2).mean(axis=0) / (squares.mean(axis=0) ** 2 + 1e-300)
    tails = (kurtosis.max() - 3) * (len(squares) / 24) ** 0.5
    return SmoothFit(scores(residuals[best]), len(design) * (errors[-1] - errors[best]), tails)


def _past(values: Floats, starts: Integers) -> list[Floats]:
    """Lags and running averages, as if each stretch had stood at its first value before."""
    rows = np.arange(len(values))
    first = np.repeat(starts[:-1], np.diff(starts))
    lags = [values[np.maximum(rows - lag, first)] for lag in range(1, N_LAGS + 1)]
    averages = []
    for rate in AVERAGING_RATES:
        running = signal.lfilter([rate], [1, rate - 1], lags[0], axis=0)
        fading = np.exp(np.maximum(np.log1p(-rate) * (rows - first), -30))[:, None]
        averages.append((running + fading * (lags[0] - running)[first]).astype(np.float32))
    return lags + averages


def _widths(residuals: Floats, predicted: Floats, folds: Integers) -> Floats:
    """The typical size of the other folds' residuals, at each prediction."""
    knots = np.quantile(predicted[:: 1 + len(predicted) // 5000], _KNOTS)
    place = np.interp(predicted, knots + 1e-9 * _KNOTS, np.arange(len(knots))) * 0.9999
    knot, share = folds * len(knots) + place.astype(np.int64), place % 1

    def at_knots(weights: Floats | float) -> Floats:
        sums = np.bincount(knot, weights * (1 - share), N_FOLDS * len(knots))
        sums += np.bincount(knot + 1, weights * share, N_FOLDS * len(knots))
        return (sums.reshape(N_FOLDS, -1).sum(axis=0) - sums.reshape(N_FOLDS, -1)).ravel()

    roots = np.sqrt(np.abs(residuals) + 1e-4)  # so that a few large ones do not set the width
    widths = ((at_knots(roots) + 20 * roots.mean()) / (at_knots(1.0) + 20)) ** 2
    return widths[knot] * (1 - share) + widths[knot + 1] * share


def _log_density(residuals: Floats, predicted: Floats, folds: Integers) -> Floats:
    """Of each residual: by the best of a normal law and the other folds' histograms."""
    width = _widths(residuals, predicted, folds)
    # Recordings, or stretches of one, may differ in their noise.
    sizes = np.minimum(np.abs(residuals) / width, 20)
    recent = signal.lfilter([0, _RECENT], [1, _RECENT - 1], sizes - sizes.mean()) + sizes.mean()
    recent = recent / sizes.mean() + 1e-3 if sizes.any() else np.ones_like(sizes)
    if (np.log(recent) + sizes / (sizes.mean() + 1e-30) / recent).mean() < 1:
        width = width * recent
    options = []
    for scale in (np.ones_like(width), width):
        variance = scale**2 * np.mean((residuals / scale) ** 2) + LEAST_VARIANCE
        options.append(-(np.log(2 * np.pi * variance) + residuals**2 / variance) / 2)
    cells = (
        (np.arcsinh(residuals / width) / _BIN + _N_BINS / 2).clip(0, _N_BINS - 1).astype(np.int64)
    )
    sides = (predicted > predicted.mean()).astype(np.int64)
    counts = np.bincount((folds * 2 + sides) * _N_BINS + cells, minlength=2 * N_FOLDS * _N_BINS)
    others = counts.reshape(N_FOLDS, 2, -1).astype(np.float64)
    others = others.sum(axis=0) - others
    others = ndimage.gaussian_filter1d(others, 0.7 * len(cells) ** -0.2 / _BIN) + 1 / _N_BINS
    for table in (others, others.sum(axis=1, keepdims=True).repeat(2, axis=1)):
        table = np.log(table / (table.sum(axis=2, keepdims=True) * _BIN))
        options.append(table[folds, sides, cells] - np.log(width**2 + residuals**2) / 2)
    return max(options, key=np.sum)
