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

from rctorch.forcing._flow import Flow, increments, step_integrals
from rctorch.forcing._regression import Style, draw_second, features_at, states_of
from rctorch.forcing._sampling import Rows, to_signal
from rctorch.reservoir import triangle

_SIZES = (80, 250)
_DEGREES = (5, 8, 12, 18, 26)
_MOST_PRODUCTS = 800_000  # of rows and units, in one regression
_RIDGE = 1e-20
_NUDGE = 1e-4
_STYLE = Style((0.15, 0.5), 0.4)


class _Solution(NamedTuple):
    weights: Tensor  # of the flow's terms
    features: Tensor
    readout: Tensor
    errors: Tensor
    loss: float  # the negative log-likelihood per row, with Akaike's charge for the units


class _JointFit:
    """One column, one degree and one reservoir. The signal is ``changes - terms @ weights``."""

    def __init__(
        self, values: Tensor, column: int, rows: Rows, degree: int, n_units: int, seed: int
    ) -> None:
        self.degree, self.n_units = degree, n_units
        self.reservoir = draw_second(1, n_units, _STYLE, seed, values)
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

    def solve(self, start: Tensor, n_rounds: int) -> _Solution:
        """Gauss-Newton steps from ``start``, with the readout projected out."""
        best = self._solution(pad(start, (0, self.terms.shape[1] - len(start))))
        for _ in range(n_rounds):
            before, step = best, self._step(best)
            trials = (self._solution(before.weights + step * size) for size in (1, 0.3, 0.1))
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

    def _solution(self, weights: Tensor) -> _Solution:
        signal = self._signal(weights)
        features = features_at(self.targets - 1, signal, states_of(self.reservoir, signal))
        factor = self._factor(features, signal[self.targets])
        readout = torch.linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1:], upper=True)
        deviation = (factor[-1, -1].abs() / math.sqrt(len(features))).clamp_min(1e-12)
        loss = float(deviation.log()) + self.n_units / self.n_independent
        errors = signal[self.targets] - features @ readout
        return _Solution(weights, features, readout, errors, loss)

    def _step(self, at: _Solution) -> Tensor:
        nudges = torch.diag(_NUDGE / self.terms.std(0).clamp_min(1e-6))
        gains = []
        for nudge in nudges:
            signal, (bias, direct) = self._signal(at.weights + nudge), at.readout[:2]
            predicted = bias + direct * signal + states_of(self.reservoir, signal) @ at.readout[2:]
            gains.append(at.errors - signal[self.targets] + predicted[self.targets - 1])
        n_features = at.features.shape[1]
        factor = self._factor(at.features, *gains, at.errors)[n_features:, n_features:]
        inverse, errors = torch.linalg.pinv(factor[:, :-1], rtol=1e-7), factor[:, -1]
        return nudges @ inverse @ errors


def _fit_column(values: Tensor, column: int, rows: Rows, seed: int) -> tuple[_JointFit, Tensor]:
    """Raise the reservoir's size, then the flow's degree, while each predicts clearly better."""
    most_units = max(12, len(rows.targets) // rows.n_offsets // 3)
    fewest, *others = sorted({min(size, most_units) for size in _SIZES})
    problem = _JointFit(values, column, rows, 3, fewest, seed)
    best = problem.solve(values.new_zeros(0), 20)
    for n_units in others:
        larger = _JointFit(values, column, rows, 3, n_units, seed)
        found = larger.solve(best.weights, 20)
        if found.loss < best.loss - 0.1:
            problem, best = larger, found
    for degree in _DEGREES:
        richer = _JointFit(values, column, rows, degree, problem.n_units, seed)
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
    for column, (_, weights) in enumerate(fits):
        flow.weights[flow.terms_of(column)[: len(weights)], column] = weights
    # A constant fits in the flow as well as in the forcing: give the forcing a mean of zero.
    flow.weights[0] = flow.separate(values)[rows.steps].mean(0)
    return flow
