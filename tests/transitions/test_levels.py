"""Signals that jump between levels, through the estimator, against the labels that made them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from benchmarks.controls_accuracy import hairpin, hairpin_chances, hairpin_levels
from rctorch import kinetics, systems
from rctorch._backend import torch_loops
from rctorch.estimators import NoiseTransitionRC, load
from rctorch.transitions import FitWarning, SteeredModel
from rctorch.transitions._rate_law import occupancy_of


def fit(X, controls=None, **settings):
    return NoiseTransitionRC(40, random_state=0, **settings).fit(X, controls=controls)


def telegraph(chances, seed=0):
    """Flips between 0 and 1, with a chance for each step."""
    return np.cumsum(np.random.default_rng(seed).random(len(chances)) < chances) % 2


def noise(n):
    return np.random.default_rng(1).standard_normal(n)


@pytest.fixture(scope="module")
def made():
    settings = {"n_levels": 3, "dwell": 20, "noise": 0.35, "artefact": "clean"}
    return systems.level_signal(15_000, **settings, random_state=0)


@pytest.fixture(scope="module")
def steered(made):
    return fit(made.data)


def test_hmmlearn_finds_the_true_rate_in_generated_paths(made, steered):
    hmm = pytest.importorskip("hmmlearn.hmm").GaussianHMM(3, init_params="", n_iter=10)
    hmm.means_, hmm.covars_ = made.levels[:, None], np.full((3, 1), 0.1)
    hmm.startprob_, hmm.transmat_ = np.full(3, 1 / 3), 0.7 * np.eye(3) + 0.1
    hmm.fit(steered.sample(30_000)[0])
    rate = hmm.get_stationary_distribution() @ (1 - hmm.transmat_.diagonal())
    assert isinstance(steered.module_, SteeredModel) and not steered.check_.misses
    assert rate == pytest.approx(made.rate, rel=0.1)
    np.testing.assert_allclose(hmm.covars_.ravel() ** 0.5, 0.35, rtol=0.06)


def test_the_table_and_the_idealised_trace_are_those_of_the_true_labels(made, steered):
    low, high = steered.kinetics().rate_interval
    assert low < made.rate < high and steered.kinetics().rate == kinetics.measure(made.data).rate
    labels, chances = (steered.predict_states(made.data, probabilities=p) for p in (False, True))
    assert np.mean(labels == made.labels) > 0.97
    np.testing.assert_array_equal(chances.argmax(axis=1), labels)


def test_the_chance_of_a_transition_is_geometric_and_that_of_the_forecasts(made, steered):
    history = made.levels[0] + 0.35 * noise(40)
    leaving = 1 / steered.kinetics().mean_dwell[0]
    chance = steered.transition_probability(history, 15, 4000)
    assert chance == pytest.approx(1 - (1 - leaving) ** 15, abs=0.02)
    futures = steered.forecast(history, 15, 2000)[..., 0]
    assert futures[:, 0].mean() == pytest.approx(leaving * made.levels[1], abs=0.06)
    np.testing.assert_allclose(
        steered.relax(made.levels + 0.2, 50)[:, -1, 0], made.levels, atol=0.05
    )


def test_the_reservoir_stays_alone_where_it_finds_the_rates():
    labels = telegraph(np.full(20_000, 0.02))
    model = fit(labels + 0.05 * noise(len(labels)))
    assert not isinstance(model.module_, SteeredModel)
    generated = np.mean(np.diff(model.sample(20_000, 16)[..., 0] > 0.5))
    assert generated == pytest.approx(np.mean(np.diff(labels) != 0), rel=0.1)
    chance = model.transition_probability(np.r_[np.ones(40), np.zeros(5)] + 0.05 * noise(45), 30)
    assert chance == pytest.approx(1 - 0.98**30, abs=0.08)


def test_the_self_check_can_fail_a_steered_model_whose_chain_is_right(made):
    with pytest.warns(FitWarning, match="spectrum is off.*deviation is off by -"):
        fit(made.data, noise_scale=0.4)


@pytest.mark.parametrize("artefact", ["hum", "missing", "short"])
def test_artefacts_are_not_counted(artefact):
    made = systems.level_signal(
        12_000, n_levels=2, dwell=60, noise=0.45, artefact=artefact, random_state=2
    )
    found = fit(made.data, self_check=False).kinetics()
    assert len(found.states) == 2 and found.rate == pytest.approx(made.rate, rel=0.15)


@pytest.mark.parametrize(
    "x", [noise(5000).cumsum(), np.sin(np.arange(5000) / 20) + 0.3 * noise(5000)]
)
def test_fit_warns_of_all_that_measure_does(x):
    messages = []
    for call in (kinetics.measure, lambda x: fit(x, self_check=False)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            call(x)
        messages.append([str(each.message) for each in caught])
    assert messages[0] and messages[0] == messages[1]


def test_a_drifting_baseline_does_not_move_the_generated_levels_apart():
    labels = telegraph(np.full(12_000, 0.01))
    labels[:3000], labels[-3000:] = 0, 1
    x = labels + np.linspace(0, 0.8, len(labels)) + 0.15 * noise(len(labels))
    with pytest.warns(FitWarning, match="drifting"):
        model = fit(x, self_check=False)
    low, high = model.coordinates_.decode(model.module_.positions.numpy())[:, 0]
    assert high - low == pytest.approx(1, abs=0.06)


def test_both_schedules_and_a_saved_steered_model_agree(made, steered, tmp_path):
    steered.save(tmp_path / "model")
    loaded, history = load(tmp_path / "model"), made.data[:500]
    np.testing.assert_array_equal(loaded.forecast(history, 50, 4), steered.forecast(history, 50, 4))
    assert repr(loaded.kinetics()) == repr(steered.kinetics())
    with torch_loops():
        slow = steered.sample(50, 4)
    np.testing.assert_allclose(steered.sample(50, 4), slow, atol=1e-4)


def test_steered_paths_do_not_depend_on_their_blocks(steered, monkeypatch):
    whole = steered.sample(300, 3)
    monkeypatch.setattr("rctorch.transitions._steered._VALUES_AT_ONCE", 0)
    np.testing.assert_array_equal(steered.sample(300, 3), whole)


def test_method_and_n_states_overrule_the_choice(made):
    assert not fit(made.data, method="wells", self_check=False).data_kinetics_.is_hidden
    assert len(fit(made.data, n_states=2, self_check=False).stable_states_) == 2
    with pytest.raises(ValueError, match="use n_states"):
        fit(made.data, states=4)


def test_a_time_index_gives_dt_and_tables_are_read_by_name():
    x = systems.double_well_2d(6000, random_state=0)[0] * [1, 5]
    table = pd.DataFrame(x, pd.date_range("2020", periods=6000, freq="2ms"), ["a", "b"])
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        model = fit(table, self_check=False)
    assert model.dt_ == model.data_kinetics_.dt == 0.002
    np.testing.assert_array_equal(model.relax(table[:2][["b", "a"]], 3), model.relax(x[:2], 3))
    with pytest.raises(ValueError, match=r"advances by 0.004 .* steps of 0.002"):
        model.predict(table[::2])


@pytest.fixture(scope="module")
def pulled():
    rng, forces = np.random.default_rng(0), [13.0, 14.0, 15.0, 16.0]
    return fit([hairpin(np.full(20_000, force), rng) for force in forces], forces)


def test_a_hairpin_whose_levels_move_gives_bells_law_beyond_the_recorded_forces(pulled):
    found, truth = pulled.kinetics(0.99, controls=17.5), 1 / hairpin_chances(17.5)
    np.testing.assert_allclose(found.states[:, 0], hairpin_levels(17.5), atol=0.3)
    np.testing.assert_allclose(found.mean_dwell, truth, rtol=0.3)
    low, high = found.mean_dwell_interval.T
    assert (low < truth).all() and (truth < high).all()
    unfolded = np.median(pulled.sample(2000, 8, controls=17.5))
    assert unfolded == pytest.approx(hairpin_levels(17.5)[1], abs=0.5)


def test_rupture_forces_under_a_ramp_follow_the_closed_form(pulled):
    ramp = np.linspace(10, 17, 800)
    exact = 1 - np.cumprod(1 - hairpin_chances(ramp)[:, 0])
    folded = hairpin_levels(ramp[0])[0] + noise(50)
    for n_steps in (400, 600, 800):
        chance = pulled.transition_probability(folded, n_steps, controls=ramp[:n_steps])
        assert chance == pytest.approx(exact[n_steps - 1], abs=0.07)


def test_a_tiny_rate_of_levels_is_a_number(pulled):
    with pytest.warns(FitWarning, match="far outside"):
        found = pulled.kinetics(0.99, controls=-20.0)
    low, high = found.rates_interval[0, 1]
    assert 0 < low < hairpin_chances(-20.0)[0] < high < 1e-6
    assert f"{found.rates[0, 1]:.3g} (" in repr(found)


def test_rates_bend_where_the_control_is_a_temperature():
    def chance(celsius):
        return 0.05 * np.exp(2500 * (1 / 600 - 1 / (celsius + 273)))

    celsius = [0, 80, 160, 240, 320]
    X = [telegraph(np.full(30_000, chance(c)), c) + 0.1 * noise(30_000) for c in celsius]
    model = fit(X, celsius, self_check=False, states=[0, 1], method="levels")
    for asked in (40, 200, 350):
        assert model.kinetics(controls=asked).rate == pytest.approx(chance(asked), rel=0.15)


def test_a_current_that_reverses_is_refused_and_one_that_only_shrinks_is_followed():
    def record(volts):
        return [v / 20 * telegraph(np.full(4000, 0.02), abs(v)) + 0.3 * noise(4000) for v in volts]

    with pytest.raises(ValueError, match="each side of the reversal"):
        fit(record([-80, -60, -40, 40]), [-80, -60, -40, 40])
    model = fit(record([-80, -60, -40]), [-80, -60, -40], self_check=False)
    np.testing.assert_allclose(model.kinetics(controls=-100).states[:, 0], [-5, 0], atol=0.1)


def test_stationary_shares_keep_their_digits():
    up, down = np.array([1e-30, 0.2]), np.array([0.5, 1e-20])
    shares = occupancy_of(np.diag(up, 1) + np.diag(down, -1))
    np.testing.assert_allclose(shares / shares[0], np.cumprod([1, *(up / down)]))


def test_levels_behind_a_filter_get_steps_as_large_as_those_of_the_data():
    made = systems.level_signal(20_000, n_levels=2, dwell=60, artefact="clean", random_state=2)
    white = np.random.default_rng(2).standard_normal(20_000)
    x = signal.lfilter(*signal.bessel(8, 0.1), made.levels[made.labels] + 0.4 * white)
    assert np.diff(fit(x).sample(5000, 8), axis=1).std() == pytest.approx(np.diff(x).std(), 0.05)
