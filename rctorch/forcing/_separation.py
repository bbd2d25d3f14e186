"""Finding the flow that leaves the most predictable forcing.

Least squares is biased here, because the state is made by the forcing. But a wrong flow leaves a
trace of the state in the forcing, which the forcing's own past cannot explain. So the flow and a
readout are fitted together, to predict the forcing one row ahead.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rctorch.forcing._flow import QUADRATURE, Flow, increments, step_integrals
from rctorch.forcing._regression import Style, draw_reservoir, drive, features_at
from rctorch.forcing._sampling import Rows, to_signal
from rctorch.reservoir import triangle

# The smallest is a short linear filter, for random forcing: a larger one would imitate the flow.
_SIZES = (6, 80, 250)
_DEGREES = (5, 8, 12, 18, 26)
_MOST_PRODUCTS = 800_000  # of rows and units, in one regression
_RIDGE = 1e-20
_NUDGE = 1e-4


class _Estimate(NamedTuple):
    weights: Tensor  # of the flow's terms
    features: Tensor
    readout: Tensor
    errors: Tensor
    loss: float  # the negative log-likelihood per row, with Akaike's charge for the units


class _Problem:
    """One column, one degree and one reservoir. The signal is ``changes - terms @ weights``."""

    def __init__(
        self, values: Tensor, column: int, rows: Rows, degree: int, n_units: int, seed: int
    ) -> None:
        self.degree, self.n_units = degree, n_units
        style = Style((0.4, 0.95), 1e-3) if n_units == _SIZES[0] else Style((0.15, 0.5), 0.4)
        self.reservoir = draw_reservoir(1, n_units, style, seed, values)
        self.targets = rows.targets[:: math.ceil(len(rows.targets) * n_units / _MOST_PRODUCTS)]
        self.n_independent = min(len(self.targets), len(rows.targets) / rows.n_offsets)
        flow = Flow(values[rows.steps[rows.targets]], degree)
        used = flow.terms_of(column)
        terms = flow.terms(values)[:, used]
        parts = torch.cat([increments(values[:, column, None]), step_integrals(terms)], dim=1)
        signals = to_signal(parts, rows.steps, rows.stride)
        signals -= signals.mean(0)
        signals /= signals[:, 0].std().clamp_min(1e-100)
        self.changes, self.terms = signals[:, :1], signals[:, 1:]
        # A step's flow depends on where the step ends, which puts a Jacobian in the likelihood.
        steps = rows.steps[self.targets]
        moved = values[steps]
        moved[:, column] += _NUDGE
        slopes = (flow.terms(moved)[:, used] - terms[steps]) / _NUDGE
        self.slopes = (QUADRATURE[-1] + (rows.stride - 1) / 2) * slopes

    def solve(self, start: Tensor, n_rounds: int) -> _Estimate:
        """Gauss-Newton steps from ``start``, with the readout projected out."""
        best = self._estimate(pad(start, (0, self.terms.shape[1] - len(start))))
        for _ in range(n_rounds):
            before, step = best, self._step(best)
            trials = (self._estimate(before.weights + step * size) for size in (1, 0.3, 0.1))
            best = next((trial for trial in trials if trial.loss < before.loss), before)
            if before.loss - best.loss < 0.1 * self.n_units / len(self.targets):
                break
        return best

    def _signal(self, weights: Tensor) -> Tensor:
        return self.changes - self.terms @ weights[:, None]

    def _factor(self, features: Tensor, *others: Tensor) -> Tensor:
        table = torch.cat([features, *others], dim=1)
        penalty = torch.eye(features.shape[1], table.shape[1]).to(table)
        return triangle(table, math.sqrt(_RIDGE * len(table)) * penalty)

    def _estimate(self, weights: Tensor) -> _Estimate:
        signal = self._signal(weights)
        features = features_at(self.targets - 1, signal, drive(self.reservoir, signal))
        factor = self._factor(features, signal[self.targets])
        readout = torch.linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1:], upper=True)
        deviation = (factor[-1, -1].abs() / math.sqrt(len(features))).clamp_min(1e-12)
        jacobian = (1 - self.slopes @ weights).clamp_min(1e-9).log().mean()
        loss = float(deviation.log() - jacobian) + self.n_units / self.n_independent
        errors = signal[self.targets] - features @ readout
        return _Estimate(weights, features, readout, errors, loss)

    def _step(self, at: _Estimate) -> Tensor:
        nudges = torch.diag(_NUDGE / self.terms.std(0).clamp_min(1e-6))
        gains = []
        for nudge in nudges:
            signal, (bias, direct) = self._signal(at.weights + nudge), at.readout[:2]
            predicted = bias + direct * signal + drive(self.reservoir, signal) @ at.readout[2:]
            gains.append(at.errors - signal[self.targets] + predicted[self.targets - 1])
        n_features = at.features.shape[1]
        factor = self._factor(at.features, *gains, at.errors)[n_features:, n_features:]
        inverse, errors = torch.linalg.pinv(factor[:, :-1], rtol=1e-7), factor[:, -1]
        slopes = (self.slopes / (1 - self.slopes @ at.weights)[:, None]).mean(0) @ nudges
        return nudges @ inverse @ (errors - inverse.T @ slopes * errors.square().sum())


def _fit_column(values: Tensor, column: int, rows: Rows, seed: int) -> tuple[_Problem, Tensor]:
    """Raise the reservoir's size, then the flow's degree, while each predicts clearly better."""
    problem = _Problem(values, column, rows, 3, _SIZES[0], seed)
    best = problem.solve(values.new_zeros(0), 20)
    most_units = max(2 * _SIZES[0], len(rows.targets) // rows.n_offsets // 3)
    for n_units in sorted({min(size, most_units) for size in _SIZES[1:]}):
        larger = _Problem(values, column, rows, 3, n_units, seed)
        start = best.weights if problem.n_units > _SIZES[0] else values.new_zeros(0)
        found = larger.solve(start, 20)
        if found.loss < best.loss - 0.1:
            problem, best = larger, found
    for degree in _DEGREES:
        richer = _Problem(values, column, rows, degree, problem.n_units, seed)
        found = richer.solve(best.weights, 4)
        n_new = len(found.weights) - len(best.weights)
        if not found.loss < best.loss - (3 * n_new + 0.1 * problem.n_units) / problem.n_independent:
            break
        problem, best = richer, found
    return problem, best.weights


def fit_flow(values: Tensor, rows: Rows, seed: int) -> Flow:
    """The flow of the joined segments ``values`` ``(T, d)``, one column at a time."""
    fits = [_fit_column(values, column, rows, seed) for column in range(values.shape[1])]
    flow = Flow(values[rows.steps[rows.targets]], max(problem.degree for problem, _ in fits))
    for column, (problem, weights) in enumerate(fits):
        if problem.n_units == _SIZES[0]:  # random forcing leaves the cubic too vague to extend
            flow.trusted[column] = 1
        flow.weights[flow.terms_of(column)[: len(weights)], column] = weights
    # A constant fits in the flow as well as in the forcing: give the forcing a mean of zero.
    flow.weights[0] = flow.separate(values)[rows.steps].mean(0)
    return flow
