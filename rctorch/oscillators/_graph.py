"""Weighted directed graphs, as three plain tensors."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rctorch._backend import csr_matmul


class Graph(NamedTuple):
    """A sparse matrix in CSR form. Row i lists the nodes that pull on node i.

    Attributes
    ----------
    row_starts : int32 tensor of shape (n_rows + 1,)
        Row i has the entries from ``row_starts[i]`` up to ``row_starts[i + 1]``.
    columns : int32 tensor of shape (n_entries,)
    values : tensor of shape (n_entries,)
        Weights or, before a kernel has been applied, distances.
    n_columns : int

    Examples
    --------
    >>> from rctorch.oscillators import as_graph
    >>> as_graph([[0.0, 2.0], [1.0, 3.0]]).row_sums()
    tensor([2., 4.], dtype=torch.float64)
    """

    row_starts: Tensor
    columns: Tensor
    values: Tensor
    n_columns: int

    @property
    def n_rows(self) -> int:
        return len(self.row_starts) - 1

    def row_sums(self) -> Tensor:
        """The weighted degrees, ``(n_rows,)``."""
        ones = self.values.new_ones((self.n_columns, 1))
        return csr_matmul(self.row_starts, self.columns, self.values, ones)[:, 0]

    def scale_rows(self, factors: Tensor) -> "Graph":
        """Multiply row i by ``factors[i]``."""
        repeated = factors.repeat_interleave(self.row_starts.diff(), output_size=len(self.values))
        return self._replace(values=self.values * repeated)

    def select(self, keep: Tensor) -> "Graph":
        """Only the entries at which the mask ``keep`` is true."""
        kept = keep.nonzero()[:, 0]
        row_starts = torch.searchsorted(kept, self.row_starts.long(), out_int32=True)
        columns, values = self.columns.index_select(0, kept), self.values.index_select(0, kept)
        return Graph(row_starts, columns, values, self.n_columns)

    def rows(self, first: int, last: int) -> "Graph":
        """Rows ``first`` up to, but not including, ``last``."""
        row_starts = self.row_starts[first : last + 1]
        entries = slice(int(row_starts[0]), int(row_starts[-1]))
        return Graph(
            row_starts - entries.start, self.columns[entries], self.values[entries], self.n_columns
        )

    def to_scipy(self) -> scipy.sparse.csr_array:
        """The same matrix for SciPy."""
        parts = [part.numpy(force=True) for part in (self.values, self.columns, self.row_starts)]
        return scipy.sparse.csr_array(tuple(parts), shape=(self.n_rows, self.n_columns), copy=True)


def as_graphs(weights: Any) -> tuple[Graph, int]:
    """One matrix and zero, or the block-diagonal graph of a batch of matrices and their number."""
    listed = isinstance(weights, list | tuple) and not isinstance(weights, Graph) and len(weights)
    if not (
        _is_matrix(weights[0]) if listed else getattr(weights, "ndim", 2) == 3 and len(weights)
    ):
        return as_graph(weights), 0
    graphs = [as_graph(matrix) for matrix in weights]
    if len(shapes := {(graph.n_rows, graph.n_columns) for graph in graphs}) > 1:
        raise ValueError(
            f"The graphs of a batch must have one shape; got {sorted(shapes)}. Pad the smaller "
            "ones with nodes that have no edges."
        )
    degrees = torch.cat([graphs[0].row_starts[:1], *(graph.row_starts.diff() for graph in graphs)])
    columns = torch.cat([graph.columns + i * graph.n_columns for i, graph in enumerate(graphs)])
    values, n_columns = torch.cat([graph.values for graph in graphs]), graphs[0].n_columns
    return Graph(degrees.cumsum(0).int(), columns, values, len(graphs) * n_columns), len(graphs)


def _is_matrix(value: Any) -> bool:
    return (
        isinstance(value, Graph) or (value.ndim if hasattr(value, "ndim") else np.ndim(value)) == 2
    )


def as_graph(weights: Any) -> Graph:
    """Turn a dense or sparse matrix, from torch, NumPy or SciPy, into a ``Graph``.

    Parameters
    ----------
    weights : matrix of shape (n_rows, n_columns)

    Returns
    -------
    Graph
        The nonzero entries of a dense matrix, or the stored ones of a sparse matrix.

    Examples
    --------
    >>> from rctorch.oscillators import as_graph
    >>> as_graph([[0, 2], [1, 0]]).columns.tolist()
    [1, 0]
    """
    if isinstance(weights, Graph):
        return weights
    if scipy.sparse.issparse(weights):
        entries = weights.tocoo()
        indices = torch.tensor(np.array(entries.coords))
        weights = torch.sparse_coo_tensor(
            indices, torch.tensor(entries.data), entries.shape, check_invariants=True
        )
    elif not isinstance(weights, Tensor):
        weights = torch.from_numpy(np.array(weights, order="C"))
    if weights.ndim != 2 or 0 in weights.shape:
        raise ValueError(f"weights must be a non-empty matrix; got shape {tuple(weights.shape)}.")
    entries = weights.to_sparse_coo().coalesce()
    rows, columns = entries.indices()
    values = entries.values()
    if not values.is_floating_point():
        values = values.to(torch.get_default_dtype())
    if not values.isfinite().all():
        raise ValueError("weights hold NaN or infinity. Use 0 where there is no edge.")
    boundaries = torch.arange(weights.shape[0] + 1, device=rows.device)
    row_starts = torch.searchsorted(rows, boundaries, out_int32=True)
    return Graph(row_starts, columns.int(), values, weights.shape[1])
