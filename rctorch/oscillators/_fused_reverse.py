"""The fused backward pass: cutting it into tasks for the compiled loop, and summing their parts."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rctorch._backend import as_array, in_threads, serial_blas
from rctorch.oscillators import _reverse_kernel as compiled
from rctorch.oscillators._binding import as_program
from rctorch.oscillators._compiled_field import compile_pullback
from rctorch.oscillators._fused_loop import WORK_PER_ROUND, Arrays, Edges
from rctorch.oscillators._gather import WIDEST
from rctorch.oscillators._problem import Problem

_NUMBERS_PER_TASK = 4096  # so that a step's tape stays in the second-level cache
_TAPE_FOR_PRODUCTS = 2**22  # numbers
_ROWS_PER_PRODUCT = 300
_MOST_TASKS = 64


def reverse_fused(
    problem: Problem, outputs: Sequence[Tensor], grads: Sequence[Tensor], wanted: Collection[str]
) -> dict[str, Tensor]:
    """The gradients. How replicas are grouped does not depend on the number of threads."""
    arrays = Arrays.of(problem, int(outputs[1]))
    n_nodes, n_replicas, n_variables = problem.start.shape
    most = max(WIDEST // n_variables, _NUMBERS_PER_TASK // (n_nodes * n_variables), 1)
    n_tasks = min(-(-n_replicas // most), _MOST_TASKS)
    cuts = [n_replicas * i // n_tasks for i in range(n_tasks + 1)]
    sweep = _Sweep(problem, arrays, outputs[0], grads[0], wanted, -(-n_replicas // n_tasks))
    tasks = [sweep.task(slice(*ends)) for ends in pairwise(cuts)]
    for last in range(problem.n_steps, 0, -sweep.block):
        times = slice(max(0, last - sweep.block), last + 1)
        with serial_blas() if sweep.dense else nullcontext():
            sweep.add_products(in_threads(partial(sweep.run, times), tasks))
    return sweep.gradients(tasks)


class _Task(NamedTuple):
    replicas: slice
    carried: np.ndarray
    sums: tuple[np.ndarray, ...]


class _Sweep:
    """What the tasks of one backward pass share."""

    def __init__(
        self,
        problem: Problem,
        arrays: Arrays,
        states: Tensor,
        grads: Tensor,
        wanted: Collection[str],
        most_replicas: int,
    ) -> None:
        self.problem, self.arrays, self.wanted = problem, arrays, wanted
        self.states, self.grads = states.numpy(force=True), grads.numpy(force=True)
        self.drivers = self.states[:0] if problem.drivers is None else as_array(problem.drivers)
        self.of_drivers = np.zeros_like(self.drivers)
        traced: Any = as_program(problem.field, problem.constants)
        self.pullback = compile_pullback(traced[0], states.dtype).address
        row_starts, columns, weights, full = arrays.graph
        matrix = scipy.sparse.csr_array((weights, columns, row_starts), problem.shape)
        if full:
            transposed = Edges.of_blocks(as_array(problem.weights).swapaxes(1, 2))
        else:
            flipped = matrix.tocsc()
            indices = (flipped.indptr.astype(np.int32), flipped.indices.astype(np.int32))
            transposed = Edges(*indices, flipped.data)
        self.graphs = cache(lambda w: (arrays.graph.for_kernel(w), transposed.for_kernel(w)))
        self.degrees = matrix @ np.ones(problem.shape[1], weights.dtype)

        tableau, _, substeps = arrays.method
        self.per_step = substeps * tableau.shape[1]
        width = most_replicas * problem.start.shape[2]
        on_tape = self.per_step * width * sum(problem.shape)
        work = 3 * self.per_step * (len(columns) + 16 * len(row_starts)) * max(8, width)
        self.block = max(1, int(WORK_PER_ROUND / work))
        # Every entry of a dense matrix has a gradient, which one matrix product gives best.
        self.dense = problem.row_starts is None and "weights" in wanted
        self.of_matrix = np.zeros(problem.weights.shape if self.dense else 0, weights.dtype)
        if self.dense:
            all_tapes = self.per_step * self.states[0, 0].size * sum(problem.shape)
            self.block = max(1, _TAPE_FOR_PRODUCTS // all_tapes)
        problem.check_tape(2 * on_tape * torch.get_num_threads(), substeps)

    def task(self, replicas: slice) -> _Task:
        _, constants, _, mixing, _ = self.arrays.equation
        by_edge = "weights" in self.wanted and not self.dense
        sums = (
            np.zeros(len(constants)),
            np.zeros(1),
            np.zeros(mixing.shape if "coupling_matrix" in self.wanted else (0, 0)),
            np.zeros(len(self.arrays.graph[2]) * by_edge),
        )
        return _Task(replicas, np.zeros_like(self.states[0, :, replicas], order="C"), sums)

    def run(self, times: slice, task: _Task) -> tuple[np.ndarray, ...]:
        """Take one task back over a stretch of time. Returns its share of a dense gradient."""
        (n_nodes, n_drivers), dtype = self.problem.shape, self.states.dtype
        at = (times, slice(None), task.replicas)
        size, width = task.carried.size, task.carried[0].size
        sources = (self.states, self.grads, self.drivers, self.of_drivers)
        series = tuple(
            np.require(part[at], requirements=["C", "W"]).reshape(-1, part.shape[1] * width)
            for part in sources
        )
        n_slots = self.per_step * (len(series[0]) - 1 if self.dense else 1)
        stages, pushes = np.zeros((2, n_slots, size + WIDEST), dtype)
        tables = stages
        if len(self.drivers):
            tables = np.zeros((n_slots, n_drivers * width + WIDEST), dtype)
        workspace = np.zeros((compiled.N_ROWS, max(n_nodes, n_drivers) * width + WIDEST), dtype)
        workspace[compiled.CARRIED, :size] = task.carried.ravel()
        workspace[compiled.DEGREE, :size] = self.degrees.repeat(width)
        workspace[compiled.IN_ROW, :width] = 1
        field, constants, *rest = self.arrays.equation
        equation = (field, np.concatenate([constants, np.zeros_like(constants)]), *rest)
        tape = (stages, tables, pushes)
        compiled.reverse(
            equation,
            self.pullback,
            self.graphs(width),
            self.arrays.method,
            width,
            series,
            tape,
            workspace,
            task.sums,
        )
        task.carried.flat[:] = workspace[compiled.CARRIED, :size]
        self.of_drivers[at] = series[3].reshape(self.of_drivers[at].shape)
        if not self.dense:
            return ()
        own = np.einsum("si,si->i", stages, pushes)[:size].reshape(n_nodes, width).sum(axis=1)
        n_graphs = len(self.of_matrix)
        left, right = (
            p[:, :-WIDEST].reshape(n_slots, n_graphs, -1, width) for p in (pushes, tables)
        )
        own = own.reshape(n_graphs, -1, 1)
        if right.shape[2] <= width:  # a product for each stage then costs less than rearranging
            return ((left @ right.swapaxes(2, 3)).sum(axis=0) - own,)
        return own, *(np.moveaxis(p, 0, 2).reshape(*p.shape[1:3], -1) for p in (left, right))

    def add_products(self, results: list[tuple[np.ndarray, ...]]) -> None:
        """Add Σ push_i · (table_j - stage_i) to every entry of a dense matrix's gradient."""

        def add(first: int) -> None:
            rows = (slice(None), slice(first, first + _ROWS_PER_PRODUCT))
            for own, *factors in results:
                if not factors:
                    self.of_matrix[rows] += own[rows]
                else:
                    self.of_matrix[rows] += factors[0][rows] @ factors[1].swapaxes(1, 2) - own[rows]

        if self.dense:
            in_threads(add, range(0, self.of_matrix.shape[1], _ROWS_PER_PRODUCT))

    def gradients(self, tasks: list[_Task]) -> dict[str, Tensor]:
        parts = zip(*(task.sums for task in tasks), strict=True)
        of_constants, of_coupling, of_mixing, of_edges = (np.sum(part, axis=0) for part in parts)
        strength = self.arrays.equation[2][0]
        found = {
            "start": np.concatenate([task.carried for task in tasks], axis=1) + self.grads[0],
            "drivers": self.of_drivers,
            "weights": strength * (self.of_matrix if self.dense else of_edges),
            "constants": of_constants[: len(self.problem.constants)],
            "coupling": of_coupling,
            "coupling_matrix": strength * of_mixing,
        }
        return {name: torch.from_numpy(found[name]) for name in self.wanted}
