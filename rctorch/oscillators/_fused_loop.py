"""The fused schedule: cutting an integration into tasks for the compiled loop."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import as_array, in_threads
from rctorch.oscillators import _kernel
from rctorch.oscillators._compiled_field import compile_field
from rctorch.oscillators._gather import WIDEST
from rctorch.oscillators._problem import Problem

_RESPONDING = 12_000  # numbers of driven nodes that pass through all of time together
WORK_PER_ROUND = 2e9  # multiply-adds that a task does before Ctrl-C gets its turn
_WORTH_A_THREAD = 2e7
_FULL_FROM = 0.25  # the share of nonzero entries at which skipping the zeros stops paying
_BLOCKS_PER_THREAD = 2  # with fewer, threads that share a stage mostly wait for each other


class Edges(NamedTuple):
    """A CSR matrix. If ``full``, it is block-diagonal, and the blocks' zeros are written out."""

    row_starts: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    full: bool = False

    @classmethod
    def of_blocks(cls, dense: np.ndarray) -> "Edges":
        """From ``(graphs, rows, columns)``. A zero changes no bit of a sum, kept or not."""
        n_graphs, n_rows, n_columns = dense.shape
        firsts, present = n_columns * np.arange(n_graphs * n_rows + 1), dense != 0
        if np.count_nonzero(present) > _FULL_FROM * dense.size:
            columns = np.arange(n_graphs * n_columns, dtype=np.int32).reshape(n_graphs, -1)
            return cls(
                firsts.astype(np.int32), columns.repeat(n_rows, 0).ravel(), dense.ravel(), True
            )
        entries = np.flatnonzero(present)
        row_starts = entries.searchsorted(firsts)
        shifts = firsts[:-1] - n_columns * (np.arange(n_graphs * n_rows) // n_rows)
        columns = entries - shifts.repeat(np.diff(row_starts))
        return cls(row_starts.astype(np.int32), columns.astype(np.int32), dense.ravel()[entries])

    def for_kernel(self, width: int, first: int = 0, last: int | None = None) -> tuple:
        """Rows ``first`` to ``last``, with the offsets of the columns' rows in a flat table."""
        rows = self.row_starts[first : None if last is None else last + 1]
        entries = slice(rows[0], rows[-1])
        offsets = self.columns[entries].view(np.uint32) * width
        return rows - rows[0], offsets, self.weights[entries], self.full


class Arrays(NamedTuple):
    """A problem as the compiled loops take it."""

    equation: tuple  # the field's address, its constants, ε, Γ or nothing, the number of variables
    graph: Edges
    method: tuple[np.ndarray, float, int]

    @classmethod
    def of(cls, problem: Problem, substeps: int) -> "Arrays":
        compiled: Any = compile_field(problem.field, problem.constants)
        constants, coupling = as_array(compiled[1]), as_array(problem.coupling).reshape(1)
        matrix = problem.coupling_matrix
        mixing = np.empty((0, 0), coupling.dtype) if matrix is None else as_array(matrix)
        equation = (compiled[0].address, constants, coupling, mixing, problem.start.shape[2])
        if problem.row_starts is None or problem.columns is None:
            graph = Edges.of_blocks(as_array(problem.weights))
        else:
            indices = (as_array(problem.row_starts), as_array(problem.columns))
            graph = Edges(*indices, as_array(problem.weights))
        if max(problem.shape) * problem.start[0].numel() >= 2**32:
            raise MemoryError("One state of the batch holds over 2³² numbers. Split the batch.")
        tableau = np.array(problem.tableau[:2], dtype=float)
        return cls(equation, graph, (tableau, problem.dt / substeps, substeps))


def integrate_fused(problem: Problem, substeps: int) -> Tensor:
    """The states at every step, ``(n_steps + 1, nodes, replicas, variables)``.

    Each number's arithmetic is the same however the work is cut, so the result does not depend on
    the number of threads.
    """
    equation, graph, method = Arrays.of(problem, substeps)
    start, driven = as_array(problem.start), problem.drivers is not None
    n_nodes, n_replicas, n_variables = start.shape
    # NumPy asks for huge pages, which are much quicker to fill than torch's memory.
    out = np.empty((problem.n_steps + 1, start.size), start.dtype)
    out[0] = start.ravel()
    drivers = (
        out[:0] if problem.drivers is None else as_array(problem.drivers).reshape(len(out), -1)
    )

    n_ticks = problem.n_steps * substeps
    work = (len(graph.columns) + 16 * n_nodes) * max(8, start[0].size) * len(problem.tableau.nodes)
    n_threads = torch.get_num_threads() if work * n_ticks > _WORTH_A_THREAD else 1
    tasks = _split(start.shape, driven, n_threads)
    carried = [start[nodes, replicas].ravel() for nodes, replicas in tasks]
    n_blocks = len(carried[0]) // _kernel.BLOCK
    spare = min(n_threads // len(tasks), n_blocks // _BLOCKS_PER_THREAD)
    n_sharing = 1 if driven else max(1, spare)

    def run(ticks: tuple[int, int], index: int) -> None:
        (nodes, replicas), state = tasks[index], carried[index]
        width = start[0, replicas].size
        edges = graph.for_kernel(width, nodes.start, nodes.stop)
        workspace = np.empty((_kernel.N_ROWS, len(state) + WIDEST), state.dtype)
        workspace[0, : len(state)] = state
        _kernel.prepare(workspace, edges[0], edges[2], width)
        counters = np.zeros(_kernel.CLAIMS + n_sharing * _kernel.LINE, np.int64)
        counters[_kernel.LEFT] = 1 - n_sharing
        place = ((nodes.start * n_replicas + replicas.start) * n_variables, width, start[0].size)
        advance = partial(_kernel.advance, equation, edges, method, ticks, workspace, counters)
        ends = in_threads(lambda part: advance(part, drivers, out, place), range(n_sharing))
        carried[index] = workspace[max(ends), : len(state)].copy()

    ticks_per_round = max(1, int(WORK_PER_ROUND * len(tasks) / work))
    for first in range(0, n_ticks, ticks_per_round):
        task = partial(run, (first, min(first + ticks_per_round, n_ticks)))
        if n_threads > 1:
            in_threads(task, range(len(tasks)))
        else:
            for index in range(len(tasks)):
                task(index)
    return torch.from_numpy(out.reshape(-1, *start.shape))


def _split(shape: tuple[int, ...], driven: bool, n_threads: int) -> list[tuple[slice, slice]]:
    """Independent (nodes, replicas) tasks."""
    n_nodes, n_replicas, n_variables = shape
    if driven:
        n_tasks = n_threads * -(-n_nodes * n_replicas * n_variables // (_RESPONDING * n_threads))
        size = -(-n_nodes // n_tasks)
        return [(slice(i, i + size), slice(0, n_replicas)) for i in range(0, n_nodes, size)]
    size = max(1, min(WIDEST // n_variables, -(-n_replicas // n_threads)))
    return [(slice(0, n_nodes), slice(r, r + size)) for r in range(0, n_replicas, size)]
