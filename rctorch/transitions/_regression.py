"""Fit the slow model: Eq. 6, with the ridge and the weight of memory chosen on held-out time."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rctorch._backend import in_threads, serial_blas
from rctorch.reservoir import (
    ClosedLoop,
    Reservoir,
    ResidualNoise,
    RidgeReadout,
    second_moments,
    solve_ridge,
)
from rctorch.series import Series
from rctorch.transitions._driving import DrivenSeries
from rctorch.transitions._model import TransitionModel, read_out, take_rows
from rctorch.transitions._settings import TransitionSettings, is_auto

Floats = NDArray[np.float64]

GRID = 2.0**-18
_N_FOLDS = 5
_RIDGES = 10.0 ** np.arange(-10, 1)
_MEMORY_WEIGHTS = (0.03, 0.2, 1.0)
_LINEAR_PENALTY = 1e-4  # relative to that of the units
_INCREMENT_WEIGHT = 0.3
_SHORT_WASHOUT, _LONGEST_WASHOUT = 10, 100
_N_STARTS = 512
_STEP_MARGIN = 1.5


def on_grid(series: Series) -> Series:
    """A compact copy, rounded so that a change of units leaves every bit of it the same."""
    series = series.compact()
    return replace(series, values=(series.values / GRID).round() * GRID)


def is_smooth(series: Series) -> bool:
    """Whether the steps of some column resemble the steps before them, as after a filter."""
    steps = series.differenced()
    return bool((steps.differenced().samples().std(axis=0) < steps.samples().std(axis=0)).any())


def dithered(series: Series, size: float, seed: int) -> Series:
    """With white noise of ``size`` deviations of a step, within the same range.

    A filtered signal has no power at high frequencies, so a regression may amplify those without
    penalty, and its paths then ring. A noise floor supplies the penalty.
    """
    if not size:
        return series
    noise = np.random.default_rng([seed, 2]).standard_normal(series.values.shape)
    noise *= size * series.differenced().samples().std(axis=0)
    return on_grid(replace(series, values=(series.values + noise).clip(*series.extremes)))


class Regression:
    """One reservoir driven by one compact series: the moments from which models are solved."""

    def __init__(
        self, series: Series, reservoir: Reservoir, settings: TransitionSettings, circles: list[int]
    ) -> None:
        self.series, self.reservoir, self.circles = series, reservoir, circles
        self.as_published = settings.variant == "paper"
        least = min(_SHORT_WASHOUT, series.typical_length // 10)
        washout = (series.lengths // 10).clip(least, _LONGEST_WASHOUT) * (not self.as_published)
        self.rows = series.trimmed(washout, 1).rows()
        searching = is_auto(settings.ridge) or is_auto(settings.memory)
        n_folds = min(_N_FOLDS, len(self.rows)) if searching else 1
        cuts = self.rows[np.arange(n_folds) * len(self.rows) // n_folds]
        self.driven = DrivenSeries(reservoir, series, cuts)
        self.fold_moments = self._accumulate(cuts)

    @cached_property
    def n_memoryless(self) -> int:
        """How many units at the front have leak rate one and no edges."""
        plain = (self.reservoir.leak_rate == 1) & (self.reservoir.row_starts[1:] == 0)
        return int(plain.cumprod(0).sum())

    def _used(self, block: slice) -> slice | Tensor:
        """The rows of ``block`` that are regressed, counted from its start."""
        rows = (
            self.rows[slice(*np.searchsorted(self.rows, [block.start, block.stop]))] - block.start
        )
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            return slice(int(rows[0]), int(rows[-1]) + 1)
        return torch.from_numpy(rows).to(self.reservoir.bias.device)

    def _accumulate(self, cuts: NDArray[np.int64]) -> Floats:
        inputs = self.driven.inputs

        def moments_of(block: slice, states: Tensor) -> tuple[int, Floats]:
            used = self._used(block)
            now, following = inputs[block][used], inputs[block.start + 1 :][used]
            target = following if self.as_published else following - now
            fold = int(np.searchsorted(cuts[1:], block.start, side="right"))
            return fold, second_moments([now, states[used], target]).numpy(force=True)

        size = 1 + 2 * inputs.shape[1] + self.reservoir.n_units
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
        penalties[:n_columns] *= _LINEAR_PENALTY
        penalties[n_columns + self.n_memoryless :] = ridge / memory**2 if memory else np.inf
        return penalties

    def choose(self, settings: TransitionSettings) -> TransitionSettings:
        """Settle an open ridge and memory weight by the one-step error on contiguous folds.

        Memory is kept only if it wins by a standard error across the folds.
        """
        ridges = _RIDGES.tolist() if is_auto(settings.ridge) else [settings.ridge]
        weights = (0.0, *_MEMORY_WEIGHTS) if is_auto(settings.memory) else (settings.memory,)
        if len(ridges) * len(weights) == 1 or len(self.fold_moments) == 1:
            return settings.filled(ridge=1.0, memory=0.0)
        n_columns, total = self.series.n_columns, self.fold_moments.sum(axis=0)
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
            errors = np.stack(in_threads(fold_errors, self.fold_moments), axis=-1)
        means = errors.mean(axis=-1)
        i, j = np.unravel_index(means.argmin(), means.shape)
        if weights[0] == 0:
            gains = errors[0, means[0].argmin()] - errors[i, j]
            if gains.mean() <= gains.std(ddof=1) / len(gains) ** 0.5:
                i, j = np.intp(0), means[0].argmin()
        return replace(settings, ridge=float(ridges[j]), memory=weights[i])

    def model(self, settings: TransitionSettings) -> TransitionModel:
        """Solve for the readout, separate the noise (Eq. 7) at ``rows``, and close the loop."""
        inputs, n_columns = self.driven.inputs, self.series.n_columns
        reservoir = self.reservoir
        if not settings.memory:
            reservoir = reservoir.first_units(self.n_memoryless)
        n_features = n_columns + reservoir.n_units
        kept = np.r_[: 1 + n_features, -n_columns:0]
        moments = self.fold_moments.sum(axis=0)[np.ix_(kept, kept)]
        readout = RidgeReadout.from_moments(moments, n_columns, dtype=torch.float64)
        penalties = self._penalties(settings.ridge, settings.memory)[:n_features]
        readout.solve(penalties, intercept=not self.as_published).reset()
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
        # Drawn in a little, so that rounding cannot carry a value past the data's extremes.
        margin = -torch.inf if self.as_published else GRID
        guarded = settings.memory and not self.as_published
        loop = ClosedLoop(
            reservoir,
            readout,
            _separated_noise(now, predicted, following, settings),
            lower=inputs.amin(dim=0) + margin,
            upper=inputs.amax(dim=0) - margin,
            longest_step=_STEP_MARGIN * (following - now).abs().amax(dim=0) if guarded else None,
            circles=self.circles,
        )
        noise_scale = settings.filled(noise_scale=1.0).noise_scale
        return TransitionModel(
            loop, following[ranks], torch.cat(start_states), noise_scale, len(self.rows)
        )


def _separated_noise(
    now: Tensor, predicted: Tensor, following: Tensor, settings: TransitionSettings
) -> ResidualNoise:
    residuals = following - predicted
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
