"""The network on a card: what a stage costs, and how its kernels are laid out and fed."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rctorch._backend import Pace, dense, gradients, launch, power_of_two, transposed_csr
from rctorch.oscillators import _card_kernels
from rctorch.oscillators._binding import as_program
from rctorch.oscillators._compiled_field import compile_field
from rctorch.oscillators._problem import Problem
from rctorch.oscillators._program import Program
from rctorch.oscillators._torch_loops import slope_of

_MOST_VARIABLES, _MOST_OPERATIONS = 12, 500
_RESIDENT_NODES, _RESIDENT_EDGES = 512, 2**15  # of a graph that one program holds
_ENOUGH_LANES = 2**16  # to fill a card; with fewer, several threads share a lane's edges
_DENSE_PRODUCT = 2**27  # multiply-adds from which a matrix product beats a gather
_WORK_PER_LAUNCH = 2**35  # multiply-adds, so that Ctrl-C and a display's watchdog get their turn
_TAPE_NUMBERS = 2**25
_TRIAL_REPLICAS = 3
_HOST_RATE = 2.4e10  # multiply-adds a second on two cores
_ADAPTIVE_COST = 20  # of a stage on the host, in compiled stages


class Plan(NamedTuple):
    """``resident`` if each program holds a whole graph. The rest are the kernels' constants."""

    program: Program
    resident: bool
    driven: bool
    mixed: bool
    lanes: int
    breadth: int
    num_warps: int


def _work(problem: Problem) -> int:
    return (problem.weights.numel() + 16 * len(problem.start)) * max(8, problem.start[0].numel())


def _is_resident(problem: Problem) -> bool:
    n_graphs = max(1, problem.n_graphs)
    small = len(problem.start) <= n_graphs * _RESIDENT_NODES
    few_edges = problem.weights.numel() <= n_graphs * _RESIDENT_EDGES
    return problem.drivers is None and small and few_edges


def pace(problem: Problem) -> Pace:
    """Of one stage."""
    if as_program(problem.field, problem.constants) is None:
        # A field that only numba compiles is written for scalars; any other may hold CUDA tensors.
        for_scalars = compile_field(problem.field, problem.constants) is not None
        return Pace(0 if for_scalars else math.inf, 15, reverses_on_host=False)
    seconds = _work(problem) / _HOST_RATE * (_ADAPTIVE_COST if problem.adaptive else 1)
    return Pace(seconds, 15, problem.drivers is None and not _is_resident(problem))


def plan(problem: Problem) -> Plan | None:
    traced = as_program(problem.field, problem.constants)
    n_nodes, n_replicas, _ = problem.start.shape
    width, n_edges = problem.start[0].numel(), problem.weights.numel()
    if (
        traced is None
        or problem.adaptive
        or traced[0].n_variables > _MOST_VARIABLES
        or len(traced[0].steps) > _MOST_OPERATIONS
        or max(n_edges, max(problem.shape) * width) >= 2**30
        or (problem.row_starts is None and n_edges * width >= _DENSE_PRODUCT)
    ):
        return None
    breadth = 4 if n_nodes * n_replicas < _ENOUGH_LANES and n_edges > 4 * n_nodes else 1
    lanes, resident = 128 // breadth, _is_resident(problem)
    if resident:
        lanes = max(32, power_of_two(n_nodes // max(1, problem.n_graphs)))
        breadth = min(breadth, _RESIDENT_NODES // lanes)
    kinds = (resident, problem.drivers is not None, problem.coupling_matrix is not None)
    return Plan(traced[0], *kinds, lanes, breadth, lanes * breadth // 32)


def trial(problem: Problem, substeps: int) -> Problem:
    """Two steps, each as long as one of the problem's substeps."""
    n_steps, drivers = min(2, problem.n_steps), problem.drivers
    return problem._replace(
        start=problem.start[:, :_TRIAL_REPLICAS],
        drivers=None if drivers is None else drivers[: n_steps + 1, :, :_TRIAL_REPLICAS],
        n_steps=n_steps,
        dt=problem.dt / substeps,
        substeps=2,
    )


@cache
def _field_source(program: Program, backward: bool) -> str:
    """``field(u, constants)``, or its pullback ``field(u, constants, g)``, on tuples of tiles."""
    lines = [f"{name} = u[{i}]" for i, name in enumerate(program.variables)]
    lines += [f"{name} = tl.load(constants + {i})" for i, name in enumerate(program.constants)]
    lines += program.forward_lines()
    head, results = f"def {program.name}(u, constants):", list(program.results)
    if backward:
        head = f"def {program.name}_back(u, constants, g):"
        further, grads = program.backward_lines()
        lines += [f"g{i} = g[{i}]" for i in range(program.n_variables)] + further
        results = [grads.get(name, "tl.zeros_like(g0)") for name in program.variables]
    return "\n    ".join([head, *lines, f"return ({', '.join(results)},)"])


def _csr(problem: Problem) -> tuple[Tensor, ...]:
    if problem.row_starts is not None and problem.columns is not None:
        return dense(problem.row_starts, problem.columns, problem.weights)
    _, n_nodes, n_drivers = problem.weights.shape
    graph, row, column = problem.weights.nonzero().unbind(1)
    bounds = torch.arange(problem.shape[0] + 1, device=row.device)
    row_starts = torch.searchsorted(graph * n_nodes + row, bounds, out_int32=True)
    return dense(
        row_starts, (graph * n_drivers + column).int(), problem.weights[graph, row, column]
    )


class _Launcher:
    """What all launches for one problem share."""

    def __init__(self, plan: Plan, problem: Problem, substeps: int) -> None:
        self.plan, self.problem, self.graph = plan, problem, _csr(problem)
        (n_nodes, n_replicas, _), (nodes, weights, *_) = problem.start.shape, problem.tableau
        self.h, self.per_step = problem.dt / substeps, substeps * len(nodes)
        following = [self.h * node for node in (*nodes[1:], 0)]
        table = problem.start.new_tensor([nodes, weights, following, [self.h] * len(nodes)]).T
        traced: Any = as_program(problem.field, problem.constants)
        self.equation = dense(problem.degrees(), traced[1], problem.coupling)
        (self.table,) = dense(table)
        if plan.resident:
            span = n_nodes // max(1, problem.n_graphs)
            group = plan.lanes // span
        else:
            group = min(n_replicas, plan.lanes)
            span = plan.lanes // group
        self.grid = (-(-n_nodes // span) * -(-n_replicas // group),)
        self.counts = (n_nodes, n_replicas, span, group, len(nodes), substeps)
        n_steps = _WORK_PER_LAUNCH // (self.per_step * max(_work(problem), 2**20))
        self.per_launch = self.per_step * max(1, n_steps) if plan.resident or plan.driven else 1

    def advance(self, out: Tensor, drivers: Tensor | None, n_slots: int) -> Tensor:
        """Fill ``out`` from its first state on. Returns the tape of the last ``n_slots`` stages."""
        tape, carried = out.new_empty((n_slots, *out.shape[1:])), out.new_zeros((2, *out.shape[1:]))
        tape[0] = carried[0] = out[0]
        tensors = (tape, carried, out, out if drivers is None else dense(drivers)[0], self.graph)
        counts = (self.problem.shape[1], n_slots)
        self._launch(_card_kernels.advance, tensors, counts, len(out) - 1, backward=False)
        return tape

    def reverse(self, stages: Tensor, grads: Tensor, of_end: Tensor, transposed: Any) -> Any:
        """The gradients of the ``stages``' slopes, and of the first state."""
        of_slopes, carried = torch.empty_like(stages), torch.stack([of_end, of_end]).contiguous()
        of_slopes[-1] = self.h * self.problem.tableau.weights[-1] * of_end
        tensors = (of_slopes, carried, stages, *dense(grads), transposed)
        self._launch(_card_kernels.reverse, tensors, (), len(grads) - 1, backward=True)
        return of_slopes, carried[0]

    def _launch(
        self,
        kernel: Callable[..., None],
        tensors: tuple,
        counts: tuple,
        n_steps: int,
        backward: bool,
    ) -> None:
        constants = self.plan._asdict()
        program, _ = constants.pop("program"), constants.pop("resident")
        constants |= {"field": _field_source(program, backward), "n_variables": program.n_variables}
        matrix = self.table if (own := self.problem.coupling_matrix) is None else own
        mixing = dense(matrix.T if backward else matrix)
        shared = (*tensors, *self.equation, *mixing, self.table, *self.counts, *counts)
        firsts = range(0, n_stages := n_steps * self.per_step, self.per_launch)
        for first in reversed(firsts) if backward else firsts:
            last = min(n_stages, first + self.per_launch)
            launch(kernel, self.grid, *shared, first, last, **constants)


def integrate_on_card(plan: Plan, problem: Problem, substeps: int) -> Tensor:
    """The states at every step, ``(n_steps + 1, nodes, replicas, variables)``."""
    out = problem.start.new_empty((problem.n_steps + 1, *problem.start.shape))
    out[0] = problem.start
    _Launcher(plan, problem, substeps).advance(out, problem.drivers, 2)
    return out


def reverse_on_card(
    plan: Plan,
    problem: Problem,
    outputs: Sequence[Tensor],
    grads: Sequence[Tensor],
    wanted: Collection[str],
) -> dict[str, Tensor]:
    """Stretch by stretch: take the stages again, and find the gradient of each one's slope.

    The other gradients follow from those, by differentiating all of the slopes at once.
    """
    states, launcher = outputs[0], _Launcher(plan, problem, int(outputs[1]))
    graph, per_step = launcher.graph, launcher.per_step
    transposed = graph if plan.driven else transposed_csr(graph, problem.shape[1])
    by_edge = "weights" in wanted and problem.row_starts is not None
    on_tape = per_step * states[0, 0].numel() * (problem.shape[0] + by_edge * len(graph[1]))
    problem.check_tape(8 * on_tape, int(outputs[1]))

    names = [name for name in wanted if name != "start"]
    found = {name: torch.zeros_like(getattr(problem, name)) for name in names}
    of_state, block = grads[0][-1], max(1, _TAPE_NUMBERS // on_tape)
    for last in range(problem.n_steps, 0, -block):
        times = slice(max(0, last - block), last + 1)
        drivers = None if problem.drivers is None else problem.drivers[times]
        retraced = states[times].clone(memory_format=torch.contiguous_format)
        stages = launcher.advance(retraced, drivers, (len(retraced) - 1) * per_step + 1)[:-1]
        of_slopes, of_state = launcher.reverse(stages, grads[0][times], of_state, transposed)
        slopes, stretch = _all_slopes(stages, per_step), problem._replace(drivers=drivers)
        for name, part in gradients(slopes, stretch, [_as_replicas(of_slopes)], names).items():
            found[name][times if name == "drivers" else ...] += part
    return {name: of_state if name == "start" else found[name] for name in wanted}


def _as_replicas(stages: Tensor) -> Tensor:
    return stages.transpose(0, 1).flatten(1, 2)


def _all_slopes(stages: Tensor, per_step: int) -> Callable[[Problem], list[Tensor]]:
    def slopes(problem: Problem) -> list[Tensor]:
        if problem.drivers is None:
            return [slope_of(problem)(_as_replicas(stages), (), 0)]
        pulls = problem.pull(problem.drivers.transpose(0, 1)).transpose(0, 1)
        ends = (_as_replicas(p.repeat_interleave(per_step, 0)) for p in (pulls[:-1], pulls[1:]))
        nodes = stages.new_tensor(problem.tableau.nodes)
        ticks = torch.arange(per_step // len(nodes), device=stages.device)[:, None]
        fractions = ((ticks + nodes) / len(ticks)).flatten().repeat(len(pulls) - 1)
        fractions = fractions.repeat_interleave(stages.shape[2])[:, None]
        return [slope_of(problem)(_as_replicas(stages), tuple(ends), fractions)]

    return slopes
