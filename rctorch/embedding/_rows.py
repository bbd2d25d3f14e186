"""Rows of data, dense or sparse: known by their content, never by their position."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

_BLOCK_ENTRIES = 2**21
ANGULAR_METRICS = ("cosine", "correlation")


def _scramble(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, which maps 0 to 0."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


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
    if not precomputed:
        return np.unique(row_keys(rows), return_index=True, return_inverse=True)[1:]
    twins = (rows == 0).argmax(axis=1)
    distinct, places = np.unique(twins, return_inverse=True)
    apart = rows if len(distinct) == len(rows) else rows[np.ix_(distinct, distinct)]
    order = np.argsort(row_keys(apart, False), kind="stable")
    return distinct[order], np.argsort(order)[places]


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

    For correlation, dense rows are centred. Sparse ones are scaled as if they were, and whoever
    uses them must multiply only by vectors that sum to zero.
    """
    for block in _split(rows, _BLOCK_ENTRIES):
        if scipy.sparse.issparse(block):
            yield _sparse_block(block.astype(np.float64), metric).to(device)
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


def squared_norms(block: Tensor) -> Tensor:
    """Σ_j x_ij² for each row of a dense or sparse block."""
    ones = torch.ones(block.shape[1], 1, dtype=block.dtype, device=block.device)
    return ((block * block) @ ones)[:, 0]
