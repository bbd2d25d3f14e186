"""The flow, which is the drift of a forced model: a smooth function of the present value alone."""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import (
    Array,
    CardSchedule,
    Loop,
    Pace,
    Schedule,
    Stateful,
    as_array,
    check_indices,
    check_tensors,
    formula,
    kernel,
    on_cpu,
    scan,
)

# Adams-Moulton weights of order six, oldest value first. The midpoint rule's error depends on the
# state, and would hide the last two digits of the forcing.
QUADRATURE = tuple(weight / 1440 for weight in (27, -173, 482, -798, 1427, 475))
_MOST_COLUMNS_WITH_PRODUCTS = 3
# Paths may leave the training range by twice its width: a recording may not have seen a well yet.
_REACH = 5.0


class Flow(Stateful):
    """``f(u)``, the change per step without forcing, in ``u' = f(u) + ζ(t)``.

    With each column scaled so that ``values`` span [-1, 1], ``f`` is a cubic plus each column's
    Chebyshev polynomials from 4 to ``degree``. The cubic has products of columns if there are
    at most three. Beyond that range it goes on as far as ``trusted``, and the rest not at all.
    """

    resizable = ("orders", "weights")
    centre: Tensor
    half_width: Tensor
    trusted: Tensor
    factors: Tensor
    orders: Tensor
    weights: Tensor

    def __init__(self, values: Tensor, degree: int = 3) -> None:
        super().__init__()
        low, high = values.aminmax(dim=0)
        d = len(low)
        # Each term of the cubic is a product of three entries of [1, u].
        factors = [
            triple
            for triple in combinations_with_replacement(range(d + 1), 3)
            if d <= _MOST_COLUMNS_WITH_PRODUCTS or len(set(triple) - {0}) < 2
        ]
        self.register_buffer("centre", (high + low) / 2)
        self.register_buffer("half_width", torch.where(high > low, (high - low) / 2, 1))
        self.register_buffer("trusted", torch.full_like(low, _REACH))
        self.register_buffer("factors", torch.tensor(factors, device=values.device))
        self.register_buffer("orders", torch.arange(4, degree + 1).to(values))
        self.register_buffer("weights", values.new_zeros(len(factors) + d * (degree - 3), d))

    def terms(self, values: Tensor) -> Tensor:
        """The basis ``(..., n_terms)`` at ``values`` ``(..., d)``. The constant comes first."""
        return _terms(
            values, self.centre, self.half_width, self.trusted, self.factors, len(self.orders)
        )

    def terms_of(self, column: int) -> list[int]:
        """The terms that one column's flow uses: linear ones, its own powers, any products."""
        d, n_cubic = len(self.centre), len(self.factors)
        cubic = [
            term
            for term, (_, middle, last) in enumerate(self.factors.tolist())
            if last and (d <= _MOST_COLUMNS_WITH_PRODUCTS or not middle or last == column + 1)
        ]
        return cubic + list(range(n_cubic + column, len(self.weights), d))

    def forward(self, values: Tensor) -> Tensor:
        return self.terms(values) @ self.weights

    def separate(self, values: Tensor) -> Tensor:
        """The forcing ``(T, d)``: row t is ``u[t] - u[t-1] - ∫ f(u) dt`` over that step."""
        forcing = increments(values) - step_integrals(self(values))
        forcing[0] = 0
        return forcing

    def integrate(self, start: Tensor, forcing: Tensor) -> Tensor:
        """Paths ``(B, T, d)`` after ``start`` ``(B, d)`` under ``forcing``, by Heun's method."""
        basis = (self.centre, self.half_width, self.trusted, self.factors)
        return _integration(_Integration(start, forcing, *basis, self.weights))[0]


def _terms(
    values: Tensor,
    centre: Tensor,
    half_width: Tensor,
    trusted: Tensor,
    factors: Tensor,
    n_higher: int,
) -> Tensor:
    scaled = ((values - centre) / half_width).clamp(-trusted, trusted)
    terms = [torch.nn.functional.pad(scaled, (1, 0), value=1.0)[..., factors].prod(-1)]
    if n_higher:
        x = scaled.clamp(-1, 1)
        pair = _second_and_third(x)
        for _ in range(n_higher):
            pair = _next_chebyshev(x, *pair)
            terms.append(pair[1])
    return torch.cat(terms, dim=-1)


class _Integration(NamedTuple):
    start: Tensor
    forcing: Tensor
    centre: Tensor
    half_width: Tensor
    trusted: Tensor
    factors: Tensor
    weights: Tensor


def _check(problem: _Integration, with_values: bool) -> None:
    (n_paths, n_steps, _), (n_terms, d) = problem.forcing.shape, problem.weights.shape
    like, columns = problem.weights, ("centre", "half_width", "trusted")
    check_tensors(like, **{name: (getattr(problem, name), d) for name in columns})
    check_tensors(
        like, start=(problem.start, n_paths, d), forcing=(problem.forcing, n_paths, n_steps, d)
    )
    n_cubic = min(n_terms, problem.factors.shape[0])
    check_tensors(like, torch.int64, factors=(problem.factors, n_cubic, 3))
    if with_values:
        check_indices("factors", problem.factors.numpy(), d + 1)


def _in_torch(problem: _Integration) -> list[Tensor]:
    start, forcing, *basis, weights = problem
    low, high = (problem.centre + side * _REACH * problem.half_width for side in (-1, 1))
    n_higher = (len(weights) - len(problem.factors)) // len(low)

    def slope(values: Tensor) -> Tensor:
        return _terms(values, *basis, n_higher) @ weights  # type: ignore[call-arg, arg-type]

    def advance(value: Tensor, push: Tensor) -> list[Tensor]:
        first = slope(value)
        guess = _heun(value, push, first, first).clamp(low, high)
        return [_heun(value, push, first, slope(guess)).clamp(low, high)]

    return [scan(advance, [start], forcing.transpose(0, 1))[0].transpose(0, 1)]


def _run_fused(problem: _Integration) -> list[Tensor]:
    paths = problem.forcing.clone(memory_format=torch.contiguous_format)
    parts = (*problem[2:], problem.start, paths)
    _integrate(*map(as_array, parts))
    return [paths]


_integration = Loop(
    "integrate_flow",
    _Integration,
    in_torch=_in_torch,
    empty=lambda problem: [problem.forcing.new_empty(problem.forcing.shape)],
    check=_check,
    schedules=[Schedule(on_cpu, _run_fused)],
)
CardSchedule(_integration, lambda p: Pace(len(p.start) * p.weights.numel() * 4e-9, 50))


@formula
def _heun(value: Any, push: Any, first_slope: Any, second_slope: Any) -> Any:
    """Heun's step. With the first slope twice, it is the guess at which to take the second."""
    return value + push + (first_slope + second_slope) / 2


@formula
def _second_and_third(x: Any) -> tuple[Any, Any]:
    return _next_chebyshev(x, *_next_chebyshev(x, 1.0, x))


@formula
def _next_chebyshev(x: Any, older: Any, newer: Any) -> tuple[Any, Any]:
    """From two Chebyshev polynomials of successive degree to the next two."""
    return newer, 2 * x * newer - older


@kernel
def _integrate(
    centre: Array,
    half_width: Array,
    trusted: Array,
    factors: Array,
    weights: Array,
    start: Array,
    paths: Array,
) -> None:
    """``Flow.integrate``, overwriting the forcing in ``paths`` with the values."""
    n_paths, n_steps, d = paths.shape
    scaled, value, slopes = np.ones(d + 1), np.empty(d), np.empty((2, d))
    for path in range(n_paths):
        for j in range(d):
            value[j] = start[path, j]
        for t in range(n_steps):
            for j in range(d):
                scaled[j + 1] = (value[j] - centre[j]) / half_width[j]
            for stage in range(2):
                for j in range(d):
                    scaled[j + 1] = min(max(scaled[j + 1], -trusted[j]), trusted[j])
                for j in range(d):
                    slope = 0.0
                    for term in range(len(factors)):
                        product = scaled[factors[term, 0]] * scaled[factors[term, 1]]
                        slope += weights[term, j] * product * scaled[factors[term, 2]]
                    x = min(max(scaled[j + 1], -1.0), 1.0)
                    older, newer = _second_and_third(x)
                    for term in range(len(factors) + j, len(weights), d):
                        older, newer = _next_chebyshev(x, older, newer)
                        slope += weights[term, j] * newer
                    slopes[stage, j] = slope
                for j in range(d):
                    moved = _heun(value[j], paths[path, t, j], slopes[0, j], slopes[stage, j])
                    scaled[j + 1] = min(max((moved - centre[j]) / half_width[j], -_REACH), _REACH)
            for j in range(d):
                paths[path, t, j] = value[j] = centre[j] + half_width[j] * scaled[j + 1]


def increments(values: Tensor) -> Tensor:
    """Row t is ``values[t] - values[t-1]``, and row 0 is zero."""
    return values.diff(dim=0, prepend=values[:1])


def step_integrals(rates: Tensor) -> Tensor:
    """Row t integrates ``rates`` ``(T, k)`` from step t - 1 to step t, using no later row."""
    return causal_filter(rates, QUADRATURE)


def causal_filter(series: Tensor, weights: tuple[float, ...]) -> Tensor:
    """Weighted sums of each row and the rows before it, oldest first. Row 0 is repeated back."""
    padded = torch.cat([series[:1].expand(len(weights) - 1, -1), series])
    total = torch.zeros_like(series)
    for offset, weight in enumerate(weights):
        total.add_(padded[offset : offset + len(series)], alpha=weight)
    return total
