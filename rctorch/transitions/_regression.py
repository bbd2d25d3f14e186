"""Fit the slow model: Eq. 6, with the ridge and the weight of memory chosen on held-out time."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import Floats, Integers, in_threads, serial_blas
from rctorch.reservoir import (
    ClosedLoop,
    Reservoir,
    ResidualNoise,
    RidgeReadout,
    second_moments,
    solve_ridge,
)
from rctorch.series import Series
from rctorch.transitions._driving import DrivenSeries, read_out, take_rows
from rctorch.transitions._response import ControlResponse, fit_push, fit_warming
from rctorch.transitions._settings import TransitionSettings, is_auto
from rctorch.transitions._wiring import draw_reservoir

GRID = 2.0**-18
_N_FOLDS = 5
_RIDGES = 10.0 ** np.arange(-10, 1)
_MEMORY_WEIGHTS = (0.03, 0.2, 1.0)
_INCREMENT_WEIGHT = 0.3
_WASHOUT = 10
_N_STARTS = 512
_STEP_MARGIN = 1.5
_TRIAL_RIDGE = 1e-6


def on_grid(series: Series) -> Series:
    """A compact copy, rounded so that a change of units leaves every bit of it the same."""
    series = series.compact()
    return replace(series, values=(series.values / GRID).round() * GRID)


def is_smooth(series: Series) -> bool:
    """Whether the steps of some column resemble the steps before them, as after a filter."""
    steps = series.differenced()
    return bool((steps.differenced().samples().std(axis=0) < steps.samples().std(axis=0)).any())


def _dithered(series: Series, size: float, seed: int) -> Series:
    """With white noise of ``size`` deviations of a step, within the same range.

    A filtered signal has no power at high frequencies, so a regression may amplify those without
    penalty, and its paths then ring. A noise floor supplies the penalty.
    """
    if not size:
        return series
    noise = np.random.default_rng([seed, 2]).standard_normal(series.values.shape)
    noise *= size * series.differenced().samples().std(axis=0)
    return on_grid(replace(series, values=(series.values + noise).clip(*series.extremes)))


def regress(
    series: Series,
    settings: TransitionSettings,
    circles: list[int],
    seed: int,
    device: torch.device,
) -> tuple["Regression", TransitionSettings]:
    """Draw a reservoir, drive it with the series, and settle the ridge and the memory."""
    if not is_auto(settings.leak_rate):
        settings = settings.filled(memory=1.0)
    reservoir = draw_reservoir(series, settings, seed, device)
    regression = Regression(_dithered(series, settings.dither, seed), reservoir, settings, circles)
    return regression, regression.choose(settings)


class Regression:
    """One reservoir driven by one compact series: the moments from which models are solved."""

    def __init__(
        self, series: Series, reservoir: Reservoir, settings: TransitionSettings, circles: list[int]
    ) -> None:
        self.series, self.reservoir, self.circles = series, reservoir, circles
        self.as_published = settings.variant == "paper"
        washout = 0 if self.as_published else min(_WASHOUT, series.typical_length // 10)
        self.rows = series.trimmed(washout, 1).rows()
        searching = is_auto(settings.ridge) or is_auto(settings.memory)
        n_folds = min(_N_FOLDS, len(self.rows)) if searching else 1
        cuts = self.rows[np.arange(n_folds) * len(self.rows) // n_folds]
        self.driven = DrivenSeries(reservoir, series, cuts)
        given = np.empty((len(series.values), 0)) if series.controls is None else series.controls
        self.controls = torch.tensor(given).to(self.driven.inputs)
        self.fold_moments = self._accumulate(cuts)

    @cached_property
    def n_memoryless(self) -> int:
        """How many units at the front have leak rate one and no edges."""
        plain = (self.reservoir.leak_rate == 1) & (self.reservoir.row_starts[1:] == 0)
        return int(plain.cumprod(0).sum())

    def _used(self, block: slice) -> slice | Tensor:
        """The rows of ``block`` that are regressed, counted from its start."""
        first, stop = np.searchsorted(self.rows, [block.start, block.stop])
        rows = self.rows[first:stop] - block.start
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            return slice(int(rows[0]), int(rows[-1]) + 1)
        return torch.from_numpy(rows).to(self.reservoir.bias.device)

    def _accumulate(self, cuts: Integers) -> Floats:
        inputs = self.driven.inputs

        def moments_of(block: slice, states: Tensor) -> tuple[int, Floats]:
            used = self._used(block)
            now, following = inputs[block][used], inputs[block.start + 1 :][used]
            target = following if self.as_published else following - now
            fold = int(np.searchsorted(cuts[1:], block.start, side="right"))
            parts = [now, states[used], self.controls[block][used], target]
            return fold, second_moments(parts).numpy(force=True)

        size = 1 + 2 * inputs.shape[1] + self.reservoir.n_units + self.controls.shape[1]
        moments = np.zeros((len(cuts), size, size))
        for fold, term in self.driven.map(moments_of):
            moments[fold] += term
        return moments

    def _penalties(self, ridge: float, memory: float) -> Floats:
        """For the input and then each unit. It is infinite for units that are dropped."""
        n_columns = self.series.n_columns
        penalties = np.full(n_columns + self.reservoir.n_units, float(ridge))
        if self.as_published:
            return penalties / len(self.rows)
        penalties[n_columns + self.n_memoryless :] = ridge / memory**2 if memory else np.inf
        return penalties

    def _without_push(self, penalties: Floats, shrink: bool) -> tuple[Floats, Floats]:
        """Each fold's moments, with the controls' push taken off the targets, and that push."""
        k, stop, moments = self.controls.shape[1], 1 + len(penalties), self.fold_moments
        if not k:
            return moments, np.empty((0, self.series.n_columns))
        with serial_blas():
            push = fit_push(moments.sum(axis=0), penalties, k, not self.as_published, shrink)
            change = np.delete(np.eye(moments.shape[1]), np.s_[stop : stop + k], axis=1)
            change[stop : stop + k, stop:] = -push
            return change.T @ moments @ change, push

    def choose(self, settings: TransitionSettings) -> TransitionSettings:
        """Settle an open ridge and memory weight by the one-step error on contiguous folds.

        Memory is kept only if it wins by a standard error across the folds.
        """
        ridges = _RIDGES.tolist() if is_auto(settings.ridge) else [settings.ridge]
        weights = (0.0, *_MEMORY_WEIGHTS) if is_auto(settings.memory) else (settings.memory,)
        if len(ridges) * len(weights) == 1 or len(self.fold_moments) == 1:
            return settings.filled(ridge=1.0, memory=0.0)
        folds, _ = self._without_push(self._penalties(_TRIAL_RIDGE, 1.0), shrink=True)
        n_columns, total = self.series.n_columns, folds.sum(axis=0)
        variances = np.diag(total)[-n_columns:] / total[0, 0] + 1e-30

        def fold_errors(held_out: Floats) -> Floats:
            errors, rest = np.empty((len(weights), len(ridges))), total - held_out
            for i, j in np.ndindex(errors.shape):
                penalties = self._penalties(ridges[j], weights[i])
                solution = solve_ridge(rest, penalties, not self.as_published)
                misfit = np.vstack([solution, -np.eye(n_columns)])
                errors[i, j] = ((held_out @ misfit) * misfit / variances).sum() / held_out[0, 0]
            return errors

        with serial_blas():
            errors = np.stack(in_threads(fold_errors, folds), axis=-1)
        means = errors.mean(axis=-1)
        i, j = np.unravel_index(means.argmin(), means.shape)
        if weights[0] == 0:
            gains = errors[0, means[0].argmin()] - errors[i, j]
            if gains.mean() <= gains.std(ddof=1) / len(gains) ** 0.5:
                i, j = np.intp(0), means[0].argmin()
        return replace(settings, ridge=float(ridges[j]), memory=weights[i])

    def solve(self, settings: TransitionSettings, shrink: bool = True) -> tuple[Any, ...]:
        """Solve for the readout, separate the noise (Eq. 7) at ``rows``, and close the loop.

        Returns what ``TransitionModel`` takes.
        """
        inputs, n_columns = self.driven.inputs, self.series.n_columns
        reservoir = self.reservoir
        if not settings.memory:
            reservoir = reservoir.first_units(self.n_memoryless)
        n_features = n_columns + reservoir.n_units
        kept = np.r_[: 1 + n_features, -n_columns:0]
        penalties = self._penalties(settings.ridge, settings.memory)
        folds, push = self._without_push(penalties, shrink)
        moments = folds.sum(axis=0)[np.ix_(kept, kept)]
        readout = RidgeReadout.from_moments(moments, n_columns, dtype=torch.float64)
        readout.solve(penalties[:n_features], intercept=not self.as_published).reset()
        if not self.as_published:  # the target was the increment
            readout.weight.diagonal().add_(1)
        readout.to(inputs)

        ranks = np.unique(np.linspace(0, len(self.rows) - 1, _N_STARTS).astype(np.int64))
        starts = self.rows[ranks]

        def read(block: slice, states: Tensor) -> tuple[Tensor, Tensor]:
            states = states[:, : reservoir.n_units]
            here = starts[(starts >= block.start) & (starts < block.stop)]
            predicted = read_out(readout, inputs[block], states)
            return predicted[self._used(block)], take_rows(states, here - block.start)

        predictions, start_states = zip(*self.driven.map(read), strict=True)
        predicted = torch.cat(predictions)
        now, following = inputs[self.rows], inputs[self.rows + 1]
        residuals, response = following - predicted, None
        if len(push):
            controls = self.controls[self.rows]
            response = ControlResponse(torch.tensor(push).to(now), controls[0] * 0, 1.0)
            predicted = predicted + response(controls)[0]
            residuals = following - predicted
            situations = _situations(_separated_noise(now, predicted, residuals, settings))
            sizes, given = (part.double().numpy(force=True) for part in (residuals, controls))
            with serial_blas():
                warming, response.power = fit_warming(sizes, given, situations, shrink)
            response.warming.copy_(torch.from_numpy(warming))
            residuals /= response(controls)[1][:, None]
        # Drawn in a little, so that rounding cannot carry a value past the data's extremes.
        margin = -torch.inf if self.as_published else GRID
        guarded = settings.memory and not self.as_published
        loop = ClosedLoop(
            reservoir,
            readout,
            _separated_noise(now, predicted, residuals, settings),
            lower=inputs.amin(dim=0) + margin,
            upper=inputs.amax(dim=0) - margin,
            longest_step=_STEP_MARGIN * (following - now).abs().amax(dim=0) if guarded else None,
            circles=self.circles,
        )
        noise_scale = settings.filled(noise_scale=1.0).noise_scale
        moments_of_data = (following[ranks], torch.cat(start_states))
        return loop, *moments_of_data, noise_scale, len(self.rows), response


def _situations(noise: ResidualNoise) -> Integers:
    """The leaf of each residual."""
    assert noise.order is not None
    sizes, order = noise.leaf_sizes.numpy(force=True), noise.order.numpy(force=True)
    return np.repeat(np.arange(len(sizes)), sizes)[order.argsort()]


def _separated_noise(
    now: Tensor, predicted: Tensor, residuals: Tensor, settings: TransitionSettings
) -> ResidualNoise:
    if settings.noise == "pooled":
        return ResidualNoise(residuals)
    if not settings.memory:
        return ResidualNoise(residuals, predicted, settings.leaf_size)
    increments = predicted - now
    spread = increments.numpy(force=True).std(axis=0, dtype=np.float64) + 1e-12
    weights = torch.from_numpy(np.append(np.ones_like(spread), _INCREMENT_WEIGHT / spread))
    return ResidualNoise(
        residuals, torch.cat([predicted, increments], 1), settings.leaf_size, weights
    )
