"""Where the oscillators begin. Each start depends on a row's content, never on its position."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch.oscillators import Oscillator, OscillatorNetwork

_LARGEST_OFFSET = 3.0
_EXPERIMENTS_AT_ONCE = 40


def random_mixing(n_coordinates: int, n_offsets: int, generator: np.random.Generator) -> np.ndarray:
    """Random rotations side by side, which turn rows of length 1 into offsets of size 1."""
    n_rotations = -(-n_offsets // n_coordinates)
    rotations = np.linalg.qr(generator.normal(size=(n_rotations, n_coordinates, n_coordinates))).Q
    return np.hstack(list(rotations))[:, :n_offsets] * math.sqrt(n_coordinates)


def looseness(degrees: Tensor) -> Tensor:
    """-1 / max(1, degree): minus the flexibility that a weighted contact number implies."""
    return -1 / degrees.clamp(min=1)


def offset_start(oscillator: Oscillator, offsets: Tensor) -> Tensor:
    """The oscillator's start plus bounded ``offsets``, ``(n, replicas, variables or 1)``.

    Returns float32 states, ``(replicas, n, variables)``.
    """
    bounded = _LARGEST_OFFSET * torch.tanh(offsets / _LARGEST_OFFSET)
    if oscillator.spread is not None:
        bounded = bounded * offsets.new_tensor(oscillator.spread)
    return (offsets.new_tensor(oscillator.start) + bounded).float().transpose(0, 1)


def perturbative_trajectories(
    network: OscillatorNetwork, n_steps: int, progress: Callable[[int], Any] = lambda n_nodes: None
) -> Tensor:
    """Each node's path when it starts at one and all others at zero: the paper's perturbation.

    Returns ``(n_steps + 1, n_nodes, n_variables)``. The network is integrated once per node.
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
