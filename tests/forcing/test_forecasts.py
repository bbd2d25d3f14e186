import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.base import clone

from benchmarks.forecast_accuracy import announced, first_crossing
from rctorch import datasets, kinetics, systems
from rctorch.estimators import NoiseTransitionRC, load
from rctorch.reservoir import spectral_radius
from tests.storage.models import FOLDER, TRACE

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")
ORIGINS = range(3000, 13_000, 500)


def fitted(X, **settings):
    return NoiseTransitionRC(noise="reservoir", random_state=0, **settings).fit(X)


def announced_by(model, history, window, n_members=20):
    return announced(model.forecast(history, window, n_members), history[-1])


def test_unseen_transitions_are_announced_at_the_right_step(model, path):
    crossings = np.flatnonzero(path[1:] * path[:-1] < 0) + 1
    clear = crossings[1:][(np.diff(crossings) > 120) & (crossings[1:] > 3200)]
    errors = [abs(announced_by(model, path[: step - 119], 200) - 120) for step in clear]
    assert len(errors) >= 5
    assert np.mean(np.array(errors) <= 5) >= 0.75


def test_quiet_origins_raise_no_alarm(model, path):
    quiet = [t for t in ORIGINS if first_crossing(path[t : t + 200], path[t - 1]) == np.inf]
    assert len(quiet) >= 10
    assert sum(np.isfinite(announced_by(model, path[:t], 200)) for t in quiet) <= 1


def test_the_horizon_is_where_unseen_forecasts_lose_their_skill(model, path):
    horizon = round(model.forecast_horizon_ / model.dt_)
    assert horizon > 100
    ensembles = np.array([model.forecast(path[:t], 3 * horizon, 40)[..., 0] for t in ORIGINS[:18]])
    truth = np.array([path[t : t + 3 * horizon] for t in ORIGINS[:18]])
    error = np.sqrt(np.mean((ensembles.mean(1) - truth) ** 2, axis=0))
    spread = np.sqrt(ensembles.var(1).mean(0))
    assert error[0] < 1e-3 and error[horizon // 2] < 0.05
    assert error[-1] > 0.25
    assert spread[horizon // 4] < 0.05 and 0.5 < spread[-1] / error[-1] < 2


def test_the_drift_and_the_forcing_are_the_true_ones(model, path):
    fresh = path[3000:]
    force = 0.01 * (fresh - fresh**3)
    # The data cannot tell a constant in the drift from one in the forcing.
    assert np.std(model.predict(fresh)[:, 0] - fresh - force) < 0.02 * force.std()
    true_forcing = np.diff(fresh) - (force[1:] + force[:-1]) / 2
    assert np.corrcoef(model.transform(fresh)[1:, 0], true_forcing)[0, 1] > 0.999
    seen = path[:3000]
    mean_forcing = np.diff(seen).mean() / 0.01 - np.mean(seen - seen**3)
    wells = systems.double_well.variant(tilt=-mean_forcing).stable_states
    np.testing.assert_allclose(model.relax([-0.3, 0.3], 1500)[:, -1], wells, atol=0.01)


def test_white_noise_gets_no_confident_forecast():
    well = systems.double_well(4000, random_state=0)[0]
    model = fitted(well)
    assert model.forecast_horizon_ == 0
    first = model.forecast(well, 1, 2000)
    assert first.std() == pytest.approx(np.sqrt(2 * 0.3 * 5 * 0.01), rel=0.15)


def test_random_coloured_noise_gets_no_horizon_and_an_honest_spread():
    path = systems.ornstein_uhlenbeck_well(40_000, random_state=0)[0, :, 0]
    model = fitted(path[:4000])
    assert model.forecast_horizon_ == 0
    origins = range(4000, 39_900, 150)
    ensembles = [model.forecast(path[t - 999 : t], 30, 100, random_state=t) for t in origins]
    low, high = np.quantile(ensembles, [0.05, 0.95], axis=1)
    truth = np.array([path[t : t + 30, None] for t in origins])
    covered = ((low < truth) & (truth < high)).mean(0)
    assert covered.min() > 0.75 and covered.max() < 0.99


def test_two_columns_and_a_gap_in_other_units():
    times = np.arange(1500)[:, None]
    waves = np.sin(times / [9.0, 14.0]) + 0.5 * np.sin(times / [4.1, 5.3])
    X = [1e-12, 1e3] * waves + [3e-10, 0]
    training = X[:1400].copy()
    training[700:703] = np.nan
    mean = fitted(training).forecast(training, 100, 8).mean(0)
    assert np.abs((mean - X[1400:]) / [1e-12, 1e3]).max() < 0.05


def test_forecasts_are_seeded_and_leave_no_state(model, path):
    first = model.forecast(path[:4000], 400, 6)
    other = model.forecast(path[:4000], 400, 6, random_state=1)
    assert not np.array_equal(first, other)
    np.testing.assert_array_equal(model.forecast(path[:4000], 400, 6), first)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).forecast(path[:4000], 400, 6), first
    )


def test_a_fit_does_not_depend_on_the_number_of_threads(model, path):
    before = torch.get_num_threads()
    torch.set_num_threads(before + 1)
    try:
        again = clone(model).fit(path[:3000])
        assert torch.get_num_threads() == before + 1
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(again.forecast(path, 500, 4), model.forecast(path, 500, 4))


def test_a_saved_model_forecasts_the_same_in_a_new_process(model, path, tmp_path):
    model.save(tmp_path / "model.rct")
    np.save(tmp_path / "path.npy", path)
    program = """if True:
        import sys, numpy
        from rctorch.estimators import load
        model, path = load(sys.argv[1] + "/model.rct"), numpy.load(sys.argv[1] + "/path.npy")
        numpy.save(sys.argv[1] + "/forecast.npy", model.forecast(path, 900, 5))
        numpy.save(sys.argv[1] + "/sample.npy", model.sample(900, 5))
    """
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "forecast.npy"), model.forecast(path, 900, 5))
    np.testing.assert_array_equal(np.load(tmp_path / "sample.npy"), model.sample(900, 5))


def test_the_module_is_the_model_that_samples(model):
    module = type(model.module_).from_state_dict(model.module_.state_dict())
    paths = module(module.stationary_starts(3, seed=5), 200, seed=5)
    found = model.coordinates_.decode(paths.numpy())
    np.testing.assert_allclose(found, model.sample(200, 3, random_state=5), atol=1e-12)


def test_slow_forcing_is_learned_from_a_short_recording():
    x = systems.mixed_frequency_well(2200, 2, random_state=5)[0]
    assert fitted(x).forecast_horizon_ > 200


def test_given_settings_reach_the_second_reservoirs():
    times = np.arange(400)
    waves = np.sin(times / 2) + 0.5 * np.sin(times / 1.3)
    given = {"leak_rate": 0.6, "input_scaling": 0.2, "bias_scaling": 0.5, "ridge": 1e-12}
    model = fitted(waves, n_units=16, noise_scale=0.0, spectral_radius=0.1, **given)
    assert {name: getattr(model.settings_, name) for name in given} == given
    assert model.module_.noise_scale == 0
    for loop in model.module_.loops:
        reservoir = loop.reservoir
        assert reservoir.n_units <= 40 and reservoir.leak_rate.unique().tolist() == [0.6]
        assert reservoir.input_weights.abs().max() <= 0.2 and reservoir.bias.abs().max() <= 0.5
        assert spectral_radius(reservoir.adjacency()) == pytest.approx(0.1)
    with pytest.raises(ValueError, match="variant='paper' cannot be combined with noise="):
        fitted(waves, variant="paper")


def test_too_little_data_is_named(model, path):
    with pytest.raises(ValueError, match=r"at least 300 steps.*got 200"):
        fitted(path[:200])
    with pytest.raises(ValueError, match=r"got 20 steps\. Pass more of the past"):
        model.forecast(path[:20], 5)


@pytest.mark.real_data
def test_the_papers_own_transition_is_caught():
    path = datasets.fetch_lorenz63_forced().data
    true = first_crossing(path[2200:], path[2199])
    # About two members in three cross, so among only twenty the majority would hang on rounding.
    assert abs(announced_by(fitted(path[:2200]), path[:2200], 300, n_members=200) - true) <= 5


def test_a_recording_with_no_transition_gives_the_true_rate():
    one_well = systems.lorenz63_well(2000, 5, random_state=8)[1]
    assert kinetics.measure(one_well, states=[-1, 1]).n_transitions == 0
    truth = systems.lorenz63_well(10_000, 60, random_state=1)
    paths = fitted(one_well).sample(10_000, 60)
    generated, true = (kinetics.measure(X, states=[-1, 1]).rate for X in (paths, truth))
    assert generated == pytest.approx(true, rel=0.25)
    assert np.diff(paths, axis=1).std() == pytest.approx(np.diff(truth, axis=1).std(), rel=0.03)


def test_samples_are_new_paths_with_no_jolt_between_blocks(model, path):
    paths = model.sample(1500, 400)[..., 0]
    assert np.abs(np.diff(paths, n=2)).max() < 1.5 * np.abs(np.diff(path, n=2)).max()
    training = np.lib.stride_tricks.sliding_window_view(path[:3000], 600)
    assert min(np.abs(training - one[:600]).max(axis=1).min() for one in paths[:20]) > 0.05


def test_a_format_1_file_that_sampled_with_its_default_model_still_does(tmp_path):
    original = FOLDER / "format1" / "forced.npz"
    with np.load(original) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    dynamics = header["model"]["estimator"]["state"]["dict"]["dynamics"]["dict"]
    dynamics["samples_forcing"] = False
    models = []
    for forced in (dynamics["forced"], None):
        dynamics["forced"] = forced
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez(tmp_path / "model.npz", **arrays)
        models.append(load(tmp_path / "model.npz"))
    paired, default = models
    np.testing.assert_array_equal(paired.sample(20, 2), default.sample(20, 2))
    np.testing.assert_array_equal(paired.forecast(TRACE, 9), load(original).forecast(TRACE, 9))
    assert not np.allclose(paired.forecast(TRACE, 9), default.forecast(TRACE, 9))


def test_the_spread_covers_the_detail_that_no_forecast_resolves(model, path):
    ensembles = np.array([model.forecast(path[:t], 10, 50, t)[..., 0] for t in ORIGINS])
    low, high = np.quantile(ensembles, [0.05, 0.95], axis=1)
    truth = np.array([path[t : t + 10] for t in ORIGINS])
    assert 0.7 < np.mean((low < truth) & (truth < high)) < 0.99


def test_skill_counts_even_if_measurement_noise_hides_its_first_steps():
    path = systems.mixed_frequency_well(9000, random_state=0)[0, :, 0]
    seen = path + 0.01 * np.random.default_rng(0).standard_normal(9000)
    mean = fitted(seen[:8000], n_units=80).forecast(seen[:8500], 200, 20).mean(0)[:, 0]
    assert np.abs(mean - path[8500:8700]).max() < 0.06


def under_noise(system, seed, noise, n_seen):
    """A model of the start of a noisy recording, the recording, and the path behind it."""
    path = system(14_000, random_state=seed)[0, :, 0]
    seen = path + noise * np.random.default_rng(0).standard_normal(14_000)
    return fitted(seen[:n_seen], n_units=80), seen, path


@pytest.mark.parametrize(
    ("system", "seed", "noise"),
    [(systems.mixed_frequency_well, 2, 0.03), (systems.lorenz63_well, 3, 0.01)],
)
def test_under_heavy_measurement_noise_one_style_and_stride_finds_the_forcing(system, seed, noise):
    model, seen, path = under_noise(system, seed, noise, 8000)
    origins = range(8200, 13_900, 400)
    errors = [model.forecast(seen[:t], 30, 20).mean(0)[-1, 0] - path[t + 29] for t in origins]
    assert np.median(np.abs(errors)) < 0.04


def test_the_spread_is_as_wide_as_costs_little_skill():
    model, seen, _ = under_noise(systems.lorenz63_well, 4, 1e-3, 3000)
    origins = range(8200, 13_900, 400)
    ensembles = [model.forecast(seen[:t], 100, 50, t)[..., 0] for t in origins]
    low, high = np.quantile(ensembles, [0.05, 0.95], axis=1)
    truth = np.array([seen[t : t + 100] for t in origins])
    assert 0.8 < np.mean((low < truth) & (truth < high)) < 0.99


def test_a_run_that_leaves_the_range_of_the_forcing_is_not_followed():
    model, seen, _ = under_noise(systems.lorenz63_well, 4, 0.01, 8000)
    steps = np.diff(model.sample(6000, 16), axis=1)
    assert steps.std() == pytest.approx(np.diff(seen).std(), rel=0.07)
