import copy
import math
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import torch
from scipy.integrate import solve_ivp
from torch._subclasses.fake_tensor import FakeTensorMode

from rctorch import OscillatorNetwork
from rctorch._backend import torch_loops
from rctorch.oscillators import (
    OSCILLATORS,
    Oscillator,
    _fused_loop,
    largest_lyapunov_exponent,
    synchronization_index,
)

X_TO_Y = [[0, 0, 0], [1, 0, 0], [0, 0, 0.0]]
TEXTBOOK = {
    "lorenz": lambda x, y, z: (10 * (y - x), 28 * x - y - x * z, x * y - 8 / 3 * z),
    "lorenz60": lambda x, y, z: (10 * (y - x), 60 * x - y - x * z, x * y - 8 / 3 * z),
    "rossler": lambda x, y, z: (-y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)),
    "chen": lambda x, y, z: (35 * (y - x), -7 * x - x * z + 28 * y, x * y - 3 * z),
}


def rand(*shape, seed=0):
    return torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def weights(n, m=None, seed=1):
    dense = rand(n, m or n, seed=seed)
    dense[dense < 0.5] = 0
    dense[0] = 0  # a node that nothing pulls on
    return dense / (m or n)


def near(name, *shape):
    return torch.tensor(OSCILLATORS[name].start) + rand(*shape, 3)


def reference(name, w, start, time, coupling, mixing):
    laplacian = (w.sum(1).diag() - w).numpy()

    def slope(_, flat):
        u = flat.reshape(-1, 3)
        return (np.stack(TEXTBOOK[name](*u.T), 1) - coupling * laplacian @ u @ mixing.T).ravel()

    solution = solve_ivp(slope, (0, time), start.ravel(), "DOP853", rtol=1e-12, atol=1e-12)
    return torch.tensor(solution.y[:, -1]).view_as(start)


@pytest.mark.parametrize("name", TEXTBOOK)
@pytest.mark.parametrize("mixing", [None, X_TO_Y])
def test_matches_scipy_on_the_textbook_equations(name, mixing, device):
    w, start = weights(6), near(name, 6)
    network = OscillatorNetwork(w, name, coupling=3, coupling_matrix=mixing, dt=0.05, substeps=100)
    found = network.to(device)(start.to(device), 6)[-1].cpu()
    expected = reference(name, w, start, 0.3, 3, np.array(mixing or np.eye(3)))
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("rk2", 2), ("rk4", 4)])
def test_converges_at_its_order(method, order, device):
    w, start = weights(5), near("lorenz", 5)
    exact = reference("lorenz", w, start, 0.2, 10, np.eye(3))

    def error(substeps):
        network = OscillatorNetwork(w.to(device), method=method, dt=0.2, substeps=substeps)
        return (network(start.to(device), 1)[-1].cpu() - exact).norm()

    assert math.log2(error(100) / error(200)) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("method", ["dopri5", "bosh3"])
@pytest.mark.parametrize("driven", [False, True])
def test_adaptive_solvers_agree_with_fine_steps(method, driven, device):
    w, start = weights(4).to(device), near("lorenz", 2, 4).to(device)
    drivers = near("lorenz", 4, 2, 4).to(device) if driven else None
    expected = OscillatorNetwork(w, substeps=50)(start, 3, drivers)
    found = OscillatorNetwork(w, method=method)(start, 3, drivers)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", ["euler", "rk2", "rk4"])
@pytest.mark.parametrize("n_replicas", [1, 2, 3, 7, 23])
@pytest.mark.parametrize("driven", [False, True])
def test_the_two_schedules_agree(method, n_replicas, driven, dtype, device):
    mixing = rand(3, 3) if n_replicas == 2 else None
    w = weights(40, 9 if driven else 40).to(dtype)
    network = OscillatorNetwork(w, method=method, coupling_matrix=mixing, dt=0.02, substeps=2)
    start = near("lorenz", n_replicas, 40).to(dtype)
    drivers = near("lorenz", 5, n_replicas, 9).to(dtype) if driven else None
    fused = network(start, 4, drivers)
    with torch_loops():
        looped = network.to(device)(start.to(device), 4, drivers.to(device) if driven else None)
    assert (fused.dtype, fused.shape) == (dtype, (5, n_replicas, 40, 3))
    torch.testing.assert_close(fused, looped.cpu(), rtol=0, atol=300 * torch.finfo(dtype).eps)


def test_long_runs_agree_across_devices(device):
    """At constants that forget rounding."""
    network = OscillatorNetwork(weights(5), constants=(10, 12, 8 / 3))
    start, drivers = near("lorenz", 5), near("lorenz", 251, 5)
    expected = network(start, 250, drivers)
    with torch_loops(), torch.no_grad():
        found = network.to(device)(start.to(device), 250, drivers.to(device))
    torch.testing.assert_close(found.cpu(), expected)


@pytest.mark.parametrize("driven", [False, True])
def test_no_bit_depends_on_threads_or_on_how_work_is_cut(driven, monkeypatch):
    network = OscillatorNetwork(weights(333).float(), substeps=3)
    start = near("lorenz", 7, 333).float()
    drivers = network(start, 60) if driven else None
    expected = network(start, 60, drivers)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(_fused_loop, "WORK_PER_ROUND", 1.3e7)
    monkeypatch.setattr(_fused_loop, "_RESPONDING", 999)
    assert network(start, 60, drivers).equal(expected)


@pytest.mark.parametrize("n_threads", [2, 7])
def test_threads_that_share_one_network_change_no_bit(n_threads, monkeypatch):
    sparse = scipy.sparse.random_array((9000, 9000), density=5e-4, dtype="f", rng=0)
    network, start = OscillatorNetwork(sparse, coupling=1), near("lorenz", 9000).float()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = network(start, 10)
    monkeypatch.setattr(torch, "get_num_threads", lambda: n_threads)
    assert network(start, 10).equal(expected)


def test_node_order_has_no_meaning(device):
    w, start = weights(9).to(device), near("lorenz", 9).to(device)
    order = [3, 1, 8, 0, 2, 7, 4, 6, 5]
    shuffled = OscillatorNetwork(w[order][:, order])(start[order], 10)
    torch.testing.assert_close(shuffled, OscillatorNetwork(w)(start, 10)[:, order])


@pytest.mark.parametrize("n_variables", [1, 5])
def test_a_zero_field_is_the_heat_equation(n_variables, device):
    still = Oscillator(lambda *u: (0,) * len(u), start=(0,) * n_variables)
    w, start = weights(7), rand(7, n_variables)
    network = OscillatorNetwork(w.to(device), still, coupling=2, substeps=10)
    expected = scipy.linalg.expm(2 * (w - w.sum(1).diag()).numpy()) @ start.numpy()
    np.testing.assert_allclose(network(start.to(device), 20)[-1].cpu(), expected, atol=1e-8)


def test_a_field_that_numba_cannot_compile_runs_in_torch(device):
    network = OscillatorNetwork(
        torch.zeros(1, 1), Oscillator(lambda x: (torch.exp(-x),), start=(0,)), dt=0.01
    )
    found = network.to(device)(torch.zeros(1, 1, device=device), 100)[-1]
    assert found.item() == pytest.approx(math.log(2), abs=1e-5)


def test_a_field_sees_a_change_to_its_closure():
    rate = 1.0
    network = OscillatorNetwork(torch.zeros(1, 1), Oscillator(lambda x: (rate * x,), start=(1,)))
    assert network(torch.ones(1, 1), 20)[-1].item() == pytest.approx(math.e, rel=1e-5)
    rate = -1.0
    assert network(torch.ones(1, 1), 20)[-1].item() == pytest.approx(1 / math.e, rel=1e-5)


def test_a_response_to_the_network_retraces_it(device):
    network, start = (
        OscillatorNetwork(weights(8).to(device), dt=0.002),
        near("lorenz", 8).to(device),
    )
    states = network(start, 100)
    torch.testing.assert_close(network(start, 100, states), states, rtol=0, atol=0.01)


@pytest.mark.parametrize("method", ["euler", "rk2", "rk4"])
def test_strong_coupling_is_substepped_into_synchrony(method):
    network = OscillatorNetwork(torch.ones(6, 6), coupling=500, method=method)
    last = network(near("lorenz", 6).float(), 5)[-1]
    torch.testing.assert_close(last, last[:1].expand(6, 3))


def test_divergence_is_mended_or_named():
    start = 300 * rand(3, 3)
    assert OscillatorNetwork(weights(3))(start, 20).isfinite().all()
    with pytest.raises(FloatingPointError, match="Raise substeps"):
        OscillatorNetwork(weights(3), substeps=1)(start, 20)
    with pytest.raises(ValueError, match="Lower the coupling"):
        OscillatorNetwork(weights(3), coupling=1e12)(start, 20)
    explosive = Oscillator(lambda x: (x * x,), start=(1,))
    with pytest.raises(FloatingPointError, match="Start nearer"):
        OscillatorNetwork(weights(1), explosive, method="dopri5", dt=2)(torch.ones(1, 1), 1)


@pytest.mark.parametrize(
    ("method", "driven"), [("rk4", False), ("rk2", True), ("dopri5", False), ("dopri5", True)]
)
def test_gradients(method, driven, device):
    network = OscillatorNetwork(
        weights(3), coupling_matrix=rand(3, 3), method=method, dt=0.01, tolerance=1e-9
    ).to(device)
    buffers = {name: b for name, b in network.named_buffers() if b.is_floating_point()}
    inputs = [near("lorenz", 3), near("lorenz", 3, 3), *buffers.values()]

    def run(start, drivers, *values):
        replaced = dict(zip(buffers, values, strict=True))
        return torch.func.functional_call(
            network, replaced, (start, 2, drivers if driven else None)
        )

    inputs = [tensor.to(device).clone().requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True, nondet_tol=1e-10)


def test_a_coupling_is_learned(device):
    w, start = weights(6).to(device), near("lorenz", 6).to(device)
    target = OscillatorNetwork(w, coupling=7.0)(start, 4)
    network = OscillatorNetwork(w, coupling=torch.nn.Parameter(w.new_tensor(2.0)))
    optimizer = torch.optim.LBFGS(network.parameters(), line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = (network(start, 4) - target).square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    assert network.coupling.item() == pytest.approx(7, abs=0.01)


def test_gradients_reach_the_weights(device):
    matrix = 1 - torch.eye(3, dtype=torch.float64, device=device)
    start = torch.arange(9.0).reshape(3, 3).to(matrix)
    learned = OscillatorNetwork(torch.nn.Parameter(matrix), coupling=1.0)
    learned(start, 3).sum().backward()
    assert [name for name, _ in learned.named_parameters()] == ["weights"]

    def total(factor):
        return OscillatorNetwork(factor * matrix, coupling=1.0)(start, 3).sum()

    factor = matrix.new_ones(()).requires_grad_()
    assert torch.autograd.gradcheck(total, factor)
    assert torch.isclose(learned.weights.grad.sum(), *torch.autograd.grad(total(factor), factor))


def test_is_an_ordinary_module(device):
    w, start = weights(5), near("lorenz", 2, 3, 5)
    network = OscillatorNetwork(w, coupling=3)
    expected = network(start, 3)
    other = OscillatorNetwork(2 * w, coupling=1)
    other.load_state_dict(network.state_dict())
    for twin in (other, copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert twin(start, 3).equal(expected)
    torch.testing.assert_close(network(start[1, 2], 3), expected[:, 1, 2])
    moved = network.to(device, torch.float32)(start.to(device, torch.float32), 3)
    torch.testing.assert_close(moved.cpu(), expected.float())


@pytest.mark.parametrize(
    "convert",
    [torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.to_sparse, scipy.sparse.csc_array],
)
def test_takes_any_kind_of_matrix(convert):
    w, start = weights(5), near("lorenz", 5)
    assert OscillatorNetwork(convert(w))(start, 3).equal(OscillatorNetwork(w)(start, 3))


@pytest.mark.parametrize("driven", [False, True])
def test_stays_on_its_device_and_reads_nothing_back_in_the_loop(driven):
    network = OscillatorNetwork(weights(4).float(), coupling_matrix=X_TO_Y, substeps=2).to("meta")
    with (
        torch_loops(),
        FakeTensorMode(allow_non_fake_inputs=True),
    ):  # it raises on mixed devices and on reads
        drivers = torch.empty(4, 2, 4, 3, device="meta") if driven else None
        states = network(torch.empty(2, 4, 3, device="meta"), 3, drivers)
    assert (states.device.type, states.shape) == ("meta", (4, 2, 4, 3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"oscillator": "duffing"}, "oscillator must be one of"),
        ({"oscillator": lambda x, y: (x, y)}, "must take 3 variables"),
        ({"oscillator": lambda x, y, z: (x, y)}, "return 3 derivatives"),
        ({"constants": (1, 2)}, "constants"),
        ({"method": "rk3"}, "method must be one of"),
        ({"method": "dopri5", "substeps": 2}, "chooses its own steps"),
        ({"coupling": -1}, "coupling must be"),
        ({"coupling_matrix": np.eye(2)}, r"shape \(3, 3\)"),
        ({"dt": 0}, "dt must be"),
        ({"weights": [[np.nan]]}, "NaN"),
        ({"weights": [1, 2]}, "matrix"),
    ],
)
def test_refuses_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        OscillatorNetwork(**{"weights": weights(3)} | settings)


def test_refuses_bad_calls():
    network = OscillatorNetwork(weights(3))
    with pytest.raises(ValueError, match="a row per node"):
        network(rand(4, 3), 1)
    with pytest.raises(ValueError, match="NaN"):
        network(rand(3, 3) / 0, 1)
    with pytest.raises(ValueError, match="drivers must have shape"):
        network(rand(3, 3), 2, rand(2, 3, 3))
    with pytest.raises(ValueError, match="not square"):
        OscillatorNetwork(weights(3, 5))(rand(3, 3), 2)
    with pytest.raises(MemoryError, match="GiB"):
        network(rand(3, 3), 10**12)
    with pytest.raises(TypeError, match="tensor"):
        network(np.ones((3, 3)), 1)


def test_synchrony_and_chaos_are_measured():
    start = near("lorenz", 16)
    apart = OscillatorNetwork(torch.zeros(16, 16))(start, 4000)[1000:]
    together = OscillatorNetwork(torch.ones(16, 16), coupling=1)(start, 1000)[500:]
    assert synchronization_index(apart) == pytest.approx(1 / 16, rel=0.3)
    assert synchronization_index(together) == pytest.approx(1)
    lone = OscillatorNetwork(torch.zeros(1, 1), dt=0.01)
    assert largest_lyapunov_exponent(lone, apart[-1, :1], 500) == pytest.approx(0.906, abs=0.05)
