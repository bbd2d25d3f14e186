"""The second reservoirs, and the features that their readouts see."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rctorch.reservoir import Reservoir


class Style(NamedTuple):
    """What ``Reservoir`` takes, apart from its size."""

    leak_rate: float | tuple[float, float]
    input_scaling: float
    bias_scaling: float = 0.9
    spectral_radius: float = 0.3
    degree: float = 3.0


def draw_second(n_inputs: int, n_units: int, style: Style, seed: int, like: Tensor) -> Reservoir:
    """A weakly driven, weakly coupled reservoir, whose units act like a Volterra series."""
    place: dict[str, Any] = {"dtype": like.dtype, "device": like.device}
    return Reservoir(n_inputs, n_units, **style._asdict(), random_state=seed, **place)


def states_of(reservoir: Reservoir, signal: Tensor) -> Tensor:
    """The states ``(T, N)`` after each row of ``signal``."""
    restarts = torch.arange(len(signal), device=signal.device) == 0
    return reservoir.drive_long(signal, signal.new_zeros(reservoir.n_units), restarts)


def features_at(rows: Tensor, signal: Tensor, states: Tensor) -> Tensor:
    """``[1, signal, state]`` at ``rows``, from which the rows after them are predicted."""
    return torch.cat([signal.new_ones(len(rows), 1), signal[rows], states[rows]], dim=1)
