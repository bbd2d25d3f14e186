"""Speed of the chaotic-learning half beside its peers: ``python -m benchmarks.speed_chaotic``.

Name sections to run only those: oscillators, limit, transformer, topology, proteins, calls.
"""

import os
import warnings
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse
import torch
from sklearn.datasets import make_blobs

from benchmarks._chaotic_calls import public_calls
from benchmarks._chaotic_tables import benchmark_proteins
from benchmarks._report import best_time, print_header, print_row, race, run_sections
from rctorch import OscillatorNetwork
from rctorch._backend import serial_blas
from rctorch.estimators import TEPCTransformer
from rctorch.proteins import oscillator_features
from rctorch.topology import RipsFiltration

DEGREE, N_STEPS, DT, COUPLING = 10, 100, 0.01, 2.0
N_CORES = os.cpu_count()


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def random_network(n_nodes, n_replicas, degree=DEGREE):
    rng = np.random.default_rng(0)
    entries = np.arange(n_nodes).repeat(degree), rng.integers(n_nodes, size=n_nodes * degree)
    values = np.full(n_nodes * degree, 1 / degree, np.float32)
    weights = scipy.sparse.csr_array((values, entries), shape=(n_nodes, n_nodes))
    start = rng.normal((-5, -7, 20), size=(n_replicas, n_nodes, 3))
    network = OscillatorNetwork(weights, coupling=COUPLING, dt=DT, substeps=1)
    return weights, network, torch.tensor(start).float()


def torchdiffeq_forms(weights, start):
    """The same network with each kind of matrix and layout that could be the fastest."""
    from torchdiffeq import odeint

    matrix = COUPLING * (weights - scipy.sparse.diags_array(weights.sum(axis=1)))
    parts = (matrix.indptr.astype("i4"), matrix.indices.astype("i4"), matrix.data)
    sparse = torch.sparse_csr_tensor(*map(torch.tensor, parts), matrix.shape)

    def slope(coupling, _, u):
        x, y, z = u.unbind(1)
        own = torch.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], dim=1)
        return own.addmm_(coupling, u)

    def slope_by_rows(_, u):
        x, y, z = u
        own = (10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z)
        return torch.stack([part.addmv_(sparse, row) for part, row in zip(own, u, strict=True)])

    solve = partial(odeint, t=DT * torch.arange(N_STEPS + 1.0), method="rk4")
    yield lambda: solve(partial(slope, sparse), start)
    yield lambda: solve(slope_by_rows, start.T.contiguous()).mT
    if len(start) <= 1500:
        dense = sparse.to_dense()
        yield lambda: solve(partial(slope, dense), start)


@torch.inference_mode()
def oscillators():
    print_header("Nodes", "torchdiffeq, ms", "OscillatorNetwork, ms", "Times faster")
    for n_nodes in (150, 1500, 20_000):
        weights, network, (start,) = random_network(n_nodes, 1)
        forms = list(torchdiffeq_forms(weights, start))
        for form in forms:
            torch.testing.assert_close(form()[20], network(start, 20)[20], rtol=0, atol=0.01)
        ours, *theirs = race(partial(network, start, N_STEPS), *forms, repeats=2, in_a_row=10)
        print_row(f"{n_nodes:,}", 1e3 * min(theirs), 1e3 * ours, min(theirs) / ours)


def limit():
    """The loop's arithmetic rate beside a float32 matrix product, which is near the peak."""
    square = np.ones((1500, 1500), np.float32)
    with serial_blas():
        peak = 2 * len(square) ** 3 / best_time(lambda: square @ square) / 1e9
    print(f"\nA matrix product reaches {peak:.0f} GFLOP/s on one core.")
    names = "GFLOP/s, one core", "Share of the product's", f"Gain from {N_CORES} cores"
    print_header("Nodes", "Replicas", "Degree", *names)
    for shape in [(150, 1, 10), (1500, 1, 10), (20_000, 1, 10), (1500, 10, 24), (20_000, 10, 24)]:
        _, network, start = random_network(*shape)
        # Per number and stage: 2 per edge, 8/3 for the field, 4 for the coupling, 4 for the step.
        operations = start.numel() * 4 * N_STEPS * (2 * shape[2] + 8 / 3 + 8)
        times = []
        for count in (1, N_CORES):
            with threads(count):
                times.append(best_time(partial(network, start, N_STEPS), 5))
        rate = operations / times[0] / 1e9
        print_row(f"{shape[0]:,}", *shape[1:], rate, f"{rate / peak:.0%}", times[0] / times[1])


def transformer():
    from umap import UMAP

    X, new = np.split(
        make_blobs(21_000, 100, centers=20, cluster_std=6, random_state=0)[0], [20_000]
    )
    X, new = X.astype(np.float32), new.astype(np.float32)
    # With no seed, UMAP runs on every core. Its newer layout method is not yet its default.
    models = TEPCTransformer(), UMAP(compatibility_layout=True), UMAP(compatibility_layout=False)
    names = "`TEPCTransformer`, s", "UMAP, s", "UMAP, newer layout, s", "Times faster than each"
    print_header("Work", *names)
    for name, calls in [
        ("`fit_transform`, 20,000 x 100", [partial(model.fit_transform, X) for model in models]),
        ("`transform`, 1,000 rows", [partial(model.transform, new) for model in models]),
    ]:
        ours, *theirs = race(*calls)
        print_row(name, ours, *theirs, " and ".join(f"{time / ours:.1f}" for time in theirs))


def topology():
    import petls

    print_header("150 points on a sphere", "petls, s", "RipsFiltration, s", "Times faster")
    points = np.random.default_rng(0).normal(size=(150, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    scales = np.linspace(0.35, 0.57, 5).tolist()
    for name, pairs in [
        ("From 0.35 to 0.57", [(0.35, 0.57)]),
        ("Four steps between these", list(pairwise(scales))),
        ("Five scales, each to itself", list(zip(scales, scales, strict=True))),
    ]:
        requests = [(dim, *pair) for dim in range(3) for pair in pairs]

        def theirs(requests=requests):
            rips = petls.Rips(points=points, max_dim=3, threshold=0.571)
            return [rips.spectra(*request) for request in requests]

        def ours(requests=requests):
            rips = RipsFiltration(points, 2, 0.571)
            return [rips.spectrum(*request) for request in requests]

        for expected, found in zip(theirs(), ours(), strict=True):
            np.testing.assert_allclose(found, np.sort(expected), atol=1e-2)
        slow, fast = race(theirs, ours)
        print_row(name, slow, fast, slow / fast)


def proteins():
    structures = list(benchmark_proteins().values())
    print_header("Work", "Seconds")
    taken = best_time(lambda: [oscillator_features(protein) for protein in structures], 1)
    print_row(f"Features of all {len(structures)} proteins", taken)


def calls():
    print_header("Call", "Small input", "ms", "Large input", "ms")
    for name, prepare, unit, *sizes in public_calls():
        small = 1e3 * best_time(prepare(sizes[0]), 5)
        large = 1e3 * best_time(prepare(sizes[1]), 1)
        print_row(name, f"{sizes[0]:,} {unit}", small, f"{sizes[1]:,} {unit}", large)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse|Graph is not fully connected")
    print(f"{torch.get_num_threads()} threads")
    run_sections(oscillators, limit, transformer, topology, proteins, calls)
