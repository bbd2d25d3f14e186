"""Ridge regression by QR, for readouts that need every digit.

The forecast lengthens with each digit of the one-step prediction, and the best ridge is often
near 1e-23. A Gram matrix squares the condition number, and is blind below 1e-15.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from rctorch.reservoir import Reservoir


class Style(NamedTuple):
    """The settings of a second reservoir that depend on the data."""

    leak_rate: tuple[float, float]
    input_scaling: float


def draw_reservoir(n_inputs: int, n_units: int, style: Style, seed: int, like: Tensor) -> Reservoir:
    """A weakly driven, weakly coupled reservoir, whose units act like a Volterra series."""
    return Reservoir(
        n_inputs,
        n_units,
        leak_rate=style.leak_rate,
        input_scaling=style.input_scaling,
        bias_scaling=0.9,
        spectral_radius=0.3,
        random_state=seed,
        dtype=like.dtype,
        device=like.device,
    )


def drive(reservoir: Reservoir, signal: Tensor) -> Tensor:
    """The states ``(T, N)`` after each row of ``signal``."""
    restarts = torch.arange(len(signal), device=signal.device) == 0
    return reservoir.drive_long(signal, signal.new_zeros(reservoir.n_units), restarts)


def features_at(rows: Tensor, signal: Tensor, states: Tensor) -> Tensor:
    """``[1, signal, state]`` at ``rows``, from which the rows after them are predicted."""
    return torch.cat([signal.new_ones(len(rows), 1), signal[rows], states[rows]], dim=1)


def triangle(*blocks: Tensor) -> Tensor:
    """The square ``R`` with ``RᵀR = ZᵀZ``, where ``Z`` stacks the rows of the blocks."""
    factor = torch.linalg.qr(torch.cat(blocks), mode="r").R
    return torch.nn.functional.pad(factor, (0, 0, 0, factor.shape[1] - len(factor)))


def ridge_path(factor: Tensor, n_targets: int, penalties: Tensor) -> Tensor:
    """Coefficients ``(len(penalties), n_features, n_targets)`` from ``R`` of ``[X, Y]``."""
    n = len(factor) - n_targets
    left, singular, right = torch.linalg.svd(factor[:n, :n])
    gains = singular / (singular.square() + penalties[:, None])
    return right.T @ (gains[..., None] * (left.T @ factor[:n, n:]))
