"""Rows of data, dense or sparse: known by their content, never by their position."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rctorch._backend import Stateful, scramble

ANGULAR_METRICS = ("cosine", "correlation")


class HeldRows(Stateful):
    """Dense or sparse rows as the dense buffers of a module."""

    plain = ("shape",)
    resizable = ("values", "indices")
    values: Tensor
    indices: Tensor

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.shape, none = tuple(rows.shape), torch.zeros(0, dtype=torch.int64, device=rows.device)
        self.register_buffer("values", rows.values() if rows.is_sparse else rows)
        self.register_buffer("indices", rows.indices() if rows.is_sparse else none)

    @property
    def is_sparse(self) -> bool:
        return self.values.ndim == 1

    def forward(self) -> Tensor:
        """The rows. Sparse ones come on the host, as from ``row_blocks``."""
        if not self.is_sparse:
            return self.values
        return sparse_tensor(self.indices.cpu(), self.values.cpu(), self.shape)


def _scramble(bits: np.ndarray) -> np.ndarray:
    return scramble(bits.view(np.int64)).view(np.uint64)


def row_keys(rows: Any, ordered_columns: bool = True, precision: Any = np.float64) -> np.ndarray:
    """A 64-bit hash of each row's values, the same for dense and sparse storage."""
    salts = _scramble(np.arange(rows.shape[1], dtype=np.uint64) * ordered_columns + np.uint64(1))

    def terms(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            rounded = values.astype(precision, copy=False)
        bits = np.add(rounded, 0.0, dtype=np.float64).view(np.uint64)  # adding 0 turns -0 into 0
        return _scramble((bits ^ (bits >> np.uint64(32))) * (salts | np.uint64(1)))

    keys = []
    for block in _split(rows, 2**15):
        if scipy.sparse.issparse(block):
            running = np.cumsum(np.append(np.uint64(0), terms(block.data, salts[block.indices])))
            keys.append(np.diff(running[block.indptr]))
        else:
            keys.append(terms(block, salts).sum(axis=1))
    return np.concatenate(keys)


def distinct_rows(rows: Any, precomputed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Indices of the distinct rows, in an order set by their values, and each row's place there.

    Everything downstream sees only this order, so the user's cannot reach the features.
    """
    if precomputed:
        distinct, places = np.unique((rows == 0).argmax(axis=1), return_inverse=True)
        apart = rows if len(distinct) == len(rows) else rows[np.ix_(distinct, distinct)]
        order = np.argsort(row_keys(apart, False), kind="stable")
        distinct, places = distinct[order], np.argsort(order)[places]
    else:
        _, distinct, places = np.unique(row_keys(rows), return_index=True, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError(
            "At least 2 different rows are needed to build a graph, but there is only "
            "1 sample, or all rows are the same."
        )
    return distinct, places


def canonical(rows: Any) -> Any:
    """Dense rows as they are, and sparse ones as a CSR array with one sorted entry per place."""
    if not scipy.sparse.issparse(rows):
        return rows
    rows = scipy.sparse.csr_array(rows)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def uniform_draws(keys: np.ndarray, seed: int, count: int) -> np.ndarray:
    """``count`` numbers in [0, 1) per key, which depend on the key and the seed alone."""
    streams = np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64)
    return (_scramble(keys[:, None] + streams) >> np.uint64(11)) / 2.0**53


def _split(rows: Any, n_entries: int) -> Iterator[Any]:
    width = rows.nnz / rows.shape[0] if scipy.sparse.issparse(rows) else rows.shape[1]
    size = max(1, int(n_entries / max(width, 1)))
    for first in range(0, rows.shape[0], size):
        yield rows[first : first + size]


def row_blocks(rows: Any, metric: str, device: torch.device) -> Iterator[Tensor]:
    """Blocks of float64 rows on ``device``, scaled to unit length for the angular metrics.

    Sparse rows stay on the host, because a card's sparse products differ from run to run.
    For correlation, dense rows are centred. Sparse ones are scaled as if they were, and whoever
    uses them must multiply only by vectors that sum to zero.
    """
    narrow = device.type == "cpu" and rows.shape[1] <= 512  # then a block can stay in the cache
    for block in _split(rows, 2**17 if narrow else 2**21):
        if scipy.sparse.issparse(block):
            yield _sparse_block(block.astype(np.float64), metric)
            continue
        dense = torch.from_numpy(np.array(block, dtype=np.float64, order="C")).to(device)
        if metric in ANGULAR_METRICS:
            noise = 1e-12 * dense.norm(dim=1, keepdim=True)
            dense = dense - dense.mean(1, keepdim=True) if metric == "correlation" else dense
            norms = dense.norm(dim=1, keepdim=True)
            dense = torch.where(norms > noise, dense / norms, 0)
        yield dense


def _sparse_block(block: Any, metric: str) -> Tensor:
    entries = block.tocoo()
    values = entries.data
    if metric in ANGULAR_METRICS:
        squares = block.power(2).sum(axis=1)
        spread = squares - (metric == "correlation") * block.sum(axis=1) ** 2 / block.shape[1]
        values = values / np.sqrt(np.where(spread > 1e-12 * squares, spread, np.inf))[entries.row]
    return sparse_tensor(torch.tensor(np.array(entries.coords)), torch.tensor(values), block.shape)


def sparse_tensor(indices: Tensor, values: Tensor, shape: Any) -> Tensor:
    """A COO tensor from entries in row-major order."""
    return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=True, check_invariants=True)


def dense_rows(block: Tensor, center_rows: bool) -> Tensor:
    block = block.to_dense()
    return block - block.mean(1, keepdim=True) if center_rows else block


def squared_norms(block: Tensor) -> Tensor:
    """Σ_j x_ij² for each row of a dense or sparse block."""
    ones = torch.ones(block.shape[1], 1, dtype=block.dtype, device=block.device)
    return ((block * block) @ ones)[:, 0]
