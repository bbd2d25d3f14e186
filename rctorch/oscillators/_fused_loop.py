"""The fused schedule: cutting an integration into tasks for the compiled loop."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import in_threads
from rctorch.oscillators import _kernel
from rctorch.oscillators._gather import WIDEST
from rctorch.oscillators._problem import Problem, Tableau

_RESPONDING = 12_000  # numbers of driven nodes that pass through all of time together
_WORK_PER_ROUND = 2e9  # multiply-adds that a task does before Ctrl-C gets its turn
_WORTH_A_THREAD = 2e7
_BLOCKS_PER_THREAD = 2  # with fewer, threads that share a stage mostly wait for each other


def integrate_fused(problem: Problem, field: int, tableau: Tableau, substeps: int) -> Tensor:
    """The states at every step, ``(n_steps + 1, nodes, replicas, variables)``.

    ``field`` is the address from ``compile_field``. Each number's arithmetic is the same however
    the work is cut, so the result does not depend on the number of threads.
    """
    start, driven = _array(problem.start), problem.drivers is not None
    n_nodes, n_replicas, n_variables = start.shape
    # NumPy asks for huge pages, which are much quicker to fill than torch's memory.
    out = np.empty((problem.n_steps + 1, start.size), start.dtype)
    out[0] = start.ravel()
    row_starts, columns, weights = map(_array, problem.graph[:3])
    _check_graph(row_starts, columns, weights, problem.graph.n_columns)
    drivers = out[:0] if problem.drivers is None else _array(problem.drivers).reshape(len(out), -1)
    mixing = out[:0] if problem.mixing is None else _array(problem.mixing)
    coupling = _array(problem.coupling).reshape(1)
    equation = (field, _array(problem.constants), coupling, mixing, n_variables)
    method = (np.array(tableau[:2], dtype=float), problem.dt / substeps, substeps)

    n_ticks = problem.n_steps * substeps
    work = (len(columns) + 16 * n_nodes) * max(8, start[0].size) * len(tableau.nodes)
    n_threads = torch.get_num_threads() if work * n_ticks > _WORTH_A_THREAD else 1
    tasks = _split(start.shape, driven, n_threads)
    carried = [start[nodes, replicas].ravel() for nodes, replicas in tasks]
    n_blocks = len(carried[0]) // _kernel.BLOCK
    spare = min(n_threads // len(tasks), n_blocks // _BLOCKS_PER_THREAD)
    n_sharing = 1 if driven else max(1, spare)

    def run(ticks: tuple[int, int], index: int) -> None:
        (nodes, replicas), state = tasks[index], carried[index]
        rows = row_starts[nodes.start : nodes.stop + 1]
        width, entries = len(state) // (len(rows) - 1), slice(rows[0], rows[-1])
        edges = (rows - rows[0], columns[entries].view(np.uint32) * width, weights[entries])
        workspace = np.empty((_kernel.N_ROWS, len(state) + WIDEST), state.dtype)
        workspace[0, : len(state)] = state
        _kernel.prepare(workspace, edges[0], edges[2], width)
        counters = np.zeros(_kernel.CLAIMS + n_sharing * _kernel.LINE, np.int64)
        counters[_kernel.LEFT] = 1 - n_sharing
        place = ((nodes.start * n_replicas + replicas.start) * n_variables, width, start[0].size)
        advance = partial(_kernel.advance, equation, edges, method, ticks, workspace, counters)
        ends = in_threads(lambda part: advance(part, drivers, out, place), range(n_sharing))
        carried[index] = workspace[max(ends), : len(state)].copy()

    ticks_per_round = max(1, int(_WORK_PER_ROUND * len(tasks) / work))
    for first in range(0, n_ticks, ticks_per_round):
        task = partial(run, (first, min(first + ticks_per_round, n_ticks)))
        if n_threads > 1:
            in_threads(task, range(len(tasks)))
        else:
            for index in range(len(tasks)):
                task(index)
    return torch.from_numpy(out.reshape(-1, *start.shape))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _check_graph(
    row_starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, n_columns: int
) -> None:
    """The compiled loop checks no bounds, and a graph may come from a user or a file."""
    if (
        (row_starts.dtype, columns.dtype) != (np.int32, np.int32)
        or not (row_starts[0] == 0 and row_starts[-1] == len(columns) == len(weights))
        or (row_starts[1:] < row_starts[:-1]).any()
        or columns.view(np.uint32).max(initial=0) >= n_columns
    ):
        raise ValueError("The graph is not a valid CSR matrix. Build it with as_graph(matrix).")


def _split(shape: tuple[int, ...], driven: bool, n_threads: int) -> list[tuple[slice, slice]]:
    """Independent (nodes, replicas) tasks."""
    n_nodes, n_replicas, n_variables = shape
    if driven:
        n_tasks = n_threads * -(-n_nodes * n_replicas * n_variables // (_RESPONDING * n_threads))
        size = -(-n_nodes // n_tasks)
        return [(slice(i, i + size), slice(0, n_replicas)) for i in range(0, n_nodes, size)]
    size = max(1, min(WIDEST // n_variables, -(-n_replicas // n_threads)))
    return [(slice(0, n_nodes), slice(r, r + size)) for r in range(0, n_replicas, size)]
