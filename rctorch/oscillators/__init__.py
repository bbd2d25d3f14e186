"""Chaotic oscillators coupled through a graph Laplacian."""

from rctorch.oscillators._fields import OSCILLATORS, Oscillator, get_oscillator, lorenz
from rctorch.oscillators._graph import Graph, as_graph
from rctorch.oscillators._network import OscillatorNetwork
from rctorch.oscillators._synchrony import largest_lyapunov_exponent, synchronization_index

__all__ = [
    "OSCILLATORS",
    "Graph",
    "Oscillator",
    "OscillatorNetwork",
    "as_graph",
    "get_oscillator",
    "largest_lyapunov_exponent",
    "synchronization_index",
]
