"""Free energy, drift, diffusion and transition paths, against closed forms."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from benchmarks._closed_forms import energy, passage_time
from rctorch import kinetics, systems
from rctorch.kinetics import FitWarning

pytestmark = pytest.mark.filterwarnings("error::rctorch.kinetics.FitWarning")


@pytest.fixture(scope="module")
def fine():
    """A double well at kT = 0.3 and D = 1.5, sampled every 0.002."""
    return systems.double_well(600_000, dt=0.002, random_state=0)[0, :, 0]


@pytest.fixture(scope="module")
def plane():
    return systems.double_well_2d(400_000, rotation=3.0, dt=0.004, random_state=0)[0]


@pytest.fixture(scope="module")
def angle():
    """dθ = -2 sin 2θ dt + √2 dW, so F = -cos 2θ. In degrees, with one well across the cut."""
    rng, theta = np.random.default_rng(0), np.zeros((4000, 60))
    theta[0] = np.pi * (np.arange(60) % 2)
    for step, kick in enumerate(rng.normal(0, 0.02**0.5, (3999, 60))):
        theta[step + 1] = theta[step] - 0.02 * np.sin(2 * theta[step]) + kick
    return (np.degrees(theta.T[..., None]) + 180) % 360 - 180


def autoregression(n_steps, kept, seed):
    """Of unit variance."""
    kicks = np.random.default_rng(seed).normal(0, (1 - kept**2) ** 0.5, n_steps + 1000)
    return lfilter([1], [1, -kept], kicks)[1000:]


def misfit(profile, exact, below=3):
    """The errors where the exact free energy is within ``below`` of its least, less their mean."""
    errors = (profile.values - exact)[exact < exact.min() + below]
    return np.abs(errors - errors.mean())


def share_inside(truth, interval):
    return np.mean((interval[..., 0] <= truth) & (truth <= interval[..., 1]))


def test_the_free_energy_is_boltzmanns(fine):
    profile = kinetics.free_energy(fine)
    assert misfit(profile, energy(profile.points[:, 0], 0.3)).max() < 0.15
    assert profile.values.min() == 0 and np.abs(profile.points).max() > 1.7
    assert (profile.interval[:, 0] < profile.values).all()
    barrier = profile.difference(0, -1)
    assert barrier.low < 0.25 / 0.3 < barrier.high < barrier.low + 0.3


def test_the_free_energy_over_two_columns(plane):
    profile = kinetics.free_energy(plane)
    x, y = profile.points.T
    assert misfit(profile, energy(x, 0.3) + y**2 / 0.6).mean() < 0.08
    alone = kinetics.free_energy(plane, columns=1)
    assert misfit(alone, alone.points[:, 0] ** 2 / 0.6).max() < 0.15


def test_an_angle_has_no_seam(angle):
    profile = kinetics.free_energy(angle, periodic=360)
    assert len(profile.points) == profile.grid.size
    assert misfit(profile, -np.cos(2 * np.radians(profile.points[:, 0]))).max() < 0.15
    found = kinetics.drift_diffusion(angle, 0.01, periodic=360)
    drift = np.degrees(-2 * np.sin(2 * np.radians(found.points)))
    assert share_inside(drift, found.drift_interval) > 0.88
    np.testing.assert_allclose(found.diffusion, np.degrees(1) ** 2, rtol=0.25)


def test_the_intervals_cover_when_samples_are_correlated():
    covered = []
    for seed in range(30):
        x = autoregression(20_000, 0.99, seed)
        profile = kinetics.free_energy(x, bins=20)
        points, width = profile.points[:, 0], np.diff(profile.grid.edges[0])[0]
        fullest = np.histogram(x, profile.grid.edges[0])[0].max()
        exact = points**2 / 2 + np.log((2 * np.pi) ** 0.5 * fullest / len(x) / width)
        covered.append(share_inside(exact, profile.interval))
    assert 0.9 < np.mean(covered) < 0.995


def test_digitising_and_spikes_do_not_mar_the_profile():
    x = np.round(autoregression(100_000, 0.5, 0) * 23) / 23
    x[[5, 500]] = 40, -25
    with warnings.catch_warnings(action="ignore"):
        profile = kinetics.free_energy(x, bins=100)
    assert misfit(profile, profile.points[:, 0] ** 2 / 2, below=1.5).max() < 0.15


@given(st.floats(-9, 9), st.floats(-100, 100))
def test_the_profile_does_not_depend_on_the_unit(power, shift):
    x = autoregression(3000, 0.8, 1)
    plain, moved = kinetics.free_energy(x), kinetics.free_energy(10**power * (x + shift))
    np.testing.assert_allclose(moved.points / 10**power - shift, plain.points, atol=1e-8)
    np.testing.assert_allclose(moved.interval, plain.interval, atol=1e-8)


def test_tables_are_read_by_name_and_index(plane):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(plane[:20_000], 0.004 * np.arange(20_000), ["x", "y"]).assign(z=0.0)
    found = kinetics.drift_diffusion(table, columns=["y", "x"])
    plain = kinetics.drift_diffusion(plane[:20_000, ::-1], 0.004)
    assert found.grid.names == ("y", "x")
    np.testing.assert_allclose(found.drift, plain.drift)


def test_drift_and_diffusion_that_depend_on_position():
    found = kinetics.drift_diffusion(systems.multiplicative_well(100_000, random_state=0), 0.05)
    x = found.points[:, 0]
    diffusion = 0.3 * (0.9 + 0.35 * np.tanh(1.5 * x)) ** 2
    assert share_inside(x - x**3, found.drift_interval[:, 0]) > 0.9
    assert share_inside(diffusion, found.diffusion_interval[:, 0, 0]) > 0.9
    assert np.median(np.abs(found.drift[:, 0] - x + x**3)) < 0.1
    assert np.median(np.diff(found.diffusion_interval[:, 0, 0])[:, 0] / diffusion) < 0.25


def test_a_rotating_drift_and_a_diffusion_tensor(plane):
    shear = np.array([[1.0, 0.0], [0.5, 1.0]])
    found = kinetics.drift_diffusion(plane @ shear.T, 0.004)
    x, y = np.linalg.solve(shear, found.points.T)
    drift = np.c_[5 * (x - x**3) - 3 * y, -3 * (x - x**3) - 5 * y] @ shear.T
    assert share_inside(drift, found.drift_interval) > 0.92
    assert np.corrcoef(drift.ravel(), found.drift.ravel())[0, 1] > 0.9
    np.testing.assert_allclose(np.median(found.diffusion, 0), 1.5 * shear @ shear.T, rtol=0.04)


def test_no_step_is_taken_across_a_gap(fine):
    pieces = fine[:200_000].reshape(-1, 20, 1)[::3]
    assert np.median(kinetics.drift_diffusion(pieces, 0.002).diffusion) == pytest.approx(1.5, 0.04)


def test_measurement_noise_is_taken_out_of_the_steps():
    x = systems.measured_well(200_000, measurement_noise=0.12, random_state=0)
    with pytest.warns(FitWarning, match="measurement noise"):
        found = kinetics.drift_diffusion(x, 0.05)
    assert found.measurement_noise == pytest.approx([0.12], rel=0.07)
    inner = np.abs(found.points[:, 0]) < 1.2
    points = found.points[inner, 0]
    assert np.median(found.diffusion[inner]) == pytest.approx(0.15, rel=0.1)
    assert np.median(np.abs(found.drift[inner, 0] - points + points**3)) < 0.15


def test_a_recording_that_no_such_equation_fits_is_named(fine):
    with pytest.warns(FitWarning, match="inertia"):
        kinetics.drift_diffusion(systems.inertial_well(10_000, random_state=0))
    with pytest.warns(FitWarning, match="Sample faster"):
        kinetics.drift_diffusion(fine[::60])


@pytest.mark.parametrize("stride", [1, 5, 15])
def test_the_mean_passage_time_does_not_depend_on_the_sampling(fine, stride):
    found = kinetics.passages(fine[::stride], [-1, 1], 0.002 * stride)
    assert found.durations.mean() == pytest.approx(passage_time(0.3, 1.5), rel=0.1)
    mean = found.mean_duration
    assert mean.low < passage_time(0.3, 1.5) < mean.high < 1.15 * mean.low + 2 * found.dt


@pytest.mark.parametrize("noise", [0.1, 0.2, 0.3])
def test_measurement_noise_does_not_shorten_the_passages(noise):
    x = systems.measured_well(200_000, measurement_noise=noise, random_state=1)
    found = kinetics.passages(x, [-1, 1], 0.05)
    assert found.durations.mean() == pytest.approx(passage_time(0.15, 0.15), rel=0.1)


def test_each_transition_has_one_path_which_is_a_piece_of_its_recording(fine):
    X = [fine[:50_000].copy(), fine[60_000:90_000]]
    X[0][::4999] = np.nan
    found = kinetics.passages(X, [-1, 1])
    counts = kinetics.measure(X, [-1, 1], window=1).counts
    assert [len(found.between(0, 1)), len(found.between(target=0))] == [counts[0, 1], counts[1, 0]]
    for path, recording, start in zip(found.paths, found.recording, found.start, strict=True):
        assert (path[:, 0] == X[recording][start : start + len(path)]).all()
        assert np.abs(path[1:-1]).max() < 0.8 and path[0] * path[-1] < -0.5
    assert f"{len(found)} transition paths" in repr(found)


def test_long_paths_that_short_recordings_cut_off_are_made_up_for(fine):
    with pytest.warns(FitWarning, match="cut off"):
        found = kinetics.passages(fine[::5].reshape(-1, 80, 1), [-1, 1], 0.01)
    assert found.durations.mean() < 0.9 * passage_time(0.3, 1.5)
    assert found.mean_duration.value == pytest.approx(passage_time(0.3, 1.5), rel=0.07)


def test_passages_in_a_plane_and_around_a_circle(angle):
    flat = systems.double_well_2d(400_000, dt=0.004, random_state=1)
    found = kinetics.passages(flat, [[-1, 0], [1, 0]], 0.004)
    assert found.durations.mean() == pytest.approx(passage_time(0.3, 1.5), rel=0.07)
    # The cores are arcs that end where (1 - cos θ) / 2 is 0.1.
    theta = np.linspace(np.arccos(0.8), np.arccos(-0.8), 2001)
    weight = np.exp(np.cos(2 * theta))
    q = np.cumsum(1 / weight) / np.sum(1 / weight)
    exact = np.trapezoid(weight * q * (1 - q), theta) * np.trapezoid(1 / weight, theta)
    found = kinetics.passages(angle, [0, 180], 0.01, periodic=360)
    assert found.durations.mean() == pytest.approx(exact, rel=0.1)


def test_jumps_between_levels_are_said_to_be_unresolved():
    made = systems.level_signal(
        10_000, n_levels=2, dwell=200, noise=0.2, artefact="clean", random_state=0
    )
    with pytest.warns(FitWarning, match="too fast"):
        kinetics.passages(made.data)


def test_a_recording_with_one_state_has_no_passages():
    with pytest.warns(FitWarning, match="single stable state"):
        found = kinetics.passages(autoregression(3000, 0.8, 0))
    assert repr(found) == "No transition paths" and np.isnan(found.mean_duration.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: kinetics.free_energy(np.c_[x, x**2, x**3]), "columns="),
        (lambda x: kinetics.free_energy(x, columns=1), "columns"),
        (lambda x: kinetics.free_energy(np.c_[x, 0 * x]), "Column 1 of X is constant"),
        (lambda x: kinetics.free_energy(x, bins=10**7), "bins"),
        (lambda x: kinetics.free_energy(x[:9]), "too short"),
        (lambda x: kinetics.free_energy(x).difference(9, 0), "unknown"),
        (lambda x: kinetics.drift_diffusion(x.reshape(-1, 2, 1)), "four samples"),
        (lambda x: kinetics.passages(x, [-1, 1]).between(2), "origin"),
    ],
)
def test_bad_input_is_named(fine, call, message):
    with pytest.raises(ValueError, match=message):
        call(fine[:10_000])
