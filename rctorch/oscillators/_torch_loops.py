"""The torch schedules: fixed steps with every kind of derivative, and torchdiffeq's solvers."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from rctorch._backend import exact_matmul, largest, scan
from rctorch.oscillators._binding import as_function
from rctorch.oscillators._problem import MOST_SUBSTEPS, Problem, Tableau, between, diffusion

Pulls = tuple[Tensor, ...]  # the drivers' pull at the start and the end of a step, or nothing
Slope = Callable[[Tensor, Pulls, float | Tensor], Tensor]


def slope_of(problem: Problem) -> Slope:
    field, degree = as_function(problem.field, problem.constants), problem.degrees()[:, None, None]

    def slope(state: Tensor, pulls: Pulls, fraction: float | Tensor) -> Tensor:
        pull = between(pulls[0], pulls[1], fraction) if pulls else problem.pull(state)
        coupled = diffusion(pull, degree, state)
        if problem.coupling_matrix is not None:
            coupled = exact_matmul(coupled, problem.coupling_matrix.T)
        own = [
            part.expand(state.shape[:-1])
            if isinstance(part, Tensor)
            else state.new_full(state.shape[:-1], part)
            for part in field(*state.unbind(-1))
        ]
        return torch.addcmul(torch.stack(own, dim=-1), problem.coupling, coupled)

    return slope


def take_step(
    tableau: Tableau, dt: float, slope: Slope, state: Tensor, pulls: Pulls = (), substeps: int = 1
) -> Tensor:
    """The state after ``dt``, by a Runge-Kutta method."""
    h = dt / substeps
    for substep in range(substeps):
        origin = last = state
        for node, weight in zip(tableau.nodes, tableau.weights, strict=True):
            stage = origin.add(last, alpha=node * h) if node else origin
            last = slope(stage, pulls, (substep + node) / substeps)
            state = state.add(last, alpha=weight * h)
    return state


def _repeat(problem: Problem, advance: Callable[[Tensor, Pulls], Tensor]) -> Tensor:
    pulls = [] if problem.drivers is None else [problem.pull(now) for now in problem.drivers]
    ends: list[Pulls] = list(pairwise(pulls)) or [()] * problem.n_steps
    states, _ = scan(lambda state, pair: [advance(state, pair)], [problem.start], ends)
    return torch.cat([problem.start[None], states])


def integrate_fixed(problem: Problem, substeps: int) -> Tensor:
    """The states at every step, ``(n_steps + 1, nodes, replicas, variables)``."""
    step = partial(take_step, problem.tableau, problem.dt, slope_of(problem), substeps=substeps)
    return _repeat(problem, step)


def integrate_by_halving(problem: Problem, fewest: int) -> Tensor:
    """RK4, with each step halved until it meets the tolerance.

    It stands in for torchdiffeq's solvers under the transforms that those do not support.
    """
    step = partial(take_step, problem.tableau, problem.dt, slope_of(problem))
    tolerance = max(problem.tolerance, 32 * torch.finfo(problem.start.dtype).eps)

    def advance(state: Tensor, pulls: Pulls) -> Tensor:
        substeps, fine = fewest, step(state, pulls, fewest)
        while substeps < MOST_SUBSTEPS // 32:
            substeps, coarse = 2 * substeps, fine
            fine = step(state, pulls, substeps)
            if (largest((fine - coarse) / (1 + fine.abs())) or 0.0) <= tolerance:
                return fine
        raise problem.diverged()

    return _repeat(problem, advance)


def integrate_adaptive(problem: Problem) -> Tensor:
    """The same through torchdiffeq, with gradients by the adjoint method.

    The solver restarts at every step, where the drivers' pull has a kink. The error is held in
    the maximum norm, so that each node meets the tolerance however many there are.
    """
    from torchdiffeq import odeint_adjoint

    # The adjoint takes its parameters as independent, so the pulls may not descend from these.
    own = problem._replace(weights=problem.weights.clone())
    slope, span = slope_of(own), problem.start.new_tensor([0, problem.dt])
    shared = [own.weights, own.constants, own.coupling, own.coupling_matrix]

    def advance(state: Tensor, pulls: Pulls) -> Tensor:
        return odeint_adjoint(
            lambda time, now: slope(now, pulls, time / problem.dt),
            state,
            span,
            method=problem.method,
            rtol=problem.tolerance,
            atol=problem.tolerance,
            options={"norm": lambda error: error.abs().max()},
            adjoint_params=[part for part in (*shared, *pulls) if part is not None],
        )[-1]

    try:
        return _repeat(problem, advance)
    except AssertionError as error:  # how torchdiffeq reports an underflow of its step
        raise problem.diverged() from error
