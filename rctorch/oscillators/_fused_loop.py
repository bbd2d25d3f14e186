"""The fused schedule: one compiled time loop for every oscillator and fixed-step method."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch._fused import formula, in_threads, kernel
from rctorch.oscillators._gather import WIDEST, gather
from rctorch.oscillators._problem import Problem, Tableau, between, diffusion

_BLOCK = 1024  # numbers that pass through a stage together, within the first-level cache
_RESPONDING = 8192  # numbers of driven nodes that pass through all of time together
_WORK_PER_ROUND = 1e9  # multiply-adds that a task does before Ctrl-C gets its turn
_WORTH_A_THREAD = 1e7


def integrate_fused(problem: Problem, field: Any, tableau: Tableau, substeps: int) -> Tensor:
    """The states at every step, ``(n_steps + 1, nodes, replicas, variables)``."""
    start, graph = problem.start, problem.graph
    n_nodes, n_replicas, n_variables = start.shape
    states = start.new_empty((problem.n_steps + 1, *start.shape))
    initial, out = _array(start), states.numpy().reshape(len(states), -1)
    out[0] = initial.ravel()
    row_starts, columns, weights = map(_array, graph[:3])
    if len(columns) and columns.view(np.uint32).max() >= graph.n_columns:
        raise ValueError(f"The graph names nodes outside its {graph.n_columns} columns.")
    drivers = out[:0] if problem.drivers is None else _array(problem.drivers).reshape(len(out), -1)
    mixing = out[:0] if problem.mixing is None else _array(problem.mixing)
    coupling = _array(problem.coupling).reshape(1)
    equation = (_array(problem.constants), coupling, mixing, n_variables)
    method = (np.array(tableau[:2], dtype=float), problem.dt / substeps, substeps)

    n_ticks = problem.n_steps * substeps
    work = (len(columns) + 16 * n_nodes) * max(8, n_replicas * n_variables) * len(tableau.nodes)
    threaded = work * n_ticks > _WORTH_A_THREAD
    tasks = _split(start.shape, problem.drivers is not None, threaded)
    carried = [initial[nodes, replicas].flatten() for nodes, replicas in tasks]

    def run(ticks: tuple[int, int], index: int) -> None:
        nodes, replicas = tasks[index]
        edges = (row_starts[nodes.start : nodes.stop + 1], columns, weights)
        place = ((nodes.start * n_replicas + replicas.start) * n_variables, initial[0].size)
        _advance(field, equation, edges, method, ticks, carried[index], drivers, out, place)

    ticks_per_round = max(1, int(_WORK_PER_ROUND * len(tasks) / work))
    for first in range(0, n_ticks, ticks_per_round):
        task = partial(run, (first, min(first + ticks_per_round, n_ticks)))
        if threaded:
            in_threads(task, range(len(tasks)))
        else:
            for index in range(len(tasks)):
                task(index)
    return states


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _split(shape: torch.Size, driven: bool, threaded: bool) -> list[tuple[slice, slice]]:
    """Independent (nodes, replicas) tasks. Each number's arithmetic is the same in any split."""
    n_nodes, n_replicas, n_variables = shape
    if driven:
        size = max(1, _RESPONDING // (n_replicas * n_variables))
        return [(slice(i, i + size), slice(0, n_replicas)) for i in range(0, n_nodes, size)]
    per_thread = -(-n_replicas // (torch.get_num_threads() if threaded else 1))
    size = max(1, min(WIDEST // n_variables, per_thread))
    return [(slice(0, n_nodes), slice(r, r + size)) for r in range(0, n_replicas, size)]


@kernel
def _advance(
    field: Any,
    equation: tuple,
    edges: tuple,
    method: tuple,
    ticks: tuple[int, int],
    state: np.ndarray,
    drivers: np.ndarray,
    out: np.ndarray,
    place: tuple[int, int],
) -> None:
    """Advance the flat ``state`` over a range of substeps, writing each whole step to ``out``."""
    constants, coupling, mixing, n_variables = equation
    row_starts, columns, weights = edges
    tableau, h, substeps = method
    real = state.dtype.type
    n_nodes, n_stages, driven = len(row_starts) - 1, tableau.shape[1], len(drivers) > 0
    width = len(state) // n_nodes
    block = max(1, _BLOCK // width)
    weights = weights[row_starts[0] : row_starts[-1]]
    row_starts, offsets = _localize(row_starts, columns, width)

    scratch = np.zeros((9, len(state) + WIDEST), state.dtype)
    origin, stage, spare = scratch[0], scratch[1], scratch[2]
    total, degree, before, after = scratch[3], scratch[4], scratch[5], scratch[6]
    pull, slope = scratch[7], scratch[8]
    _copy(state, origin, len(state))
    _fill_degrees(degree, row_starts, weights, width)
    if driven:
        gather((after, drivers[ticks[0] // substeps], offsets, weights), row_starts, width, False)

    for tick in range(ticks[0], ticks[1]):
        step, substep = divmod(tick, substeps)
        if driven and (substep == 0 or tick == ticks[0]):
            before, after = after, before
            gather((after, drivers[step + 1], offsets, weights), row_starts, width, False)
        for s in range(n_stages):
            current = origin if s == 0 else stage
            last = s == n_stages - 1
            fraction = real((substep + tableau[0, s]) / substeps)
            keep, weight = real(s > 0), real(tableau[1, s])
            by_slope, by_total = real(0 if last else h * tableau[0, s + 1]), real(h if last else 0)
            for node in range(0, n_nodes, block):
                low, count = np.uintp(node * width), min(block, n_nodes - node) * width
                if driven:
                    for i in range(np.uintp(count)):
                        pull[i] = between(before[low + i], after[low + i], fraction)
                else:
                    rows = row_starts[node : node + block + 1]
                    gather((pull, current, offsets, weights), rows, width, True)
                field(current[low:].ctypes, slope.ctypes, count // n_variables, constants.ctypes)
                strength = coupling[0]
                if len(mixing):
                    _add_mixed(slope, strength, mixing, pull, degree[low:], current[low:], count)
                    strength = real(0)
                for i in range(np.uintp(count)):
                    k = slope[i] + strength * diffusion(pull[i], degree[low + i], current[low + i])
                    summed = keep * total[low + i] + weight * k
                    total[low + i] = summed
                    spare[low + i] = origin[low + i] + (by_slope * k + by_total * summed)
            stage, spare = spare, stage
        origin, stage = stage, origin
        if substep == substeps - 1:
            _keep(origin, out[step + 1, place[0] :], n_nodes, width, place[1])
    _copy(origin, state, len(state))


@formula
def _localize(row_starts: np.ndarray, columns: np.ndarray, width: int) -> tuple:
    """Count a task's edges from zero, and turn their columns into offsets in a flat table."""
    starts = np.zeros(len(row_starts), np.uint32)
    offsets = np.zeros(row_starts[-1] - row_starts[0], np.uint32)
    for row in range(len(starts)):
        starts[row] = row_starts[row] - row_starts[0]
    columns = columns[row_starts[0] :]
    for edge in range(len(offsets)):
        offsets[edge] = columns[edge] * width
    return starts, offsets


@formula
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):  # far quicker to compile than a slice assignment
        target[i] = source[i]


@formula
def _keep(state: np.ndarray, out: np.ndarray, n_nodes: int, width: int, stride: int) -> None:
    if width == stride:
        n_nodes, width = 1, n_nodes * width
    for node in range(n_nodes):
        for lane in range(width):
            out[np.uintp(node * stride + lane)] = state[np.uintp(node * width + lane)]


@formula
def _fill_degrees(out: np.ndarray, row_starts: np.ndarray, weights: np.ndarray, width: int) -> None:
    for node in range(len(row_starts) - 1):
        degree = 0.0
        for edge in range(row_starts[node], row_starts[node + 1]):
            degree += weights[np.uintp(edge)]
        for lane in range(width):
            out[np.uintp(node * width + lane)] = degree


@formula
def _add_mixed(
    slope: np.ndarray,
    strength: float,
    mixing: np.ndarray,
    pull: np.ndarray,
    degree: np.ndarray,
    state: np.ndarray,
    count: int,
) -> None:
    """Add the coupling through a matrix Γ that is not the identity."""
    for target in range(len(mixing)):
        for source in range(len(mixing)):
            share = strength * mixing[target, source]
            if share != 0:
                for i in range(source, count, len(mixing)):
                    slope[i - source + target] += share * diffusion(pull[i], degree[i], state[i])
