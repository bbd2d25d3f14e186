"""Sparse-times-dense products from plain tensors."""

from torch import Tensor
from torch.nn.functional import embedding_bag


def csr_matmul(row_starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """Multiply an ``(n, m)`` matrix, given as its three CSR arrays, by ``dense``, ``(m, k)``.

    Unlike torch's sparse tensors, the three arrays are ordinary buffers: they copy, pickle and
    move between devices, and the product has gradients for ``values`` and ``dense``.
    """
    return embedding_bag(
        columns, dense, row_starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )
