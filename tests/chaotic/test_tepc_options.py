"""Every option of TEPCTransformer, with every other."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.datasets import load_digits, make_blobs
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline

from rctorch import OscillatorNetwork
from rctorch.embedding import PRESETS, Settings, equal_width_filtration
from rctorch.estimators import TEPCTransformer, load

POINTS, LABELS = make_blobs(36, 8, centers=3, random_state=0)
OPTIONS = {
    "geometry": ["samples", "spatial"],
    "metric": ["euclidean", "cosine", "correlation", "precomputed"],
    "n_components": [4, None],
    "filtration": ["neighbors", "radius", "equal_width", None],
    "kernel": ["auto", "cutoff", "exponential", "power"],
    "edges": ["weighted", "binary"],
    "normalize": [True, False],
    "oscillator": ["lorenz", "lorenz60", "rossler", "chen"],
    "coupling_matrix": [None, ((1, 0, 0), (0, 0.5, 0), (0, 0, 0))],
    "start": ["data", "perturbative", "random"],
    "method": ["euler", "rk2", "rk4", "dopri5"],
    "statistics": [("mean", "std"), ("var", "min", "max", "median")],
    "output": ["features", "trajectories"],
}


def is_refused(options):
    try:
        Settings(**options).resolve()
    except ValueError:
        return True
    return False


def covering_every_pair():
    """Few settings in which each value of each option meets each value of each other."""
    rng = np.random.default_rng(0)
    values = [(name, value) for name, choices in OPTIONS.items() for value in choices]
    missing = {pair for pair in itertools.combinations(values, 2) if pair[0][0] != pair[1][0]}
    missing.remove((("filtration", "equal_width"), ("kernel", "cutoff")))
    for _ in range(60):
        draws = [[(k, v[rng.integers(len(v))]) for k, v in OPTIONS.items()] for _ in range(50)]
        draws.sort(key=lambda draw: -len(missing & set(itertools.combinations(draw, 2))))
        best = next(draw for draw in draws if not is_refused(dict(draw)))
        missing -= set(itertools.combinations(best, 2))
        yield dict(best)
        if not missing:
            return
    raise AssertionError(f"These pairs of options are always refused: {missing}")


@pytest.mark.parametrize("options", list(covering_every_pair()))
@pytest.mark.slow
def test_options_combine_and_row_order_carries_nothing(options, tmp_path):
    def rows(chosen, training):
        return cdist(chosen, training) if options["metric"] == "precomputed" else chosen

    train, shuffled = POINTS[:30], POINTS[:30][np.random.default_rng(0).permutation(30)]
    model = TEPCTransformer(n_steps=2, coupling=1.0, **options)
    trained = model.fit_transform(rows(train, train))

    def transform(model, training):  # together, a structure and more points are another structure
        parts = [POINTS] if options["geometry"] == "samples" else [train, *POINTS[30:, None]]
        return np.concatenate([model.transform(rows(part, training)) for part in parts])

    expected = transform(model, train)
    assert np.isfinite(expected).all()
    assert np.ptp(expected, axis=0).max() > 0
    assert expected.shape[-1] == len(set(model.get_feature_names_out()))
    tolerance = 1e-2 if options["method"] == "dopri5" else 1e-5
    np.testing.assert_allclose(trained, expected[:30], atol=tolerance)
    np.testing.assert_allclose(
        model.transform(rows(POINTS[-1:], train)), expected[-1:], atol=tolerance
    )
    model.save(tmp_path / "model.npz")
    assert np.array_equal(transform(load(tmp_path / "model.npz"), train), expected)
    model.fit(rows(shuffled, shuffled))
    assert np.array_equal(transform(model, shuffled), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("sparse", [False, True])
def test_graphs_are_the_papers_equations_on_scipys_distances(metric, sparse):
    X = scipy.sparse.random_array((25, 60), density=0.4, rng=0).toarray()
    given = scipy.sparse.csr_array(X) if sparse else X
    d, apart = cdist(X, X, metric), ~np.eye(25, dtype=bool)
    sigma = 0.97 * np.median(d)
    safe = np.where(apart, d, 1)
    kernels = {
        "cutoff": ({}, d <= sigma),
        "exponential": ({"exponent": 2}, np.exp(-(d**2) / (2 * sigma**2))),
        "power": ({"exponent": 3}, (safe / sigma) ** -3),
    }
    for kernel, (extra, values) in kernels.items():
        model = TEPCTransformer(
            metric=metric, n_components=None, filtration=None, kernel=kernel, sigma=sigma, **extra
        )
        (graph,) = model.fit(given).graphs(given)
        np.testing.assert_allclose(graph.toarray(), values * apart, atol=1e-8)
        if kernel != "cutoff":
            model.set_params(filtration="equal_width", scales=4, edges="binary").fit(given)
            levels = equal_width_filtration(values, 4)
            for graph, level in zip(model.graphs(given), levels, strict=True):
                assert graph.nnz == len(level.values)
                np.testing.assert_allclose(graph.toarray(), level.to_scipy().toarray(), atol=1e-8)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("n_components", [10, None])
def test_sparse_rows_give_the_features_of_dense_ones(metric, n_components, tmp_path):
    X = scipy.sparse.random_array((70, 300), density=0.1, format="csr", rng=0)
    model = TEPCTransformer(metric=metric, n_components=n_components)
    expected = model.fit_transform(X.toarray())
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-3)
    np.testing.assert_allclose(model.fit_transform(X), expected, atol=1e-3)
    model.save(tmp_path / "model.npz")
    np.testing.assert_allclose(
        load(tmp_path / "model.npz").transform(X.toarray()), expected, atol=1e-3
    )


def test_sparse_rows_are_not_densified():
    X = scipy.sparse.random_array((3000, 40_000), density=1e-3, format="csr", rng=0)
    with torch.profiler.profile(profile_memory=True) as profile:
        TEPCTransformer(n_components=3, n_replicas=1).fit_transform(X)
    largest = max(event.cpu_memory_usage for event in profile.events() if not event.cpu_children)
    assert 0 < largest < 3000 * 3000 * 4  # less than n x n too


def test_precomputed_distances_cross_validate():
    pipeline = make_pipeline(TEPCTransformer(metric="precomputed"), KNeighborsClassifier(3))
    assert cross_val_score(pipeline, cdist(POINTS, POINTS), LABELS, cv=3).min() == 1


def test_the_protein_preset_is_the_papers_perturbation_experiment():
    xyz = 2.2 * np.random.default_rng(0).normal(size=(12, 3)).cumsum(axis=0)
    model = TEPCTransformer.from_preset("proteins", output="trajectories", n_steps=8)
    found = model.fit_transform(xyz)
    level = equal_width_filtration(np.exp(-cdist(xyz, xyz) / 3), 10)[1]
    network = OscillatorNetwork(level, constants=(10, 60, 8 / 3), coupling=13.6, dt=0.025)
    start = torch.zeros(12, 3, dtype=torch.float64)
    start[4] = 1
    np.testing.assert_allclose(found[4, :, 1], network(start, 8)[:, 4, 0], atol=0.02)


@pytest.mark.parametrize("name", PRESETS)
def test_presets_run(name):
    model = TEPCTransformer.from_preset(name)
    features = model.fit_transform(POINTS)
    assert features.shape == (36, {"proteins": 60, "images": 30}.get(name, 300))
    assert np.isfinite(features).all()


@pytest.mark.parametrize("oscillator", ["lorenz", "rossler", "chen"])
@pytest.mark.parametrize("normalize", [True, False])
def test_strong_coupling_stays_finite(oscillator, normalize):
    model = TEPCTransformer(oscillator=oscillator, coupling=300, normalize=normalize, n_replicas=2)
    assert np.isfinite(model.fit(POINTS[:30]).transform(POINTS)).all()


def test_a_users_field_with_no_oscillation_only_diffuses():
    model = TEPCTransformer(oscillator=lambda x, y, z: (0, 0, 0), output="trajectories")
    paths = model.fit_transform(POINTS)
    assert paths.shape == (36, 21, 40)
    assert (np.ptp(paths[:, -1], axis=0) < np.ptp(paths[:, 0], axis=0)).all()


def test_features_are_statistics_of_the_trajectories():
    paths = TEPCTransformer(output="trajectories").fit_transform(POINTS)
    names = ("mean", "std", "var", "min", "max", "median")
    model = TEPCTransformer(statistics=names, center=False).set_output(transform="pandas")
    table = model.fit_transform(POINTS)
    for name in names:
        expected = getattr(np, name)(paths[:, :, 12], axis=1)
        np.testing.assert_allclose(table[f"scale1_replica2_{name}"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"geometry": "flat"}, "geometry must be"),
        ({"kernel": "cutoff", "filtration": "equal_width"}, "cutoff.*equal_width"),
        ({"edges": "binary", "filtration": None}, "binary.*filtration=None"),
        ({"edges": "binary", "filtration": "neighbors", "geometry": "spatial"}, "same degree"),
        ({"sigma": 2.0}, "sigma needs kernel"),
        ({"kernel": "cutoff", "exponent": 2}, "exponent needs kernel"),
        ({"kernel": "power", "exponent": 1}, "exponent must be"),
        ({"filtration": "equal_width", "sigma": 1e-9}, "Raise sigma"),
        ({"filtration": None, "scales": 3}, "leave scales"),
        ({"scales": (3, 1.5)}, "whole number"),
        ({"scales": ()}, "at least one"),
        ({"start": "perturbative", "n_replicas": 4}, "perturbative.*n_replicas"),
        ({"statistics": ("mode",)}, "statistics"),
        ({"statistics": ("mean", "mean")}, "twice"),
        ({"metric": "precomputed"}, "Negative|square"),
        ({"neighbors": 5}, "set by scales"),
        ({"neighbors": KNeighborsTransformer(), "geometry": "spatial"}, "neighbors has no use"),
        ({"device": "cuda:99"}, "not available"),
        ({"coupling": 1e6, "n_steps": 10**4}, "edge updates"),
    ],
)
def test_refusals_name_the_options(options, message):
    with pytest.raises(ValueError, match=message):
        TEPCTransformer(**options).fit(POINTS)


def test_a_metric_that_cannot_tell_rows_apart_is_named():
    with pytest.raises(ValueError, match="one place"):
        TEPCTransformer(metric="correlation").fit(POINTS[:, :1])


@pytest.mark.parametrize("n_replicas", [1, 10])
def test_every_column_reaches_the_starts(n_replicas):
    model = TEPCTransformer(coupling=0, n_replicas=n_replicas).fit(POINTS)
    nudged = model.transform(POINTS[0] + np.eye(8))
    assert (np.abs(nudged - model.transform(POINTS[:1])).max(axis=1) > 1e-3).all()


def test_random_starts_learn_from_the_graph_alone():
    X, y = load_digits(return_X_y=True)
    pipeline = make_pipeline(TEPCTransformer(start="random"), KNeighborsClassifier())
    assert pipeline.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9


def test_trajectories_refuse_to_be_a_table():
    with config_context(transform_output="pandas"), pytest.raises(ValueError, match="three axes"):
        TEPCTransformer(output="trajectories").fit_transform(POINTS)


@pytest.mark.parametrize("options", [{"filtration": "equal_width"}, {"n_replicas": 10**6}])
def test_what_cannot_fit_in_memory_is_refused(options):
    X = np.arange(300_000.0)[:, None]
    with pytest.raises(MemoryError, match=r"300,000.*GiB"):
        TEPCTransformer(**{"n_replicas": 1} | options).fit(X)
