"""Rows without a label, and control inputs, on their way through the folds."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rctorch import systems
from rctorch.estimators import NoiseTransitionRC, TEPCClassifier, TEPCTransformer
from rctorch.tuning import convergence_score, tune

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")
POINTS, LABELS = make_blobs(90, 5, random_state=0)
ONCE = {"n_trials": 1, "timeout": 1e-9}


def few(*counts, missing=-1, names=(0, 1, 2)):
    y = np.full(len(LABELS), missing, dtype=object)
    for label, count in enumerate(counts):
        y[np.flatnonzero(label == LABELS)[:count]] = names[label]
    return y


@pytest.mark.parametrize(
    "y",
    [
        few(3, 3, 3).astype(int),
        few(3, 3, 3, missing=np.nan).astype(float),
        few(3, 3, 3, missing=None),
        few(3, 3, 3, names="abc"),
    ],
    ids=["-1", "NaN", "None", "text"],
)
def test_rows_without_a_label_are_no_class(y):
    result = tune(TEPCClassifier(), POINTS, y, **ONCE)
    assert result.best_score_ > 0.95
    assert len(result.best_estimator_.classes_) == 3


@pytest.mark.parametrize(("counts", "cv"), [((2, 4, 1), None), ((9, 9, 9), KFold(2))])
def test_unlabelled_rows_and_lone_labels_always_train_and_are_never_scored(counts, cv):
    y, seen = few(*counts).astype(int), []

    def note(model, X, held):
        assert len(model.transduction_) + len(held) == len(y) and len(model.classes_) == 3
        seen.append(held)
        return 0.0

    tune(TEPCClassifier(), POINTS, y, scoring=note, cv=cv, **ONCE)
    assert len(seen) == 2 + 2  # the folds of the trial, and of its confirmation
    expected = [label for label, count in enumerate(counts) if count > 1 for _ in range(count)]
    assert sorted(np.concatenate(seen[:2])) == expected


def test_one_label_per_class_is_too_few():
    with pytest.raises(ValueError, match="no class has more than one"):
        tune(TEPCClassifier(), POINTS, few(1, 1, 1))


def test_a_transformer_is_judged_on_the_labelled_rows():
    assert tune(TEPCTransformer(), POINTS, few(6, 6, 6).astype(int), **ONCE).best_score_ > 0.9


def test_minus_one_is_a_class_for_an_ordinary_classifier():
    seen = []

    def note(model, X, held):
        seen.extend(held)
        return 0.0

    tune(LogisticRegression(), POINTS, LABELS - 1, space={"C": [1]}, scoring=note, **ONCE)
    assert sorted(seen[:90]) == sorted(LABELS - 1)


def tilted(tilts):
    return [systems.double_well(5000, random_state=i, tilt=t)[0] for i, t in enumerate(tilts)]


def quick():
    return NoiseTransitionRC(20, states=[-1, 1], self_check=False)


@pytest.mark.parametrize("joined", [False, True], ids=["recordings", "steps of one"])
@pytest.mark.parametrize("tilts", [[-0.1, 0.1], [-0.1, 0.0, 0.1]], ids=["two", "three"])
def test_controls_stay_with_their_rows(tilts, joined):
    X, controls = tilted(tilts), tilts
    tilt_of = {value: tilt for x, tilt in zip(X, tilts, strict=True) for value in x[100:, 0]}
    if joined:
        X, controls = np.vstack(X), np.repeat(tilts, 5000)
    n_checked = []

    def check(model, held, controls):
        pairs = zip(np.vstack(held)[:, 0], np.vstack(controls)[:, 0], strict=True)
        matches = [tilt_of[value] == tilt for value, tilt in pairs if value in tilt_of]
        assert np.mean(matches) > 0.999 and model.controls_.highest > model.controls_.lowest
        n_checked.append(len(matches))
        return 0.0

    result = tune(quick(), X, controls=controls, scoring=check, **ONCE)
    assert len(n_checked) == 6 and min(n_checked) > 1000
    assert result.best_estimator_.controls_.highest == 0.1


@pytest.mark.parametrize("scoring", [None, convergence_score])
def test_the_scorers_take_named_controls_through_a_pipeline(scoring):
    X, model = np.stack(tilted([-0.1, 0.0, 0.1])), make_pipeline("passthrough", quick())
    options = {"controls": {"tilt": [-0.1, 0, 0.1]}, "space": {"noisetransitionrc__ridge": [1e-6]}}
    with config_context(enable_metadata_routing=True):
        result = tune(model, X, n_trials=2, scoring=scoring, **options)
    assert result.best_score_ > -1.5
    assert result.best_estimator_[-1].controls_.names == ["tilt"]


def test_controls_need_a_generator():
    with pytest.raises(ValueError, match="controls need a NoiseTransitionRC"):
        tune(make_pipeline(StandardScaler(), TEPCTransformer()), POINTS, controls=1.0)
