"""Each step from columns to graphs, on data that needs it."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from rctorch.embedding._filtrations import correct_for_hubs
from rctorch.estimators import TEPCTransformer


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_a_31st_column_is_no_cliff():
    X = noise(200, 31) * 0.9 ** np.arange(31)
    narrow, wide = (TEPCTransformer().fit(X[:, :d]).graphs(X[:, :d])[2] for d in (30, 31))
    assert abs(narrow - wide).sum() < 0.15 * wide.sum()


@pytest.mark.parametrize("columns", [10, 200])
def test_a_gradient_along_one_direction_survives(columns):
    dose = np.random.default_rng(1).uniform(0, 1, 300)
    X = np.outer(dose, np.ones(columns)) + 0.002 * columns**0.5 * noise(300, columns)
    features = TEPCTransformer().fit_transform(X)
    quintiles = (5 * dose).astype(int)
    assert cross_val_score(KNeighborsClassifier(), features, quintiles).mean() > 0.93


@pytest.mark.parametrize("columns", [20, 60])
def test_whitening_does_not_raise_a_floor_of_noise(columns):
    moons, y = make_moons(300, noise=0.05, random_state=0)
    features = TEPCTransformer().fit_transform(np.c_[moons, 0.05 * noise(300, columns)])
    assert cross_val_score(KNeighborsClassifier(), features, y).mean() > 0.99


def test_no_row_becomes_everyones_neighbour():
    X = noise(400, 25)
    assert (TEPCTransformer().fit(X).graphs(X)[1] > 0).sum(axis=0).max() <= 16  # the mean is 6


def test_rows_that_are_mostly_noise_are_seldom_neighbours():
    X = np.c_[4 * noise(400, 3, seed=1), noise(400, 600)]
    X[:200, 3:] *= 0.1
    model = TEPCTransformer(n_components=3).fit(X)
    chosen = (model.graphs(X)[1] > 0).sum(axis=0)
    assert chosen[:200].sum() > 3 * chosen[200:].sum()


def test_the_last_candidate_is_never_a_neighbour_however_welcome():
    distances, sparseness = torch.linspace(1, 2, 16)[None], torch.ones(99)
    sparseness[15] = 100  # otherwise it would come first, and vanish as it left the list
    assert correct_for_hubs(distances, torch.arange(16)[None], sparseness)[1][0, -1] == 15


def test_a_wide_table_keeps_its_strong_columns():
    X = noise(50, 400) * np.geomspace(1, 100, 400)  # as genes differ in variance
    unbalanced = TEPCTransformer(balance_columns=False).fit_transform(X)
    assert np.array_equal(TEPCTransformer().fit_transform(X), unbalanced)


def test_the_order_of_a_wide_tables_columns_changes_nothing():
    X = np.exp(noise(80, 40) / 2)
    reordered = TEPCTransformer().fit_transform(X[:, ::-1])
    np.testing.assert_allclose(reordered, TEPCTransformer().fit_transform(X), atol=1e-3)


def test_repeating_the_columns_changes_no_graph():
    X = noise(80, 4) * [1, 0.8, 0.6, 0.5]
    once, often = (TEPCTransformer().fit(rows).graphs(rows)[1] for rows in (X, np.tile(X, 20)))
    assert abs(once - often).max() < 1e-6


def test_a_new_row_with_far_more_neighbours_than_any_training_row_stays_finite():
    corners = np.r_[np.eye(200), 1.1 * np.eye(1, 200)]
    options = {"filtration": None, "kernel": "cutoff", "sigma": 1.2, "normalize": False}
    model = TEPCTransformer(n_components=None, **options).fit(corners)
    assert np.abs(model.transform(np.zeros((1, 200)))).max() < 10


def test_unseen_rows_land_among_the_training_rows_when_columns_far_outnumber_rows():
    y = np.arange(120) % 3
    X = noise(120, 4000) + 0.12 * noise(3, 4000, seed=1)[y]
    model = TEPCTransformer(coupling=0)
    trained, new = model.fit_transform(X[:90]), model.transform(X[90:])
    np.testing.assert_allclose(model.transform(X[:90]), trained, atol=1e-6)
    gaps = [np.linalg.norm(f[::3].mean(axis=0) - f[1::3].mean(axis=0)) for f in (trained, new)]
    assert gaps[1] / gaps[0] > 0.8


def test_a_given_sigma_is_in_the_units_of_a_narrow_table():
    X = 100 * noise(30, 3)
    model = TEPCTransformer(filtration=None, kernel="cutoff", sigma=120.0).fit(X)
    assert model.graphs(X)[0].nnz == 2 * (pdist(X) <= 120).sum()


def test_connectivities_are_symmetric_and_keep_groups_apart():
    X, y = make_blobs(150, 40, random_state=0)
    model = TEPCTransformer().fit(X)
    graph = model.connectivities(X).tocoo()
    assert (graph != graph.T).nnz == 0 and np.array_equal(y[graph.row], y[graph.col])
    assert np.bincount(graph.row).min() >= 20
    for others in X[::-1], X[:100]:
        with pytest.raises(ValueError, match="same order"):
            model.connectivities(others)


def test_images_are_flattened():
    images = load_digits().images[:80]
    expected = TEPCTransformer().fit_transform(images.reshape(80, -1))
    for form in images, list(images), images[..., None].astype(np.uint8):
        assert np.array_equal(TEPCTransformer().fit(form).transform(form), expected)


def test_a_large_network_keeps_neighbours_together_in_memory():
    X = noise(5000, 3)
    kept = TEPCTransformer(n_steps=2).fit(X).embedding_.kept_rows.numpy()
    assert np.abs(np.diff(X[kept], axis=0)).mean() < 0.6 * np.abs(np.diff(X, axis=0)).mean()
