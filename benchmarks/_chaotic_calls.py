"""Every public call of the chaotic-learning half, ready to be timed at any size."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from rctorch import OscillatorNetwork, embedding, oscillators, plots, proteins
from rctorch.estimators import (
    BFactorRegressor,
    TEPCClassifier,
    TEPCTransformer,
    TrajectoryClassifier,
    load,
)
from rctorch.topology import RipsFiltration

FOLDER = tempfile.TemporaryDirectory()
RNG = np.random.default_rng(1)


def labelled(n):
    return make_blobs(n, 64, centers=6, cluster_std=5, random_state=1)


def rows(n):
    return labelled(n)[0]


@cache
def fitted(n=5000):
    return TEPCTransformer().fit(rows(n))


def structure_file(n):
    """A chain that snakes through a cube, about as densely as a protein."""
    side = int(np.ceil((n / 1.3) ** (1 / 3)))
    lines = []
    for i in range(n):
        row, x = divmod(i, int(1.9 * side))
        z, y = divmod(row, side)
        xyz = np.multiply((x, y, z), (3.8, 6, 6)) + 0.1 * RNG.normal(size=3)
        place = f"{'ABCDEFGH'[i // 5000]}{i % 5000:4}    " + "".join(f"{v:8.3f}" for v in xyz)
        lines.append(f"ATOM  {i:5}  CA  ALA {place}  1.00{RNG.uniform(9, 40):6.2f}           C")
    path = Path(FOLDER.name, f"{n}.pdb")
    path.write_text("\n".join(lines))
    return path


def protein(n):
    return proteins.read_calpha(structure_file(n))


def ring(n, **options):
    weights = scipy.sparse.diags_array([1.0, 1.0], offsets=[1, -1], shape=(n, n), dtype="f")
    return OscillatorNetwork(weights, **options), torch.tensor(RNG.random((n, 3), "f"))


def states(n):
    network, start = ring(n, dt=0.01)
    return network(start, 1000)


def backward(n, method):
    network, start = ring(n, coupling=torch.nn.Parameter(torch.tensor(2.0)), method=method)
    return lambda: network(start, 20).square().mean().backward()


def sphere(n):
    """With about ten neighbours within 1."""
    points = RNG.normal(size=(n, 3))
    return np.sqrt(n / 40) * points / np.linalg.norm(points, axis=1, keepdims=True)


def few_labels(n):
    X, y = labelled(n)
    return X, np.where(np.arange(n) < 18, y, -1)


def counts(n):
    return scipy.sparse.random_array((n, 20_000), density=0.03, format="csr", rng=0)


def trajectories(n):
    X, y = labelled(n)
    return TEPCTransformer(output="trajectories").fit_transform(X), y


def saved(n):
    model, path = fitted(n), Path(FOLDER.name, "model.npz")
    return lambda: (model.save(path), load(path))


def on(call, make):
    """Time ``call`` on what ``make(size)`` returns: one argument, or a tuple of them."""
    return lambda n: partial(call, *(made if isinstance(made := make(n), tuple) else [made]))


def drawn(plot, make):
    def draw(*arguments):
        figure = Figure()
        plot(*arguments, ax=figure.subplots())
        figure.savefig(Path(FOLDER.name, "plot.png"))

    return on(draw, make)


def transforming(make=rows, **options):
    return on(TEPCTransformer(**options).fit_transform, make)


def public_calls():
    """Name, ``prepare(size)`` that returns the call, unit, a small size and a large one."""
    yield "`transform`, 5,000 training rows", on(fitted().transform, rows), "rows", 1, 20_000
    yield "`fit_transform`", transforming(), "rows", 100, 10_000
    yield "the same, sparse, 20,000 columns", transforming(counts), "rows", 100, 5000
    yield "the same, trajectories", transforming(output="trajectories"), "rows", 100, 10_000
    yield "the same, Rössler", transforming(oscillator="rossler"), "rows", 100, 10_000
    yield "the same, `dopri5`", transforming(method="dopri5"), "rows", 20, 300
    precomputed = transforming(lambda n: cdist(X := rows(n), X), metric="precomputed")
    yield "the same, precomputed", precomputed, "rows", 100, 4000
    spatial = transforming(lambda n: protein(n).xyz, geometry="spatial")
    yield "the same, spatial", spatial, "residues", 30, 20_000
    for name, make in [("eeg", rows), ("proteins", lambda n: protein(n).xyz)]:
        preset = on(TEPCTransformer.from_preset(name).fit_transform, make)
        yield f"the same, preset {name}", preset, "rows", 30, 300
    spreading = TEPCClassifier()
    yield "`TEPCClassifier.fit`, 18 labels", on(spreading.fit, few_labels), "rows", 100, 10_000
    yield "the same, all labelled", on(spreading.fit, labelled), "rows", 100, 3000
    yield "its `predict`", on(spreading.predict, rows), "rows", 1, 10_000
    yield (
        "`connectivities`",
        lambda n: partial(fitted(n).connectivities, rows(n)),
        "rows",
        100,
        10_000,
    )
    yield "`save` and `load`", saved, "rows", 100, 5000
    for method in ("rk4", "dopri5"):
        yield (
            f"20 steps and backward, {method}",
            partial(backward, method=method),
            "nodes",
            50,
            5000,
        )
    lyapunov = on(oscillators.largest_lyapunov_exponent, ring)
    yield "`largest_lyapunov_exponent`", lyapunov, "nodes", 16, 2000
    yield (
        "`synchronization_index`",
        on(oscillators.synchronization_index, states),
        "nodes",
        16,
        5000,
    )
    classifier = TrajectoryClassifier(max_epochs=5)
    yield "`TrajectoryClassifier`, 5 epochs", on(classifier.fit, trajectories), "rows", 100, 5000
    predict = on(classifier.predict, lambda n: RNG.normal(size=(n, 21, 40)))
    yield "its `predict`", predict, "rows", 1, 10_000
    signals = on(embedding.log_spectra, lambda n: RNG.normal(size=(n, 4097)))
    yield "`log_spectra`, 4,097 samples", signals, "signals", 1, 2000
    yield "`rs_scores`", on(embedding.rs_scores, labelled), "rows", 100, 10_000
    from_file = on(lambda path: BFactorRegressor.pretrained().predict(path), structure_file)
    yield "`pretrained().predict`, from a file", from_file, "residues", 30, 5000
    regressor = BFactorRegressor()
    fit = on(regressor.fit, lambda n: [protein(200)] * n)
    yield "`BFactorRegressor.fit`, 200 residues", fit, "proteins", 2, 200
    for name, prepare, large in [
        ("its `predict`", on(regressor.predict, lambda n: [protein(n)]), 20_000),
        ("`read_calpha`", on(proteins.read_calpha, structure_file), 20_000),
        ("`write_bfactors`", on(proteins.write_bfactors, _writing), 20_000),
        ("`describe_structures`", on(proteins.describe_structures, lambda n: [protein(n)]), 20_000),
        ("`gnm_fluctuations`", on(proteins.gnm_fluctuations, protein), 3000),
        ("`flexibility_index`", on(proteins.flexibility_index, protein), 10_000),
        ("`plots.bfactor_profile`", drawn(plots.bfactor_profile, protein), 20_000),
    ]:
        yield name, prepare, "residues", 30, large
    scales = np.linspace(0, 1, 20)
    curves = partial(drawn, make=lambda n: (RipsFiltration(sphere(n), 1, 1), scales))
    for name, prepare, large in [
        ("`RipsFiltration`", on(RipsFiltration, lambda n: (sphere(n), 2, 1)), 10_000),
        ("with one `spectrum`", on(_spectrum, sphere), 1000),
        ("`plots.filtration`", drawn(plots.filtration, lambda n: (sphere(n), 1)), 2000),
        ("`plots.betti_curves`, 20 scales", curves(plots.betti_curves), 500),
        ("`plots.eigenvalue_curves`", curves(plots.eigenvalue_curves), 500),
    ]:
        yield name, prepare, "points", 30, large
    yield "`plots.trajectories`", drawn(plots.trajectories, states), "nodes", 16, 5000
    yield "`plots.phase_portrait`", drawn(plots.phase_portrait, states), "nodes", 1, 200
    yield "`plots.rs_scores`", drawn(plots.rs_scores, labelled), "rows", 100, 10_000
    confusion = drawn(plots.rs_confusion, lambda n: (*labelled(n), labelled(n)[1]))
    yield "`plots.rs_confusion`", confusion, "rows", 100, 10_000


def _writing(n):
    return structure_file(n), np.ones(n), Path(FOLDER.name, "written.pdb")


def _spectrum(points):
    return RipsFiltration(points, 1, 1).spectrum(1, 0.8, 1)
