"""The linear readout, fitted by ridge regression from streamed moments."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import pinvh, solve_triangular
from torch import Tensor

from rctorch._backend import Stateful, can_fuse, serial_blas, streamed
from rctorch._checks import check_memory, check_number

_VALUES_PER_PRODUCT, _FEWEST_ROWS = 5 * 2**20, 1024
_PRODUCTS_AT_ONCE = 8


class RidgeReadout(Stateful):
    """``y = W x + b``, minimising ``mean ‖y - W x - b‖² + ridge ‖W‖²`` (Eq. 5 and 6).

    Call ``accumulate`` on any number of blocks, then ``solve``. The moments are kept in float64
    whatever the module's dtype, and take ``n_features²`` of memory whatever the number of rows.
    The paper sums the loss over time, so its ``β`` is ``ridge`` times the number of rows.
    """

    weight: Tensor
    bias: Tensor
    moments: Tensor | None = None  # not a buffer: .float() must not round it

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        check_number("n_features", n_features, 1, integer=True)
        check_number("n_outputs", n_outputs, 1, integer=True)
        weight = torch.zeros(n_outputs, n_features, dtype=dtype, device=device)
        self.register_buffer("weight", weight)
        self.register_buffer("bias", weight.new_zeros(n_outputs))

    def extra_repr(self) -> str:
        return f"n_features={self.weight.shape[1]}, n_outputs={self.weight.shape[0]}"

    def forward(self, features: Tensor) -> Tensor:
        """``(..., n_features)`` to ``(..., n_outputs)``."""
        return torch.nn.functional.linear(features, self.weight, self.bias)

    def accumulate(self, features: Tensor, targets: Tensor) -> "RidgeReadout":
        """Add rows ``(..., n_features)`` and their targets ``(..., n_outputs)`` to the moments."""
        n_outputs, n_features = self.weight.shape
        rows = features.shape[:-1]
        if features.shape != (*rows, n_features) or targets.shape != (*rows, n_outputs):
            raise ValueError(
                f"features and targets must have shapes (..., {n_features}) and (..., {n_outputs}) "
                f"with the same rows; got {tuple(features.shape)} and {tuple(targets.shape)}."
            )
        added = second_moments([features.reshape(-1, n_features), targets.reshape(-1, n_outputs)])
        self.moments = added if self.moments is None else self.moments.to(added.device) + added
        return self

    def solve(self, ridge: ArrayLike = 1e-8, *, intercept: bool = True) -> "RidgeReadout":
        """Set the weights from the moments. ``ridge`` is one number, or one per feature."""
        if self.moments is None:
            raise ValueError("There is nothing to solve: call accumulate(features, targets) first.")
        penalties = np.broadcast_to(np.asarray(ridge, dtype=np.float64), self.weight.shape[1])
        check_number("ridge", penalties.min().item(), 0)
        moments = self.moments.numpy(force=True)
        if not np.isfinite(moments).all():
            raise ValueError("The rows held NaN or infinity. Drop those, reset() and start again.")
        with serial_blas():
            return self.assign(solve_ridge(moments, penalties, intercept))

    @torch.no_grad()
    def assign(self, coefficients: NDArray[np.float64]) -> "RidgeReadout":
        """Set ``b`` and ``W`` from one array ``(1 + n_features, n_outputs)``."""
        self.bias.copy_(torch.from_numpy(coefficients[0]))
        self.weight.copy_(torch.from_numpy(coefficients[1:].T))
        return self

    def reset(self) -> None:
        """Forget the accumulated rows, keeping the weights."""
        self.moments = None


def check_moments_fit(n_features: int, n_copies: int = 1) -> None:
    """Refuse a regression whose moments, held ``n_copies`` times, would not fit in memory."""
    n_bytes = 8 * n_features**2 * (n_copies + _PRODUCTS_AT_ONCE + 2)
    check_memory(n_bytes, f"A regression on {n_features:,} features", "Use fewer units.")


@torch.no_grad()
def second_moments(parts: Sequence[Tensor]) -> Tensor:
    """``ZᵀZ`` in float64, where ``Z`` is a column of ones beside the ``(T, k)`` ``parts``."""
    n_rows, n_columns = len(parts[0]), 1 + sum(part.shape[1] for part in parts)
    check_moments_fit(n_columns)
    if not can_fuse(*parts):
        ones = parts[0].new_ones((n_rows, 1), dtype=torch.float64)
        rows = torch.cat([ones, *parts], dim=1)
        return rows.T @ rows
    arrays = [np.broadcast_to(1.0, (n_rows, 1)), *(part.numpy(force=True) for part in parts)]
    size = max(_FEWEST_ROWS, _VALUES_PER_PRODUCT // n_columns)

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

    Returns ``(1 + n_features, n_outputs)``, the intercept first.
    """
    first, stop = int(not intercept), 1 + len(penalties)
    gram, cross = moments[first:stop, first:stop].copy(), moments[first:stop, stop:]
    gram.flat[:: len(gram) + 1] += moments[0, 0] * np.append(0.0, penalties)[first:]
    coefficients = np.zeros((stop, cross.shape[1]))
    try:
        factor = np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:  # no ridge, and dependent columns: take the least-norm solution
        coefficients[first:] = pinvh(gram) @ cross
    else:
        half = solve_triangular(factor, cross, lower=True, check_finite=False)
        coefficients[first:] = solve_triangular(factor.T, half, check_finite=False)
    return coefficients
