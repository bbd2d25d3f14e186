"""TEPCTransformer with its defaults."""

import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from sklearn.datasets import load_digits, load_wine, make_blobs, make_moons
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

from rctorch import datasets
from rctorch._backend import torch_loops
from rctorch.embedding import log_spectra
from rctorch.estimators import TEPCTransformer, load

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def blobs(n=120, columns=40, seed=0):
    return make_blobs(n, columns, centers=4, cluster_std=3, random_state=seed)[0]


def moved(found, expected):
    """The largest change of a feature, in units of its deviation."""
    return (np.abs(np.asarray(found) - expected) / expected.std(axis=0)).max()


@estimator_checks.parametrize_with_checks([TEPCTransformer()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_scikit_learn_table_checks(check):
    check("TEPCTransformer", TEPCTransformer())


@given(st.integers(0, 999), st.integers(8, 90), st.sampled_from([1, 2, 7, 31, 200]))
def test_is_inductive_and_deterministic(seed, n, columns):
    X, new = np.split(blobs(n + 10, columns, seed), [n])
    both, order = np.vstack([X, new]), np.random.default_rng(seed).permutation(n)
    model = TEPCTransformer()
    trained, expected = model.fit_transform(X), model.transform(both)
    assert expected.shape == (n + 10, 80)
    assert moved(trained, expected[:n]) < 1e-9
    np.testing.assert_allclose(model.transform(new[:1]), expected[n : n + 1], atol=1e-9)
    assert np.array_equal(TEPCTransformer().fit(X[order]).transform(both), expected)
    assert moved(model.transform(both.astype("f")), expected) < 0.01
    assert moved(TEPCTransformer().fit(X.astype("f")).transform(both), expected) < 0.01
    assert (
        moved(TEPCTransformer().fit(1e-9 * X + 1e-3).transform(1e-9 * both + 1e-3), expected) < 0.01
    )


def test_features_change_smoothly_away_from_a_training_row():
    X = blobs()
    model = TEPCTransformer().fit(X)
    path = X[0] + np.linspace(0, 1, 3000)[:, None] * (X[1] - X[0]) / 5
    jumps = np.abs(np.diff(model.transform(path), axis=0)) / model.transform(X).std(axis=0)
    assert jumps.max() < 0.02


def test_ties_on_a_lattice_do_not_depend_on_rounding():
    lattice = 0.1 * np.indices((12, 12)).reshape(2, -1).T
    expected = TEPCTransformer().fit_transform(lattice)
    assert moved(TEPCTransformer().fit_transform(lattice.astype("f")), expected) < 0.01


def test_class_sorted_noise_scores_at_chance():
    X, y = np.random.default_rng(0).normal(size=(600, 50)), np.repeat([0, 1, 2], 200)
    features = TEPCTransformer().fit_transform(X)
    score = cross_val_score(KNeighborsClassifier(), features, y, cv=FOLDS).mean()
    assert score == pytest.approx(1 / 3, abs=0.06)


@pytest.mark.parametrize("classifier", [KNeighborsClassifier(), SVC()])
def test_classifies_digits(classifier):
    pipeline = make_pipeline(TEPCTransformer(), classifier)
    assert cross_val_score(pipeline, *load_digits(return_X_y=True), cv=FOLDS).mean() > 0.982


@pytest.mark.real_data
def test_a_forest_classifies_eeg():
    eeg = datasets.fetch_bonn_eeg("BDE")
    pipeline = make_pipeline(TEPCTransformer(), RandomForestClassifier(random_state=0))
    assert cross_val_score(pipeline, log_spectra(eeg.data), eeg.target, cv=FOLDS).mean() >= 0.97


def test_a_structure_has_18_features_that_ignore_its_pose():
    xyz = np.random.default_rng(0).normal(size=(70, 3)).cumsum(axis=0)
    expected = TEPCTransformer(geometry="spatial").fit_transform(xyz)
    posed = 10 * Rotation.random(rng=0).apply(xyz) + 500
    assert expected.shape == (70, 18)
    assert moved(TEPCTransformer(geometry="spatial").fit_transform(posed), expected) < 1e-3


def chain(n, seed):
    steps = np.random.default_rng(seed).normal(size=(n, 3))
    xyz = (3.8 * steps / np.linalg.norm(steps, axis=1, keepdims=True)).cumsum(axis=0)
    return xyz - xyz.mean(axis=0)


@pytest.mark.parametrize(
    "other",
    [chain(50, 1), chain(90, 2) + 500, 10 * chain(50, 3) + 300, chain(70, 0)[:, [1, 2, 0]]],
    ids=["overlapping", "far away", "in other units", "turned"],
)
def test_another_structure_gets_its_own_features(other):
    found = TEPCTransformer(geometry="spatial").fit(chain(70, 0)).transform(other)
    assert np.array_equal(found, TEPCTransformer(geometry="spatial").fit_transform(other))


def test_points_held_out_of_a_structure_respond_to_the_rest():
    held, rest = np.split(np.random.default_rng(0).permutation(chain(200, 0)), [40])
    model = TEPCTransformer(geometry="spatial").fit(rest)
    one_by_one = np.vstack([model.transform(point) for point in held[:, None]])
    np.testing.assert_allclose(model.transform(held), one_by_one, atol=1e-6)


def test_the_torch_loops_give_the_same_features(device):
    X = blobs()
    with torch_loops():
        found = TEPCTransformer(device=device).fit_transform(X)
    assert moved(found, TEPCTransformer().fit_transform(X)) < 1e-3


def test_data_as_users_hold_it(tmp_path):
    import pandas as pd

    X = np.round(blobs(60, 5) * 10)
    expected = TEPCTransformer().fit_transform(X)
    np.save(tmp_path / "X.npy", X)
    forms = [
        X.astype(int),
        X.tolist(),
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X, index=pd.date_range("2020", periods=60)).astype("Int64"),
        scipy.sparse.coo_matrix(X),
        torch.tensor(X).to_sparse(),
    ]
    for form in forms:
        assert moved(TEPCTransformer().fit_transform(form), expected) < 1e-3
    from_tensor = TEPCTransformer().fit_transform(torch.tensor(X, requires_grad=True).float())
    assert from_tensor.dtype == torch.float32
    assert moved(from_tensor.numpy(), expected) < 1e-3


@pytest.mark.parametrize("columns", [3, 40])
def test_a_constant_column_changes_nothing(columns):
    X = blobs(columns=columns)
    found = TEPCTransformer().fit_transform(np.insert(X, 1, 1e6 + 0.1, axis=1))
    assert moved(found, TEPCTransformer().fit_transform(X)) < 1e-3


def test_a_column_in_large_units_does_not_decide_every_distance(tmp_path):
    X, y = load_wine(return_X_y=True)  # proline is in the hundreds, and the rest near 1
    expected = TEPCTransformer().fit_transform(X)
    X[:, -1] *= 1000
    for balance, low, high in [(True, 0.95, 1), (False, 0, 0.85)]:
        pipeline = make_pipeline(TEPCTransformer(balance_columns=balance), KNeighborsClassifier())
        assert low < cross_val_score(pipeline, X, y, cv=FOLDS).mean() <= high
    TEPCTransformer().fit(scipy.sparse.csr_array(X)).save(tmp_path / "model.npz")
    assert moved(load(tmp_path / "model.npz").transform(X), expected) < 1e-3


def test_a_floor_of_noise_and_pixels_are_not_balanced():
    noise = np.random.default_rng(0).normal(0, 0.01, (200, 20))
    for X in np.c_[make_moons(200, random_state=0)[0], noise], load_digits().data[:200]:
        unbalanced = TEPCTransformer(balance_columns=False).fit_transform(X)
        assert np.array_equal(TEPCTransformer().fit_transform(X), unbalanced)


def test_a_column_of_times_is_named():
    import pandas as pd

    table = pd.DataFrame({"day": pd.date_range("2020", periods=9), "level": range(9)})
    with pytest.raises(ValueError, match=r"\['day'\] hold times"):
        TEPCTransformer().fit(table)


@pytest.mark.parametrize("geometry", ["samples", "spatial"])
def test_duplicate_rows_count_once(geometry):
    X, model = blobs(), TEPCTransformer(geometry=geometry)
    picks = np.r_[np.zeros(200, int), np.arange(120), 5, 5]
    assert np.array_equal(model.fit_transform(X[picks]), model.fit_transform(X)[picks])


@pytest.mark.parametrize("columns", [3, 40])
@pytest.mark.parametrize("size", [1e4, 1e30])
def test_far_outliers_leave_the_other_rows_alone(columns, size):
    X = blobs(300, columns)
    clean = TEPCTransformer(center=False).fit_transform(X)
    spoiled = TEPCTransformer(center=False).fit_transform(np.vstack([X, size * X[:2]]))
    assert np.isfinite(spoiled).all()
    assert np.median(np.abs(spoiled[:300] - clean) / clean.std(axis=0)) < 0.01


def test_a_point_with_no_neighbours_is_a_free_oscillator():
    chain = np.arange(20.0)[:, None]
    model = TEPCTransformer(geometry="spatial").fit(chain)
    assert model.graphs([[1e3]])[-1].nnz == 0
    far = model.transform([[1e3], [-1e9]])
    assert np.isfinite(far).all()
    assert np.array_equal(far[0], far[1])


@pytest.mark.parametrize("columns", [1, 50])
@pytest.mark.parametrize("geometry", ["samples", "spatial"])
def test_two_rows_are_enough(columns, geometry):
    features = TEPCTransformer(geometry=geometry).fit_transform(blobs(2, columns))
    assert np.isfinite(features).all()
    assert np.allclose(features[0], features[1], atol=1e-4) == (
        geometry == "spatial"
    )  # by symmetry


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, np.inf], [2, 3]], "infinity"),
        ([[1, np.nan], [2, 3]], "NaN"),
        ([["a", "b"], ["c", "d"]], "string"),
        (np.ones((9, 2)), "all rows are the same"),
        (np.arange(9.0), "Reshape"),
        (np.ma.masked_greater(blobs(), 5), "masked"),
        (1e200 * blobs(), "largest magnitude"),
        (1e-200 * blobs(), "largest magnitude"),
    ],
)
def test_a_failed_refit_names_the_cause_and_keeps_the_old_fit(X, message):
    good = blobs(30, 3)
    model = TEPCTransformer().fit(good)
    expected = model.transform(good)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert np.array_equal(model.transform(good), expected)


def test_seeds_matter_and_global_generators_do_not():
    def global_state():
        return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    X, before = blobs(30), global_state()
    first, other = (TEPCTransformer(random_state=seed).fit_transform(X) for seed in (1, None))
    assert not np.allclose(first, other)
    assert global_state() == before


def test_a_new_process_fits_and_loads_the_same(tmp_path):
    X = blobs()
    model = TEPCTransformer().fit(X[:80])
    model.save(tmp_path / "model.npz")
    np.save(tmp_path / "X.npy", X)
    script = (
        "import sys, numpy as np\n"
        "from rctorch.estimators import TEPCTransformer, load\n"
        "X = np.load(sys.argv[1] + '/X.npy')\n"
        "models = load(sys.argv[1] + '/model.npz'), TEPCTransformer().fit(X[:80])\n"
        "np.save(sys.argv[1] + '/out.npy', [model.transform(X) for model in models])\n"
        "assert not {'optuna', 'matplotlib', 'pooch', 'gudhi', 'gemmi'} & set(sys.modules)\n"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    for found in np.load(tmp_path / "out.npy"):
        assert np.array_equal(found, model.transform(X))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_fits_the_same():
    X = blobs()
    expected = TEPCTransformer().fit_transform(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(TEPCTransformer().fit_transform, (X,)).get(60)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_plugged_in_search_is_used_and_can_be_dropped_to_save(tmp_path):
    X, new = np.split(blobs(300), [250])
    expected = TEPCTransformer().fit(X).transform(new)
    model = TEPCTransformer(neighbors=KNeighborsTransformer()).fit(X)
    assert moved(model.transform(new), expected) < 1e-3
    assert model.neighbors.n_neighbors == 5
    wrong = TEPCTransformer(neighbors=KNeighborsTransformer(metric="chebyshev")).fit(X)
    assert moved(wrong.transform(new), expected) > 0.01
    with pytest.raises(TypeError, match="neighbors"):
        model.save(tmp_path / "model.npz")
    model.set_params(neighbors=None).save(tmp_path / "model.npz")
    assert moved(load(tmp_path / "model.npz").transform(new), expected) < 1e-3


def test_verbose_shows_a_bar(capsys):
    TEPCTransformer().fit_transform(blobs(30))
    assert not capsys.readouterr().err
    TEPCTransformer(verbose=True).fit_transform(blobs(30))
    shown = capsys.readouterr().err
    assert "Fitting: 100%" in shown
    assert "Transforming: 100%" in shown
