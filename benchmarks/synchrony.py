"""From chaos to synchrony, as in the paper's Fig. 2: ``python -m benchmarks.synchrony``.

Lorenz (10, 60, 8/3) under forward Euler with h = 0.001, from random starts in [0, 1). The authors'
scripts add 7 (x_(i+1) - x_(i-1)) to the 16-gon's coupling of 10, which makes it a directed ring
with weights 17 forward and 3 back.
"""

import numpy as np
import torch
from scipy.spatial.distance import cdist

from benchmarks._report import print_header, print_row
from rctorch import OscillatorNetwork
from rctorch.embedding import cutoff_kernel
from rctorch.oscillators import largest_lyapunov_exponent, synchronization_index

N_SEEDS = 10
X_TO_Y = [[0, 0, 0], [1, 0, 0], [0, 0, 0]]


def cloud(n_folded):
    """120 points: a ball of radius 0.6, and a straight tail with a spacing of 0.15."""
    rng = np.random.default_rng(0)
    ball = rng.normal(size=(n_folded, 3))
    ball *= 0.6 * rng.random((n_folded, 1)) ** (1 / 3) / np.linalg.norm(ball, axis=1, keepdims=True)
    return np.vstack([ball, np.outer(0.7 + 0.15 * np.arange(120 - n_folded), [1, 0, 0])])


def within(points, radius):
    return cutoff_kernel(cdist(points, points), radius).fill_diagonal_(0)


def cases():
    angles = 2 * np.pi * np.arange(16) / 16
    polygon = 100 * np.c_[np.cos(angles), np.sin(angles)]
    for radius in (0, 40, 166):
        yield "16-gon", radius, within(polygon, radius), 10, None
    yield "16-gon, x coupled into y", 40, within(polygon, 40), 10, X_TO_Y
    forward = np.roll(np.eye(16), 1, axis=1)
    yield "16-gon, x coupled into y, directed", 40, 1.7 * forward + 0.3 * forward.T, 10, X_TO_Y
    yield "Folded", 1, within(cloud(120), 1), 1.1, None
    yield "80 folded, 40 not", 0.3, within(cloud(80), 0.3), 1.0, None
    yield "80 folded, 40 not", 1, within(cloud(80), 1), 1.0, None
    yield "Unfolded", 0.2, within(cloud(0), 0.2), 0.1, None


def measure(network, seed):
    generator = torch.Generator().manual_seed(seed)
    start = torch.rand(network.n_nodes, 3, dtype=torch.float64, generator=generator)
    states = network(start, 10_000)[5000:]
    exponent = largest_lyapunov_exponent(network, states[-1], 100)
    index = synchronization_index(states) if states[-500:].std(0).max() > 1e-3 else np.nan
    return float(index), exponent, float(synchronization_index(states[:, :80]))


def span(values):
    values = values[np.isfinite(values)]
    return f"{values.min():.2f} to {values.max():.2f}" if len(values) else "at rest"


def main():
    print_header(
        "Points",
        "Radius",
        "ε",
        "Index",
        "First 80 points",
        "Exponent",
        "Chaotic / periodic / at rest",
    )
    for name, radius, weights, coupling, mixing in cases():
        options = {"coupling_matrix": mixing, "method": "euler", "dt": 0.02, "substeps": 20}
        network = OscillatorNetwork(weights, "lorenz60", coupling=coupling, **options)
        index, exponent, part = np.transpose([measure(network, seed) for seed in range(N_SEEDS)])
        regimes = np.histogram(exponent, [-np.inf, -0.05, 0.05, np.inf])[0][::-1]
        cells = span(index), span(part) if len(weights) > 80 else "", span(exponent)
        print_row(name, radius, coupling, *cells, " / ".join(map(str, regimes)))


if __name__ == "__main__":
    main()
