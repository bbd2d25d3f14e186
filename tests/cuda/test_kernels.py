"""Each Triton kernel against the CPU's loop: on a card, or else in Triton's interpreter."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
import torch

from rctorch import Reservoir, systems
from rctorch._backend import CardSchedule, _triton
from rctorch.estimators import NoiseTransitionRC, TEPCTransformer
from rctorch.oscillators import Oscillator
from rctorch.oscillators import _card as network_card
from rctorch.reservoir import _card as reservoir_card
from tests.cuda.mock_card import (
    DEVICE,
    SCHEDULES,
    closed_loop,
    graph,
    loop_starts,
    network,
    on_card,
    results,
    results_on_card,
    uniform,
)

pytestmark = [
    pytest.mark.triton,
    pytest.mark.filterwarnings("error:The Triton kernel"),
    # The interpreter computes with NumPy, also in lanes whose results are masked.
    pytest.mark.filterwarnings("ignore::RuntimeWarning:triton.runtime.interpreter"),
]

X_TO_Y = [[0, 0, 0], [1, 0, 0.5], [0, 0, 0.0]]


@pytest.fixture(scope="module", autouse=True)
def triton():
    return pytest.importorskip("triton", minversion="3.6")


def assert_same_on_card(module, *arguments, tried=False, **options):
    """Returns how often each kernel was launched. The first-use trial runs only if ``tried``."""
    expected, launches = results(module, *arguments, **options), Counter()

    def counted(kernel, original=_triton._of_function):
        launches[kernel.__name__] += 1
        return original(kernel)

    trial = CardSchedule._try if tried else lambda *_: True
    with (
        on_card("kernel"),
        patch.object(_triton, "_of_function", counted),
        patch.object(CardSchedule, "_try", trial),
    ):
        found = results_on_card(module, *arguments, **options)
    for own, reference in zip(found, expected, strict=True):
        size = np.abs(reference.numpy()).max(initial=0)
        tolerance = size * (1e-11 if own.dtype == torch.float64 else 2e-5)
        torch.testing.assert_close(own, reference, atol=tolerance, rtol=0)
    assert launches.keys() & {"roll", "drive", "advance"}
    return launches


@pytest.mark.parametrize(
    ("n_paths", "make"),
    [
        pytest.param(11, {}, id="noise tree"),
        pytest.param(1, {"n_units": 1, "leaf_size": 400}, id="one of each"),
        pytest.param(8, {"n_units": 32, "degree": 0}, id="no edges"),
        pytest.param(5, {"n_columns": 3, "n_units": 70}, id="ragged"),
        pytest.param(3, {"n_columns": 5, "circles": [0, 3]}, id="angles"),
        pytest.param(7, {"n_columns": 2, "lower": -0.3, "upper": 0.2}, id="limits"),
        pytest.param(7, {"n_columns": 2, "longest_step": 0.3}, id="longest step"),
        pytest.param(2, {"n_units": 1100}, id="one path in a program"),
    ],
)
def test_the_closed_loop_draws_what_the_cpu_draws(n_paths, make):
    loop = closed_loop(**make)
    assert_same_on_card(loop, *loop_starts(loop, n_paths), 6, seed=5, noise_scale=0.7)


@pytest.mark.parametrize("shape", [(9, 4, 3), (9, 1, 1), (1, 4, 3), (1, 1, 3)], ids=str)
def test_controls_force_and_scale_the_closed_loop(shape):
    loop, forcing = closed_loop(3, leaf_size=100), uniform(*shape)
    options = {"forcing": forcing, "noise_scale": forcing[..., 0].abs()}
    assert_same_on_card(loop, *loop_starts(loop, 9), 4, **options)


def test_a_rollout_goes_on_across_launches_and_beyond_32_bits(monkeypatch):
    monkeypatch.setattr(reservoir_card, "_WORK_PER_LAUNCH", 10**6)
    loop = closed_loop()
    options = {"seed": 2**62 + 1, "first_step": 2**31 - 2, "noise_scale": uniform(5)}
    assert assert_same_on_card(loop, *loop_starts(loop, 2), 5, **options)["roll"] > 1


def test_starts_that_share_their_memory_are_left_alone():
    loop = closed_loop(2)
    starts = [part.expand(3, -1) for part in loop_starts(loop, 1)]
    assert_same_on_card(loop, *starts, 2)
    assert torch.equal(starts[1][:1], loop_starts(loop, 1)[1])


@pytest.mark.parametrize(("n_inputs", "n_units", "degree"), [(1, 1, 0), (3, 45, 3), (2, 64, 6)])
@pytest.mark.parametrize("restarting", [False, True])
def test_the_driven_reservoir_and_all_its_gradients(n_inputs, n_units, degree, restarting):
    options = {
        "degree": degree,
        "spectral_radius": 0.9,
        "random_state": 0,
        "trainable": n_units > 1,
    }
    reservoir = Reservoir(n_inputs, n_units, **options).double()
    inputs = uniform(5, 2, n_inputs).transpose(0, 1).requires_grad_()
    state = uniform(2, n_units, seed=1).requires_grad_()
    restarts = torch.tensor([[1, 0, 0, 0, 1], [0, 0, 1, 0, 0]]).bool() if restarting else None
    assert assert_same_on_card(reservoir, inputs, state, restarts)["reverse_drive"] == 1


@pytest.mark.parametrize(
    ("weights", "batch", "options"),
    [
        pytest.param(graph(7, 7), (5,), {}, id="more replicas than a program holds"),
        pytest.param(graph(40, 40, degree=8), (), {"substeps": 2}, id="threads share edges"),
        pytest.param(graph(5, 5), (2,), {"method": "euler", "substeps": 3}, id="euler"),
        pytest.param(graph(5, 5), (), {"method": "rk2", "oscillator": "rossler"}, id="rk2"),
        pytest.param(graph(5, 5), (2,), {"coupling_matrix": X_TO_Y}, id="coupling matrix"),
        pytest.param(graph(3, 6, 6), (2,), {"method": "rk2"}, id="a graph for each sample"),
        pytest.param(torch.zeros(1, 1).double(), (), {"oscillator": "chen"}, id="no edges"),
    ],
)
def test_the_network_and_all_its_gradients(weights, batch, options):
    start = (5 * uniform(*batch, *weights.shape[:-1], 3)).requires_grad_()
    launches = assert_same_on_card(network(weights, trainable=True, **options), start, 2)
    assert (launches["advance"], launches["reverse"]) == (2, 1)


def test_dense_weights_get_a_gradient_at_their_zeros():
    weights = torch.nn.Parameter(graph(2, 6, 6))
    assert_same_on_card(network(weights, method="rk2"), uniform(2, 6, 3), 2)


def test_a_large_graph_takes_a_launch_for_each_stage(monkeypatch):
    monkeypatch.setattr(network_card, "_RESIDENT_NODES", 16)
    start = uniform(5, 30, 3).requires_grad_()
    launches = assert_same_on_card(network(graph(30, 30), trainable=True), start, 2)
    assert (launches["advance"], launches["reverse"]) == (16, 8)


@pytest.mark.parametrize("driven", [False, True])
def test_long_runs_are_cut_into_launches_and_tapes(driven, monkeypatch):
    monkeypatch.setattr(network_card, "_WORK_PER_LAUNCH", 1)
    monkeypatch.setattr(network_card, "_TAPE_NUMBERS", 300)
    module = network(graph(5, 5), method="rk2", trainable=True)
    drivers = uniform(6, 5, 3, seed=1).requires_grad_() if driven else None
    assert assert_same_on_card(module, uniform(5, 3).requires_grad_(), 5, drivers)["reverse"] == 5


def test_driven_nodes_and_all_their_gradients():
    module = network(graph(50, 9), substeps=2, coupling_matrix=X_TO_Y, trainable=True)
    start, drivers = uniform(3, 50, 3).requires_grad_(), uniform(3, 3, 9, 3).requires_grad_()
    assert assert_same_on_card(module, start, 2, drivers)["advance"] == 2


def every_function(a, b, c, d, rate):
    growth = torch.exp(-a * a) + torch.log(2 + b * b) * torch.tanh(rate * b)
    return growth / torch.sqrt(1 + abs(c)), torch.sin(a) - b**-2 / 99 + rate**a, 0.5, c.cos() ** 1.5


def test_a_field_of_the_users_own():
    module = network(graph(4, 4), Oscillator(every_function, (1,) * 4, (0.7,)), trainable=True)
    assert_same_on_card(module, uniform(4, 4).requires_grad_(), 1)


def test_single_precision_passes_the_trial_on_first_use():
    loop = closed_loop(2, leaf_size=100).float()
    assert assert_same_on_card(loop, *loop_starts(loop, 3), 5, tried=True)["roll"] == 2
    inputs = uniform(2, 5, 2).float().requires_grad_()
    assert assert_same_on_card(loop.reservoir, inputs, tried=True)["reverse_drive"] == 2
    module, start = network(graph(6, 6).float(), method="rk2"), uniform(6, 3).float()
    assert assert_same_on_card(module, start.requires_grad_(), 3, tried=True)["reverse"] == 2


def test_a_network_that_diverges_says_so_and_keeps_its_kernel():
    module, start = network(graph(3, 3).float(), method="euler"), uniform(3, 3).float()
    with on_card("kernel"):
        results_on_card(module, start, 1)
        with pytest.raises(FloatingPointError, match="diverged"):
            results_on_card(module, 1e30 * start, 3)


def test_a_fitted_model_samples_the_same_paths():
    x = systems.double_well(3000, random_state=0)[0].astype(np.float32)
    options = {"leak_rate": 0.5, "self_check": False, "device": DEVICE, "random_state": 0}
    model = NoiseTransitionRC(**options).fit(x)
    with on_card("host"):
        expected = model.sample(5, 12)
    with on_card("kernel"):
        found = model.sample(5, 12)
        assert SCHEDULES[1].trusted
    # In float32, a rounding error may choose another leaf for a path.
    assert np.isclose(found, expected, atol=1e-3).all(axis=(1, 2)).sum() >= 11


def test_the_transformer_gives_the_same_features():
    table = uniform(24, 3).numpy()

    def features(device):
        options = {"scales": (5,), "n_steps": 2, "n_replicas": 1, "method": "rk2", "dt": 0.01}
        model = TEPCTransformer(**options, device=device, random_state=0)
        return np.vstack([model.fit_transform(table[:20]), model.transform(table[20:])])

    expected = features("cpu")
    with on_card("kernel"):
        np.testing.assert_allclose(features(DEVICE), expected, atol=1e-3)
        assert {plan.driven for _, _, plan, _ in SCHEDULES[2].trusted} == {False, True}
