"""Ridge regression: from second moments for speed, or from a QR factor for every digit.

Moments square the condition number, and are blind to a ridge below about 1e-15.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import pinvh, solve_triangular
from torch import Tensor

from rctorch._backend import can_fuse, serial_blas, streamed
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
    """``ZᵀZ`` in float64, where ``Z`` is a column of ones beside the ``(T, k)`` ``parts``."""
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

    def product(start: int) -> NDArray[np.float64]:
        block = np.hstack([array[start : start + size] for array in arrays])
        return block.T @ block  # NumPy sees the symmetry, and does half the work

    starts = range(0, max(1, n_rows), size)
    with serial_blas():
        terms = streamed(product, starts, min(len(starts), _PRODUCTS_AT_ONCE))
        return torch.from_numpy(reduce(operator.iadd, terms))


def solve_ridge(
    moments: NDArray[np.float64], penalties: NDArray[np.float64], intercept: bool = True
) -> NDArray[np.float64]:
    """Eq. 6 from the moments of ``[1, features, targets]``, with a penalty per feature and row.

    Returns ``(1 + n_features, n_outputs)``, the intercept first. An infinite penalty drops its
    feature, at no cost in time.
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
    """The square ``R`` with ``RᵀR = ZᵀZ``, where ``Z`` stacks the rows of the blocks."""
    factor = torch.linalg.qr(torch.cat(blocks), mode="r").R
    return torch.nn.functional.pad(factor, (0, 0, 0, factor.shape[1] - len(factor)))


def ridge_path(factor: Tensor, n_targets: int, penalties: Tensor) -> Tensor:
    """Coefficients ``(len(penalties), n_features, n_targets)`` from ``R`` of ``[X, Y]``."""
    n = len(factor) - n_targets
    # CUDA's default driver loses the small singular values.
    driver = "gesvd" if factor.is_cuda else None
    left, singular, right = torch.linalg.svd(factor[:n, :n], driver=driver)
    gains = singular / (singular.square() + penalties[:, None])
    return right.T @ (gains[..., None] * (left.T @ factor[:n, n:]))
