import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from sklearn.linear_model import Ridge

from rctorch._backend import torch_loops
from rctorch.forcing import PublishedMethod
from rctorch.forcing._flow import Flow, step_integrals
from rctorch.forcing._free_runs import run_freely
from rctorch.forcing._sampling import lay_out, lead_in, natural_strides, to_forcing, to_signal
from rctorch.forcing._separation import fit_flow
from rctorch.reservoir import ridge_path, triangle


def column(values):
    return torch.tensor(np.asarray(values, np.float64))[:, None]


def test_step_integrals_converge_at_sixth_order():
    def error(step):
        times = column(np.arange(0, 6, step))
        return (step * step_integrals(times.cos())[6:] - times.sin().diff(dim=0)[5:]).abs().max()

    assert np.log2(float(error(0.2) / error(0.1))) == pytest.approx(7, abs=0.2)  # a step's error


def test_a_linear_drift_decays_as_heuns_method_says():
    flow = Flow(column([-1, 1]))
    flow.weights[flow.terms_of(0)[0]] = -0.1
    path = flow.integrate(column([0.8]), torch.zeros(1, 20, 1, dtype=torch.float64))
    np.testing.assert_allclose(path[0, :, 0], 0.8 * (1 - 0.1 + 0.1**2 / 2) ** np.arange(1, 21))


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([3, 5, 12]))
def test_the_two_schedules_integrate_alike(seed, d, degree):
    rng = np.random.default_rng(seed)
    flow = Flow(torch.tensor(rng.normal(size=(50, d))), degree)
    for index in range(d):
        used = flow.terms_of(index)
        flow.weights[used, index] = torch.tensor(rng.normal(0, 0.01, len(used)))
    start, forcing = (torch.tensor(rng.normal(0, 0.7, shape)) for shape in ((3, d), (3, 15, d)))
    with torch_loops():
        expected = flow.integrate(start, forcing)
    np.testing.assert_allclose(flow.integrate(start, forcing), expected, atol=1e-8)


def test_the_two_schedules_forecast_alike(model, path):
    with torch_loops():
        expected = model.forecast(path[:5000], 60, 5)
    np.testing.assert_allclose(model.forecast(path[:5000], 60, 5), expected, atol=1e-3)


@pytest.mark.parametrize("stride", [1, 4, 11])
def test_smooth_forcing_survives_thinning(stride):
    forcing = column(np.sin(np.arange(200 * stride) / (5 * stride)))
    signal = to_signal(forcing, torch.arange(0, len(forcing), stride), stride)
    restored = to_forcing(signal[None, 98:], 50 * stride, stride)[0]
    np.testing.assert_allclose(restored, forcing[100 * stride + 1 :][: 50 * stride], atol=0.006)


@pytest.mark.parametrize("stride", [1, 4])
def test_a_free_run_in_blocks_equals_one_in_a_single_piece(model, stride):
    forced = model.module_
    loop = forced.loops[0]
    start = (loop, forced.start_tails[:5], forced.start_states[0, :5, : loop.reservoir.n_units])
    whole, _ = next(run_freely(*start, 24, stride, 1.0, seed=0))
    run = run_freely(*start, 8, stride, 1.0, seed=0)
    np.testing.assert_allclose(torch.cat([next(run)[0] for _ in range(3)], 1), whole, atol=1e-9)


def test_the_stride_follows_the_time_scale():
    strides = [natural_strides([column(np.sin(np.arange(20_000) / t))])[0] for t in (10, 40)]
    assert strides == [4, 16]  # cos(stride / t) falls to 0.9 at 0.45 t
    assert natural_strides([column(np.random.default_rng(0).normal(size=5000).cumsum())]) == [1]


@given(st.lists(st.integers(200, 900), min_size=1, max_size=4), st.integers(1, 5))
def test_no_target_reaches_across_a_gap(lengths, stride):
    rows = lay_out(lengths, stride, torch.device("cpu"))
    ends = np.cumsum(lengths)
    steps, earliest = (rows.steps[rows.targets - back].numpy() for back in (0, rows.washout))
    assert (steps - earliest == stride * rows.washout).all()
    first, last = np.searchsorted(ends, [earliest - lead_in(stride), steps], side="right")
    assert (first == last).all()


def test_the_ridge_path_is_scikit_learns():
    table = np.random.default_rng(0).normal(size=(60, 9))
    factor = triangle(*(triangle(part) for part in torch.tensor(table).split([4, 56])))
    found = ridge_path(factor, 2, torch.tensor([1e-3, 10.0], dtype=torch.float64))
    for penalty, weights in zip([1e-3, 10.0], found, strict=True):
        expected = Ridge(penalty, fit_intercept=False).fit(table[:, :7], table[:, 7:]).coef_
        np.testing.assert_allclose(weights.T, expected, atol=1e-12)


def test_a_drift_that_is_no_cubic_is_recovered():
    def flow(u):
        return 0.38 * np.sin(np.pi * u) - 0.04 * u**7

    def field(t, u):
        return flow(u) + 0.7 * np.sin(0.9 * t) + 0.6 * np.sin(2.3 * t) + 0.5 * np.sin(4.1 * t)

    times = 0.05 * np.arange(3000)
    values = column(
        solve_ivp(field, times[[0, -1]], [1.0], "DOP853", times, rtol=1e-11, atol=1e-12).y[0]
    )
    found = fit_flow(values, lay_out([len(values)], 1, values.device), seed=0)
    grid = np.linspace(*np.quantile(values, [0.02, 0.98]), 50)
    best_cubic = np.polynomial.Polynomial.fit(grid, flow(grid), 3)(grid)
    error = found(column(grid))[:, 0].numpy() / 0.05 - flow(grid)
    assert error.std() < (best_cubic - flow(grid)).std() / 4


def test_the_published_method_is_odd_and_retraces_a_path_from_its_noise(path):
    method = PublishedMethod(path[:1500], "Lorenz-63")
    noise = method.separate(path[:2000])
    np.testing.assert_allclose(method.separate(-path[:2000]), -noise, atol=1e-9)
    starts, pushes = method._slow.starts_after(path[:1800, None], 1), torch.tensor(noise[1799:])
    retraced = method._slow.loop(*starts, 200, forcing=pushes, noise_scale=0).paths
    np.testing.assert_allclose(retraced[0, :, 0], path[1800:2000], atol=1e-6)
    ends = method.relax([-1.0, 1.0], 300)[:, -1, 0]
    assert ends[0] == pytest.approx(-ends[1])
    paths = method.forecast(path[:1800], 3, n_replicates=2)
    assert not np.array_equal(*paths)
    assert np.abs(paths[:, 0, 0] - path[1800]).max() < 2 * noise.std()
    with pytest.raises(ValueError, match="at least 581 steps"):
        method.forecast(path[:100], 3)
