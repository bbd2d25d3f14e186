from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from torchdiffeq import odeint

from rctorch import systems
from rctorch.systems import CATALOGUE, ForcedSystem, StochasticSystem

STOCHASTIC = [name for name, system in CATALOGUE.items() if isinstance(system, StochasticSystem)]


def potential(x, tilt=0.0):
    return x**4 / 4 - x**2 / 2 + tilt * x


def distance_to_density(samples, grid, log_density):
    """The largest gap between the samples' distribution function and the exact one."""
    exact = integrate.cumulative_trapezoid(np.exp(log_density), grid, initial=0)
    return stats.kstest(samples.ravel(), lambda x: np.interp(x, grid, exact / exact[-1])).statistic


GRID = np.linspace(-3.5, 3.5, 1401)


@pytest.mark.parametrize("name", CATALOGUE)
def test_paths_are_seeded_and_independent(name):
    system = CATALOGUE[name]
    paths = system(30, 3, random_state=1)
    assert paths.shape == (3, 30, system.stable_states.shape[1])
    assert paths.dtype == np.float64
    assert (paths[:, 0] == system.start).all()
    np.testing.assert_array_equal(paths, system(30, 3, random_state=1))
    assert not np.allclose(paths[0], paths[1])
    assert not np.allclose(paths, system(30, 3, random_state=2))


@given(st.sampled_from(STOCHASTIC), st.integers(1, 300), st.integers(1, 700))
def test_a_longer_run_extends_a_shorter_one(name, n_steps, n_replicates):
    short = CATALOGUE[name](n_steps, n_replicates, random_state=0)
    long = CATALOGUE[name](n_steps + 7, n_replicates, random_state=0)
    np.testing.assert_array_equal(long[:, :n_steps], short)


@pytest.mark.parametrize("name", [name for name in STOCHASTIC if name != "limit cycle"])
def test_noise_free_paths_return_to_the_stable_states(name):
    quiet = {key: 0.0 for key in CATALOGUE[name].parameters if "noise" in key}
    system = CATALOGUE[name].variant(**quiet)
    states = system.stable_states
    assert len(states) == (3 if name == "tristable" else 2)
    paths = system(round(80 / system.dt), len(states), start=states + 0.05)
    np.testing.assert_allclose(paths[:, -1], states, atol=1e-6)


@pytest.mark.parametrize("name", ["double well", "inertial", "measurement noise"])
def test_a_parameter_follows_its_protocol_from_the_right_row(name):
    system, tilts = CATALOGUE[name], np.repeat([0.0, 0.3], 40_000)
    steady, stepped = (system(80_000, tilt=tilt, random_state=0)[0] for tilt in (0.0, tilts))
    assert np.flatnonzero(~np.isclose(steady, stepped, rtol=0, atol=1e-6))[0] == 40_001
    assert (stepped[45_000:] < 0).mean() > 0.75


def test_the_limit_cycle_keeps_turning_beside_a_fixed_point():
    paths = systems.limit_cycle(60_000, 2, start=[[-1.4, 0], [1.2, 0]], noise=0.0)
    cycle, point = paths[:, -20_000:]
    assert np.ptp(cycle[:, 0]) > 0.2
    assert np.ptp(cycle[:2000, 0]) == pytest.approx(np.ptp(cycle[-2000:, 0]), rel=0.1)
    assert cycle[:, 0].max() < 0
    np.testing.assert_allclose(point[-1], [1, 0], atol=1e-6)


@pytest.mark.parametrize("tilt", [0.0, 0.25])
def test_the_double_well_has_the_boltzmann_density(tilt):
    paths = systems.double_well(30_000, 200, tilt=tilt, dt=0.004, random_state=0)[:, 3000::50]
    assert distance_to_density(paths, GRID, -potential(GRID, tilt) / 0.3) < 0.015


@pytest.mark.parametrize("tilt", [0.0, 0.25])
def test_the_mean_passage_time_matches_the_exact_integral(tilt):
    system = systems.double_well.variant(tilt=tilt, dt=0.002)
    left, right = system.stable_states[:, 0]
    # T = (1/εb) ∫ e^(V(y)/ε) ∫ e^(-V(z)/ε) dz dy, over left < y < right and z > y.
    exact = integrate.dblquad(
        lambda z, y: np.exp((potential(y, tilt) - potential(z, tilt)) / 0.3) / 1.5,
        *(left, right, lambda y: y, 4),
    )[0]
    arrived = system(12_000, 2000, start=right, random_state=0)[..., 0] <= left
    times = np.where(arrived.any(1), arrived.argmax(1), arrived.shape[1]) * system.dt
    assert times.sum() / arrived.any(1).sum() == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize(("rotation", "tilt"), [(0, 0), (5, 0), (2, 0.25)])
def test_rotation_keeps_the_boltzmann_density_and_adds_a_current(rotation, tilt):
    paths = systems.double_well_2d(25_000, 150, rotation=rotation, tilt=tilt, random_state=0)
    x, y = paths[:, 5000:].transpose(2, 0, 1)
    assert distance_to_density(x[:, ::50], GRID, -potential(GRID, tilt) / 0.3) < 0.025
    assert y.var() == pytest.approx(0.3, rel=0.05)
    circulation = np.mean(x[:, :-1] * np.diff(y) - y[:, :-1] * np.diff(x)) / 0.002
    assert circulation == pytest.approx(2 * rotation * 0.3, abs=0.15)


def test_the_tristable_system_has_the_boltzmann_density():
    x, y = np.meshgrid(GRID, GRID, indexing="ij")
    density = np.exp(
        -5 * np.exp(-(x**2)) * (np.exp(-((y - 1 / 3) ** 2)) - np.exp(-((y - 5 / 3) ** 2)))
        + 4 * np.exp(-(y**2)) * (np.exp(-((x - 1) ** 2)) + np.exp(-((x + 1) ** 2)))
        - 0.2 * (x**4 + (y - 1 / 3) ** 4)
    )
    paths = systems.tristable(60_000, 60, dt=0.005, random_state=0)[:, 10_000::50]
    assert (
        distance_to_density(np.abs(paths[..., 0]), GRID[700:], np.log(density.sum(1)[700:])) < 0.015
    )
    assert distance_to_density(paths[..., 1], GRID, np.log(density.sum(0))) < 0.015


def test_multiplicative_noise_has_the_ito_density():
    diffusion = 0.3 * (0.9 + 0.35 * np.tanh(1.5 * GRID)) ** 2
    exponent = integrate.cumulative_trapezoid((GRID - GRID**3) / diffusion, GRID, initial=0)
    paths = systems.multiplicative_well(50_000, 100, dt=0.02, random_state=0)[:, 5000::50]
    log_density = exponent - exponent.max() - np.log(diffusion)
    assert distance_to_density(paths, GRID, log_density) < 0.015


def test_levy_jumps_have_the_stable_characteristic_function():
    x = systems.levy_well(200_000, random_state=0).ravel()
    jumps = (np.diff(x) - 0.01 * (x - x**3)[:-1]) / 0.01 ** (1 / 1.5)
    k = np.array([0.1, 0.5, 1.0, 2.0])
    measured = np.exp(1j * k * jumps[:, None]).mean(0)
    np.testing.assert_allclose(measured, np.exp(-(k**1.5)), atol=0.005)


def test_the_inertial_well_obeys_equipartition():
    x = systems.inertial_well(8000, 150, random_state=0)[:, 2000:, 0]
    assert distance_to_density(x[:, ::20], GRID, -potential(GRID) / 0.15) < 0.02
    assert np.var(np.diff(x) / 0.1) == pytest.approx(0.15, rel=0.04)


def test_measurement_errors_are_white_and_leave_the_hidden_path_alone():
    hidden = systems.measured_well(50_000, measurement_noise=0.0, random_state=0).ravel()
    errors = systems.measured_well(50_000, random_state=0).ravel() - hidden
    assert errors.std() == pytest.approx(0.3, rel=0.02)
    assert abs(np.corrcoef(errors[1:], errors[:-1])[0, 1]) < 0.02


def test_ornstein_uhlenbeck_forcing_has_its_deviation_and_memory():
    x = systems.ornstein_uhlenbeck_well(400_000, random_state=0).ravel()
    forcing = np.diff(x) / 0.05 - (x - x**3)[:-1]
    assert forcing.std() == pytest.approx(0.55, rel=0.02)
    assert np.corrcoef(forcing[10:], forcing[:-10])[0, 1] == pytest.approx(0.95**10, abs=0.02)


def forcing_of(system, n_steps, n_replicates):
    u = system(n_steps, n_replicates, random_state=0)[..., 0]
    return np.gradient(u, system.dt, axis=1) - u + u**3


@pytest.mark.parametrize("system", [systems.lorenz63_well, systems.mixed_frequency_well])
def test_lorenz63_forcing_has_the_known_deviation(system):
    psi, epsilon = system.parameters["psi"], system.parameters["epsilon"]
    y = forcing_of(system, 600, 200) * epsilon / psi
    assert y.std() == pytest.approx(9.0, rel=0.04)


def test_lorenz96_forcing_has_the_known_mean_and_deviation():
    y = forcing_of(systems.lorenz96_well, 500, 100) / 0.6
    assert abs(y.mean()) < 0.15
    assert y.std() == pytest.approx(3.6, rel=0.04)


def test_a_forced_path_is_torchdiffeqs():
    system, hidden = systems.lorenz63_well, (1.0, 2.0, 20.0)
    unit = system.parameters["epsilon"] ** 2

    def field(_, state):
        u, x, y, z = state
        lorenz = torch.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]) / unit
        return torch.cat([(u - u**3 + 0.16 * y)[None], lorenz])

    times = torch.arange(200 + 1, dtype=torch.float64) * 0.02 * unit
    state = odeint(field, times.new_tensor([-1.5, *hidden]), times, method="rk4")[-1]
    state[0] = -1.5  # only the hidden variables keep what the first four time units did
    expected = odeint(field, state, times, method="rk4")[::2, 0]
    found = replace(system, hidden_mean=hidden, hidden_deviation=0.0)(101)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-9)


def test_a_users_forced_system_converges_at_fourth_order():
    def driven(rates, state, t, epsilon):
        rates[0] = np.cos(t) - state[0]
        rates[1] = 0.0

    def error(dt):
        system = ForcedSystem(
            equation=driven,
            dt=dt,
            start=(0.5,),
            parameters={"epsilon": 1.0},
            find_states=lambda epsilon: [0.0],
            n_hidden=1,
            hidden_mean=0.0,
            hidden_deviation=1.0,
            longest_step=1.0,
        )
        t = np.arange(600) * dt
        return np.abs(system(600).ravel() - (np.cos(t) + np.sin(t)) / 2).max()

    assert np.log2(error(0.04) / error(0.02)) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"n_steps": 0}, ValueError, "n_steps"),
        ({"n_replicates": 1.5}, ValueError, "n_replicates"),
        ({"rotation": 1.0}, TypeError, "tilt, noise, speed, dt"),
        ({"noise": -1.0}, ValueError, "noise"),
        ({"noise": np.linspace(-1, 1, 100)}, ValueError, "noise"),
        ({"tilt": np.zeros(99)}, ValueError, "each of the 100 rows"),
        ({"start": [0.0, 1.0]}, ValueError, "start"),
        ({"start": np.nan}, ValueError, "start"),
        ({"dt": 1.0}, ValueError, "Lower dt"),
        ({"n_steps": 10**13}, MemoryError, "fewer paths"),
    ],
)
def test_bad_requests_name_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        systems.double_well(**{"n_steps": 100, "random_state": 0, **arguments})
