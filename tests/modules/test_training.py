"""The compiled backward passes, and learning with them."""

import copy
import math
import pickle

import pytest
import scipy.sparse
import torch
from torch import nn
from torch.testing import assert_close

from rctorch import OscillatorNetwork, Reservoir
from rctorch._backend import torch_loops
from rctorch.oscillators import Oscillator, _fused_reverse
from rctorch.reservoir import _drive, _kernels


@pytest.fixture(autouse=True)
def seeded_in_float64():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def gradients(call, leaves):
    outputs = call()
    direction = torch.arange(outputs.numel()).sin().view(outputs.shape).to(outputs)
    return outputs, torch.autograd.grad(outputs, leaves, direction)


def agrees_with_the_torch_loop(call, leaves):
    fused = gradients(call, leaves)
    with torch_loops():
        assert_close(fused, gradients(call, leaves), rtol=1e-9, atol=1e-9)


def sparse(*shape, density=0.2):
    return torch.rand(shape) * (torch.rand(shape) < density)


@pytest.mark.parametrize(("n_inputs", "n_units", "degree"), [(1, 1, 0), (3, 16, 3), (2, 70, 9)])
def test_a_reservoirs_gradients_are_the_torch_loops(n_inputs, n_units, degree, monkeypatch):
    reservoir = Reservoir(n_inputs, n_units, degree=degree, spectral_radius=0.9, trainable=True)
    inputs, state = (
        torch.randn(s, requires_grad=True) for s in [(2, 3, 25, n_inputs), (3, n_units)]
    )
    restarts = torch.rand(3, 25) < 0.1
    monkeypatch.setattr(_kernels, "WORK_PER_CALL", 7 * reservoir.packed().work_per_step)
    monkeypatch.setattr(_drive, "_WORK_PER_TASK", 2000)
    leaves = [inputs, state, *(part for part in reservoir.parameters() if part.numel())]
    agrees_with_the_torch_loop(lambda: reservoir(inputs, state, restarts), leaves)


@pytest.mark.parametrize(("method", "n_replicas"), [("euler", 1), ("rk2", 7), ("rk4", 23)])
@pytest.mark.parametrize("driven", [False, True])
@pytest.mark.parametrize("kind", ["edges", "mostly zero", "full"])
def test_a_networks_gradients_are_the_torch_loops(method, n_replicas, driven, kind, monkeypatch):
    for name in ("_NUMBERS_PER_TASK", "_TAPE_FOR_PRODUCTS", "WORK_PER_ROUND"):
        monkeypatch.setattr(_fused_reverse, name, 9 if method == "rk4" else 10**9)
    n_drivers = 13 if driven else 11
    weights = sparse(2, 11, n_drivers, density=0.9 if kind == "full" else 0.2)
    network = OscillatorNetwork(
        weights if kind == "edges" else nn.Parameter(weights),
        "rossler",
        coupling_matrix=torch.rand(3, 3) if method == "rk2" else None,
        method=method,
        substeps=2,
        dt=0.02,
        trainable=True,
    )
    start = torch.randn(n_replicas, 2, 11, 3, requires_grad=True)
    drivers = torch.randn(4, n_replicas, 2, n_drivers, 3, requires_grad=True) if driven else None
    leaves = [start, *network.parameters(), *[drivers] * driven]
    agrees_with_the_torch_loop(lambda: network(start, 3, drivers), leaves)


def test_no_gradient_depends_on_the_thread_count():
    reservoir = Reservoir(2, 100, trainable=True)
    network = OscillatorNetwork(sparse(50, 50), trainable=True)
    inputs, start, before, found = (
        torch.randn(40, 400, 2),
        torch.rand(60, 50, 3),
        torch.get_num_threads(),
        [],
    )
    for n_threads in (1, 3):
        torch.set_num_threads(n_threads)
        of_reservoir = gradients(lambda: reservoir(inputs), list(reservoir.parameters()))
        found.append(
            [of_reservoir, gradients(lambda: network(start, 9), list(network.parameters()))]
        )
    torch.set_num_threads(before)
    assert_close(*found, rtol=0, atol=0)


def test_a_backward_pass_keeps_only_the_states():
    network, start = OscillatorNetwork(sparse(9, 9), substeps=5, trainable=True), torch.rand(9, 3)
    reservoir, inputs = Reservoir(1, 30, trainable=True), torch.rand(1000, 1)
    for call in (lambda: network(start, 1000), lambda: reservoir(inputs)):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, kept=kept: kept.append(t), id):
            states = call()
        assert sum(part.numel() for part in kept) < 1.1 * states.numel()


def test_the_derivative_of_every_operation_in_a_field(device):
    gain = torch.tensor(0.7, requires_grad=True, device=device)

    def field(x, y, z, a):
        smooth = torch.sin(x) * y.cos() - gain.exp() * torch.tanh(z) / (2 + x**2)
        return (
            smooth,
            -abs(y) + 1 / (1 + torch.exp(a * x)) + 2**z,
            (1 + y.square()).log().sqrt() ** a,
        )

    oscillator = Oscillator(field, constants=(1.3,))
    network = OscillatorNetwork(sparse(3, 3), oscillator, trainable="constants").to(device)
    start = torch.randn(2, 3, 3, requires_grad=True, device=device)
    agrees_with_the_torch_loop(lambda: network(start, 2), [start, gain, network.constants])
    assert torch.autograd.gradcheck(lambda start, _: network(start, 2), (start, gain))


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: torch.stack([x])[0]], ids=["traced", "not"]
)
def test_a_parameter_that_a_field_closes_over_gets_its_gradient(method, wrap, device):
    rate = nn.Parameter(torch.tensor(0.5, device=device))
    growth = Oscillator(lambda x: (rate * wrap(x),), start=(1,))
    network = OscillatorNetwork(torch.zeros(1, 1), growth, method=method).to(device)
    network(torch.ones(1, 1, device=device), 40)[-1].sum().backward()
    assert rate.grad.item() == pytest.approx(2 * math.e, rel=1e-4)  # d/dr exp(r t) at t = 2


def test_a_field_is_differentiated_as_it_was_when_it_was_called():
    rate, start = 1.0, torch.ones(1, 1, requires_grad=True)
    network = OscillatorNetwork(torch.zeros(1, 1), Oscillator(lambda x: (rate * x,), start=(1,)))
    last = network(start, 20)[-1]
    rate = -1.0
    assert torch.autograd.grad(last, start)[0].item() == pytest.approx(math.e, rel=1e-5)


def test_a_field_that_branches_is_still_compiled_for_inference():
    tent = Oscillator(lambda x: (1.0 if x < 1 else 0.0,), start=(0,))
    last = OscillatorNetwork(torch.zeros(2, 2), tent, dt=0.01)(torch.zeros(2, 1), 200)[-1]
    assert_close(last, torch.ones(2, 1), atol=0.011, rtol=0)


@pytest.mark.parametrize("sign", [-1, 1])
def test_trained_quantities_stay_in_range(sign):
    reservoir = Reservoir(1, 8, leak_rate=1.0, trainable="leak_rate")
    network = OscillatorNetwork(sparse(4, 4, density=0.6), coupling=0, trainable=True)
    optimizer = torch.optim.Adam([*reservoir.parameters(), *network.parameters()], lr=3)
    for _ in range(30):
        values = (reservoir.leak_rate, network.coupling, network.weights, network.constants)
        assert all((value >= 0).all() for value in values)
        assert ((reservoir.leak_rate > 0) & (reservoir.leak_rate <= 1)).all()
        optimizer.zero_grad()
        (sign * sum(value.sum() for value in values)).backward()
        optimizer.step()
    assert network.coupling > 10 if sign < 0 else reservoir.leak_rate.max() < 1e-3


def test_a_leak_rate_is_learned_from_its_limit():
    inputs = torch.randn(4, 60, 1)
    target = Reservoir(1, 6, leak_rate=0.2, random_state=1)(inputs)
    student = Reservoir(1, 6, leak_rate=1.0, random_state=1, trainable=["leak_rate"])
    optimizer = torch.optim.Adam(student.parameters(), lr=0.05)
    for _ in range(200):
        optimizer.zero_grad()
        (student(inputs) - target).square().mean().backward()
        optimizer.step()
    assert_close(student.leak_rate, torch.full((6,), 0.2), atol=0.005, rtol=0)
    rebuilt = Reservoir.from_state_dict(student.state_dict())
    for twin in (rebuilt, copy.deepcopy(student), pickle.loads(pickle.dumps(student))):
        assert twin(inputs).equal(student(inputs)) and twin.leak_rate.requires_grad


def test_torchs_own_parametrizations_and_replicas_work():
    reservoir, inputs = Reservoir(1, 8, trainable=True), torch.randn(5, 1)
    replica = reservoir._replicate_for_data_parallel()
    for name, parameter in reservoir.named_parameters():
        setattr(replica, name, parameter.clone())
    assert replica(inputs).equal(reservoir(inputs))
    nn.utils.parametrize.register_parametrization(reservoir, "bias", nn.Tanh())
    reservoir.load_state_dict(reservoir.state_dict())
    replica.bias = replica.bias.tanh()
    assert replica(inputs).equal(reservoir(inputs))


def test_a_leak_rate_made_a_parameter_by_hand_cannot_make_the_states_explode():
    reservoir = Reservoir(1, 8)
    reservoir.leak_rate = nn.Parameter(torch.linspace(-0.1, 3, 8))
    assert reservoir(torch.randn(2000, 1)).abs().max() <= 1


def test_the_global_seed_decides_the_weights_only_without_a_random_state():
    def bias(seed, random_state=None):
        torch.manual_seed(seed)
        return Reservoir(1, 5, random_state=random_state).bias.tolist()

    assert bias(1) == bias(1) != bias(2)
    assert bias(1, 7) == bias(2, 7)


@pytest.mark.parametrize("layout", [torch.clone, torch.Tensor.to_sparse])
def test_a_graph_parameter_is_shared(layout):
    matrix, start = nn.Parameter(layout(torch.eye(3).roll(1, 0))), torch.rand(3, 3)
    network = OscillatorNetwork(matrix, coupling=1.0)
    before = network(start, 3)
    before.square().sum().backward()
    torch.optim.SGD([matrix], lr=0.01).step()
    assert network.weights is matrix and not network(start, 3).allclose(before)
    assert_close(network(start, 3), OscillatorNetwork(matrix.detach(), coupling=1.0)(start, 3))


def test_the_zeros_of_a_graph_get_their_gradients():
    matrix, start = torch.eye(3).roll(1, 0).requires_grad_(), torch.rand(3, 3)
    assert torch.autograd.gradcheck(lambda w: OscillatorNetwork(w, substeps=2)(start, 2), matrix)


def test_each_sample_of_a_batch_may_have_its_own_graph(device):
    graphs, start = sparse(4, 9, 9, density=0.4).to(device), torch.rand(2, 4, 9, 3, device=device)
    alone = [OscillatorNetwork(graphs[i], substeps=3)(start[:, i], 5) for i in range(4)]
    listed = [scipy.sparse.csr_array(graph.cpu()) for graph in graphs]
    for states in (
        OscillatorNetwork(graphs, substeps=3)(start, 5),
        OscillatorNetwork(listed, substeps=3).to(device)(start, 5),
        OscillatorNetwork(graphs[0], substeps=3)(start, 5, weights=graphs),
        OscillatorNetwork(graphs[0], substeps=3)(start, 5, weights=listed),
    ):
        assert_close(states, torch.stack(alone, dim=2))
    with pytest.raises(ValueError, match=r"\(\.\.\., 4, 9, 3\)"):
        OscillatorNetwork(graphs)(start[:, :3], 5)
