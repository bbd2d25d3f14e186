"""The linear readout, fitted by ridge regression from streamed moments."""

from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rctorch._backend import Floats, Stateful, check_tensors, exact_matmul, serial_blas, widened
from rctorch._checks import check_number
from rctorch.reservoir._ridge import second_moments, solve_ridge


class RidgeReadout(Stateful):
    r"""A linear map :math:`y = W x + b`, fitted by ridge regression.

    .. math:: \min_{W, b} \; \frac{1}{T} \sum_t \|y_t - W x_t - b\|^2 + \lambda \|W\|^2

    Call ``accumulate`` on any number of blocks of rows, then ``solve``. The sums that this needs
    are kept in float64 whatever the module's dtype. They take ``n_features²`` numbers whatever the
    number of rows, and are part of the ``state_dict`` until ``reset``.

    Parameters
    ----------
    n_features, n_outputs : int
    dtype, device : optional

    Attributes
    ----------
    weight : tensor of shape (n_outputs, n_features)
    bias : tensor of shape (n_outputs,)

    References
    ----------
    Lin, Lu, Di and Tang (2024), Learning noise-induced transitions by multi-scaling reservoir
    computing, doi:10.1038/s41467-024-50905-w, Eq. 5 and 6. Their loss is a sum, so their β is λ T.

    Examples
    --------
    >>> import torch
    >>> from rctorch import RidgeReadout
    >>> x = torch.linspace(0, 1, 50)[:, None]
    >>> readout = RidgeReadout(1, 1).accumulate(x, 3 * x - 1).solve(ridge=1e-9)
    >>> round(readout(torch.tensor([2.0])).item(), 3)
    5.0
    """

    resizable = optional = ("moment_bits",)
    weight: Tensor
    bias: Tensor
    moment_bits: Tensor | None  # integers, so that .float() does not round them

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
        self.register_buffer("moment_bits", None)

    @property
    def moments(self) -> Tensor | None:
        """The ``second_moments`` of the features and targets so far, or None."""
        return None if self.moment_bits is None else self.moment_bits.view(torch.float64)

    @moments.setter
    def moments(self, moments: Tensor | None) -> None:
        self.moment_bits = None if moments is None else moments.contiguous().view(torch.int64)

    @classmethod
    def from_moments(
        cls,
        moments: ArrayLike | Tensor,
        n_outputs: int,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> Self:
        """A readout that is ready to ``solve``, given ``second_moments([features, targets])``."""
        sums = torch.as_tensor(moments, dtype=torch.float64)
        readout = cls(len(sums) - 1 - n_outputs, n_outputs, dtype=dtype, device=device)
        readout.moments = sums.to(readout.bias.device)
        return readout

    def extra_repr(self) -> str:
        return f"n_features={self.weight.shape[1]}, n_outputs={self.weight.shape[0]}"

    def forward(self, features: Tensor) -> Tensor:
        """``(..., n_features)`` to ``(..., n_outputs)``."""
        features = widened(features)
        if features.dtype != widened(self.weight).dtype:
            raise ValueError(
                f"features are {features.dtype}, but the readout is {self.weight.dtype}. "
                "Convert one of them with .to()."
            )
        # Ridge weights are large and cancel, so a product in lower precision would lose the fit.
        outputs = exact_matmul(features, widened(self.weight).T) + self.bias
        return outputs.to(self.weight.dtype)

    def _check_state(self) -> None:
        if self.weight.ndim != 2:
            raise ValueError(f"weight must be a matrix; got shape {tuple(self.weight.shape)}.")
        check_tensors(self.weight, bias=(self.bias, (1, len(self.weight))))
        size = 1 + sum(self.weight.shape)
        if self.moment_bits is not None:
            check_tensors(self.moment_bits, torch.int64, moments=(self.moment_bits, size, size))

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
        """Set the weights from the rows accumulated so far.

        Parameters
        ----------
        ridge : float or array of shape (n_features,)
            The penalty λ. An infinite one leaves its feature out.
        intercept : bool
            Whether to fit ``b``, which is not penalised.

        Returns
        -------
        RidgeReadout
            The module itself.
        """
        if self.moments is None:
            raise ValueError("There is nothing to solve: call accumulate(features, targets) first.")
        penalties = np.broadcast_to(np.asarray(ridge, dtype=np.float64), self.weight.shape[1])
        check_number("ridge", np.minimum(penalties.min(), 1).item(), 0)
        moments = self.moments.numpy(force=True)
        if not np.isfinite(moments).all():
            raise ValueError("The rows held NaN or infinity. Drop those, reset() and start again.")
        with serial_blas():
            return self.assign(solve_ridge(moments, penalties, intercept))

    @torch.no_grad()
    def assign(self, coefficients: Floats | Tensor) -> "RidgeReadout":
        """Set ``b`` and ``W`` from one array ``(1 + n_features, n_outputs)``."""
        self.bias.copy_(torch.as_tensor(coefficients[0]))
        self.weight.copy_(torch.as_tensor(coefficients[1:].T))
        return self

    def reset(self) -> None:
        """Forget the accumulated rows, keeping the weights."""
        self.moments = None
