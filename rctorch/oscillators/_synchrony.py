"""Measures that tell synchrony from disorder, and chaos from periodic motion."""

import math
from typing import Any

import torch
from torch import Tensor

from rctorch._checks import check_number
from rctorch.oscillators._network import OscillatorNetwork


def synchronization_index(states: Any) -> Tensor:
    r"""Golomb and Rinzel's measure of synchrony, of each oscillator's first variable x.

    .. math:: \chi^2 = \frac{\mathrm{Var}_t \langle x_i \rangle_i}
                          {\langle \mathrm{Var}_t \, x_i \rangle_i}

    Parameters
    ----------
    states : tensor of shape (time, ..., n_nodes, n_variables)
        Drop the transient first.

    Returns
    -------
    tensor of shape (...)
        1 when all nodes move as one, near 1 / n_nodes when they are independent, NaN at rest.

    Examples
    --------
    >>> import torch
    >>> from rctorch.oscillators import synchronization_index
    >>> synchronization_index(torch.arange(5.0)[:, None, None].expand(5, 4, 3))
    tensor(1.)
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

    This is Benettin's method, in float64: a second state is kept at a small distance from the
    first, and the logarithm of the growth of that distance is averaged.

    Parameters
    ----------
    network : OscillatorNetwork
    start : tensor of shape (n_nodes, n_variables)
        It should lie on the attractor.
    duration : float
        The time over which to average.

    Returns
    -------
    float
        Positive for chaos, zero for periodic motion and negative at rest.

    Examples
    --------
    >>> import torch
    >>> from rctorch.oscillators import OscillatorNetwork, largest_lyapunov_exponent
    >>> lone = OscillatorNetwork(torch.zeros(1, 1), "lorenz")
    >>> 0.7 < largest_lyapunov_exponent(lone, torch.tensor([[-5.0, -7.0, 20.0]])) < 1.1
    True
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
