"""Columns replaced by their ranks, which no choice of units or monotone rescaling changes much."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rctorch._backend import Stateful, in_threads, kernel, read_only, to_host

_N_INTERVALS = 16
_SAMPLED_ROWS = 2048
_BLOCK = 2**18  # numbers


class ColumnRanks(Stateful):
    """Maps a value to the share of its column that lies below it, less that share for zero.

    The share is linear between 17 quantiles, and tied values get the middle of their range.
    Zero stays zero, so sparse rows stay sparse.
    """

    resizable = ("quantiles",)
    quantiles: Tensor  # (columns, 17)

    def __init__(self, rows: Any) -> None:
        super().__init__()
        sample = rows[:: rows.shape[0] // _SAMPLED_ROWS + 1]
        sample = sample.tocsc() if scipy.sparse.issparse(sample) else sample
        places = np.linspace(0, sample.shape[0] - 1, _N_INTERVALS + 1).round().astype(int)
        parts = []
        for first in range(0, rows.shape[1], 512):
            block = sample[:, first : first + 512]
            block = block.toarray() if scipy.sparse.issparse(block) else block
            parts.append(np.sort(np.ascontiguousarray(block.T))[:, places])
        self.register_buffer("quantiles", torch.from_numpy(np.vstack(parts).astype(float)))

    def forward(self, rows: Any) -> Any:
        """The ranks in float32, as a NumPy array or a CSR array like ``rows``."""
        quantiles, sparse = read_only(to_host(self.quantiles.double())), scipy.sparse.issparse(rows)
        if quantiles.shape != (rows.shape[1], _N_INTERVALS + 1):
            raise ValueError(f"These ranks are for {len(quantiles)} columns, not {rows.shape[1]}.")
        every, at_zero = np.arange(len(quantiles)), np.zeros(len(quantiles), np.float32)
        _rank(read_only(np.zeros(len(every))), every, quantiles, at_zero.copy(), at_zero)
        values = rows.data if sparse else rows.reshape(-1)
        size, ranks = len(every) * max(1, _BLOCK // len(every)), np.empty(len(values), np.float32)
        repeated = np.resize(every, size)

        def rank_block(first: int) -> None:
            span = slice(first, first + size)
            columns = rows.indices[span].astype(every.dtype) if sparse else repeated
            _rank(read_only(values[span].astype(float)), columns, quantiles, at_zero, ranks[span])

        in_threads(rank_block, range(0, len(values), size))
        if sparse:
            return scipy.sparse.csr_array((ranks, rows.indices, rows.indptr), rows.shape)
        return ranks.reshape(rows.shape)


@kernel
def _rank(values: Any, columns: Any, quantiles: Any, at_zero: Any, ranks: Any) -> None:
    for i in range(len(values)):
        value, column, below, up_to = values[i], columns[i], 0, 0
        for k in range(_N_INTERVALS + 1):
            below += quantiles[column, k] < value
            up_to += quantiles[column, k] <= value
        place = (below + up_to - 1) / 2
        if below == up_to and 0 < below <= _N_INTERVALS:
            low, high = quantiles[column, below - 1], quantiles[column, below]
            place = below - 1 + (value - low) / (high - low)
        ranks[i] = min(max(place, 0), _N_INTERVALS) / _N_INTERVALS - at_zero[column]
