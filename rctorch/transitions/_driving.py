"""Drive a reservoir through a series block by block, so that memory does not grow with length."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import can_fuse, exact_matmul, serial_blas, streamed
from rctorch.reservoir import Reservoir, RidgeReadout
from rctorch.series import Series

_BLOCK_VALUES = {"cpu": 2**22, "cuda": 2**27}
_KEPT_VALUES = 2**24
_LEAST_BLOCK = 1024
_MOST_THREADS = 8


class DrivenSeries:
    """A compact series and the reservoir's response to it, which restarts at every stretch.

    The rows are cut into blocks, at least at ``cuts``. A short series keeps its states for the next
    pass. A long one keeps the state before each block, so that blocks can then be driven apart.
    """

    def __init__(
        self, reservoir: Reservoir, series: Series, cuts: np.ndarray | None = None
    ) -> None:
        like, n_rows = reservoir.bias, len(series.values)
        self.reservoir = reservoir
        self.inputs = torch.from_numpy(series.values.astype(like[:0].numpy(force=True).dtype))
        self.inputs = self.inputs.to(like.device)
        restarts = np.zeros(n_rows, bool)
        restarts[series.segments[:, 0]] = True
        self.restarts = torch.from_numpy(restarts).to(like.device)
        block = max(_LEAST_BLOCK, _BLOCK_VALUES.get(like.device.type, 0) // reservoir.n_units)
        edges = np.unique(np.r_[0:n_rows:block, n_rows, 0 if cuts is None else cuts]).tolist()
        self._blocks = [slice(*pair) for pair in pairwise(edges)]
        self._keeps = n_rows <= max(2 * block, _KEPT_VALUES // reservoir.n_units)
        self._kept: list[Tensor] = []
        self._befores = [torch.zeros_like(like)]

    def map[Result](self, task: Callable[[slice, Tensor], Result]) -> Iterator[Result]:
        """``task(rows, states)`` for each block in order, on threads where the loops are fused."""

        @torch.no_grad()
        def run(item: tuple[int, Tensor | None]) -> Result:
            index, states = item
            return task(self._blocks[index], self._states(index) if states is None else states)

        # The first pass is driven here, block after block, while the tasks keep up behind it.
        items = (
            (index, None if index + 1 < len(self._befores) else self._advance(index))
            for index in range(len(self._blocks))
        )
        most_threads = min(_MOST_THREADS, len(self._blocks)) if can_fuse(self.inputs) else 1
        return streamed(run, items, most_threads)

    def _states(self, index: int) -> Tensor:
        if index < len(self._kept):
            return self._kept[index]
        rows, before = self._blocks[index], self._befores[index]
        return self.reservoir.drive_long(self.inputs[rows], before, self.restarts[rows])

    def _advance(self, index: int) -> Tensor:
        states = self._states(index)
        self._befores.append(states[-1].clone())
        if self._keeps:
            self._kept.append(states)
        return states


def take_rows(table: Tensor, rows: np.ndarray) -> Tensor:
    """By NumPy on the CPU, as torch's threads would go on spinning on the cores that we need."""
    if can_fuse(table):
        return torch.from_numpy(table.numpy(force=True)[rows])
    return table[torch.from_numpy(rows).to(table.device)]


def read_out(readout: RidgeReadout, inputs: Tensor, states: Tensor) -> Tensor:
    """``readout([inputs, states])``, without joining the two, and the same on any thread count."""
    weight, n_columns = readout.weight.T, inputs.shape[1]
    parts = (inputs, weight[:n_columns], states, weight[n_columns:], readout.bias)
    fused = can_fuse(*parts)
    u, of_input, r, of_units, bias = (part.numpy(force=True) if fused else part for part in parts)
    product: Any = np.matmul if fused else exact_matmul
    with serial_blas():
        return torch.as_tensor(product(u, of_input) + product(r, of_units) + bias)
