"""Sparse-times-dense products from plain tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from rctorch._backend._modes import recording, transforming


def csr_matmul(row_starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """Multiply an ``(n, m)`` matrix, given as its three CSR arrays, by ``dense``, ``(m, k)``.

    Unlike torch's sparse tensors, the three arrays are ordinary buffers: they copy, pickle and
    move between devices, and the product has derivatives of every kind and order.
    """
    if recording() or transforming():
        rows = rows_of_entries(row_starts, columns)
        return _scatter(rows, columns, values, dense, row_starts.shape[0] - 1)
    if torch.is_grad_enabled() and (values.requires_grad or dense.requires_grad):
        return _Product.apply(row_starts, columns, values, dense)
    return _bag(row_starts, columns, values, dense)


def rows_of_entries(row_starts: Tensor, columns: Tensor) -> Tensor:
    """The row in which each entry lies."""
    entries = torch.arange(columns.shape[0], dtype=row_starts.dtype, device=row_starts.device)
    return torch.searchsorted(row_starts, entries, right=True) - 1


def transposed_csr(matrix: Sequence[Tensor], n_columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """The three CSR arrays of the transpose, from those of ``matrix``."""
    row_starts, columns, values = matrix
    ascending, order = columns.sort(stable=True)
    bounds = torch.arange(n_columns + 1, dtype=columns.dtype, device=columns.device)
    rows = rows_of_entries(row_starts, columns)[order]
    return torch.searchsorted(ascending, bounds).to(columns), rows.to(columns), values[order]


def _bag(row_starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    return embedding_bag(
        columns, dense, row_starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )


def _scatter(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor, n_rows: int) -> Tensor:
    terms = values[:, None] * dense.index_select(0, columns)
    return terms.new_zeros((n_rows, dense.shape[1])).index_add(0, rows, terms)


class _Product(torch.autograd.Function):
    """``embedding_bag`` has no second derivative, and ``_scatter`` keeps a row for every entry."""

    @staticmethod
    def forward(ctx: Any, *arguments: Tensor) -> Tensor:
        ctx.save_for_backward(*arguments)
        return _bag(*arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        row_starts, columns, values, dense = ctx.saved_tensors
        rows, of_values, of_dense = rows_of_entries(row_starts, columns), None, None
        if ctx.needs_input_grad[2]:
            of_values = (grad.index_select(0, rows) * dense.index_select(0, columns)).sum(1)
        if ctx.needs_input_grad[3]:
            of_dense = _scatter(columns, rows, values, grad, len(dense))
        return None, None, of_values, of_dense
