from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from rctorch import systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.tuning import (
    SeriesSplit,
    convergence_score,
    generation_score,
    neighbor_score,
    spectrum_score,
    transition_score,
)

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")
SCORERS = [generation_score, transition_score, spectrum_score, convergence_score]
QUICK = {"n_units": 40, "self_check": False, "random_state": 0}


@pytest.fixture(scope="module")
def well():
    return systems.double_well(40_000, 2, random_state=0)


@pytest.fixture(scope="module")
def model(well):
    return NoiseTransitionRC(states=[-1, 1], **QUICK).fit(well[0])


def with_readout(model, slope, offset=0.0):
    """The model with the slow map u -> slope·u + offset, in standardised units."""
    model = deepcopy(model)
    readout = model.module_.loop.readout
    readout.weight.zero_()[0, 0] = slope
    readout.bias.fill_(offset)
    return model


@given(n_steps=st.integers(10, 500), n_splits=st.integers(2, 6))
def test_one_recording_is_validated_on_later_time(n_steps, n_splits):
    splits = list(SeriesSplit(n_splits).split(np.zeros(n_steps)))
    assert len(splits) == n_splits
    assert splits[-1][1][-1] == n_steps - 1
    for training, validation in splits:
        assert np.array_equal(np.r_[training, validation], np.arange(validation[-1] + 1))
        assert len(training) >= 2 * len(validation)


@pytest.mark.parametrize("n_recordings", [2, 7])
@pytest.mark.parametrize("holder", [np.asarray, list, torch.as_tensor])
def test_each_of_several_recordings_is_held_out_once(n_recordings, holder):
    X = holder(np.zeros((n_recordings, 50, 1)))
    splits = list(SeriesSplit().split(X))
    assert len(splits) == SeriesSplit().get_n_splits(X) == min(3, n_recordings)
    assert np.array_equal(np.concatenate([held for _, held in splits]), np.arange(n_recordings))
    assert all(sorted(np.r_[split]) == list(range(n_recordings)) for split in splits)


def test_a_long_gap_leaves_no_fold_empty():
    x = np.arange(130.0)
    x[70:100] = np.nan
    splits = list(SeriesSplit().split(x))
    assert [np.isfinite(x[later]).sum() for _, later in splits] == [20, 20, 20]
    assert all(np.array_equal(np.r_[a, b], np.arange(b[-1] + 1)) for a, b in splits)


def test_a_stack_of_one_recording_is_named():
    with pytest.raises(ValueError, match=r"Pass X\[0\]"):
        SeriesSplit().split(np.zeros((1, 50, 1)))


def test_data_twice_as_fast_costs_the_log_of_two(model):
    faster = systems.double_well(200_000, random_state=1, speed=10.0, dt=0.01)
    usual = systems.double_well(200_000, random_state=1)
    assert transition_score(model, usual) > -0.15
    assert transition_score(model, faster) == pytest.approx(-np.log(2), abs=0.2)


def test_data_twice_as_large_costs_six_decibels(model):
    own = model.sample(100_000, random_state=1)
    assert spectrum_score(model, own) > -0.6
    assert spectrum_score(model, 2 * own) == pytest.approx(-6.02, abs=0.4)


def test_convergence_measures_the_distance_left_to_each_state(model, well):
    assert convergence_score(model, well[1]) > -0.05
    # Every path ends at one point between the states, so the two distances add up to one.
    assert convergence_score(with_readout(model, 0.5), well[1]) == pytest.approx(-0.5)


def test_the_generation_score_ranks_as_the_model_does(model, well):
    assert generation_score(model, well[1]) == pytest.approx(-np.log(1 - model.score(well[1])))


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_diverging_model_gets_a_finite_and_poor_score(scorer, model, well):
    unlimited = NoiseTransitionRC.from_paper("double well", n_units=10).fit(well[0, :5000])
    diverging = with_readout(unlimited, 2.0, 0.1)
    assert -np.inf < scorer(diverging, well[1]) < scorer(model, well[1]) - 3


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_pipeline_is_scored_in_its_own_units(scorer, model, well):
    doubling = FunctionTransformer(lambda X: 2 * X)
    pipeline = make_pipeline(doubling, NoiseTransitionRC(states=[-2, 2], **QUICK)).fit(well[0])
    assert scorer(pipeline, well[1]) == pytest.approx(scorer(model, well[1]), abs=0.01)


def test_every_scorer_prefers_a_model_with_wells_in_a_grid_search(well):
    scoring = {scorer.__name__: scorer for scorer in SCORERS}
    grid = {"ridge": [1e6, 1e-6]}
    search = GridSearchCV(
        NoiseTransitionRC(noise="pooled", **QUICK),
        grid,
        scoring=scoring,
        cv=SeriesSplit(),
        refit=False,
    )
    results = search.fit(well).cv_results_
    assert all(results[f"rank_test_{name}"].tolist() == [2, 1] for name in scoring)


def test_the_neighbor_score_runs_from_chance_to_one():
    X = make_blobs(2500, 4, random_state=0)[0]
    assert neighbor_score(FunctionTransformer(lambda X: 3 * X), X) == pytest.approx(1)
    assert neighbor_score(FunctionTransformer(lambda X: X[::-1]), X) == pytest.approx(0.5, abs=0.03)


def test_a_scorer_names_an_estimator_that_it_cannot_score(well):
    with pytest.raises(TypeError, match="got StandardScaler"):
        spectrum_score(StandardScaler().fit(well[0]), well[1])
