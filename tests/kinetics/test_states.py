import numpy as np
import pytest
from scipy.signal import lfilter

from rctorch import datasets, kinetics, systems


def telegraph(n_steps, dwell, seed):
    flips = np.random.default_rng(seed).random(n_steps) < 1 / dwell
    return 2.0 * (flips.cumsum() % 2) - 1


def white(shape, seed=9):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize(
    "name",
    ["double well", "tilted well", "2D non-gradient", "tristable", "measurement noise", "inertial"],
)
def test_the_minima_of_known_potentials_are_found(name):
    system = systems.CATALOGUE[name]
    found = kinetics.find_states(system(50_000, 4, random_state=0))
    np.testing.assert_allclose(found, system.stable_states, atol=0.2)


def test_states_are_found_in_a_slow_direction_among_twenty_noisy_columns():
    direction = white(20, seed=1) / 3
    x = telegraph(20_000, 300, seed=0)[:, None] * direction + white((20_000, 20)) / 2
    found = kinetics.find_states(x) * np.sign(direction[0])
    np.testing.assert_allclose(found, [-direction, direction], atol=0.1)


@pytest.mark.parametrize("memory", [0, 0.9, 0.98])
@pytest.mark.parametrize("n_columns", [1, 2, 5])
def test_a_unimodal_series_has_one_state(memory, n_columns):
    x = lfilter([1], [1, -memory], white((20_000, n_columns)), axis=0)
    assert len(kinetics.find_states(x)) == 1


@pytest.mark.parametrize("noise", [0.1, 0.6, 1.2])
def test_noise_is_not_counted_as_transitions(noise):
    levels = telegraph(200_000, 1000, seed=1)
    k = kinetics.measure(levels + noise * white(len(levels)))
    np.testing.assert_allclose(k.states[:, 0], [-1, 1], atol=0.1)
    assert k.n_transitions == pytest.approx(np.count_nonzero(np.diff(levels)), rel=0.08)


def test_sub_states_are_levels_unless_the_slow_states_are_asked_for():
    slow, fast = telegraph(60_000, 800, seed=2), 0.4 * telegraph(60_000, 8, seed=3)
    x = slow + fast + 0.1 * white(60_000)
    k = kinetics.measure(x)
    np.testing.assert_allclose(k.states[:, 0], [-1.4, -0.6, 0.6, 1.4], atol=0.02)
    assert k.n_transitions == pytest.approx(np.count_nonzero(np.diff(slow + fast)), rel=0.01)
    for asked in ({"states": [-1, 1]}, {"n_states": 2}):
        k = kinetics.measure(x, **asked)
        assert -1.4 < k.states[0, 0] < -0.6 and 0.6 < k.states[1, 0] < 1.4 and len(k.states) == 2
        assert k.n_transitions == pytest.approx(np.count_nonzero(np.diff(slow)), rel=0.1)


def test_a_state_that_straddles_the_wrap_is_one_state():
    levels = telegraph(20_000, 300, seed=4)
    angle = (np.where(levels > 0, np.pi, 0.5) + 0.2 * white(20_000) + np.pi) % (2 * np.pi) - np.pi
    k = kinetics.measure(angle, periodic=2 * np.pi)
    assert k.n_transitions == np.count_nonzero(np.diff(levels))
    np.testing.assert_allclose(np.sort(np.abs(k.states[:, 0])), [0.5, np.pi], atol=0.05)
    with pytest.warns(UserWarning, match="periodic"):
        assert kinetics.measure(angle).rate == k.rate


def test_drifting_levels_and_rates_are_told_from_steady_ones():
    steady = telegraph(40_000, 200, seed=5) + 0.1 * white(40_000)
    assert not kinetics.drift(steady).is_drifting
    assert "level" in kinetics.drift(steady + np.linspace(0, 0.8, 40_000)).findings[0]
    quickening = np.r_[steady, telegraph(20_000, 40, seed=6) + 0.1 * white(20_000)]
    assert "rate" in kinetics.drift(quickening).findings[0]


@pytest.mark.real_data
def test_real_recordings():
    talin = datasets.fetch_talin().data
    np.testing.assert_allclose(kinetics.find_states(talin[:25_000])[:, 0], [11.3, 29.4], atol=0.6)
    # The counts of the paper's authors.
    for rows, count in ((slice(25_000), 30), (slice(25_000, 125_000), 128)):
        assert kinetics.measure(talin[rows], [12, 28], reach=0, window=1).n_transitions == count
    assert not kinetics.drift(talin).is_drifting
    assert kinetics.drift(datasets.fetch_ngrip().data).is_drifting


def test_measurement_noise_on_a_well_is_averaged_away():
    clean = systems.measured_well(100_000, measurement_noise=0, random_state=0)
    noisy, truth = clean + 0.4 * white(clean.shape), kinetics.measure(clean, [-1, 1])
    k = kinetics.measure(noisy, [-1, 1])
    assert "cores" in k.method and truth.window == 1
    assert k.rate == pytest.approx(truth.rate, rel=0.1)
    assert kinetics.measure(noisy, [-1, 1], window=1).rate > 1.5 * truth.rate


def test_a_shallow_well_is_found():
    system = systems.double_well.variant(tilt=0.3)
    found = [
        kinetics.find_states(system(20_000, random_state=i), method="wells") for i in range(12)
    ]
    assert [len(states) for states in found].count(2) >= 11


def test_wells_that_measurement_noise_hides_in_the_density_are_found():
    x = systems.measured_well(20_000, measurement_noise=0.7, random_state=0)
    np.testing.assert_allclose(kinetics.find_states(x, method="wells")[:, 0], [-1, 1], atol=0.2)


def test_diffusion_that_goes_round_a_circle_has_wells():
    def torsion(angle, normals, dt):
        angle[0] += -np.sin(2 * angle[0]) * dt + np.sqrt(0.7 * dt) * normals[0]

    ring = systems.StochasticSystem(
        equation=torsion, dt=0.02, start=(0.0,), parameters={}, find_states=lambda: [0, np.pi]
    )
    angle = (ring(100_000, random_state=0) + 1) % (2 * np.pi)
    k = kinetics.measure(angle, periodic=2 * np.pi)
    assert "cores" in k.method
    np.testing.assert_allclose(k.states[:, 0], [1, 1 + np.pi], atol=0.1)


def test_wells_under_unlike_noise_are_still_wells():
    runs = [
        systems.double_well(10_000, noise=noise, random_state=0)[0] for noise in (0.1, 0.2, 0.5)
    ]
    assert "cores" in kinetics.measure(runs, [-1, 1]).method


def test_a_period_in_the_wrong_unit_is_refused():
    degrees = (white(5000).cumsum() * 10 + 180) % 360 - 180
    with pytest.raises(ValueError, match=r"periodic=2 \* np.pi"):
        kinetics.measure(np.radians(degrees), periodic=360)
    with pytest.raises(ValueError, match="360 for degrees"):
        kinetics.measure(degrees, periodic=2 * np.pi)
