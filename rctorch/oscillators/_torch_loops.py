"""The torch schedule: any device, with gradients."""

import torch
from torch import Tensor

from rctorch._backend import State, csr_matmul, scan
from rctorch.oscillators._problem import Problem, Tableau, between, diffusion

ADAPTIVE_METHODS = ("dopri5", "dopri8", "bosh3", "fehlberg2", "adaptive_heun")


def _pull(problem: Problem, states: Tensor) -> Tensor:
    graph = problem.graph
    flat = csr_matmul(graph.row_starts, graph.columns, graph.values, states.flatten(1))
    return flat.unflatten(1, states.shape[1:])


def _driving_pulls(problem: Problem) -> list[Tensor]:
    """The drivers' pull at the start and at the end of every step; nothing with no drivers."""
    if problem.drivers is None:
        return []
    pulls = torch.stack([_pull(problem, states) for states in problem.drivers])
    return [pulls[:-1], pulls[1:]]


def _slope(
    problem: Problem, degree: Tensor, state: Tensor, pulls: State, fraction: float | Tensor
) -> Tensor:
    pull = between(pulls[0], pulls[1], fraction) if pulls else _pull(problem, state)
    coupled = diffusion(pull, degree, state)
    if problem.mixing is not None:
        coupled = coupled @ problem.mixing.T
    own = [
        part.expand(state.shape[:-1])
        if isinstance(part, Tensor)
        else state.new_full(state.shape[:-1], part)
        for part in problem.field(*state.unbind(-1), *problem.constants.unbind())
    ]
    return torch.addcmul(torch.stack(own, dim=-1), problem.coupling, coupled)


def integrate_fixed(problem: Problem, tableau: Tableau, substeps: int) -> Tensor:
    """The states at every step, ``(n_steps + 1, nodes, replicas, variables)``."""
    degree = problem.graph.row_sums()[:, None, None]
    h = problem.dt / substeps

    def step(carried: State, pulls: State) -> tuple[State, Tensor]:
        (state,) = carried
        for substep in range(substeps):
            origin = slope = state
            for node, weight in zip(tableau.nodes, tableau.weights, strict=True):
                stage = origin.add(slope, alpha=node * h) if node else origin
                slope = _slope(problem, degree, stage, pulls, (substep + node) / substeps)
                state = state.add(slope, alpha=weight * h)
        return (state,), state

    _, states = scan(step, (problem.start,), problem.n_steps, _driving_pulls(problem))
    return torch.cat([problem.start[None], states])


def integrate_adaptive(problem: Problem, method: str, tolerance: float) -> Tensor:
    """The same through torchdiffeq, with gradients by the adjoint method.

    The solver restarts at every step, where the drivers' pull has a kink. The error is held in
    the maximum norm, so that each node meets the tolerance however many there are.
    """
    from torchdiffeq import odeint_adjoint

    degree = problem.graph.row_sums()[:, None, None]
    driving = [pulls.unbind() for pulls in _driving_pulls(problem)]
    # The adjoint takes its parameters as independent, so none may descend from another.
    graph = problem.graph._replace(values=problem.graph.values.clone())
    problem = problem._replace(graph=graph)
    shared = [degree, graph.values, problem.constants, problem.coupling, problem.mixing]
    span = problem.start.new_tensor([0, problem.dt])

    def advance(state: Tensor, pulls: State) -> Tensor:
        return odeint_adjoint(
            lambda time, now: _slope(problem, degree, now, pulls, time / problem.dt),
            state,
            span,
            method=method,
            rtol=tolerance,
            atol=tolerance,
            options={"norm": lambda error: error.abs().max()},
            adjoint_params=[part for part in (*shared, *pulls) if part is not None],
        )[-1]

    states = [problem.start]
    for t in range(problem.n_steps):
        states.append(advance(states[-1], tuple(pulls[t] for pulls in driving)))
    return torch.stack(states)
