"""Test the library on a card, and time it beside two CPU cores and beside peers on the same card.

python -m benchmarks.cuda        --rehearse runs the same code at small sizes on the CPU

It needs the library's own dependencies and pytest. resdag is optional.
"""

import argparse
import math
import subprocess
import sys
import warnings
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import scipy.sparse
import torch

from benchmarks._report import best_time, print_header, print_row, seconds
from benchmarks._reservoir_peers import resdag_sampler
from benchmarks.speed_training import DEGREE, DT, N_TIMES, torchdiffeq_forms, training_step
from benchmarks.speed_transitions import fixed, recording
from rctorch import OscillatorNetwork, Reservoir
from rctorch._backend import CardSchedule
from rctorch.estimators import NoiseTransitionRC, TEPCTransformer

PLACES = ("host", "kernel", "torch")


def finished(call):
    call()
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def timed(call):
    return best_time(partial(finished, call), 2)


def scaled(scale, *sizes):
    return sorted({math.ceil(scale * size) for size in sizes})


def sampling(card, scale):
    x = torch.tensor(recording(10_000), dtype=torch.float32)
    names = ("CPU, µs/step", "card", "CPU / card", "card, copied back", "resdag", "resdag / ours")
    print_header("units", "paths", *names)
    for n_units in (200, 800):
        models = [fixed(n_units, device=device).fit(x.to(device)) for device in ("cpu", card)]
        for n_paths in scaled(scale, 1, 100, 1000, 10_000):
            n_steps = math.ceil(scale * 1000)
            calls = [partial(model.sample, n_steps, n_paths) for model in models]
            cpu, ours, copied = map(timed, [*calls, lambda call=calls[1]: call().cpu()])
            peer, request = math.nan, (models[1].module_.loop, n_paths, n_steps)
            if find_spec("resdag"):
                peer = min(timed(resdag_sampler(*request, dense=dense)) for dense in (False, True))
            unit = 1e6 / n_steps
            times = (unit * cpu, unit * ours, cpu / ours, unit * copied, unit * peer)
            print_row(n_units, n_paths, *times, peer / copied)


def transitions(card, scale):
    print_header("NoiseTransitionRC", "CPU, s", "card, s", "CPU / card")
    x, long = recording(10_000), recording(max(10_000, int(scale * 10**6)))
    models = [NoiseTransitionRC(device=device, random_state=0).fit(x) for device in ("cpu", card)]
    n_steps, n_paths = int(scale * 100_000), int(scale * 10_000)
    calls = {
        "default fit, 10,000 rows": lambda m: NoiseTransitionRC(**m.get_params()).fit(x),
        f"800 units, {len(long):,} rows": lambda m: fixed(800, device=m.device).fit(long),
        "kinetics()": lambda m: m.kinetics(),
        f"one path of {n_steps:,} steps": lambda m: m.sample(n_steps),
        f"transition_probability, {n_paths:,} paths": lambda m: m.transition_probability(
            x, 500, n_paths
        ),
    }
    for name, call in calls.items():
        cpu, ours = (timed(partial(call, model)) for model in models)
        print_row(name, cpu, ours, cpu / ours)


def features(card, scale):
    print_header("TEPCTransformer, rows x 50", "CPU, s", "card, s", "CPU / card")
    for n_rows in (2000, 200_000):
        table = np.random.default_rng(0).standard_normal((max(100, int(scale * n_rows)), 50), "f4")
        times = []
        for device in ("cpu", card):
            fit_transform = TEPCTransformer(device=device, random_state=0).fit_transform
            fit_transform(table[:10_000])  # warms up the same kernels
            times.append(seconds(finished, partial(fit_transform, table)))
        print_row(f"{len(table):,}", *times, times[0] / times[1])


def network_step(n_nodes, n_replicas, device):
    """A training step of ours, and the same in each of torchdiffeq's forms."""
    shape, density = (n_nodes, n_nodes), min(1, DEGREE / n_nodes)
    edges = scipy.sparse.random_array(shape, density=density, dtype=np.float32, rng=0)
    matrix = torch.tensor(edges.toarray() / DEGREE, device=device)
    start = torch.rand(n_replicas, n_nodes, 3) + torch.tensor([-5, -7, 20])
    start = start.to(device).requires_grad_()
    coupling = torch.nn.Parameter(torch.tensor(2.0, device=device))
    network = OscillatorNetwork(matrix, coupling=coupling, dt=DT)
    own = training_step(partial(network, start, N_TIMES), start, coupling)
    return own, torchdiffeq_forms(matrix, start, coupling, False)


def reservoir_step(n_series, device):
    inputs = torch.randn(n_series, 250, 3, device=device, requires_grad=True)
    reservoir = Reservoir(3, 600, trainable=True, random_state=0, device=device)
    return training_step(partial(reservoir, inputs), inputs, *reservoir.parameters())


def training(card, scale):
    names = ("CPU, ms", "card", "CPU / card", "torchdiffeq on the card", "torchdiffeq / ours")
    print_header("training step: nodes", "replicas", *names)
    for size in [(40, 48), (1200, 4), (1200, 256)]:
        n_nodes, n_replicas = (math.ceil(scale * number) for number in size)
        own, peers = network_step(n_nodes, n_replicas, card)
        cpu, ours = timed(network_step(n_nodes, n_replicas, "cpu")[0]), timed(own)
        peer = min(map(timed, peers))
        print_row(n_nodes, n_replicas, 1e3 * cpu, 1e3 * ours, cpu / ours, 1e3 * peer, peer / ours)


def placement(card, scale):
    """The library's choice should be about as quick as the quickest of the three."""
    print_header("work", "width", "as chosen, ms", *PLACES)
    model = fixed(200, device=card).fit(torch.tensor(recording(10_000), device=card).float())
    kinds = {
        "closed loop, paths": lambda width: partial(model.sample, 200, width),
        "reservoir's training step, series": lambda width: reservoir_step(width, card),
        "network's training step, replicas": lambda width: network_step(40, width, card)[0],
    }
    for name, make in kinds.items():
        for width in scaled(scale, 1, 8, 64, 512):
            times = [timed(call := make(width))]
            for place in PLACES:
                with patch.object(CardSchedule, "place", lambda *_, place=place: place):
                    times.append(timed(call))
            print_row(name, width, *(1e3 * time for time in times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    if not (options.rehearse or torch.cuda.is_available()):
        sys.exit("PyTorch finds no CUDA card. With --rehearse, the same code runs on the CPU.")
    status = 0
    if not options.no_tests:
        chosen = ["-m", "not release", "-k", "cuda and not test_compiled_kernels"]
        tests = [sys.executable, "-m", "pytest", "-q", *chosen, "tests/cuda", "tests/modules"]
        status = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode
    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", "The Triton kernel")
    torch.set_num_threads(2)
    torch.manual_seed(0)
    card, scale = ("cpu", 0.01) if options.rehearse else ("cuda", 1)
    name = "none, so all ran on the CPU" if options.rehearse else torch.cuda.get_device_name()
    triton = find_spec("triton") and import_module("triton").__version__
    print(f"Card: {name}. torch {torch.__version__}, Triton {triton}, two CPU threads.")
    for part in (sampling, transitions, features, training, placement):
        part(card, scale)
    sys.exit(status)


if __name__ == "__main__":
    main()
