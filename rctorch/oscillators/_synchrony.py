"""Measures that tell synchrony from disorder, and chaos from periodic motion."""

import math
from typing import Any

import torch
from torch import Tensor

from rctorch._checks import check_number
from rctorch.oscillators._network import OscillatorNetwork


def synchronization_index(states: Any) -> Tensor:
    """Golomb and Rinzel's χ² = Var_t(mean_i x_i) / mean_i Var_t(x_i), of the first variable x.

    ``states`` is ``(time, ..., n_nodes, n_variables)``; drop the transient first. The index is 1
    when all nodes move as one, near 1 / n_nodes when they are independent, and NaN at rest.
    """
    x = torch.as_tensor(states)[..., 0]
    if x.ndim < 2 or len(x) < 2:
        raise ValueError("states must be (time, ..., n_nodes, n_variables), with 2 or more times.")
    return x.mean(-1).var(0) / x.var(0).mean(-1)


@torch.no_grad()
def largest_lyapunov_exponent(
    network: OscillatorNetwork, start: Tensor, duration: float = 200.0
) -> float:
    """The mean rate at which two nearby states of the network part, per unit of time.

    It is positive for chaos, zero for periodic motion and negative at rest. ``start``,
    ``(n_nodes, n_variables)``, should lie on the attractor. This is Benettin's method, in float64.
    """
    check_number("duration", duration, 0, above=True)
    n_steps = max(1, round(network.oscillator.n_steps * network.oscillator.dt / network.dt))
    n_rounds = math.ceil(duration / (n_steps * network.dt))
    state, size, growth = start.double(), 1e-7, 0.0
    gap = torch.randn(start.shape, generator=torch.Generator().manual_seed(0)).to(state)
    for _ in range(n_rounds):
        state, other = network(torch.stack([state, state + size * gap / gap.norm()]), n_steps)[-1]
        gap = other - state
        growth += math.log(gap.norm() / size)
    return growth / (n_rounds * n_steps * network.dt)
