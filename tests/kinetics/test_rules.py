"""Each special rule in finding states, on data that goes wrong without it."""

import numpy as np
import pytest
from scipy import signal

from rctorch import kinetics, systems
from tests.kinetics.test_levels import assert_found, cycle, rate_of, white

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.kinetics.FitWarning")


def assert_wells(x, truth, tolerance=0.2):
    k = kinetics.measure(x)
    assert "cores" in k.method and len(k.states) == 2
    assert k.rate == pytest.approx(truth.rate, rel=tolerance)


def test_a_level_that_is_quiet_at_times_and_loud_at_others_is_one_level():
    labels, is_loud = cycle(20_000, [300, 300]), cycle(20_000, [100, 100], seed=3)
    assert_found(labels + (0.05 + 0.15 * is_loud) * white(20_000), labels)


def test_a_far_level_that_shows_once_in_a_long_recording_is_found():
    labels = cycle(400_000, [200, 200])
    labels[230_000:230_400] = 2
    assert_found(labels + 0.2 * white(400_000), labels)


def test_a_few_jumps_in_coloured_noise_are_levels_where_no_wells_show():
    labels, noise = cycle(3000, [300, 300], 12), signal.lfilter([0.71], [1, -0.7], white(3000))
    assert_found(labels + 0.5 * noise, labels, 0.25)


def test_brief_visits_between_the_readings_of_a_filtered_signal_are_not_counted_twice():
    made = systems.level_signal(20_000, n_levels=5, dwell=10, artefact="clean", random_state=1)
    x = signal.lfilter(*signal.bessel(8, 0.2), made.levels[made.labels] + 0.3 * white(20_000))
    assert kinetics.measure(x).rate == pytest.approx(made.rate, rel=0.15)


@pytest.mark.parametrize(("n_steps", "seed"), [(20_000, 41), (20_000, 62), (50_000, 63)])
def test_slow_passages_under_coloured_forcing_are_no_levels(n_steps, seed):
    x = systems.ornstein_uhlenbeck_well(n_steps, random_state=seed)
    assert_wells(x, kinetics.measure(x, [-1, 1], window=1))


def test_the_steps_of_a_coarse_converter_are_no_states():
    x = systems.double_well(20_000, random_state=0)
    found = kinetics.find_states(np.round(1.5 * x) / 1.5)
    np.testing.assert_allclose(found[:, 0], [-1, 1], atol=2 / 3)  # one step


@pytest.mark.parametrize("n_columns", [3, 8])
def test_wells_among_columns_of_slow_noise_are_no_levels(n_columns):
    x = systems.double_well(10_000, random_state=2)[0]
    noise = signal.lfilter([0.44], [1, -0.9], white((10_000, n_columns - 1)), axis=0)
    assert_wells(np.c_[x, x + noise], kinetics.measure(x, [-1, 1]), 0.3)


@pytest.mark.parametrize(
    ("name", "n_steps", "seed"),
    [
        ("2D tilted gradient", 20_000, 41),
        ("2D gradient", 6000, 40),
        ("multiplicative noise", 6000, 40),
    ],
)
def test_faint_wells_in_short_recordings(name, n_steps, seed):
    found = kinetics.find_states(systems.CATALOGUE[name](n_steps, random_state=seed))
    assert np.sign(found[:, 0]).tolist() == [-1, 1]


def test_a_well_that_holds_a_hundredth_of_the_time_is_found():
    def well(start, n_steps):
        return systems.double_well(n_steps, noise=0.02, start=start, random_state=0)[0]

    found = kinetics.find_states([well(-1, 50_000), well(1, 500)], method="wells")
    np.testing.assert_allclose(found[:, 0], [-1, 1], atol=0.1)


@pytest.mark.parametrize(("dwell", "noise"), [(2, 0.15), (3, 0.0), (12, 0.14)])
def test_averaging_does_not_erase_brief_visits_to_cores(dwell, noise):
    labels = cycle(20_000, [dwell, dwell])
    k = kinetics.measure(labels + noise * white(20_000), [0, 1], reach=0.3)
    assert k.rate == pytest.approx(rate_of(labels), rel=0.2)


@pytest.mark.parametrize(("cutoff", "seed"), [(0.05, 0), (0.08, 0), (0.08, 1)])
def test_wells_behind_a_slow_filter_are_no_levels(cutoff, seed):
    x = systems.double_well(20_200, random_state=seed)[0, :, 0]
    filtered = signal.lfilter(*signal.bessel(4, cutoff), x)[200:]
    assert_wells(filtered, kinetics.measure(x, [-1, 1], window=1), 0.25)
