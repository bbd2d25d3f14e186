"""Integrating a network: the operator, its checks, and the choice of substeps."""

import math
from collections.abc import Callable, Collection
from functools import partial

import torch
from torch import Tensor

from rctorch._backend import (
    CardSchedule,
    Kernel,
    Loop,
    Outputs,
    Schedule,
    check_csr,
    check_tensors,
    gradients,
    largest,
)
from rctorch._checks import check_choice, check_memory, check_number
from rctorch.oscillators import _card
from rctorch.oscillators._binding import as_program, sizes
from rctorch.oscillators._compiled_field import compile_field
from rctorch.oscillators._fused_loop import integrate_fused
from rctorch.oscillators._fused_reverse import reverse_fused
from rctorch.oscillators._problem import METHODS, MOST_SUBSTEPS, Problem, stable_substeps
from rctorch.oscillators._torch_loops import (
    integrate_adaptive,
    integrate_by_halving,
    integrate_fixed,
)


def _prepare(problem: Problem) -> tuple[Problem, Callable[[Outputs], Outputs]]:
    start, drivers, n_steps = problem.start, problem.drivers, problem.n_steps
    problem = problem.with_stacked_weights()
    graphs, n_variables = [problem.n_graphs] if problem.n_graphs else [], sizes(problem.field)[0]
    n_nodes, n_drivers = (size // max(1, problem.n_graphs) for size in problem.shape)
    tail = (*graphs, n_nodes, n_variables)
    if start.shape[-len(tail) :] != tail or not start.numel():
        raise ValueError(
            f"start must have shape (..., {', '.join(map(str, tail))}), a row per node"
            f"{' of each graph' * len(graphs)}; got {tuple(start.shape)}."
        )
    if start.device != problem.weights.device:
        raise ValueError(
            f"start is on {start.device} and the network on {problem.weights.device}. "
            "Move one with .to()."
        )
    wanted = (n_steps + 1, *start.shape[:-2], n_drivers, n_variables)
    if drivers is None and n_nodes != n_drivers:
        raise ValueError(f"The weights are not square, so pass drivers of shape {wanted}.")
    if drivers is not None and drivers.shape != wanted:
        raise ValueError(f"drivers must have shape {wanted}; got {tuple(drivers.shape)}.")

    def by_node(states: Tensor, n_rows: int, *time: int) -> Tensor:
        flat = states.to(start.dtype).reshape(*time, -1, n_rows, n_variables)
        return flat.transpose(-3, -2).contiguous()

    mixing = problem.coupling_matrix
    coupling = problem.coupling.to(start.dtype)
    prepared = problem._replace(
        start=by_node(start, problem.shape[0]),
        drivers=None if drivers is None else by_node(drivers, problem.shape[1], n_steps + 1),
        weights=problem.weights.to(start.dtype),
        constants=problem.constants.to(start.dtype),
        coupling=coupling.reshape(()) if coupling.numel() == 1 else coupling,
        coupling_matrix=None if mixing is None else mixing.to(start.dtype),
    )
    return prepared, lambda out: [out[0].transpose(1, 2).reshape(n_steps + 1, *start.shape), out[1]]


def check_network(problem: Problem, with_values: bool) -> None:
    """Check all but the states."""
    (n_variables, n_constants), like = sizes(problem.field), problem.weights
    check_choice("method", problem.method, METHODS)
    check_tensors(
        like,
        constants=(problem.constants, n_constants),
        coupling=(problem.coupling,),
        coupling_matrix=(problem.coupling_matrix, n_variables, n_variables),
    )
    row_starts, columns = problem.row_starts, problem.columns
    if row_starts is None or columns is None:
        check_tensors(like, weights=(like, max(1, problem.n_graphs), *like.shape[-2:]))
        return
    check_tensors(like, weights=(like, columns.numel()))
    indices = {
        "row_starts": (row_starts, max(2, row_starts.numel())),
        "columns": (columns, len(like)),
    }
    check_tensors(like, torch.int32, **indices)
    if with_values:
        check_csr(row_starts, columns, problem.n_columns)


def _check(problem: Problem, with_values: bool) -> None:
    check_network(problem, with_values)
    start, n_steps, (n_nodes, n_drivers) = problem.start, problem.n_steps, problem.shape
    each = (start.shape[1], sizes(problem.field)[0])
    check_tensors(
        problem.weights,
        start=(start, n_nodes if problem.drivers is not None else n_drivers, *each),
        drivers=(problem.drivers, n_steps + 1, n_drivers, *each),
    )
    check_tensors(start, start=(start, n_nodes, *each))
    if isinstance(n_steps * start.numel(), int):  # and not a compiler's symbol
        check_number("n_steps", n_steps, 1, integer=True)
        check_memory(
            (n_steps + 1) * start.numel() * start.element_size(),
            f"{n_steps:,} steps of {start.shape[:2].numel():,} oscillators",
            "Take fewer steps with a larger dt, or go on from the last state in several calls.",
            start.device,
        )


def fewest_substeps(problem: Problem) -> int:
    """The substeps that a fixed-step method begins with. For an adaptive one, RK4's number."""
    if problem.substeps:
        check_number("substeps", problem.substeps, 1, MOST_SUBSTEPS, integer=True)
        return problem.substeps
    degree = problem._replace(weights=problem.weights.detach().abs()).degrees().max()
    rate = problem.coupling.detach() * degree
    if problem.coupling_matrix is not None:
        rate = rate * problem.coupling_matrix.detach().abs().sum(1).max()
    if (fastest := largest(rate)) is None:
        raise ValueError(
            "substeps='auto' reads the coupling, which has no value while a torch.func transform "
            "is being compiled. Set substeps to a number, such as network.choose_substeps()."
        )
    if not problem.dt * fastest < MOST_SUBSTEPS:
        raise ValueError(
            f"coupling={largest(problem.coupling):g} on a node of degree {largest(degree):g} "
            f"needs over {MOST_SUBSTEPS:,} substeps per step. Lower the coupling or dt, or "
            "normalise the weights."
        )
    return stable_substeps(problem.tableau, problem.dt / problem.own_dt, problem.dt * fastest)


def substepped(integrator: Callable[[Problem, int], Tensor], problem: Problem) -> Outputs:
    """The states, and the substeps that they took: more than the fewest, if those diverge."""
    fewest = fewest_substeps(problem)
    for factor in (1,) if problem.substeps else (1, 2, 4, 16):
        states = integrator(problem, factor * fewest)
        if largest(states[-1]) != math.inf:  # a state that overflows never comes back
            return [states, _count(factor * fewest)]
        _check_start(problem)
    raise problem.diverged("Raise substeps or lower dt. If that does not help: ")


def _check_start(problem: Problem) -> None:
    if largest(problem.start) == math.inf:
        raise ValueError("start holds NaN or infinity.")


def _count(substeps: int) -> Tensor:
    return torch.full((), substeps, dtype=torch.int64, device="cpu")


def _empty(problem: Problem) -> Outputs:
    return [problem.start.new_empty((problem.n_steps + 1, *problem.start.shape)), _count(0)]


def _in_torch(problem: Problem) -> Outputs:
    if not problem.adaptive:
        return substepped(integrate_fixed, problem)
    _check_start(problem)
    return [integrate_by_halving(problem, fewest_substeps(problem)), _count(0)]


def _run_adaptive(problem: Problem) -> Outputs:
    _check_start(problem)
    return [integrate_adaptive(problem), _count(0)]


def _reverse_adaptive(
    problem: Problem, outputs: Outputs, grads: Outputs, wanted: Collection[str]
) -> dict[str, Tensor]:
    return gradients(lambda own: [integrate_adaptive(own)], problem, grads[:1], wanted)


def _compiles(problem: Problem, tracked: bool) -> bool:
    find = as_program if tracked else compile_field
    return problem.start.is_cpu and find(problem.field, problem.constants) is not None


integrate = Loop(
    "integrate",
    Problem,
    in_torch=_in_torch,
    empty=_empty,
    check=_check,
    prepare=_prepare,
    schedules=[
        Schedule(lambda problem, _: problem.adaptive, _run_adaptive, _reverse_adaptive),
        Schedule(_compiles, partial(substepped, integrate_fused), reverse_fused),
    ],
)
card = CardSchedule(
    integrate,
    _card.pace,
    Kernel(
        _card.plan,
        lambda problem: _card.trial(problem, fewest_substeps(problem)),
        lambda plan, problem: substepped(partial(_card.integrate_on_card, plan), problem),
        _card.reverse_on_card,
    ),
)
