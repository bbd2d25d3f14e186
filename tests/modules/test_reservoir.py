import copy

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import Ridge

from rctorch import Reservoir, RidgeReadout
from rctorch._backend import torch_loops
from rctorch.reservoir import ridge_path, second_moments, spectral_radius, triangle
from rctorch.reservoir._chunks import drive_in_chunks

TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-12}


def noise(*shape, seed=0, **like):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape), **like)


def by_the_equation(reservoir, inputs, state):
    a = reservoir.adjacency().toarray()
    parts = (reservoir.input_weights, reservoir.bias, reservoir.leak_rate, inputs, state)
    w, b, alpha, inputs, r = (part.double().numpy(force=True) for part in parts)
    states = []
    for u in inputs:
        r = (1 - alpha) * r + alpha * np.tanh(a @ r + w @ u + b)
        states.append(r)
    return np.array(states)


@pytest.mark.parametrize(("n_inputs", "n_units"), [(1, 1), (1, 16), (3, 37), (2, 200)])
def test_states_follow_equation_2(n_inputs, n_units, device, dtype):
    like = {"device": device, "dtype": dtype}
    reservoir = Reservoir(n_inputs, n_units, spectral_radius=0.7, random_state=1, **like)
    inputs, state = noise(3, 250, n_inputs, **like), noise(3, n_units, seed=1, **like).tanh()
    with torch.no_grad():
        states = reservoir(inputs, state)
        with torch_loops():
            looped = reservoir(inputs, state)
    expected = [by_the_equation(reservoir, *pair) for pair in zip(inputs, state, strict=True)]
    for found in (states, looped):
        assert (found.device.type, found.dtype) == (device.type, dtype)
        np.testing.assert_allclose(found.cpu(), expected, atol=TOLERANCE[dtype])


def test_the_fused_tanh_is_exact_to_rounding(dtype):
    reservoir = Reservoir(1, 1, leak_rate=1, bias_scaling=0, spectral_radius=0, dtype=dtype)
    reservoir.input_weights.fill_(1)
    x = torch.cat([torch.linspace(-25, 25, 20_001), torch.tensor([1e30, -1e30])]).to(dtype)
    error = reservoir(x[:, None])[:, 0] - x.double().tanh()
    assert error.abs().max() < 6 * torch.finfo(dtype).eps
    assert reservoir(torch.full((1, 1), torch.nan, dtype=dtype)).isnan().all()


def test_a_restart_drops_the_past(device):
    reservoir = Reservoir(1, 40, random_state=0, device=device)
    inputs = noise(2, 30, 1, dtype=torch.float32, device=device)
    inputs[1, 10:] = inputs[0, 10:]
    restarts = torch.arange(30, device=device) == 10
    fused = reservoir(inputs, restarts=restarts)
    with torch_loops():
        torch.testing.assert_close(reservoir(inputs, restarts=restarts), fused)
    torch.testing.assert_close(fused[0, 10:], fused[1, 10:])
    assert not torch.allclose(fused[0, 9], fused[1, 9])


@pytest.mark.parametrize(("leak_rate", "n_calls"), [(0.5, 1), (0.02, 2), (1e-4, 3)])
def test_chunks_join_into_the_serial_drive(leak_rate, n_calls, device):
    reservoir = Reservoir(2, 24, leak_rate=leak_rate, random_state=0, device=device)
    inputs = noise(4500, 2, dtype=torch.float32, device=device)
    state, restarts = inputs.new_full((24,), 0.3), torch.arange(4500, device=device) == 4400
    calls = []

    def drive(*arguments):
        calls.append(arguments)
        return reservoir(*arguments)

    with torch.no_grad():
        chunked = drive_in_chunks(drive, inputs, state, restarts)
        torch.testing.assert_close(chunked, reservoir(inputs, state, restarts), atol=2e-5, rtol=0)
    assert len(calls) == n_calls


def test_gradients_of_inputs_and_weights(device):
    like = {"device": device, "dtype": torch.float64}
    reservoir = Reservoir(2, 6, spectral_radius=0.8, random_state=0, **like)
    names = ("input_weights", "bias", "leak_rate", "edge_weights")

    def run(inputs, state, *weights):
        weights = dict(zip(names, weights, strict=True))
        return torch.func.functional_call(reservoir, weights, (inputs, state))

    arguments = [noise(2, 5, 2, **like), noise(2, 6, **like)]
    arguments += [getattr(reservoir, name).clone() for name in names]
    assert torch.autograd.gradcheck(run, [x.requires_grad_() for x in arguments], nondet_tol=1e-12)


def test_a_state_dict_carries_the_whole_reservoir(device):
    first, second = (Reservoir(1, 50, random_state=seed, device=device) for seed in (0, 1))
    assert len(first.sources) != len(second.sources)
    second.load_state_dict(first.state_dict())
    inputs = noise(20, 1, dtype=torch.float32, device=device)
    assert torch.equal(second(inputs), first(inputs))
    wide = copy.deepcopy(first).to(torch.float64)
    torch.testing.assert_close(wide(inputs.double()).float(), first(inputs))


def test_changed_weights_reach_the_fused_loop():
    reservoir, inputs = Reservoir(1, 20, random_state=0), noise(9, 1, dtype=torch.float32)
    reservoir(inputs)
    reservoir.bias.data += 1
    expected = by_the_equation(reservoir, inputs, torch.zeros(20))
    np.testing.assert_allclose(reservoir(inputs), expected, atol=1e-5)


@pytest.mark.parametrize("n_units", [2, 3, 10, 70, 300, 800])
@pytest.mark.parametrize(("degree", "signed"), [(1.5, True), (3, True), (4, False)])
def test_the_spectral_radius_is_the_one_asked_for(n_units, degree, signed):
    settings = {"degree": degree, "signed": signed, "dtype": torch.float64}
    reservoir = Reservoir(1, n_units, spectral_radius=0.9, random_state=n_units + 1, **settings)
    radius = np.abs(np.linalg.eigvals(reservoir.adjacency().toarray())).max()
    assert radius == pytest.approx(0.9, rel=1e-5)


def test_the_spectral_radius_of_5000_units_is_the_growth_rate_of_its_powers():
    graph = Reservoir(1, 5000, spectral_radius=0.9, random_state=0).adjacency().astype(float)
    vector, logs = np.random.default_rng(0).standard_normal(5000), []
    for _ in range(6000):
        vector = graph @ vector
        logs.append(np.log(np.linalg.norm(vector)))
        vector /= np.exp(logs[-1])
    assert np.exp(np.mean(logs[3000:])) == pytest.approx(0.9, rel=1e-3)


def test_the_spectral_radius_of_empty_ring_and_acyclic_graphs():
    ring = sparse.csr_array(np.roll(np.diag(np.tile([0.5, -8.0], 200)), 1, axis=0))
    assert spectral_radius(ring) == pytest.approx(2)
    assert spectral_radius(sparse.csr_array((5, 5))) == 0
    assert spectral_radius(np.triu(np.ones((300, 300)), 1)) == 0
    assert spectral_radius(np.diag([0.2, -0.7])) == 0.7


def test_the_streamed_ridge_equals_scikit_learns(device, dtype):
    like = {"device": device, "dtype": dtype}
    features = noise(3000, 12, **like) + 5
    targets = features @ noise(12, 2, seed=1, **like) + noise(3000, 2, seed=2, **like)
    readout = RidgeReadout(12, 2, **like)
    for block in zip(features.split(1300), targets.split(1300), strict=True):
        readout.accumulate(*block)
    readout.solve(0.1)
    assert readout.moments.dtype == torch.float64
    theirs = Ridge(0.1 * 3000).fit(features.double().cpu(), targets.double().cpu())
    np.testing.assert_allclose(readout.weight.cpu(), theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(readout.bias.cpu(), theirs.intercept_, atol=1e-5)


def test_constant_and_duplicate_features_fit_without_a_ridge(device):
    x = noise(50, 1, device=device)
    features = torch.cat([x, x, torch.ones_like(x), 0 * x], dim=1)
    readout = RidgeReadout(4, 1, dtype=x.dtype, device=device).accumulate(features, 3 * x - 1)
    torch.testing.assert_close(readout.solve(0)(features), 3 * x - 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Reservoir(1, 0), "n_units"),
        (lambda: Reservoir(1, 9, leak_rate=1.5), "leak_rate"),
        (lambda: Reservoir(1, 9, leak_rate=torch.ones(3)), "one per unit"),
        (lambda: Reservoir(2, 9)(torch.zeros(5, 1)), r"\(\.\.\., T, 2\)"),
        (lambda: Reservoir(1, 9)(torch.zeros(5, 1).double()), r"\.to\(\)"),
        (lambda: RidgeReadout(2, 1).solve(), "accumulate"),
        (lambda: RidgeReadout(2, 1).accumulate(torch.zeros(4, 2), torch.zeros(3, 1)), "same rows"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_both_ridge_solvers_agree_and_an_infinite_ridge_drops_its_feature():
    x, y = noise(200, 5), noise(200, 2, seed=1)
    readout = RidgeReadout.from_moments(second_moments([x, y]), 2, dtype=x.dtype)
    readout.solve([0.1, np.inf, 0.1, 0.1, 0.1], intercept=False)
    kept = [0, 2, 3, 4]
    factor = triangle(*torch.cat([x[:, kept], y], dim=1).split(70))
    torch.testing.assert_close(readout.weight[:, kept].T, ridge_path(factor, 2, x.new([20]))[0])
    assert not readout.weight[:, 1].any() and not readout.bias.any()
