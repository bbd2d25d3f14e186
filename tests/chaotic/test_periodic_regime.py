"""The paper's Fig. 2: a directed ring of chaotic oscillators settles on a periodic orbit."""

import numpy as np
import pytest
import torch

from rctorch import OscillatorNetwork
from rctorch.oscillators import largest_lyapunov_exponent

FORWARD = np.roll(np.eye(16), 1, axis=1)
X_TO_Y = [[0, 0, 0], [1, 0, 0], [0, 0, 0]]


def ring(forward, back):
    weights = forward * FORWARD + back * FORWARD.T
    steps = {"method": "euler", "dt": 0.001, "substeps": 1}
    return OscillatorNetwork(weights, "lorenz60", coupling=1, coupling_matrix=X_TO_Y, **steps)


def start(seed):
    return torch.from_numpy(np.random.default_rng(seed).random((16, 3)))


def nearest_return(states):
    """How near the orbit comes back to its first state, in units of its own size."""
    distances = (states - states[0]).flatten(1).norm(dim=1)
    return float(distances[200:].min() / distances.max())


def test_the_directed_ring_is_the_term_in_the_authors_scripts():
    x, y, z = start(0).numpy().T
    ahead, behind = np.roll(x, -1), np.roll(x, 1)
    dy = 60 * x - y - x * z + 10 * (ahead + behind - 2 * x) + 7 * (ahead - behind)
    np.testing.assert_allclose(ring(17, 3)(start(0), 1)[1, :, 1], y + 0.001 * dy)


@pytest.mark.parametrize("seed", range(3))
def test_the_directed_ring_is_periodic_where_the_undirected_one_is_not(seed):
    directed, undirected = (ring(*weights)(start(seed), 60_000) for weights in [(17, 3), (10, 10)])
    assert directed[-2000:, :, 0].std(0).min() > 1
    assert nearest_return(directed[-3000:]) < 0.02 < 0.2 < nearest_return(undirected[-3000:])
    assert abs(largest_lyapunov_exponent(ring(17, 3), directed[-1], 100)) < 0.05
