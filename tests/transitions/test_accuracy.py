"""Generated statistics against known answers. The benchmarks do the same on more seeds."""

import numpy as np
import pytest
from scipy import stats

from benchmarks._transition_cases import (
    NINE,
    TALIN_CORES,
    filtered_telegraph,
    fragments,
    recorded,
    sub_states,
)
from rctorch import datasets, kinetics, systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.transitions import FitWarning

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")


def generated(x, seed=0, **settings):
    return NoiseTransitionRC(random_state=seed, **settings).fit(x).sample(20_000, 32)


@pytest.mark.slow
def test_the_mean_rate_error_over_nine_systems():
    errors = []
    for name, n_steps in NINE.items():
        system = systems.CATALOGUE[name]
        rule = {"states": system.stable_states, "window": 1}
        truth = kinetics.measure(system(5 * n_steps, 16, random_state=99), **rule).rate
        for seed in (500, 501):
            paths = generated(system(n_steps, random_state=seed), seed)
            assert np.isfinite(paths).all()
            errors.append(kinetics.measure(paths, **rule).rate / truth - 1)
    assert np.abs(errors).mean() < 0.12


@pytest.mark.parametrize("name", ["tilted well", "2D tilted non-gradient"])
def test_one_model_gets_both_directions_of_a_tilted_well(name):
    system = systems.CATALOGUE[name]
    x = system(400_000, random_state=0)
    paths = NoiseTransitionRC(random_state=0).fit(x).sample(100_000, 32)
    found, counted = (kinetics.measure(y, system.stable_states).mean_dwell for y in (paths, x))
    assert counted[0] > 2.5 * counted[1]
    np.testing.assert_allclose(found, counted, rtol=0.2)


def test_the_generated_density_is_boltzmanns():
    grid = np.linspace(-2.5, 2.5, 1001)
    density = np.exp((grid**2 / 2 - grid**4 / 4) / 0.3)
    paths = generated(systems.double_well(100_000, random_state=1))
    assert stats.wasserstein_distance(paths.ravel()[::10], grid, v_weights=density) < 0.06


def test_memory_is_kept_only_where_the_data_has_it(model):
    assert not model.module_.has_memory
    inertial = NoiseTransitionRC(random_state=0).fit(systems.inertial_well(20_000, random_state=0))
    assert inertial.module_.has_memory


def test_many_short_recordings_with_gaps():
    system = systems.measured_well
    rule = {"states": [-1, 1], "window": 8}
    truth = kinetics.measure(system(50_000, 20, random_state=1), **rule).rate
    rates = [kinetics.measure(generated(fragments(system)(i)), **rule).rate for i in range(3)]
    assert np.mean(rates) == pytest.approx(truth, rel=0.15)


@pytest.mark.parametrize(("order", "cutoff"), [(4, 0.2), (4, 0.05), (8, 0.2)])
def test_jumps_behind_a_low_pass_filter(order, cutoff):
    x = filtered_telegraph(30_000, 1, 3, order, cutoff)
    model = NoiseTransitionRC(random_state=0).fit(x)
    paths = model.sample(30_000, 64)
    rates = [kinetics.measure(path, [-1, 1], window=1).rate for path in [x, *paths]]
    assert np.mean(rates[1:]) == pytest.approx(rates[0], rel=0.2)
    assert max(rates) < 2 * rates[0]  # no path ends up ringing


def test_slow_states_with_fast_sub_states():
    x = sub_states(60_000, 1, random_state=0)
    paths = generated(x)
    slow, fast = {"states": [-1, 1], "window": 32}, {"states": [0.6, 1.4], "window": 1}
    for rule in (slow, fast):
        found, counted = (kinetics.measure(y, **rule).rate for y in (paths, x))
        assert found == pytest.approx(counted, rel=0.15)


def test_the_interval_reflects_the_amount_of_training_data(model):
    truth = kinetics.measure(systems.double_well(10**6, random_state=9), model.stable_states_).rate
    own, counted = model.kinetics().rate_interval, model.data_kinetics_.rate_interval
    assert own[0] < truth < own[1]
    assert 0.3 * np.ptp(counted) < np.ptp(own) <= np.ptp(counted)
    longer = NoiseTransitionRC(random_state=0).fit(systems.double_well(80_000, random_state=0))
    assert np.ptp(longer.kinetics().rate_interval) < 0.6 * np.ptp(own)


def test_transition_probabilities_are_the_true_systems():
    model = NoiseTransitionRC(states=[-1, 1], random_state=0)
    model.fit(systems.double_well(100_000, random_state=2))
    for now in (-1.2, -0.3, 0.0, 0.6):
        futures = systems.double_well(101, 4000, start=[now], random_state=3)
        truth = (futures.max(axis=1) >= 0.8).mean()
        assert model.transition_probability([-1, now], 100, 4000) == pytest.approx(truth, abs=0.05)


@pytest.mark.real_data
def test_talin_against_its_held_out_rest():
    case = recorded("talin", datasets.fetch_talin().data, 25_000, **TALIN_CORES)
    errors = [case.errors(generated(case.training(0), seed)) for seed in range(500, 504)]
    rate, _, _, spectrum, step, diverged = np.mean(errors, axis=0)
    assert rate < 10 and step < 5 and spectrum < 0.6 and diverged == 0


@pytest.mark.real_data
def test_ngrip_is_reported_as_drifting():
    with pytest.warns(FitWarning, match="drifting"):
        NoiseTransitionRC(random_state=0).fit(datasets.fetch_ngrip().data)
