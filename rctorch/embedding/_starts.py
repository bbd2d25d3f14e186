"""Where the oscillators begin. Each start depends on a row's content, never on its position."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch.oscillators import Oscillator, OscillatorNetwork

_SAMPLE_OFFSET, _LARGEST_OFFSET = 0.5, 3.0
_EXPERIMENTS_AT_ONCE = 40


def channel_mixing(n_coordinates: int, n_channels: int, seed: int) -> Tensor:
    """``(n_coordinates, n_channels)``: turns rows of length 1 into one offset of size 1 a channel.

    Where there are enough channels, each coordinate gets its own, which suits trees. The others
    get random rotations of the coordinates.
    """
    n_turns = n_channels // n_coordinates + 1
    draws = np.random.default_rng(seed).normal(size=(n_turns, n_coordinates, n_coordinates))
    own = [np.eye(n_coordinates)] if n_channels >= n_coordinates else []
    directions = np.hstack([*own, *np.linalg.qr(draws).Q])[:, :n_channels]
    return math.sqrt(n_coordinates) * torch.from_numpy(directions)


def looseness(degrees: Tensor) -> Tensor:
    """-1 / max(1, degree): minus the flexibility that a weighted contact number implies."""
    return -1 / degrees.clamp(min=1)


def offset_start(oscillator: Oscillator, offsets: Tensor) -> Tensor:
    """The oscillator's start plus bounded ``offsets``, ``(..., variables or 1)``."""
    bounded = _bounded(offsets)
    if oscillator.spread is not None:
        bounded = bounded * offsets.new_tensor(oscillator.spread)
    return offsets.new_tensor(oscillator.start) + bounded


def sample_start(oscillator: Oscillator, channels: Tensor) -> Tensor:
    """Starts whose first variable alone is moved, by ``channels`` of size about 1."""
    starts = channels.new_tensor(oscillator.start).repeat(*channels.shape, 1)
    spread = 1 if oscillator.spread is None else oscillator.spread[0]
    starts[..., 0] += spread * _bounded(_SAMPLE_OFFSET * channels)
    return starts


def _bounded(offsets: Tensor) -> Tensor:
    return _LARGEST_OFFSET * torch.tanh(offsets / _LARGEST_OFFSET)


def perturbative_trajectories(
    network: OscillatorNetwork, n_steps: int, progress: Callable[[int], Any] = lambda n_nodes: None
) -> Tensor:
    """Each node's path when it starts at one and all others at zero: the paper's perturbation.

    The network is integrated once per node.

    Parameters
    ----------
    network : OscillatorNetwork
    n_steps : int
    progress : callable
        Is told how many nodes each batch of runs has finished.

    Returns
    -------
    Tensor of shape (n_steps + 1, n_nodes, n_variables)

    Examples
    --------
    >>> perturbative_trajectories(OscillatorNetwork(1 - torch.eye(4)), 10).shape
    torch.Size([11, 4, 3])
    """
    weights, n_nodes = network.weights, network.n_nodes
    nodes = torch.arange(n_nodes, device=weights.device)
    paths = []
    for chosen in nodes.split(_EXPERIMENTS_AT_ONCE):
        start = (chosen[:, None] == nodes).to(weights.dtype)
        states = network(start[..., None].expand(-1, -1, network.n_variables), n_steps)
        paths.append(states[:, nodes[: len(chosen)], chosen])
        progress(len(chosen))
    return torch.cat(paths, dim=1)
