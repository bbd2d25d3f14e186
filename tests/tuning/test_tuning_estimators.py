import gc
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from optuna.pruners import NopPruner
from optuna.samplers import RandomSampler
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rctorch import systems
from rctorch.estimators import (
    NoiseTransitionRC,
    TEPCClassifier,
    TEPCTransformer,
    TrajectoryClassifier,
)
from rctorch.transitions import PAPER_SETTINGS, TransitionModel
from rctorch.tuning import default_space, tune
from rctorch.tuning._spaces import SearchSpace

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")
WELL = systems.double_well(6000, random_state=0)[0]
POINTS, LABELS = make_blobs(90, 5, random_state=0)


def quick(**settings):
    return NoiseTransitionRC(20, self_check=False, **settings)


def test_a_poor_setting_is_mended_on_a_fresh_recording():
    poor = quick(ridge=1e3, noise="pooled", leak_rate=1.0, random_state=0)
    result = tune(poor, WELL, n_trials=10, space={"ridge": [1e3, 1e-6]})
    assert result.best_params_ == {"ridge": 1e-6}
    fresh = systems.double_well(30_000, random_state=1)
    assert result.best_estimator_.score(fresh) > poor.fit(WELL).score(fresh) / 2


@pytest.mark.parametrize("seed", [0, 11, 13])
def test_a_model_without_wells_loses_even_where_short_folds_cannot_tell(seed):
    linear = NoiseTransitionRC(30, ridge=100.0, noise="pooled", self_check=False, random_state=0)
    X = systems.double_well(10_000, random_state=seed)[0]
    result = tune(linear, X, n_trials=2, space={"ridge": [1e-6]})
    assert result.best_params_ == {"ridge": 1e-6}


@pytest.mark.parametrize(
    "held",
    [WELL[:, 0], WELL[None], [WELL], pd.DataFrame(WELL, columns=["x"]), torch.from_numpy(WELL)],
    ids=["flat", "stack of one", "list of one", "table", "tensor"],
)
def test_one_recording_is_split_in_time_however_it_is_held(held, tmp_path):
    seen = []

    def note(model, X):
        seen.append(np.asarray(X).ravel())
        return 0.0

    for _ in range(2):
        tune(quick(), held, n_trials=1, scoring=note, storage=tmp_path / "study.log", timeout=1e-9)
    assert np.array_equal(np.concatenate(seen[:3]), WELL[2400:, 0])


def test_recordings_of_one_group_stay_together():
    recordings = [WELL[start : start + 900 + start // 1000] for start in range(0, 6000, 1000)]
    seen = set()

    def note(model, X):
        seen.add(tuple(map(len, X)))
        return 0.0

    tune(quick(), recordings, n_trials=1, scoring=note, groups=list("abcabc"))
    assert seen == {(900, 903), (901, 904), (902, 905)}


@pytest.mark.parametrize("cv", [KFold(3), KFold(3, shuffle=True), ShuffleSplit(2)])
def test_steps_are_never_shuffled(cv):
    with pytest.raises(ValueError, match="shuffles steps or looks ahead"):
        tune(make_pipeline(StandardScaler(), quick()), WELL, cv=cv)


def test_a_generator_in_a_pipeline_is_tuned_by_its_full_names():
    pipeline = make_pipeline(StandardScaler(), quick())
    result = tune(pipeline, WELL, n_trials=2, cv=TimeSeriesSplit(2), timeout=1e-9)
    assert "noisetransitionrc__leak_rate" in result.best_params_
    assert result.best_estimator_[-1].sample(5).shape == (1, 5, 1)
    assert -1.5 < result.best_score_ < 0


def test_bad_data_gets_the_estimators_own_error():
    with pytest.raises(ValueError, match="infinity"):
        tune(quick(), np.r_[[[np.inf]], WELL])


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (TEPCTransformer(), LABELS),
        (TEPCTransformer(), POINTS[:, 0]),
        (TEPCTransformer(), None),
        (make_pipeline(TEPCTransformer(), StandardScaler(), LogisticRegression()), LABELS),
    ],
    ids=["classes", "numbers", "no labels", "pipeline"],
)
def test_a_transformer_is_tuned_with_or_without_labels(estimator, y):
    result = tune(estimator, POINTS, y, n_trials=2)
    assert type(result.best_estimator_) is type(estimator)
    assert 0.8 < result.best_score_ <= 1


class OnCard(torch.Tensor):
    """Like a CUDA tensor, it refuses NumPy until it has been moved."""

    def __array__(self, *_, **__):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def cpu(self):
        return self.as_subclass(torch.Tensor)


def test_tensors_on_a_card_can_be_scored(device):
    X, y = (torch.tensor(values, device=device).as_subclass(OnCard) for values in (POINTS, LABELS))
    model = TrajectoryClassifier(n_units=8, max_epochs=5, learning_rate=0.03, device=device)
    assert tune(model, X, y, n_trials=1, timeout=1e-9).best_score_ > 0.9


def test_labels_without_meaning_score_at_chance():
    labels = np.random.default_rng(0).permutation(LABELS)
    assert tune(TEPCTransformer(), POINTS, labels, n_trials=1).best_score_ < 0.5


@pytest.mark.parametrize(
    "estimator",
    [
        NoiseTransitionRC(),
        *(NoiseTransitionRC.from_paper(example) for example in PAPER_SETTINGS),
        TEPCClassifier(),
        TEPCTransformer(geometry="spatial"),
        TEPCTransformer.from_preset("proteins"),
        make_pipeline(TEPCTransformer(output="trajectories"), TrajectoryClassifier()),
    ],
)
def test_the_default_space_holds_the_starting_settings(estimator):
    space = SearchSpace(default_space(estimator), estimator)
    nearest = {name: space.nearest_to_start(name) for name in space.names}
    assert space.settings(nearest) == space.settings({})


@pytest.mark.parametrize("start", [{}, {"geometry": "spatial"}, {"filtration": "equal_width"}])
def test_every_default_choice_is_a_valid_setting(start):
    for name, choices in default_space(TEPCTransformer(**start)).items():
        for choice in choices:
            features = TEPCTransformer(**start | {name: choice}).fit_transform(POINTS[:30, :3])
            assert np.isfinite(features).all()


@pytest.mark.parametrize(
    "model",
    [
        quick(spectral_radius=0, ridge=1e-4, noise_scale=0.9, random_state=0),
        NoiseTransitionRC.from_paper("double well", n_units=20, random_state=0),
        TEPCTransformer(),
        TEPCTransformer(geometry="spatial"),
        TEPCClassifier(),
    ],
    ids=["unconnected", "paper", "samples", "spatial", "classifier"],
)
def test_every_setting_of_the_default_space_changes_the_result(model):
    table = np.random.default_rng(0).normal(size=(60, 3 if "spatial" in repr(model) else 40))

    def result(**change):
        changed = clone(model).set_params(**change)
        if isinstance(model, NoiseTransitionRC):
            return changed.fit(WELL[:3000]).sample(20)
        changed.fit(table, np.r_[0, 1, 0, 1, np.full(56, -1)])
        return getattr(changed, "transform", getattr(changed, "predict_proba", None))(table)

    space, start = SearchSpace(default_space(model), model), result()
    for name in space.names:
        other = space.settings({name: space.sweep(name, 3)[0]})[name]
        assert not np.array_equal(result(**{name: other}), start), name


@pytest.mark.parametrize("system", ["double_well", "measured_well"])
def test_connections_are_searched_only_where_the_data_has_memory(system):
    X = getattr(systems, system)(6000, random_state=0)[0]
    result = tune(quick(), X, n_trials=2, scoring=lambda model, X: 0.0, cv=2)
    searched = result.study_.trials[1].params
    assert ("spectral_radius" in searched) == ("degree" in searched) == (system == "measured_well")
    assert "input_scaling" in searched and set(result.best_params_) == set(default_space(quick()))


def test_what_a_forced_fit_chooses_itself_is_searched_only_if_it_was_given():
    assert "leak_rate" not in default_space(NoiseTransitionRC(noise="reservoir"))
    assert "leak_rate" in default_space(NoiseTransitionRC(noise="reservoir", leak_rate=0.3))


@pytest.mark.slow
def test_memory_stays_flat_over_100_trials():
    used, models_alive = [], []

    def note(model, X):
        if len(used) % 45 == 10:
            gc.collect()
            models_alive.append(sum(type(item) is TransitionModel for item in gc.get_objects()))
        used.append(tracemalloc.get_traced_memory()[0])
        return -float(np.abs(model.transform(X)).mean())

    model = quick(leak_rate=0.5, ridge=1e-6, noise="pooled", states=[-1, 1])
    options = {"scoring": note, "sampler": RandomSampler(0), "pruner": NopPruner()}
    tracemalloc.start()
    try:
        tune(model, WELL, n_trials=100, cv=[(np.arange(5000), np.arange(5000, 6000))], **options)
    finally:
        tracemalloc.stop()
    assert len(set(models_alive)) == 1
    assert used[100] - used[10] < 2**20
