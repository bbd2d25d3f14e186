"""Each step from columns to graphs, on data that needs it."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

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
    assert (TEPCTransformer().fit(X).graphs(X)[1] > 0).sum(axis=0).max() <= 20  # the mean is 6


def test_rows_that_are_mostly_noise_are_seldom_neighbours():
    X = np.c_[4 * noise(400, 3, seed=1), noise(400, 600)]
    X[:200, 3:] *= 0.1
    model = TEPCTransformer(n_components=3).fit(X)
    chosen = (model.graphs(X)[1] > 0).sum(axis=0)
    assert chosen[:200].sum() > 3 * chosen[200:].sum()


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
