"""TEPCClassifier, and its parts against independent answers."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.semi_supervised import LabelSpreading
from sklearn.utils import estimator_checks

from rctorch.embedding import (
    _cells,
    _ranks,
    _readouts,
    _spreading,
    _wiring,
    laplacian,
    nearest_neighbors,
)
from rctorch.embedding._blend import fit_blend
from rctorch.estimators import TEPCClassifier, labelled_rows, load
from rctorch.oscillators import as_graph


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(_readouts, "_N_TREES", 20)


def blobs(n=90, columns=6, seed=0, spread=1.5):
    return make_blobs(n, columns, cluster_std=spread, random_state=seed)


def keep(y, per_class):
    """``y`` with -1 for all but the first few labels of each class."""
    return np.where(pd.Series(y).groupby(y).cumcount() < per_class, y, -1)


@estimator_checks.parametrize_with_checks([TEPCClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_scikit_learn_column_names():
    estimator_checks.check_dataframe_column_names_consistency("TEPCClassifier", TEPCClassifier())


def test_three_labels_of_each_digit_beat_label_spreading_and_carry_to_new_rows():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    train, new = order[:1400], order[1400:]
    model = TEPCClassifier().fit(X[train], keep(y[train], 3))
    spreading = LabelSpreading("knn", n_neighbors=10, alpha=0.9).fit(X[train], keep(y[train], 3))
    found = np.mean(model.transduction_ == y[train])
    assert found > max(0.92, np.mean(spreading.transduction_ == y[train]))
    assert model.score(X[new], y[new]) > found - 0.03
    assert np.mean(model.predict(X[train]) == model.transduction_) > 0.99


@pytest.mark.parametrize(
    ("shape", "n"), [(make_moons, 400), (make_moons, 2000), (make_circles, 600)]
)
def test_one_label_follows_a_long_curved_class(shape, n):
    X, y = shape(
        n, noise=0.05, random_state=0, **({"factor": 0.5} if shape is make_circles else {})
    )
    assert np.mean(TEPCClassifier().fit(X, keep(y, 1)).transduction_ == y) > 0.98


def test_many_labels_find_what_the_graphs_miss():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 80))
    y = X[:, 0] > 0  # one column among many that are noise
    model = TEPCClassifier().fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.9
    weights = model.network_.blend()
    assert weights["forest"] + weights["linear on columns"] > 2 * weights["mixture"]


def test_random_labels_give_no_confidence_even_when_sorted():
    X, y = np.random.default_rng(0).normal(size=(500, 20)), np.repeat([0, 1], 150)
    assert TEPCClassifier().fit(X[:300], y).predict_proba(X[300:]).max(axis=1).mean() < 0.58


@settings(max_examples=8)
@given(st.integers(0, 999), st.sampled_from([1, 3, 8, 99]), st.sampled_from([1, 5, 150]))
def test_order_duplicates_units_and_batches_change_nothing(seed, per_class, columns):
    X, y = blobs(70, columns, seed)
    X, new, y = X[:60], X[60:], keep(y[:60], per_class)
    model = TEPCClassifier().fit(X, y)
    expected = model.predict_proba(new)
    picks = np.r_[np.random.default_rng(seed).permutation(60), 3, 3, 9]
    other = TEPCClassifier().fit(X[picks], y[picks])
    assert np.array_equal(other.predict_proba(new), expected)
    assert np.array_equal(other.transduction_, model.transduction_[picks])
    np.testing.assert_allclose(model.predict_proba(new[:1]), expected[:1], atol=1e-6)
    if per_class < 5:  # with more, the folds and the trees follow the rows' hashes
        rescaled = TEPCClassifier().fit(1e-6 * X + 1, y).predict_proba(1e-6 * new + 1)
        np.testing.assert_allclose(rescaled, expected, atol=0.01)


def test_labels_as_users_hold_them():
    X, y = blobs()
    known, names = keep(y, 2), np.array(["B", "NK", "T", "-1"])
    expected = names[TEPCClassifier().fit(X, known).transduction_]
    missing = pd.Series(names[known]).mask(known < 0)
    for form in [
        names[known],
        [-1 if k < 0 else str(names[k]) for k in known],
        [None if k < 0 else names[k] for k in known],
        missing.tolist(),
        missing.astype("category"),
        missing.astype("string"),
    ]:
        model = TEPCClassifier().fit(X, form)
        assert np.array_equal(model.transduction_, expected)
        assert model.score(X, form) == np.mean((model.predict(X) == expected)[known >= 0])
    for form in np.where(known < 0, np.nan, known), torch.tensor(known):
        model = TEPCClassifier().fit(torch.tensor(X), form)
        assert np.array_equal(names[model.transduction_.astype(int)], expected)
        assert isinstance(model.predict(torch.tensor(X)), torch.Tensor)


@pytest.mark.parametrize("per_class", [2, 99])
def test_sparse_rows_and_a_saved_model_give_the_same(per_class, tmp_path):
    X, y = blobs(columns=40, spread=6)
    X = X.clip(0)
    sparse = scipy.sparse.csr_array(X)
    expected = TEPCClassifier().fit(X[:70], keep(y[:70], per_class)).predict_proba(sparse[70:])
    model = TEPCClassifier().fit(sparse[:70], keep(y[:70], per_class))
    np.testing.assert_allclose(model.predict_proba(X[70:]), expected, atol=0.02)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert np.array_equal(loaded.predict_proba(sparse[70:]), model.predict_proba(sparse[70:]))
    assert np.array_equal(loaded.transduction_, model.transduction_)


def test_a_few_rows_repeated_often_keep_the_shares_of_their_labels():
    X = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 100, axis=0)
    y = (X[:, 0] ^ X[:, 1]) ^ (np.arange(400) % 10 == 0)  # exclusive or, wrong one time in ten
    found = TEPCClassifier().fit(X, y).predict_proba(X[::100])[:, 1]
    np.testing.assert_allclose(found, [0.1, 0.9, 0.9, 0.1], atol=0.01)


def test_a_class_with_one_label_among_many_is_kept():
    X, y = blobs(150, spread=0.7)
    known = np.where((y == 2) & (keep(y, 1) < 0), -1, y)
    assert np.mean(TEPCClassifier().fit(X, known).transduction_[y == 2] == 2) > 0.95


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([-1] * 90, {}, "labels of 0 classes"),
        ([0] + [-1] * 89, {}, "labels of 1 class"),
        ([0, 1], {}, "inconsistent numbers"),
        (np.linspace(0, 1, 90), {}, "continuous"),
        ([0, 1] * 45, {"metric": "precomputed"}, "metric must be"),
        ([0, 1] * 45, {"n_neighbors": 0}, "n_neighbors must be"),
    ],
)
def test_a_failed_refit_names_the_cause_and_keeps_the_old_fit(y, options, message):
    X, truth = blobs()
    model = TEPCClassifier().fit(X, keep(truth, 1))
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y)
    assert np.array_equal(model.predict_proba(X), expected)


def test_the_driven_network_settles_on_the_poisson_solution(monkeypatch):
    monkeypatch.setattr(_spreading, "_TOLERANCE", 1e-8)
    weights = scipy.sparse.random_array((40, 40), density=0.1, rng=0) + np.eye(40, k=1)
    weights, targets = weights + weights.T, np.zeros((40, 2))
    targets[[0, 1, 39], [0, 0, 1]] = 1
    forces = np.zeros((40, 2))
    forces[[0, 1, 39]] = np.outer([0.25, 0.25, -0.5], [1, -1])
    exact = np.linalg.solve(
        laplacian(weights) + 0.15 * 3 / 40 * np.diag(weights.sum(axis=1)), forces
    )
    found = _spreading.displace(as_graph(weights), torch.tensor(targets)[:, None])[:, 0]
    np.testing.assert_allclose(found, exact - exact.mean(axis=0), atol=1e-3)


def test_with_every_label_the_mixture_is_discriminant_analysis(monkeypatch):
    monkeypatch.setattr(_spreading, "_SHRINKAGE", 0)
    X, y = blobs(spread=5)
    X, targets = torch.tensor(X - X.mean(axis=0)), torch.eye(3).double()[y, None]
    scores = _spreading.mixture_scores(X, 0, *_spreading.fit_gaussians(X, 0 * targets, targets))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X.numpy(), y).predict_proba(X.numpy())
    np.testing.assert_allclose((3 * scores[:, 0]).softmax(1), expected, atol=1e-3)


def test_the_regressions_leave_one_out_exactly(monkeypatch):
    monkeypatch.setattr(_readouts, "_RIDGES", [0.5])
    X, y = blobs(30, spread=4)
    readout, targets = _readouts.KernelReadout(("linear", "gaussian")), np.eye(3)[y]
    held_out = readout.fit(torch.tensor(X), torch.tensor(targets))
    centered = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).sum())
    squares = np.square(centered[:, None] - centered).sum(axis=2)
    for k, similar in enumerate([1 + centered @ centered.T, 1 + np.exp(-squares)]):
        ridge = KernelRidge(0.5, kernel="precomputed")
        expected = cross_val_predict(ridge, similar, targets, cv=LeaveOneOut())
        np.testing.assert_allclose(held_out[k], expected, atol=1e-6)
        expected = ridge.fit(similar, targets).predict(similar)
        np.testing.assert_allclose(readout(torch.tensor(X))[k], expected, atol=1e-6)
    monkeypatch.setattr(_readouts, "_MOST_CENTERS", 10)  # which still span the linear functions
    fewer = _readouts.KernelReadout(("linear",)).fit(torch.tensor(X), torch.tensor(targets))
    np.testing.assert_allclose(fewer[0], held_out[0], atol=0.1)


def test_the_kept_forest_votes_as_scikit_learns():
    X, y = blobs(spread=6)
    X, forest = X.astype("f"), _readouts.ForestReadout()
    out_of_bag = forest.fit(X[:60], torch.eye(3).double()[y[:60]], seed=5)
    theirs = ExtraTreesClassifier(20, bootstrap=True, oob_score=True, random_state=5)
    np.testing.assert_allclose(forest(X), theirs.fit(X[:60], y[:60]).predict_proba(X))
    np.testing.assert_allclose(out_of_bag, theirs.oob_decision_function_)


def test_the_blend_recovers_true_log_odds_and_drops_noise():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 5000, 3))
    drawn = (2 * scores[0] + rng.gumbel(size=(5000, 3))).argmax(axis=1)
    weights = fit_blend(scores, np.eye(3)[drawn], prior=np.array([0.0, 1.0]))
    np.testing.assert_allclose(weights, [2, 0], atol=0.12)


def test_ranks_follow_scipys_with_skew_and_ties():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(size=900), rng.poisson(0.7, 900), rng.normal(size=900), np.ones(900)]
    ranks = _ranks.ColumnRanks(X)
    found, expected = ranks(X), rankdata(X, axis=0) / 900
    np.testing.assert_allclose(found - found.mean(0), expected - expected.mean(0), atol=0.06)
    assert np.array_equal(ranks(scipy.sparse.csr_array(X)).toarray(), found)


def test_the_search_by_cells_finds_nearly_all_neighbours(monkeypatch):
    X, y = blobs(3000, 6, spread=3)
    points = torch.tensor(X)
    distances, indices = _cells.neighbors_by_cells(points, 20)
    assert (indices[:, :, None] == nearest_neighbors(points, points, 20)[1][:, None]).sum() > 54_000
    torch.testing.assert_close(
        distances, (points[indices] - points[:, None]).norm(dim=2), atol=1e-4, rtol=0
    )
    exact = TEPCClassifier().fit(X, keep(y, 3)).transduction_
    monkeypatch.setattr(_wiring, "_EXACT_UP_TO", 1000)
    assert np.mean(TEPCClassifier().fit(X, keep(y, 3)).transduction_ == exact) > 0.99


def test_blank_text_is_no_label():
    assert labelled_rows(np.array(["a", "", np.nan, "b"])).tolist() == [True, False, False, True]
