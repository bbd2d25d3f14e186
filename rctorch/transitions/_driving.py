"""Drive a reservoir through a series block by block, so that memory does not grow with length."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from rctorch.reservoir import Reservoir
from rctorch.series import Series

_STATE_VALUES = {"cpu": 2**23, "cuda": 2**27}
_LEAST_BLOCK = 2048


class DrivenSeries:
    """A compact series and the reservoir's response to it, which restarts at every stretch.

    Iterating yields row slices, cut at least at ``cuts``, with their states. A short series keeps
    its states for the next pass; a long one is driven again.
    """

    def __init__(
        self, reservoir: Reservoir, series: Series, cuts: np.ndarray | None = None
    ) -> None:
        like, n_rows = reservoir.bias, len(series.values)
        self.reservoir = reservoir
        self.inputs = torch.tensor(series.values, dtype=like.dtype, device=like.device)
        restarts = np.zeros(n_rows, bool)
        restarts[series.segments[:, 0]] = True
        self.restarts = torch.from_numpy(restarts).to(like.device)
        block = max(_LEAST_BLOCK, _STATE_VALUES.get(like.device.type, 0) // reservoir.n_units)
        edges = np.r_[0:n_rows:block, n_rows, 0 if cuts is None else cuts]
        self._edges = np.unique(edges).tolist()
        self._keeps = n_rows <= 2 * block
        self._kept: list[tuple[slice, Tensor]] = []

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        if len(self._kept) == len(self._edges) - 1:
            yield from self._kept
            return
        self._kept = []
        state = torch.zeros_like(self.reservoir.bias)
        for start, stop in pairwise(self._edges):
            rows = slice(start, stop)
            states = self.reservoir.drive_long(self.inputs[rows], state, self.restarts[rows])
            state = states[-1].clone()
            if self._keeps:
                self._kept.append((rows, states))
            yield rows, states
