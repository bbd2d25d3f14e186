import time
import weakref
from itertools import product

import numpy as np
import optuna
import pytest
import torch
from optuna import samplers
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import TrialState

from rctorch.tuning import _search, tune
from tests.tuning.bowl import ROWS, SPACE, Bowl


def tune_bowl(bowl=None, n_trials=30, **options):
    return tune(bowl or Bowl(), ROWS, n_trials=n_trials, **{"space": SPACE} | options)


def test_the_search_finds_a_known_optimum_and_refits_a_copy():
    bowl = Bowl()
    result = tune_bowl(bowl, 50)
    assert result.best_params_ == pytest.approx({"leak_rate": 0.3, "shift": 0.5}, abs=0.15)
    assert result.best_score_ == pytest.approx(result.best_estimator_.score(ROWS))
    assert result.starting_score_ == pytest.approx(-(np.log10(15) ** 2) - 0.25)
    assert result.best_estimator_.n_rows_ == len(ROWS)
    assert vars(bowl) == vars(Bowl())


def test_the_starting_settings_are_the_first_trial():
    result = tune_bowl(n_trials=1)
    assert result.study_.trials[0].params == result.best_params_ == {"leak_rate": 0.02, "shift": 0}


def test_a_start_outside_the_space_is_run_as_given_and_can_win():
    result = tune_bowl(Bowl(0.3, 0.5), 5, space={"shift": FloatDistribution(-1, 0)})
    assert result.study_.trials[0].value == 0
    assert all(trial.value <= -0.25 for trial in result.study_.trials[1:])
    assert result.best_params_ == {"shift": 0.5}


def test_a_seed_fixes_every_trial_and_leaves_global_state_alone():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (tune_bowl(Bowl(luck=0.1), 14, random_state=s) for s in (1, 1, 2))
    runs = [[(t.params, t.value) for t in r.study_.trials] for r in (first, again, other)]
    assert runs[0] == runs[1] != runs[2]
    assert first.best_estimator_.random_state == again.best_estimator_.random_state is not None
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_a_lucky_trial_does_not_displace_settings_that_are_as_good():
    space = {"shift": FloatDistribution(0.49, 0.51)}
    results = [tune_bowl(Bowl(0.3, 0.5, 1.0), 10, space=space, random_state=s) for s in range(8)]
    assert np.mean([result.study_.best_value for result in results]) > 0.6
    assert abs(np.mean([result.best_score_ for result in results])) < 0.3
    assert sum(result.best_params_ == {"shift": 0.5} for result in results) >= 6


@pytest.mark.parametrize(("lead", "winner"), [(0.5, 1.0), (0.1, 0.0)])
def test_all_the_data_decides_what_the_folds_cannot_if_its_lead_is_clear(lead, winner, monkeypatch):
    def score(model, X, controls=None):
        return lead * model.shift if len(X) == len(ROWS) else 0.0

    monkeypatch.setattr(_search, "generation_score", score)
    assert (
        tune_bowl(n_trials=2, space={"shift": [1.0]}, scoring=score).best_params_["shift"] == winner
    )


def test_a_repeated_choice_is_not_fitted_again():
    shifts = []
    tune_bowl(space={"shift": [1.0]}, scoring=lambda model, X: shifts.append(model.shift) or 0.0)
    assert shifts.count(1.0) == 3 + 9  # the folds of one trial, and the confirmation


def test_bad_trials_are_pruned_before_their_last_fold():
    pruned = tune_bowl().study_.get_trials(states=[TrialState.PRUNED])
    assert pruned
    assert all(len(trial.intermediate_values) < 3 for trial in pruned)


@pytest.mark.parametrize("start", [0.0, 0.9], ids=["later trials", "the start too"])
def test_diverged_trials_do_not_end_the_study(start):
    result = tune_bowl(Bowl(shift=start, cliff=0.3), 20)
    errors = [t.user_attrs["error"] for t in result.study_.trials if t.params["shift"] > 0.3]
    assert set(errors) == {"ValueError: The paths diverged."}
    assert len(result.study_.trials) == 20
    assert result.best_params_["shift"] <= 0.3


def test_a_trial_that_fills_the_card_ends_nothing_and_lets_go_of_its_memory():
    held = []

    def score(model, X):
        assert all(earlier() is None for earlier in held)
        if model.shift > 0:
            held.append(weakref.ref(_tensor := torch.ones(1)))
            raise torch.OutOfMemoryError("CUDA out of memory")
        return model.score(X)

    result = tune_bowl(n_trials=8, scoring=score)
    assert held and len(result.study_.trials) == 8 and result.best_params_["shift"] <= 0


def test_a_score_of_nan_counts_as_divergence():
    result = tune_bowl(scoring=lambda model, X: np.nan if model.shift > 0 else model.score(X))
    assert -0.5 < result.best_params_["shift"] <= 0


def test_the_first_error_is_raised_if_no_trial_succeeds():
    with pytest.raises(ValueError, match="diverged"):
        tune_bowl(Bowl(cliff=-2), 10**6)


def test_a_fault_in_the_code_is_not_taken_for_divergence():
    with pytest.raises(AttributeError):
        tune_bowl(scoring=lambda model, X: model.misspelt)


def test_leak_rate_first_sweeps_it_with_all_else_fixed():
    trials = tune_bowl(n_trials=12, leak_rate_first=True).study_.trials
    assert [t.params["leak_rate"] for t in trials[1:9]] == pytest.approx(np.geomspace(0.01, 1, 8))
    assert [t.params["shift"] == 0 for t in trials] == [True] * 9 + [False] * 3


def test_the_timeout_ends_the_study_with_a_result():
    def slow(model, X):
        time.sleep(0.02)
        return model.score(X)

    result = tune_bowl(n_trials=10**6, timeout=0.5, scoring=slow)
    assert 1 <= len(result.study_.trials) <= 18
    assert result.best_score_ >= result.starting_score_


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("kind", ["RandomSampler", "TPESampler", "QMCSampler", "NSGAIISampler"])
def test_any_sampler_is_used(kind):
    sampler = getattr(samplers, kind)(seed=0)
    result = tune_bowl(n_trials=12, sampler=sampler)
    assert result.study_.sampler is sampler
    assert result.best_score_ > result.starting_score_ + 1


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_the_gaussian_process_sampler_homes_in():
    sampler = samplers.GPSampler(seed=0, n_startup_trials=5)
    result = tune_bowl(n_trials=12, sampler=sampler, pruner=optuna.pruners.NopPruner())
    assert result.best_score_ > -0.01


def test_a_grid_is_visited_whole():
    grid = {"leak_rate": [0.1, 0.3], "shift": [-0.5, 0.5]}
    trials = tune_bowl(space=grid, sampler=samplers.GridSampler(grid, seed=0)).study_.trials
    assert sorted(tuple(t.params.values()) for t in trials[1:]) == list(product(*grid.values()))


def test_choices_may_be_any_objects_and_ranges_may_be_whole_numbers():
    space = {"shift": IntDistribution(-3, 3, step=2), "cliff": [np.array([8.0])]}
    result = tune_bowl(Bowl(shift=4, cliff=np.array([7.0])), 12, space=space)
    assert result.best_params_["shift"] == 1
    assert result.best_params_["cliff"].tolist() == [8]


def test_only_verbose_writes_anything(capfd):
    verbosity = optuna.logging.get_verbosity()
    tune_bowl(n_trials=3)
    assert capfd.readouterr() == ("", "")
    tune_bowl(n_trials=3, verbose=True)
    assert "3/3" in capfd.readouterr().err
    assert optuna.logging.get_verbosity() == verbosity


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_trials": 0}, "n_trials must be"),
        ({"timeout": -1}, "timeout must be"),
        ({"space": None}, "nothing to search in Bowl"),
        ({"space": {"leak": [1]}}, "'leak', which is no parameter"),
        ({"space": {"shift": (0, 1)}}, "list of choices, or a range"),
        ({"space": {"shift": [0, 1]}, "leak_rate_first": True}, "needs a leak_rate"),
        ({"scoring": "best"}, "scoring"),
        ({"cv": 1}, "n_splits"),
    ],
)
def test_bad_requests_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        tune_bowl(**options)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((Bowl, ROWS), {}, "must be an instance"),
        ((Bowl(), ROWS, 20), {}, "n_trials=20 by name"),
        ((Bowl(), ROWS), {"sampler": "tpe"}, "sampler must be"),
        ((Bowl(), ROWS), {"pruner": "median"}, "pruner must be"),
    ],
)
def test_arguments_of_the_wrong_kind_are_named(arguments, options, message):
    with pytest.raises(TypeError, match=message):
        tune(*arguments, space=SPACE, **options)
