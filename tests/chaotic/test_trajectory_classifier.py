import numpy as np
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from rctorch import datasets
from rctorch.embedding import log_spectra
from rctorch.estimators import TEPCTransformer, TrajectoryClassifier, load


def ordered_pulses(n, seed):
    """Both classes hold the same values, so only their order in time tells them apart."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    X = 0.3 * rng.normal(size=(n, 8, 2))
    X[np.arange(n), 2, y] += 2
    X[np.arange(n), 5, 1 - y] += 2
    return X, np.array(["early", "late"])[y]


@parametrize_with_checks([TrajectoryClassifier(n_units=8, max_epochs=8, learning_rate=0.05)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cell", ["lstm", "rnn"])
def test_learns_an_order_in_time_and_is_saved(cell, tmp_path):
    (X, y), (new, truth) = ordered_pulses(100, 0), ordered_pulses(100, 1)
    state = torch.get_rng_state()
    model = TrajectoryClassifier(cell=cell).fit(X, y)
    assert torch.get_rng_state().equal(state)
    assert model.score(new, truth) > 0.95
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert np.array_equal(loaded.predict_proba(new), model.predict_proba(new))
    assert np.array_equal(loaded.predict(new), model.predict(new))


def test_stops_early_on_noise_and_keeps_its_best_epoch():
    X, y = np.random.default_rng(0).normal(size=(80, 6, 10)), np.arange(80) % 2
    model = TrajectoryClassifier(patience=5).fit(X, y)
    best = int(np.argmin(model.validation_losses_))
    assert len(model.validation_losses_) == best + 6 < 50
    shorter = TrajectoryClassifier(max_epochs=best + 1).fit(X, y)
    assert np.array_equal(shorter.predict_proba(X), model.predict_proba(X))


def test_tensors_pass_through_a_pipeline(device, capsys):
    X, y = (torch.tensor(part, device=device) for part in make_blobs(90, 5, random_state=0))
    pipeline = make_pipeline(
        TEPCTransformer(output="trajectories", device=device),
        TrajectoryClassifier(max_epochs=10, device=device, verbose=True),
    ).fit(X[:60], y[:60])
    assert pipeline.predict(X[60:]).equal(y[60:])
    assert "Training" in capsys.readouterr().err


def test_misuse_is_named():
    X, y = ordered_pulses(20, 0)
    model = TrajectoryClassifier(max_epochs=1).fit(X, y)
    with pytest.raises(ValueError, match=r"\(8, 1\).*\(8, 2\)"):
        model.predict(X[..., :1])
    with pytest.raises(ValueError, match="only 1 sample"):
        model.fit(X[:2], [0, 1])
    assert model.classes_.tolist() == ["early", "late"]
    with pytest.raises(ValueError, match="cell must be"):
        TrajectoryClassifier(cell="gru").fit(X, y)


@pytest.mark.real_data
def test_classifies_raw_eeg():
    eeg, folds = datasets.fetch_bonn_eeg("BDE"), StratifiedKFold(3, shuffle=True, random_state=0)
    pipeline = make_pipeline(
        FunctionTransformer(log_spectra),
        TEPCTransformer(output="trajectories"),
        TrajectoryClassifier(),
    )
    assert cross_val_score(pipeline, eeg.data, eeg.target, cv=folds).mean() >= 0.96
