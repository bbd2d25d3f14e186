import subprocess
import sys
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from rctorch import systems
from rctorch.estimators import NoiseTransitionRC, load
from rctorch.transitions import PAPER_SETTINGS, FitWarning, PathModel

CANNOT_MEET = {
    "check_methods_sample_order_invariance": "rows are time steps, so their order matters",
    "check_methods_subset_invariance": "a row's result depends on the rows before it",
    "check_fit1d": "a one-dimensional array is a valid recording",
}


@pytest.mark.filterwarnings("ignore")
@estimator_checks.parametrize_with_checks(
    [NoiseTransitionRC(20)], expected_failed_checks=lambda _: CANNOT_MEET
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_scikit_learn_checks_of_tables(check):
    check("NoiseTransitionRC", NoiseTransitionRC(20))


def test_the_slow_model_and_the_noise_are_the_true_ones(model):
    fresh = systems.double_well(5000, random_state=1)[0]
    true_step = fresh + 0.05 * (fresh - fresh**3)
    predicted, noise = model.predict(fresh), model.transform(fresh)
    assert np.sqrt(np.mean((predicted - true_step) ** 2)) < 0.008
    assert np.corrcoef(noise[1:, 0], (fresh[1:] - true_step[:-1])[:, 0])[0, 1] > 0.998
    np.testing.assert_allclose(predicted[:-1] + noise[1:], fresh[1:])


def test_paths_without_noise_settle_on_the_stable_states(model):
    np.testing.assert_allclose(model.stable_states_, [[-1], [1]], atol=0.12)
    ends = model.relax([-1.6, -0.4, 0.4, 1.6], 400)[:, -1, 0]
    np.testing.assert_allclose(ends, [-1, -1, 1, 1], atol=0.1)


def test_a_forecast_starts_at_the_step_after_the_last():
    x = lfilter([1], [1, -1.6, 0.9], np.random.default_rng(0).standard_normal(8000))
    with pytest.warns(FitWarning, match="single stable state"):
        model = NoiseTransitionRC(random_state=0).fit(x[:6000])
    for end in (6500, 7000, 7500):
        first = 1.6 * x[end - 1] - 0.9 * x[end - 2]
        mean = model.forecast(x[:end], 2, 2000).mean(axis=0)[:, 0]
        np.testing.assert_allclose(mean, [first, 1.6 * first - 0.9 * x[end - 1]], atol=0.45)


def test_samples_are_stationary_from_the_first_step_and_stay_in_range(model, well):
    paths = model.sample(600, 2000)
    assert paths.shape == (2000, 600, 1)
    assert paths[:, 0].std() == pytest.approx(paths[:, -1].std(), rel=0.05)
    assert well.min() <= paths.min() and paths.max() <= well.max()


@settings(max_examples=5)
@given(st.floats(-12, 12), st.floats(-1e3, 1e3))
def test_a_change_of_units_changes_only_units(model, well, exponent, shift):
    scale = 10.0**exponent
    other = clone(model).fit(scale * (well + shift))
    np.testing.assert_allclose(
        other.sample(2000, 4) / scale - shift, model.sample(2000, 4), 0, 1e-6
    )
    np.testing.assert_allclose(other.stable_states_ / scale - shift, model.stable_states_, 0, 1e-6)


def test_float32_data_gives_the_same_statistics(model, well):
    single = clone(model).fit(well.astype(np.float32))
    assert single.sample(5).dtype == np.float32
    assert single.kinetics().rate == pytest.approx(model.kinetics().rate, rel=0.05)


def test_no_state_leaks_between_calls_or_fits(model, well):
    before = model.sample(300, 2)
    model.forecast(well, 50), model.predict(well[:99]), model.score(well), model.relax([0.1], 9)
    refitted = clone(model).fit(systems.tristable(30_000, random_state=1)[0]).fit(well)
    for same in (model, refitted):
        np.testing.assert_array_equal(same.sample(300, 2), before)
    assert not np.array_equal(model.sample(300, 2, random_state=1), before)


def test_another_process_with_other_threads_draws_the_same(model, tmp_path):
    program = """if True:
        import sys, numpy, torch
        from rctorch import estimators, systems
        torch.set_num_threads(3)
        def states():
            return numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        before = states()
        x = systems.double_well(10_000, random_state=0)[0]
        numpy.save(sys.argv[1], estimators.NoiseTransitionRC(random_state=0).fit(x).sample(999, 40))
        estimators.NoiseTransitionRC().fit(x).sample(9)
        assert states() == before
    """
    subprocess.run([sys.executable, "-c", program, tmp_path / "paths.npy"], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "paths.npy"), model.sample(999, 40))


def test_given_values_are_used_as_given(well):
    given = {"leak_rate": 0.4, "ridge": 1e-3, "noise_scale": 0.5, "input_scaling": 0.7}
    with pytest.warns(FitWarning, match=r"step-to-step deviation is off by -(49|50|51)%"):
        model = NoiseTransitionRC(30, **given, random_state=0).fit(well)
    assert {name: getattr(model.settings_, name) for name in given} == given
    assert model.module_.loop.reservoir.leak_rate.tolist() == [pytest.approx(0.4)] * 30
    assert model.score(well) < -5


def test_the_score_prefers_the_system_that_was_learned(model):
    own = model.score(systems.double_well(50_000, random_state=3))
    assert own > -2.5 > model.score(systems.double_well(50_000, tilt=0.2, random_state=3))


def test_doubling_dt_halves_every_rate(model, well):
    plain, slow = model.kinetics(), clone(model).set_params(dt=2.0).fit(well).kinetics()
    np.testing.assert_allclose(2 * slow.rates, plain.rates)
    np.testing.assert_allclose(np.multiply(2, slow.rate_interval), plain.rate_interval)
    np.testing.assert_allclose(slow.mfpt, 2 * plain.mfpt)
    assert isinstance(slow.to_frame(), pd.DataFrame)


def test_tensors_in_give_tensors_out(model, well):
    tensor = torch.tensor(well, requires_grad=True)
    fitted = clone(model).fit(tensor)
    assert torch.equal(fitted.sample(20), torch.from_numpy(model.sample(20)))
    assert isinstance(model.transform(tensor), torch.Tensor)


def test_sampling_needs_little_more_memory_than_its_result(model):
    tracemalloc.start()
    size = model.sample(100_000, 128).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size < peak < 1.25 * size


def test_a_probability_holds_no_path_and_does_not_depend_on_the_blocks(model, well, monkeypatch):
    tracemalloc.start()
    assert model.transition_probability(well, 10**9) == 1
    assert tracemalloc.get_traced_memory()[1] < 2**27
    tracemalloc.stop()
    noisy = clone(model).fit(systems.measured_well(8000, measurement_noise=0.6, random_state=0))
    whole = noisy.transition_probability([0.0], 900, 300)
    monkeypatch.setattr("rctorch.transitions._model._VALUES_AT_ONCE", {})
    assert 0.2 < whole == noisy.transition_probability([0.0], 900, 300) < 1


def test_the_module_is_the_model_that_samples_and_its_state_is_whole(model, well):
    other = NoiseTransitionRC(noise_scale=0.5, self_check=False, random_state=1).fit(well[:3000])
    other.module_.load_state_dict(model.module_.state_dict())
    paths = other.module_(other.module_.stationary_starts(3, seed=5), 200, seed=5)
    found = model.coordinates_.decode(paths.numpy())
    np.testing.assert_allclose(found, model.sample(200, 3, random_state=5), atol=1e-6)


def test_the_check_of_many_columns_simulates_no_more_values_than_it_must(well, monkeypatch):
    asked, simulate = [], PathModel.simulate

    def counting(self, n_paths, n_steps, *rest):
        asked.append(n_paths * n_steps)
        return simulate(self, n_paths, n_steps, *rest)

    monkeypatch.setattr(PathModel, "simulate", counting)
    X = np.c_[well, np.random.default_rng(0).standard_normal((len(well), 63))]
    assert not NoiseTransitionRC(random_state=0).fit(X).check_.misses
    assert 0 < max(asked) <= 4 * len(X)


def test_states_given_as_a_series_or_a_range_are_saved(well, tmp_path):
    for states in (pd.Series([-1.0, 1.0]), range(-1, 2, 2)):
        model = NoiseTransitionRC(20, states=states, self_check=False).fit(well)
        model.save(tmp_path / "model")
        assert load(tmp_path / "model").stable_states_.tolist() == [[-1], [1]]


def test_verbose_shows_a_bar_and_quiet_shows_nothing(model, well, capsys):
    clone(model).fit(well).sample(9)
    assert capsys.readouterr() == ("", "")
    clone(model).set_params(verbose=True).fit(well).sample(9)
    assert {"fit:", "paths:"} <= set(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_units", 0),
        ("n_units", 2.5),
        ("leak_rate", 0),
        ("leak_rate", "fast"),
        ("ridge", -1),
        ("noise", "pink"),
        ("noise_scale", np.nan),
        ("self_check", "yes"),
        ("dt", 0),
        ("device", "cuda:99"),
        ("random_state", -1),
        ("states", "two"),
    ],
)
def test_an_invalid_setting_is_named(well, name, value):
    with pytest.raises(ValueError, match=name):
        NoiseTransitionRC(**{name: value}).fit(well)


def test_bad_requests_are_named(model, well):
    with pytest.raises(NotFittedError):
        NoiseTransitionRC().sample(5)
    with pytest.raises(ValueError, match=r"2 features.*expecting 1"):
        model.predict(np.ones((5, 2)))
    with pytest.raises(ValueError, match="n_steps"):
        model.sample(0)
    with pytest.raises(ValueError, match="one at a time"):
        model.forecast([well, well], 5)
    with pytest.raises(MemoryError, match=r"GiB.*fewer paths"):
        model.sample(10**9, 10**4)
    with pytest.raises(MemoryError, match=r"GiB.*fewer units"):
        NoiseTransitionRC(10**6).fit(well)


def test_a_failed_fit_keeps_the_last_one(model, well):
    kept = clone(model).fit(well)
    with pytest.raises(ValueError, match="too few rows"):
        kept.fit(np.eye(3))
    np.testing.assert_array_equal(kept.forecast(well, 9), model.forecast(well, 9))


def test_the_papers_model_is_its_equations(well):
    model = NoiseTransitionRC.from_paper("double well", n_units=60, ridge=1e-3, random_state=0)
    reservoir = model.fit(well).module_.loop.reservoir
    assert not reservoir.bias.any() and reservoir.leak_rate.unique().tolist() == [0.2]
    assert len(model.module_.loop.noise.leaf_sizes) == 1
    np.testing.assert_allclose(model.predict(-well), -model.predict(well))
    u = torch.tensor(well)[:, None]
    features = torch.cat([u, reservoir(u, restarts=torch.arange(len(u)) == 0)], 1).numpy()
    gram = features[:-1].T @ features[:-1] + 1e-3 * np.eye(61)
    expected = features @ np.linalg.solve(gram, features[:-1].T @ well[1:])
    np.testing.assert_allclose(model.predict(well)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("example", [name for name in PAPER_SETTINGS if name != "talin"])
def test_each_preset_has_the_time_step_of_its_system(example):
    system = systems.CATALOGUE[example.split(",")[0]]
    assert NoiseTransitionRC.from_paper(example).dt == system.dt


def test_the_user_is_told_of_too_few_transitions_and_of_drift(model, well):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        clone(model).fit(well)
    with pytest.warns(FitWarning, match=r"only \d transition.*anything from"):
        clone(model).set_params(states=[-1, 1]).fit(well[:1000])
    with pytest.warns(FitWarning, match=r"drifting: a level drifts by \d+%"):
        clone(model).fit(np.sign(well) + 0.2 * well + np.linspace(0, 1.2, len(well)))


def test_a_series_too_long_to_keep_gives_the_same_model_on_any_threads(monkeypatch):
    x = systems.inertial_well(9000, random_state=0)
    monkeypatch.setattr("rctorch.transitions._driving._BLOCK_VALUES", {})
    model, before = NoiseTransitionRC(self_check=False, random_state=0), torch.get_num_threads()
    expected = model.fit(x).sample(300, 2), model.predict(x)
    monkeypatch.setattr("rctorch.transitions._driving._KEPT_VALUES", 0)
    try:
        for n_threads in (1, 3):
            torch.set_num_threads(n_threads)
            np.testing.assert_equal((model.fit(x).sample(300, 2), model.predict(x)), expected)
    finally:
        torch.set_num_threads(before)
