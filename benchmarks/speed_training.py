"""Forward plus backward on the CPU, beside nn.RNN, resdag and torchdiffeq.

Gradients reach the inputs and the starts, and in the rows marked "learned" our weights too.
Every form of a peer is timed, the fastest counts, and all get the same number of repeats.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import scipy.sparse
import torch
from torch import nn

from benchmarks._report import print_header, print_row, seconds
from rctorch import OscillatorNetwork, Reservoir
from rctorch.oscillators import lorenz

N_SERIES, N_STEPS, N_INPUTS = 24, 250, 3
N_TIMES, DT, DEGREE = 50, 0.02, 10


def training_step(forward, *leaves):
    """A fixed gradient stands in for a loss, which would cost every contestant the same."""
    direction = torch.randn_like(forward())
    return lambda: torch.autograd.grad(forward(), leaves, direction)


def race(calls, repeats):
    """The best milliseconds of each call, over two rounds so that none is always the first."""
    rounds = [[min(seconds(call) for _ in range(repeats)) for call in calls] for _ in range(2)]
    return [1e3 * min(times) for times in zip(*rounds, strict=True)]


def resdag_forms(n_units, inputs):
    from resdag import ESNLayer

    graph = {"topology": ("erdos_renyi", {"p": 3 / n_units}), "spectral_radius": 0.2}

    def forward(layer):
        layer.reset_state()
        return layer(inputs)

    for sparse in (False, True):
        layer = ESNLayer(n_units, N_INPUTS, leak_rate=0.5, sparse=sparse, seed=0, **graph)
        yield training_step(partial(forward, layer), inputs)


def reservoirs(repeats):
    peers = "nn.RNN, ms", "resdag, ms", "Times nn.RNN", "Times resdag"
    print_header("Units", "Weights", "Reservoir, ms", *peers)
    for n_units in (128, 600):
        inputs = torch.randn(N_SERIES, N_STEPS, N_INPUTS, requires_grad=True)
        state = torch.zeros(N_SERIES, n_units, requires_grad=True)
        rnn = nn.RNN(N_INPUTS, n_units, batch_first=True).requires_grad_(False)
        calls = [training_step(lambda r=rnn, u=inputs, s=state: r(u, s[None])[0], inputs, state)]
        for learned in (False, True):
            ours = Reservoir(N_INPUTS, n_units, trainable=learned, random_state=0)
            leaves = (inputs, state, *ours.parameters())
            calls.append(training_step(partial(ours, inputs, state), *leaves))
        of_rnn, *times = race([*calls, *resdag_forms(n_units, inputs)], repeats)
        of_resdag = min(times[2:])
        for label, own in zip(("frozen", "learned"), times, strict=False):
            print_row(n_units, label, own, of_rnn, of_resdag, of_rnn / own, of_resdag / own)


def torchdiffeq_forms(matrix, start, coupling, learned):
    """With a dense matrix and, unless all its entries are learned, with a sparse one."""
    from torchdiffeq import odeint

    def forward(weights):
        degree = (weights @ matrix.new_ones(len(matrix), 1))[..., None]

        def slope(_, u):  # (nodes, variables, replicas)
            pull = (weights @ u.flatten(1)).view_as(u)
            own = torch.stack(lorenz(*u.unbind(1), 10, 28, 8 / 3), dim=1)
            return own + coupling * (pull - degree * u)

        times = DT * torch.arange(N_TIMES + 1.0, device=start.device)
        return odeint(slope, start.permute(1, 2, 0).contiguous(), times, method="rk4")

    if learned:
        yield training_step(partial(forward, matrix), start, coupling, matrix)
    else:
        for weights in (matrix, matrix.to_sparse_csr()):
            yield training_step(partial(forward, weights), start, coupling)


def networks(repeats):
    names = "OscillatorNetwork, ms", "torchdiffeq, ms", "Times faster"
    print_header("Nodes", "Replicas", "Learned", *names)
    for n_nodes, n_replicas in [(40, 48), (1200, 4)]:
        shape, density = (n_nodes, n_nodes), DEGREE / n_nodes
        sparse = scipy.sparse.random_array(shape, density=density, dtype=np.float32, rng=0)
        matrix = torch.tensor(sparse.toarray() / DEGREE)
        start = (torch.rand(n_replicas, n_nodes, 3) + torch.tensor([-5, -7, 20])).requires_grad_()
        coupling = nn.Parameter(torch.tensor(2.0))
        for label, weights, trainable in [
            ("coupling", matrix, ()),
            ("and edges, constants", matrix, ("weights", "constants")),
            ("every entry, most of them zero", nn.Parameter(matrix), ()),
            ("every entry, none zero", nn.Parameter(matrix + 1 / n_nodes), ()),
        ]:
            ours = OscillatorNetwork(weights, coupling=coupling, dt=DT, trainable=trainable)
            calls = [training_step(partial(ours, start, N_TIMES), start, *ours.parameters())]
            calls += torchdiffeq_forms(weights, start, coupling, weights.requires_grad)
            own, *theirs = race(calls, repeats)
            print_row(f"{n_nodes:,}", n_replicas, label, own, min(theirs), min(theirs) / own)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["reservoirs", "networks"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    torch.manual_seed(0)
    for part in options.parts:
        {"reservoirs": reservoirs, "networks": networks}[part](options.repeats)
