"""Known inputs: rates at other conditions against the true system's, and the forms they come in."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from benchmarks.controls_accuracy import WELLS, exit_rates, ramps
from rctorch import kinetics, systems
from rctorch._backend import torch_loops
from rctorch.estimators import NoiseTransitionRC, load
from rctorch.series import Controls, read_controls, read_recordings
from rctorch.transitions import FitWarning

WELL, TILTS, STATES = WELLS["plain"], [-0.1, 0.0, 0.1], [-1, 1]


def fit(X, controls, **settings):
    return NoiseTransitionRC(40, states=STATES, random_state=0, **settings).fit(
        X, controls=controls
    )


def true_rates(system=WELL, **parameters):
    paths = system(200_000, 24, random_state=99, **parameters)
    return exit_rates(kinetics.measure(paths, STATES, window=1))


@pytest.fixture(scope="module")
def recordings():
    return [WELL(200_000, tilt=tilt, random_state=seed)[0] for seed, tilt in enumerate(TILTS)]


@pytest.fixture(scope="module")
def tilted(recordings):
    return fit(recordings, TILTS)


def test_rates_beyond_the_recorded_tilts_lie_in_intervals_that_widen(tilted):
    widths = []
    for tilt in (0.0, 0.2):
        found, truth = tilted.kinetics(0.99, controls=tilt), true_rates(tilt=tilt)
        np.testing.assert_allclose(exit_rates(found), truth, rtol=0.2)
        low, high = found.rates_interval[[0, 1], [1, 0]].T
        assert (low < truth).all() and (truth < high).all()
        widths.append(np.log(high / low).mean())
    assert 1.2 * widths[0] < widths[1] < 1.3


def test_one_recording_of_ramps_gives_the_rates_at_a_constant_tilt():
    protocol = ramps(150_000, 0.2)
    model = fit(WELL(len(protocol), tilt=protocol, random_state=0)[0], protocol)
    found = kinetics.measure(model.sample(50_000, 16, controls=0.15), STATES, window=1)
    np.testing.assert_allclose(exit_rates(found), true_rates(tilt=0.15), rtol=0.2)


@pytest.mark.parametrize(("to_control", "power"), [(lambda d: d, 1), (lambda d: 1 / d, -1)])
def test_a_colder_well_whether_the_control_is_a_temperature_or_its_inverse(to_control, power):
    noises = np.array([0.2, 0.3, 0.45])
    X = [WELL(40_000, noise=noise, random_state=seed)[0] for seed, noise in enumerate(noises)]
    model = fit(X, to_control(noises))
    assert model.module_.response.power == power
    paths = model.sample(50_000, 16, controls=to_control(0.15))
    found = kinetics.measure(paths, STATES, window=1)
    assert exit_rates(found).mean() == pytest.approx(true_rates().mean(), rel=0.2)


def test_a_rate_too_small_to_simulate_is_carried_on_and_not_zero():
    noises = [0.15, 0.2, 0.25]
    model = fit([WELL(30_000, noise=noise, random_state=0)[0] for noise in noises], noises)
    with pytest.warns(FitWarning, match="far outside"):
        found = model.kinetics(controls=0.02)
    assert "too rare to simulate" in found.method
    assert 0 < found.rate_interval[0] < found.rate < min(1e-5, found.rate_interval[1])


def test_a_force_that_fills_the_noisier_well_is_not_taken_for_heat():
    def step(x, normals, dt, tilt):
        x[0] += (x[0] - x[0] ** 3 - tilt) * dt + (0.15 + 0.05 * np.tanh(1.5 * x[0])) * normals[0]

    system = systems.StochasticSystem(
        equation=step, dt=0.05, start=(1.0,), parameters={"tilt": 0.0}, find_states=lambda **_: []
    )
    X = [system(20_000, tilt=tilt, random_state=0)[0] for tilt in (-0.3, 0.1)]
    assert np.diff(X[0], axis=0).std() > 1.4 * np.diff(X[1], axis=0).std()
    response = fit(X, [-0.3, 0.1], self_check=False).module_.response
    np.testing.assert_allclose(response(torch.tensor([[-1.0], [1.0]]))[1], 1, atol=0.04)


def test_two_named_controls_are_told_apart_and_read_by_name():
    table = pd.DataFrame({"tilt": [-0.2, 0.2, -0.2, 0.2], "noise": [0.2, 0.2, 0.3, 0.3]})
    X = [WELL(20_000, random_state=i, **row)[0] for i, row in table.iterrows()]
    model = fit(X, table)
    asked = {"noise": 0.25, "tilt": 0.1}
    paths = model.sample(20_000, 16, controls=asked)
    found = kinetics.measure(paths, STATES, window=1)
    np.testing.assert_allclose(exit_rates(found), true_rates(**asked), rtol=0.2)
    for same in ([0.1, 0.25], pd.Series(asked), pd.DataFrame([asked]), torch.tensor([[0.1, 0.25]])):
        np.testing.assert_allclose(model.sample(50, 16, controls=same), paths[:, :50], atol=1e-5)


def test_paths_start_settled_and_follow_a_ramp_as_the_true_system_does(tilted):
    ramp = np.linspace(-0.2, 0.25, 3000)
    before = np.full(3000, ramp[0])
    truth = WELL(6000, 500, tilt=np.r_[before, ramp], random_state=1)[:, 3000:]
    paths = tilted.sample(3000, 500, controls=ramp)
    np.testing.assert_allclose((paths > 0).mean(0)[::250], (truth > 0).mean(0)[::250], atol=0.09)


def test_the_slow_model_and_the_forecasts_feel_the_tilt(tilted):
    ends = tilted.relax([-1.0, 1.0], 600, controls=0.2)[:, -1]
    np.testing.assert_allclose(ends, WELL.variant(tilt=0.2).stable_states, atol=0.05)
    x = WELL(5000, tilt=0.2, random_state=5)[0]
    step = tilted.predict(x, controls=0.2) - x
    assert abs(np.mean(step - 0.05 * (x - x**3 - 0.2))) < 0.002
    for tilt in (-0.2, 0.2):
        truth = (WELL(301, 2000, tilt=tilt, random_state=3).min(axis=1) <= -0.8).mean()
        found = tilted.transition_probability([1.0], 300, 2000, controls=tilt)
        assert found == pytest.approx(truth, abs=0.06)
    future = np.linspace(0, 0.2, 40)
    np.testing.assert_array_equal(
        tilted.forecast(x, 40, 3, controls=future),
        tilted.forecast(x, 40, 3, controls=np.r_[np.zeros(len(x)), future]),
    )


def test_the_score_prefers_the_true_condition(tilted):
    x = WELL(50_000, tilt=0.15, random_state=7)[0]
    assert tilted.score(x, controls=0.15) > -2.5 > tilted.score(x, controls=-0.1)


def test_both_schedules_and_a_saved_model_draw_alike(tilted, tmp_path):
    ramp, module = np.linspace(-0.1, 0.1, 30), tilted.module_
    tilted.save(tmp_path / "model")
    expected = tilted.sample(30, 4, controls=ramp)
    np.testing.assert_array_equal(load(tmp_path / "model").sample(30, 4, controls=ramp), expected)
    request = (module.resting_starts(np.ones((4, 1))), 30, 0, torch.tensor(ramp[:, None]))
    with torch_loops():
        slow = module(*request)
    np.testing.assert_allclose(module(*request), slow, atol=1e-3)


@pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")
def test_metadata_routing_splits_the_controls_with_the_recordings():
    tilts = np.tile(TILTS, 2)
    X = np.stack([WELL(3000, tilt=tilt, random_state=i)[0] for i, tilt in enumerate(tilts)])
    model = NoiseTransitionRC(20, states=STATES, self_check=False, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(model, X, params={"controls": tilts}, cv=2, error_score="raise")
    by_hand = clone(model).fit(X[3:], controls=TILTS)
    assert scores[0] == by_hand.score(X[:3], controls=TILTS)
    noise = clone(model).fit_transform(X[3:], controls=TILTS)
    np.testing.assert_array_equal(noise, by_hand.transform(X[3:], controls=TILTS))


@given(st.lists(st.integers(20, 40), min_size=2, max_size=4), st.integers(1, 3))
def test_every_form_of_controls_reads_the_same(sizes, k):
    recordings = read_recordings([np.zeros(size) for size in sizes])
    rows = np.arange(len(sizes) * k).reshape(-1, k) ** 2.0
    expected = rows.repeat(sizes, axis=0)
    each = np.split(expected, np.cumsum(sizes)[:-1])
    forms = [rows, rows.tolist(), torch.tensor(rows), pd.DataFrame(rows), expected, each]
    forms += [[pd.DataFrame(part) for part in each], [rows[0], *each[1:]], dict(enumerate(rows.T))]
    if k == 1:
        forms += [rows.ravel(), pd.Series(rows.ravel()), [part.ravel() for part in each]]
    for fitted in (None, Controls(None, *np.ones((4, k)))):
        for form in forms:
            np.testing.assert_array_equal(read_controls(form, recordings, fitted)[0], expected)


BAD = {
    "length 2, but X holds 3 recordings": [0.0, 0.1],
    r"shape \(999,\) for a recording of 200,000": [np.zeros(999), 0.1, 0.2],
    r"constant \(0.1\)": [0.1, 0.1, 0.1],
    "gap.*first in row 200,000": [0.0, np.nan, 0.1],
    "change together": [[0, 1], [1, 3], [2, 5]],
    "must hold numbers": ["low", "medium", "high"],
}


@pytest.mark.parametrize("message", BAD)
def test_bad_controls_are_named(recordings, message):
    with pytest.raises(ValueError, match=message):
        fit(recordings, BAD[message])


def test_later_calls_name_missing_needless_and_distant_controls(tilted, model, well):
    for call in (tilted.kinetics, lambda: tilted.sample(5), lambda: tilted.score(well)):
        with pytest.raises(ValueError, match=r"fitted with controls \(from -0.1 to 0.1\)"):
            call()
    with pytest.raises(ValueError, match="fitted without any"):
        model.sample(5, controls=0.1)
    with pytest.raises(ValueError, match=r"each of 5 steps; got shape \(4,\)"):
        tilted.sample(5, controls=np.zeros(4))
    with pytest.raises(ValueError, match="gaps"):
        tilted.sample(2, controls=[0, np.nan])
    with pytest.raises(ValueError, match="noise='reservoir' cannot take controls"):
        fit(well, np.arange(len(well)), noise="reservoir")
    with pytest.warns(FitWarning, match=r"reaches 0.5, far outside .* -0.1 to 0.1"):
        tilted.sample(5, controls=0.5)
