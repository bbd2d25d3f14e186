"""BFactorRegressor, the features of a structure, and the classic models."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from rctorch.datasets import fetch_bfactor364, fetch_structure
from rctorch.estimators import BFactorRegressor, TEPCTransformer, load
from rctorch.proteins import (
    CAlphas,
    describe_structures,
    flexibility_index,
    gnm_fluctuations,
    mean_correlation,
    oscillator_features,
    read_calpha,
)


def chain(n, seed, pull=0.12):
    """A self-avoiding walk with steps of 3.8 Å, drawn towards its start."""
    rng, xyz = np.random.default_rng(seed), [np.zeros(3)]
    while len(xyz) < n:
        steps = rng.normal(size=(30, 3)) - pull * xyz[-1]
        places = xyz[-1] + 3.8 * steps / np.linalg.norm(steps, axis=1, keepdims=True)
        clearance = cdist(places, xyz[:-1] or [[99] * 3]).min(1)
        xyz.append(places[np.minimum(clearance, 4.5).argmax()])
    return np.array(xyz)


def protein(n, seed):
    """Exposed residues are flexible, and so are glycines."""
    xyz = chain(n, seed)
    residues = np.random.default_rng(seed).choice(["GLY", "LEU", "MSE", "XYZ"], n)
    index = flexibility_index(xyz)
    b = (1 + seed % 3) * (20 + 4 * (index - index.mean()) / index.std() + 8 * (residues == "GLY"))
    return CAlphas(xyz, b, residues, np.full(n, "A"), np.arange(n), np.full(n, ""))


PROTEINS = [protein(40 + 3 * seed, seed) for seed in range(12)]
TRAIN, TEST = PROTEINS[:9], PROTEINS[9:]


@pytest.fixture(scope="module")
def geometric():
    return BFactorRegressor().fit([p.xyz for p in TRAIN], [p.b for p in TRAIN])


@pytest.fixture(scope="module")
def full():
    return BFactorRegressor().fit(TRAIN)


def test_predicts_unseen_proteins_and_the_sequence_adds_what_geometry_lacks(geometric, full):
    assert (geometric.uses_sequence_, full.uses_sequence_) == (False, True)
    assert 0.5 < geometric.score(TEST) < 0.85
    assert full.score(TEST) > 0.9
    predicted = full.predict(TEST)
    assert [b.shape for b in predicted] == [p.b.shape for p in TEST]
    assert predicted[0].mean() == pytest.approx(np.median([p.b.mean() for p in TRAIN]), rel=0.1)
    assert np.array_equal(full.predict(TEST[1:2])[0], predicted[1])


@given(st.integers(0, 999), st.integers(2, 60))
def test_pose_and_row_order_do_not_matter_to_coordinates(geometric, seed, n):
    xyz, order = chain(n, seed), np.random.default_rng(seed).permutation(n)
    posed = Rotation.random(rng=seed).apply(xyz[order]) + 100
    expected, found = geometric.predict([xyz, posed])
    np.testing.assert_allclose(found, expected[order], atol=0.05)


def test_the_units_of_b_only_scale_the_result(full):
    rescaled = BFactorRegressor().fit(TRAIN, [0.01 * p.b for p in TRAIN])
    np.testing.assert_allclose(100 * rescaled.predict(TEST)[0], full.predict(TEST)[0], rtol=1e-3)


def test_tensors_in_give_tensors_out(geometric, device):
    X, y = ([torch.tensor(getattr(p, name), device=device) for p in TRAIN] for name in ("xyz", "b"))
    model = BFactorRegressor(device=device).fit(X, y)
    (found,) = model.predict(X[:1])
    assert found.device == X[0].device
    np.testing.assert_allclose(found.cpu(), geometric.predict(TRAIN[:1])[0], rtol=0.02)
    assert model.score(X, y) == pytest.approx(geometric.score(TRAIN), abs=0.01)


def test_works_with_scikit_learn_and_is_saved(full, tmp_path):
    assert cross_val_score(BFactorRegressor(), PROTEINS, [p.b for p in PROTEINS], cv=2).min() > 0.8
    full.save(tmp_path / "model.npz")
    state = torch.get_rng_state()
    for twin in (
        load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(full)),
        clone(full).fit(TRAIN),
    ):
        assert np.array_equal(twin.predict(TEST)[0], full.predict(TEST)[0])
    assert torch.get_rng_state().equal(state)


FIRST = TRAIN[0]
UNMARKED = replace(TEST[0], b=100 - 100 * flexibility_index(TEST[0]))


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([], None, "empty"),
        (FIRST, None, "Pass a list"),
        (FIRST.xyz, FIRST.b, r"\[structure\]"),
        ("1CLL.pdb", None, "Pass a list"),
        ([replace(FIRST, is_predicted=True)], None, "predicted model.*pLDDT"),
        ([replace(FIRST, is_predicted=True)], [FIRST.b], "predicted model.*pLDDT"),
        ([FIRST, UNMARKED], None, "protein 1 is highest in its core.*pLDDT"),
        ([FIRST.xyz], None, "Pass y"),
        ([FIRST], FIRST.b, "one array of B-factors per protein"),
        ([FIRST], [FIRST.b[1:]], "Protein 0 has 40 residues"),
        ([FIRST], [np.nan * FIRST.b], "NaN"),
        ([FIRST, replace(FIRST, b=0 * FIRST.b)], None, "protein 1 are 0"),
        ([FIRST.xyz, FIRST.xyz / 10], [FIRST.b] * 2, "Protein 1.*nanometres"),
        ([np.inf * FIRST.xyz[1:]], [FIRST.b[1:]], "infinity"),
    ],
)
def test_bad_input_is_named_and_keeps_the_old_fit(full, X, y, message):
    expected = full.predict(TEST[:1])
    with pytest.raises((ValueError, TypeError), match=message):
        full.fit(X, y)
    assert np.array_equal(full.predict(TEST[:1]), expected)


def test_a_predicted_model_is_not_scored_but_serves_with_measured_values(full):
    computed = replace(FIRST, b=100 - FIRST.b, is_predicted=True)
    with pytest.raises(ValueError, match="pLDDT"):
        full.score([computed])
    assert full.score([computed], [FIRST.b]) == full.score([FIRST])
    assert (FIRST.has_b_factors, computed.has_b_factors) == (True, False)
    assert not replace(FIRST, b=np.nan * FIRST.b).has_b_factors


@pytest.fixture
def helix_file(tmp_path):
    turns = 1.745 * np.arange(24)
    xyz = np.c_[2.3 * np.cos(turns), 2.3 * np.sin(turns), 0.86 * turns]
    lines = [
        f"ATOM  {i:5}  CA  ALA A{i:4}    {x:8.3f}{y:8.3f}{z:8.3f}  1.00{10 + abs(i - 12):6.2f}\n"
        for i, (x, y, z) in enumerate(xyz, 1)
    ]
    (tmp_path / "helix.pdb").write_text("".join(lines))
    return tmp_path / "helix.pdb"


def test_paths_serve_wherever_structures_do(helix_file):
    helix = read_calpha(helix_file)
    model = BFactorRegressor().fit([helix_file])
    (expected,) = BFactorRegressor().fit([helix]).predict([helix])
    for found in model.predict(helix_file), model.predict(helix), *model.predict([str(helix_file)]):
        assert np.array_equal(found, expected)
    assert model.score(helix_file) == model.score(helix_file, helix.b) == model.score([helix])
    assert np.array_equal(flexibility_index(helix_file), flexibility_index(helix))


def test_the_pretrained_model_finds_frayed_ends_and_exposed_residues(helix_file):
    model = BFactorRegressor.pretrained()
    profile = model.predict(helix_file)
    assert min(profile[0], profile[-1]) > profile[4:-4].max() + model.spread_ / 2
    assert model.score(TEST, [flexibility_index(protein) for protein in TEST]) > 0.6


@pytest.mark.real_data
@pytest.mark.slow
def test_the_pretrained_model_is_what_its_script_makes_and_beats_the_index_on_unseen_proteins():
    unseen = [read_calpha(fetch_structure(f"{code}.pdb")) for code in ("1CLL", "1A2Y", "1A8O")]
    shipped, again = BFactorRegressor.pretrained(), BFactorRegressor().fit(fetch_bfactor364().paths)
    assert mean_correlation(shipped.predict(unseen), again.predict(unseen)) > 0.999
    index = mean_correlation([flexibility_index(p) for p in unseen], [p.b for p in unseen])
    assert shipped.score(unseen) > index


def test_misuse_is_named(full):
    with pytest.raises(ValueError, match="use_sequence=False"):
        full.predict([FIRST.xyz])
    with pytest.raises(NotFittedError):
        BFactorRegressor().predict(TEST)
    with pytest.raises(ValueError, match="n_epochs"):
        BFactorRegressor(n_epochs=0).fit(TRAIN)


def test_verbose_shows_bars(capsys):
    BFactorRegressor(verbose=True).fit(TRAIN[:1])
    shown = capsys.readouterr().err
    assert "Describing: 100%" in shown
    assert "Training: 100%" in shown


def test_oscillator_features_are_the_transformers():
    expected = TEPCTransformer(geometry="spatial", center=False).fit_transform(FIRST.xyz)
    np.testing.assert_allclose(oscillator_features(FIRST), expected, atol=1e-4)


def test_one_row_per_structure_tells_folded_from_unfolded():
    structures = [chain(30 + seed, seed, pull=0.2 * (seed % 2)) for seed in range(20)]
    assert describe_structures(structures[:2]).shape == (2, 91)
    steps = FunctionTransformer(describe_structures), StandardScaler(), LogisticRegression()
    assert cross_val_score(make_pipeline(*steps), structures, [0, 1] * 10, cv=2).mean() >= 0.9


def test_the_classic_models_match_their_definitions():
    xyz = np.vstack([FIRST.xyz, FIRST.xyz[:5] + 500])  # in two pieces
    distances = cdist(xyz, xyz)
    kirchhoff = np.diag((distances <= 7).sum(1)) - (distances <= 7)
    np.testing.assert_allclose(gnm_fluctuations(xyz), np.linalg.pinv(kirchhoff).diagonal())
    np.testing.assert_allclose(flexibility_index(xyz), 1 / (1 / (1 + (distances / 3) ** 3)).sum(1))
    assert mean_correlation([[1, 2, 3], [1, 1]], [[2, 4, 6], [0, 1]]) == pytest.approx(0.5)
