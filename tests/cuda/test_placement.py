"""Where work on a card goes, and what happens when a kernel fails. None of this needs Triton."""

import subprocess
import sys
import warnings
from functools import cache
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
import torch
from torch.utils._pytree import tree_leaves

from rctorch import OscillatorNetwork, Reservoir
from rctorch._backend import CardSchedule, Loop, _card, _triton
from rctorch.oscillators import Oscillator, _integration
from rctorch.reservoir import _drive, _roll
from tests.chaotic import test_device_placement
from tests.chaotic.test_device_placement import CARD, OnCard
from tests.cuda.mock_card import (
    SCHEDULES,
    closed_loop,
    graph,
    loop_starts,
    network,
    on_card,
    results,
    results_on_card,
    to_card,
    uniform,
)

card = test_device_placement.card


@pytest.fixture(autouse=True)
def with_triton(monkeypatch):
    monkeypatch.setattr(_card, "has_triton", lambda: True)


def problem_of(module, *arguments, **options):
    """What the schedules would be given."""
    with patch.object(Loop, "_dispatch", side_effect=StopIteration) as dispatch:
        with pytest.raises(StopIteration):
            module(*arguments, **options)
        return dispatch.call_args.args[0]


def rolling(n_paths, n_units=200):
    loop = closed_loop(1, n_units).float()
    return _roll.card, problem_of(loop, *loop_starts(loop, n_paths), 9)


def driving(n_series):
    return _drive.card, problem_of(Reservoir(1), torch.zeros(n_series, 9, 1))


@cache  # a field of the user's own is known only while its network lives
def network_of(n_nodes, **options):
    return OscillatorNetwork(graph(n_nodes, n_nodes).float(), **options)


def integrating(n_nodes, n_replicas, **options):
    module = network_of(n_nodes, **options)
    return _integration.card, problem_of(module, torch.zeros(n_replicas, n_nodes, 3), 9)


def rounding(x, y, z):
    return torch.round(y), -x, -z


def branching(x, y, z):
    return y if x > 0 else -y, -x, -z


@pytest.mark.parametrize(
    ("make", "tracked", "with_kernel", "without"),
    [
        pytest.param(lambda: rolling(1), False, "host", "host", id="one path"),
        pytest.param(lambda: rolling(32), False, "host", "host", id="the self-check"),
        pytest.param(lambda: rolling(1000), False, "kernel", "host", id="1,000 paths"),
        pytest.param(lambda: rolling(20_000), False, "kernel", "torch", id="20,000 paths"),
        pytest.param(lambda: rolling(1000, 4100), False, "torch", "torch", id="too many units"),
        pytest.param(lambda: rolling(1000), True, "torch", "torch", id="no fused gradient"),
        pytest.param(lambda: driving(1), True, "host", "host", id="one series"),
        pytest.param(lambda: driving(1000), True, "kernel", "torch", id="1,000 series"),
        pytest.param(lambda: integrating(8, 2), True, "host", "host", id="small network"),
        pytest.param(lambda: integrating(600, 400), True, "kernel", "torch", id="large network"),
        pytest.param(lambda: integrating(8, 2, method="dopri5"), True, "host", "host", id="dopri5"),
        pytest.param(
            lambda: integrating(600, 400, oscillator=rounding), False, "torch", "torch", id="field"
        ),
        pytest.param(
            lambda: integrating(600, 400, oscillator=branching), False, "host", "host", id="scalars"
        ),
    ],
)
def test_narrow_work_goes_to_the_host_and_wide_work_stays(
    make, tracked, with_kernel, without, monkeypatch
):
    schedule, problem = make()
    assert schedule.place(problem, tracked) == with_kernel
    monkeypatch.setattr(_card, "has_triton", lambda: False)
    assert schedule.place(problem, tracked) == without


def calls():
    loop, forcing = closed_loop(2, circles=[0]), uniform(3, 4, 2)
    yield _roll.card, (loop, *loop_starts(loop, 3), 4), {"forcing": forcing, "seed": 7}
    reservoir = Reservoir(2, 9, trainable=True, random_state=0).double()
    yield _drive.card, (reservoir, uniform(3, 4, 2).requires_grad_()), {}
    start = uniform(2, 5, 3).requires_grad_()
    yield _integration.card, (network(graph(5, 5), trainable=True), start, 3), {}
    dense = network(torch.nn.Parameter(graph(5, 4)), coupling_matrix=torch.eye(3))
    yield _integration.card, (dense, start, 3, uniform(4, 2, 4, 3).requires_grad_()), {}


every_call = pytest.mark.parametrize(
    ("schedule", "call", "options"), list(calls()), ids=["roll", "drive", "network", "driven"]
)


@every_call
def test_the_host_gives_the_cpus_very_numbers(schedule, call, options):
    expected = results(*call, **options)
    with on_card("host"):
        torch.testing.assert_close(results_on_card(*call, **options), expected, atol=1e-13, rtol=0)


@every_call
@pytest.mark.parametrize("place", ["host", "kernel"])
def test_nothing_mixes_devices_and_a_kernel_gets_no_host_tensor(
    schedule, call, options, place, card, monkeypatch
):
    def launch(kernel, grid, *arguments, **plan):
        tensors = [leaf for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]
        assert all(isinstance(tensor, OnCard) for tensor in tensors)
        assert all(type(leaf) in (OnCard, int) for leaf in tree_leaves(arguments))
        tensors[2 if kernel.__name__ == "advance" else 0].held.zero_()  # the output
        launched.append(kernel)

    for package in ("reservoir", "oscillators"):
        monkeypatch.setattr(f"rctorch.{package}._card.launch", launch)
    monkeypatch.setattr(torch, "as_tensor", lambda data, device: torch.from_numpy(data).to(device))
    monkeypatch.setattr(CardSchedule, "_try", lambda *_: True)
    monkeypatch.setattr(_integration, "largest", lambda tensor: 0.0)
    problem, launched = problem_of(*call, **options), []
    wanted = [name for name, p in problem._asdict().items() if getattr(p, "requires_grad", False)]
    with on_card(place), card, torch.no_grad():
        problem = problem._make(p.detach().to(CARD) if torch.is_tensor(p) else p for p in problem)
        outputs = schedule.run(problem)
        if wanted:
            assert list(schedule.reverse(problem, outputs, outputs, wanted)) == wanted
    assert all(isinstance(part, OnCard) for part in outputs if part.ndim)
    assert bool(launched) == (place == "kernel")


def in_torch(schedule, error=0.0, gradient_error=0.0):
    """A kernel that is the torch loop, with errors in its results."""

    def run(plan, problem):
        first, *rest = schedule.loop.in_torch(problem)
        return [first * (1 + error), *rest]

    def reverse(plan, problem, outputs, grads, wanted):
        found = _card.gradients(schedule.loop.in_torch, problem, grads, wanted)
        return {name: grad * (1 + gradient_error) for name, grad in found.items()}

    return schedule.kernel._replace(run=run, reverse=schedule.kernel.reverse and reverse)


def assert_warns_once_and_is_right(call, options, cause):
    expected = results(*call, **options)
    with on_card("kernel"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.testing.assert_close(results_on_card(*call, **options), expected)
    (warning,) = caught
    assert "Triton kernel" in str(warning.message)
    assert cause in str(warning.message)


@every_call
def test_a_kernel_that_does_not_build_gives_way(schedule, call, options):
    failing = Mock(side_effect=OSError("no C compiler"))
    with patch.multiple(_triton, _of_function=failing, _of_text=failing):
        assert_warns_once_and_is_right(call, options, "no C compiler")


@every_call
@pytest.mark.parametrize("error", [1e-5, float("nan")])
def test_a_kernel_that_disagrees_gives_way(schedule, call, options, error):
    with patch.object(schedule, "kernel", in_torch(schedule, error)):
        assert_warns_once_and_is_right(call, options, "differs from the torch loop")


@pytest.mark.parametrize(("schedule", "call", "options"), list(calls())[1:])
def test_a_kernel_whose_gradient_disagrees_gives_way(schedule, call, options):
    with patch.object(schedule, "kernel", in_torch(schedule, gradient_error=1e-5)):
        assert_warns_once_and_is_right(call, options, "differs from the torch loop")


def test_a_failed_kernel_leaves_the_choice_to_the_other_two():
    loop = to_card(closed_loop(1, 200))
    arguments = (*map(to_card, loop_starts(loop, 1000)), 2)
    with on_card(), patch.object(_roll.card, "kernel", in_torch(_roll.card, 1.0)):
        with pytest.warns(RuntimeWarning, match="Triton kernel"):
            loop(*arguments)
        assert _roll.card.place(problem_of(loop, *arguments)) == "host"


@pytest.mark.filterwarnings("error")
def test_the_trial_runs_once_and_only_finite_numbers_decide_it():
    reservoir, inputs = to_card(Reservoir(1, 9)), to_card(torch.ones(40, 9, 1))
    kernel, lengths = in_torch(_drive.card), []

    def run(plan, problem):
        lengths.append(problem.inputs.shape[1])
        return kernel.run(plan, problem)

    with on_card("kernel"), patch.object(_drive.card, "kernel", kernel._replace(run=run)):
        assert reservoir(inputs * torch.nan).isnan().all()
        reservoir(inputs), reservoir(inputs)
    assert lengths == [4, 9, 9]


@pytest.mark.filterwarnings("error")
def test_a_full_card_is_not_taken_for_a_faulty_kernel():
    full = patch.object(_triton, "_of_function", side_effect=torch.OutOfMemoryError("full"))
    with on_card("kernel"), full:
        with pytest.raises(torch.OutOfMemoryError):
            results_on_card(Reservoir(1, 9), torch.ones(2, 3, 1))
        assert not any(schedule.failed for schedule in SCHEDULES)


@pytest.mark.parametrize("place", ["host", "kernel"])
def test_an_index_out_of_range_never_reaches_compiled_code(place):
    schedule, problem = driving(2)
    beyond = problem.sources + 200 - problem.sources.max()  # the last unit may have no edge
    problem = problem._make(map(to_card, problem._replace(sources=beyond)))
    with on_card(place), pytest.raises(ValueError, match="indices from 0 to 199"):
        schedule.run(problem)


def test_a_field_may_read_a_value_back_in_a_long_run():
    def switching(x, y):
        return -x if float(y.max()) > 0.5 else -2 * x, -y

    module = network(graph(2, 2), Oscillator(switching, (1, 1)), method="euler")
    start = torch.ones(2, 2, dtype=torch.float64)
    with on_card(), torch.no_grad():
        (states,) = results_on_card(module, start, 250)
    n_slow = int((states[:-1, 0, 1] > 0.5).sum())
    assert float(states[-1, 0, 0]) == pytest.approx(0.99**n_slow * 0.98 ** (250 - n_slow))


def test_work_on_the_cpu_never_imports_triton():
    script = (
        "import sys, torch, rctorch.estimators\n"
        "rctorch.Reservoir(1)(torch.ones(1000, 2, 1))\n"
        "rctorch.OscillatorNetwork(torch.eye(2))(torch.ones(9999, 2, 3), 1)\n"
        "sys.exit('triton' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
