"""torch's tools give the result of a plain call, for every module."""

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rctorch import ClosedLoop, OscillatorNetwork, Reservoir, ResidualNoise, RidgeReadout
from rctorch._backend import torch_loops

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


class Called(nn.Module):
    """A module as a function of one tensor."""

    def __init__(self, module, call):
        super().__init__()
        self.module, self.call = module, call

    def forward(self, x):
        return self.call(self.module, x)


class Spy(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.calls.append((operator, arguments))
        return operator(*arguments, **options or {})


def readout(n_features, n_outputs):
    module = RidgeReadout(n_features, n_outputs).assign(
        0.1 * torch.randn(1 + n_features, n_outputs)
    )
    module.weight = nn.Parameter(module.weight)
    return module


def closed_loop(n_steps):
    noise = ResidualNoise(0.1 * torch.randn(64, 3), torch.randn(64, 3), leaf_size=16)
    loop = ClosedLoop(Reservoir(3, 10), readout(13, 3), noise, circles=[0])

    def call(loop, x):
        state = x.new_zeros(x.shape[0], 10)
        return loop(x[:, 0], state, n_steps, forcing=x[:, 1:2], noise_scale=0.5, seed=3).paths

    return Called(loop, call)


def network(n_steps, weights=None, **options):
    weights = torch.rand(4, 4) if weights is None else weights
    module = OscillatorNetwork(weights, dt=0.01, coupling=nn.Parameter(torch.ones(())), **options)
    return Called(module, lambda network, x: network(x, n_steps))


class LearnedField(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, *variables):
        return self.layer(torch.stack(variables, dim=-1)).tanh().unbind(-1)


MODULES = {
    "reservoir": lambda n_steps: Reservoir(3, 10, spectral_radius=0.8, trainable=True),
    "readout": lambda n_steps: readout(3, 2),
    "closed loop": closed_loop,
    "network": lambda n_steps: network(n_steps, trainable=["weights", "constants"]),
    "dense network": lambda n_steps: network(n_steps, nn.Parameter(torch.rand(2, 4, 4))),
    "own field": lambda n_steps: network(n_steps, oscillator=lambda x, y, z: (y, -x.sin(), 2 - z)),
    "learned field": lambda n_steps: network(n_steps, oscillator=LearnedField()),
    "dopri5": lambda n_steps: network(n_steps, method="dopri5"),
}


@pytest.fixture(params=MODULES)
def make(request, device):
    def make(n_steps=2, dtype=torch.float32):
        torch.manual_seed(0)
        torch.compiler.reset()
        x, other = torch.randn(2, 2, 4, 3).to(device, dtype)
        return MODULES[request.param](n_steps).to(device, dtype), x, other

    return make


def with_gradients(call, module, x):
    x = x.clone().requires_grad_()
    y = call(x).mul_(1)  # as an in-place activation would
    return y, torch.autograd.grad(y.sin().sum(), [x, *module.parameters()])


def close(found, expected):
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_compile_records_one_whole_graph(make):
    module, x, _ = make()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    close(with_gradients(compiled, module, x), with_gradients(module, module, x))
    with torch.no_grad():
        close(compiled(x), module(x))


def test_an_export_does_not_unroll_time(make):
    module, x, other = make(n_steps=40)
    program = torch.export.export(module, (x,))
    assert len(program.graph.nodes) < 60
    exported = program.module()
    close(with_gradients(exported, exported, other)[0], module(other))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_trace_follows_its_input(make):
    module, x, other = make()
    with torch.no_grad():
        traced = torch.jit.trace(module, x, check_trace=False)
    close(with_gradients(traced, module, other), with_gradients(module, module, other))


def test_vmap_and_both_modes_of_differentiation_agree_with_the_backward_pass(make):
    module, x, other = make(dtype=torch.float64)
    with torch.no_grad():
        close(torch.vmap(module)(torch.stack([x, other])), torch.stack([module(x), module(other)]))

    def last(x):
        return module(x).flatten()[-3:]

    jacobian = torch.autograd.functional.jacobian(last, x)
    close(func.jacrev(last)(x), jacobian)
    close(torch.autograd.functional.jacobian(last, x, vectorize=True), jacobian)
    tangent = (jacobian * other).flatten(1).sum(1)
    close(func.jvp(last, (x,), (other,))[1], tangent)
    with torch.no_grad(), forward_ad.dual_level():
        close(forward_ad.unpack_dual(last(forward_ad.make_dual(x, other))).tangent, tangent)


def test_second_derivatives_equal_differences_of_gradients(make):
    module, x, other = make(dtype=torch.float64)

    def loss(x):
        return module(x).sin().sum()

    ahead, behind = (with_gradients(module, module, x + h * other)[1][0] for h in (1e-5, -1e-5))
    expected = (ahead - behind) / 2e-5
    for found in (
        torch.autograd.functional.vhp(loss, x, other)[1],
        func.jvp(func.grad(loss), (x,), (other,))[1],
    ):
        assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("schedule", [torch.enable_grad, torch_loops])
def test_autocast_and_reduced_matrix_products_cost_no_digit(make, schedule):
    module, x, _ = make()
    x = x.bfloat16()
    expected = with_gradients(module, module, x.float())
    torch.set_float32_matmul_precision("medium")
    try:
        with schedule():
            lowered = torch.autocast(x.device.type, torch.bfloat16)(module)
            close(with_gradients(lowered, module, x.float()), expected)
            close(lowered(x), expected[0])
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("name", ["reservoir", "closed loop", "network"])
def test_the_operators_pass_opcheck(name):
    module = MODULES[name](2)
    with Spy() as spy:
        with_gradients(module, module, torch.randn(2, 4, 3))
    (forward, arguments), (backward, later) = (c for c in spy.calls if c[0].namespace == "rctorch")

    def fresh(tree, learn):
        def copy(part):
            return part.detach().clone().requires_grad_(learn and part.requires_grad)

        return torch.utils._pytree.tree_map_only(torch.Tensor, copy, tree)

    torch.library.opcheck(forward, fresh(arguments, True))
    torch.library.opcheck(
        backward, fresh(later, False), test_utils=["test_schema", "test_faketensor"]
    )


@pytest.mark.parametrize("name", ["reservoir", "readout", "closed loop", "dense network"])
def test_no_product_is_left_for_tf32_to_round(name):
    """Few processors act on the setting, so look at what it could reach."""
    module, x = MODULES[name](2), torch.randn(2, 4, 3)
    torch.set_float32_matmul_precision("high")
    try:
        with torch_loops(), Spy() as spy:
            with_gradients(module, module, x)
    finally:
        torch.set_float32_matmul_precision("highest")
    products = [tensors for operator, tensors in spy.calls if "mm." in str(operator)]
    assert {tensors[0].dtype for tensors in products} == {torch.float64}
