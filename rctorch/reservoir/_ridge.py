"""Ridge regression: from second moments for speed, or from a QR factor for every digit.

Moments square the condition number, and are blind to a ridge below about 1e-15.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from scipy.linalg import pinvh, solve_triangular
from torch import Tensor

from rctorch._backend import Floats, can_fuse, serial_blas, streamed
from rctorch._checks import check_memory

_VALUES_PER_PRODUCT, _FEWEST_ROWS = 5 * 2**20, 1024
_PRODUCTS_AT_ONCE = 8


def check_moments_fit(
    n_features: int, n_copies: int = 1, device: torch.device | None = None
) -> None:
    """Refuse a regression whose moments, held ``n_copies`` times, would not fit in memory."""
    n_bytes = 8 * n_features**2 * (n_copies + _PRODUCTS_AT_ONCE + 2)
    check_memory(n_bytes, f"A regression on {n_features:,} features", "Use fewer units.", device)


@torch.no_grad()
def second_moments(parts: Sequence[Tensor]) -> Tensor:
    """``ZᵀZ`` in float64, where ``Z`` is a column of ones beside the ``parts``.

    Parameters
    ----------
    parts : sequence of tensors of shape (T, k)
        Usually the features and then the targets.

    Returns
    -------
    tensor of shape (1 + Σ k, 1 + Σ k)
        The moments of separate blocks of rows add up.

    Examples
    --------
    >>> import torch
    >>> from rctorch.reservoir import second_moments
    >>> second_moments([torch.tensor([[1.0], [2.0]])]).tolist()
    [[2.0, 3.0], [3.0, 5.0]]
    """
    n_rows, n_columns = len(parts[0]), 1 + sum(part.shape[1] for part in parts)
    device = parts[0].device
    check_moments_fit(n_columns, device=device)
    size = max(_FEWEST_ROWS, _VALUES_PER_PRODUCT // n_columns)
    if not can_fuse(*parts):
        total = torch.zeros((n_columns, n_columns), dtype=torch.float64, device=device)
        for blocks in zip(*(part.split(size) for part in parts), strict=True):
            rows = torch.cat([total.new_ones((len(blocks[0]), 1)), *blocks], dim=1)
            total.addmm_(rows.T, rows)
        return total
    arrays = [np.broadcast_to(1.0, (n_rows, 1)), *(part.numpy(force=True) for part in parts)]

    def product(start: int) -> Floats:
        block = np.hstack([array[start : start + size] for array in arrays])
        return block.T @ block  # NumPy sees the symmetry, and does half the work

    starts = range(0, max(1, n_rows), size)
    with serial_blas():
        terms = streamed(product, starts, min(len(starts), _PRODUCTS_AT_ONCE))
        return torch.from_numpy(reduce(operator.iadd, terms))


def solve_ridge(moments: Floats, penalties: Floats, intercept: bool = True) -> Floats:
    """Minimise ``mean ‖y - W x - b‖² + Σ_j λ_j ‖W_j‖²``, given the moments of ``[1, x, y]``.

    Parameters
    ----------
    moments : array
        From ``second_moments([features, targets])``.
    penalties : array of shape (n_features,)
        λ. An infinite one leaves its feature out, which also saves its share of the time.
    intercept : bool

    Returns
    -------
    array of shape (1 + n_features, n_outputs)
        ``b``, then the rows of ``Wᵀ``.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> from rctorch.reservoir import second_moments, solve_ridge
    >>> x = torch.arange(5.0)[:, None]
    >>> solve_ridge(second_moments([x, 3 * x - 1]).numpy(), np.zeros(1)).round(6).ravel()
    array([-1.,  3.])
    """
    stop, penalties = 1 + len(penalties), np.append(0.0 if intercept else np.inf, penalties)
    kept = np.flatnonzero(np.isfinite(penalties))
    used: Any = slice(stop) if len(kept) == stop else kept
    gram, cross = moments[used][:, used].copy(), moments[used, stop:]
    gram.flat[:: len(gram) + 1] += moments[0, 0] * penalties[used]
    coefficients = np.zeros((stop, cross.shape[1]))
    try:
        factor = np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:  # no ridge, and dependent columns: take the least-norm solution
        coefficients[used] = pinvh(gram) @ cross
    else:
        half = solve_triangular(factor, cross, lower=True, check_finite=False)
        coefficients[used] = solve_triangular(factor.T, half, check_finite=False)
    return coefficients


def triangle(*blocks: Tensor) -> Tensor:
    """The upper triangular ``R`` with ``RᵀR = ZᵀZ``, where ``Z`` stacks the rows of the blocks.

    Parameters
    ----------
    *blocks : tensors of shape (T, k)
        Rows, or the triangles of other rows.

    Returns
    -------
    tensor of shape (k, k)

    Examples
    --------
    >>> import torch
    >>> from rctorch.reservoir import triangle
    >>> triangle(torch.tensor([[3.0]]), torch.tensor([[4.0]])).abs()
    tensor([[5.]])
    """
    factor = torch.linalg.qr(torch.cat(blocks), mode="r").R
    return torch.nn.functional.pad(factor, (0, 0, 0, factor.shape[1] - len(factor)))


def ridge_path(factor: Tensor, n_targets: int, penalties: Tensor) -> Tensor:
    """Minimise ``Σ ‖y - W x‖² + β ‖W‖²`` for several β, without squaring the condition number.

    Parameters
    ----------
    factor : tensor
        The ``triangle`` of the features beside the targets.
    n_targets : int
    penalties : tensor of shape (p,)
        β. Unlike the λ of ``solve_ridge``, it weighs against the sum over the rows.

    Returns
    -------
    tensor of shape (p, n_features, n_targets)

    Examples
    --------
    >>> import torch
    >>> from rctorch.reservoir import ridge_path, triangle
    >>> ridge_path(triangle(torch.tensor([[1.0, 2.0]])), 1, torch.tensor([0.0, 1.0])).flatten()
    tensor([2., 1.])
    """
    n = len(factor) - n_targets
    if factor.is_cuda:  # CUDA's default driver loses the small singular values
        left, singular, right = torch.linalg.svd(factor[:n, :n], driver="gesvd")
    else:  # on Intel processors, torch's own SVD rounds differently from call to call
        with serial_blas():
            left, singular, right = map(factor.new_tensor, np.linalg.svd(factor[:n, :n].numpy()))
    gains = singular / (singular.square() + penalties[:, None])
    return right.T @ (gains[..., None] * (left.T @ factor[:n, n:]))


def ridge_left_out(design: Tensor, targets: Tensor, penalties: Floats) -> tuple[Tensor, Tensor]:
    """The weights under the β with the least leave-one-out error, and those left-out predictions.

    The columns of ``design`` must be orthogonal.
    """
    squared, moments, fits = design.square(), design.T @ targets, []
    for penalty in penalties:
        inverse = 1 / (squared.sum(0) + penalty)[:, None]
        leverage, solution = squared @ inverse, inverse * moments
        fits.append((solution, (design @ solution - leverage * targets) / (1 - leverage)))
    return min(fits, key=lambda fit: float((fit[1] - targets).square().sum()))
