"""The committor, against its integral and against paths of the true systems."""

import numpy as np
import pytest
import torch

from benchmarks import _closed_forms as exact
from rctorch import systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.transitions import _committor

POINTS = np.linspace(-0.7, 0.7, 8)


def fitted(X, states=(-1, 1), controls=None, **settings):
    model = NoiseTransitionRC(states=list(states), random_state=0, **settings)
    return model.fit(X, controls=controls)


def next_core(paths, edge=0.8):
    """For each sample of ``(R, T)``: 1 or 0 for the next core to the right or left, else NaN."""
    marks = np.where(np.abs(paths) >= edge, np.arange(paths.shape[1]), paths.shape[1] - 1)
    ends = np.take_along_axis(paths, np.minimum.accumulate(marks[:, ::-1], 1)[:, ::-1], 1)
    return np.where(np.abs(ends) >= edge, ends > 0, np.nan)


@pytest.fixture(scope="module")
def tilted():
    return fitted(systems.double_well(100_000, noise=0.2, tilt=0.1, random_state=0))


def test_the_committor_is_the_integral(tilted):
    chances, interval = tilted.committor(POINTS, return_interval=True)
    truth = exact.committor(POINTS, 0.2, 0.1)
    np.testing.assert_allclose(chances[:, 1], truth, atol=0.03)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert np.mean((interval[:, 1, 0] < truth) & (truth < interval[:, 1, 1])) > 0.7
    assert (interval[..., 0] < chances).all() and np.diff(interval).max() < 0.1
    assert tilted.committor([-3, -0.85, 1]).tolist() == [[1, 0], [1, 0], [0, 1]]


def test_points_that_are_rarely_visited_are_started_from_rest(tilted, monkeypatch):
    monkeypatch.setattr(_committor, "_ENOUGH_VISITS", np.inf)
    np.testing.assert_allclose(
        tilted.committor(POINTS)[:, 1], exact.committor(POINTS, 0.2, 0.1), atol=0.05
    )


def test_a_point_has_one_answer_whatever_else_is_asked(model):
    chances = model.committor(POINTS)
    np.testing.assert_allclose(model.committor(POINTS[::-3]), chances[::-3])
    np.testing.assert_allclose(model.committor(torch.tensor(POINTS)).numpy(), chances)
    assert 0 < np.abs(model.committor(POINTS, random_state=1) - chances).max() < 0.05


def test_with_inertia_a_start_has_its_equilibrium_velocity():
    paths = systems.inertial_well(30_000, 40, random_state=1)[..., 0]
    ends = next_core(paths)
    truth = [np.nanmean(ends[np.abs(paths - x) < 0.03]) for x in POINTS]
    assert 0.1 < truth[2] < 0.4  # from rest, a start there would nearly always roll back
    model = fitted(systems.inertial_well(100_000, random_state=0))
    np.testing.assert_allclose(model.committor(POINTS)[:, 1], truth, atol=0.05)


def test_in_a_plane_the_committor_follows_a_rotating_flow():
    system = systems.double_well_2d.variant(rotation=5.0, dt=0.005)
    points = np.array([[x, y] for x in (-0.3, 0.3) for y in (-0.6, 0, 0.6)])
    shots = system(1500, 6 * 1000, start=points.repeat(1000, 0), dt=0.001, random_state=1)
    truth = np.nanmean(next_core(shots[..., 0])[:, 0].reshape(6, -1), axis=1)
    assert truth[0] > truth[2] + 0.3
    model = fitted(system(100_000, random_state=0), [[-1, 0], [1, 0]])
    np.testing.assert_allclose(model.committor(points)[:, 1], truth, atol=0.05)


def test_three_wells_on_a_circle():
    rng, theta = np.random.default_rng(0), np.zeros((2000, 48))
    theta[0] = 2 * np.pi / 3 * np.arange(48)
    for step, kick in enumerate(rng.normal(0, 0.01**0.5, (1999, 48))):
        theta[step + 1] = theta[step] - 0.015 * np.sin(3 * theta[step]) + kick
    degrees = (np.degrees(theta.T[..., None]) + 180) % 360 - 180
    model = fitted(degrees, [-120, 0, 120], method="wells", periodic=360)
    chances = model.committor([60, 180, -180, 420])
    # About a hundred transitions cross each barrier, which leaves a standard error of 0.03.
    np.testing.assert_allclose(chances[:2], [[0, 0.5, 0.5], [0.5, 0, 0.5]], atol=0.08)
    np.testing.assert_allclose(chances[2:], chances[[1, 0]], atol=1e-6)


def test_at_a_control_that_was_never_recorded():
    tilts = [-0.1, 0.0, 0.1]
    X = [systems.double_well(30_000, tilt=c, random_state=i)[0] for i, c in enumerate(tilts)]
    model = fitted(X, controls=tilts)
    chances = model.committor(POINTS, controls=0.2)[:, 1]
    np.testing.assert_allclose(chances, exact.committor(POINTS, 0.3, 0.2), atol=0.05)
    with pytest.raises(ValueError, match="pass controls="):
        model.committor(POINTS)


def test_bad_requests_are_named(model):
    for points in ([np.nan], np.zeros((3, 2))):
        with pytest.raises(ValueError, match="points must be finite numbers"):
            model.committor(points)
    with pytest.warns(UserWarning, match="single stable state"):
        lone = NoiseTransitionRC(random_state=0).fit(np.random.default_rng(0).normal(size=1000))
    with pytest.raises(ValueError, match="two states or more"):
        lone.committor([0])
