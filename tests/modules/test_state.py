import copy
import io
from itertools import product

import pytest
import torch
from torch import nn

from rctorch import ClosedLoop, OscillatorNetwork, Reservoir, ResidualNoise, RidgeReadout
from rctorch._backend import Stateful, torch_loops


def loop(seed, n_units=12, n_rows=300):
    residuals = torch.randn(n_rows, 2, generator=torch.Generator().manual_seed(seed))
    noise = ResidualNoise(residuals, residuals.flip(0), leaf_size=20)
    return ClosedLoop(Reservoir(2, n_units, random_state=seed), RidgeReadout(2 + n_units, 2), noise)


class Ensemble(Stateful):
    plain = ("scale", "names")

    def __init__(self, seed, scale):
        super().__init__()
        self.scale, self.names = scale, ("a", str(seed))
        self.loops = nn.ModuleList([loop(seed, n_rows=100 * seed), loop(seed + 1)])
        self.gain = nn.Parameter(torch.tensor(float(seed)))
        self.register_buffer("absent", None)


def same(first, second):
    a, b = first.state_dict(), second.state_dict()
    return a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def test_a_module_is_rebuilt_from_a_file_of_tensors_alone():
    original, file = Ensemble(1, 0.5), io.BytesIO()
    torch.save({name: value.clone() for name, value in original.state_dict().items()}, file)
    file.seek(0)
    rebuilt = Stateful.from_state_dict(torch.load(file, weights_only=True))
    assert type(rebuilt) is Ensemble and same(rebuilt, original)
    assert (rebuilt.scale, rebuilt.names, rebuilt.absent) == (0.5, ("a", "1"), None)
    assert [name for name, _ in rebuilt.named_parameters()] == ["gain"]


@pytest.mark.parametrize("wrap", [lambda module: module, nn.Sequential])
def test_a_load_brings_plain_values_and_the_order_of_the_residuals(wrap):
    source, target = Ensemble(1, 0.5), Ensemble(3, 2.0)
    wrap(target).load_state_dict(wrap(source).state_dict())
    assert same(target, source) and target.scale == 0.5
    given = torch.randn(100, 2, generator=torch.Generator().manual_seed(1))
    assert (target.loops[0].noise.given_residuals() == given.numpy()).all()


@pytest.mark.parametrize("wrap", [lambda module: module, nn.Sequential])
def test_a_refused_load_changes_nothing(wrap):
    target = loop(0)
    with pytest.raises(RuntimeError, match="size mismatch"):
        wrap(target).load_state_dict(wrap(loop(1, n_units=20)).state_dict())
    with pytest.raises(RuntimeError, match="Unexpected"):
        target.load_state_dict(loop(1).state_dict() | {"stray": torch.ones(1)})
    assert same(target, loop(0))


def test_a_state_names_only_classes_that_are_modules_of_this_kind():
    state = loop(0).state_dict()
    with pytest.raises(ValueError, match="that of a ClosedLoop"):
        Reservoir.from_state_dict(state)
    text = bytes(state["_extra_state"].tolist()).replace(b"rctorch.reservoir.Clo", b"os.path.Clo")
    with pytest.raises(ValueError, match="not the whole state"):
        Stateful.from_state_dict(state | {"_extra_state": torch.tensor(list(text))})


def test_a_networks_state_holds_its_oscillator_and_its_settings():
    start, ring = torch.rand(4, 3), torch.eye(4).roll(1, 0)
    source = OscillatorNetwork(ring, "rossler", method="rk2", dt=0.03, trainable="coupling")
    target = OscillatorNetwork(torch.ones(4, 4), trainable="coupling")
    target.load_state_dict(source.state_dict())
    for twin in (target, Stateful.from_state_dict(source.state_dict())):
        assert twin(start, 9).equal(source(start, 9)) and same(twin, source)


def test_a_state_never_stands_in_for_a_field_of_ones_own():
    def sprott(x, y, z):
        return y * z, x - y, 1 - x * y

    state = OscillatorNetwork(torch.ones(2, 2), sprott, coupling=3).state_dict()
    with pytest.raises(ValueError, match="'sprott'"):
        OscillatorNetwork.from_state_dict(state)
    with pytest.raises(RuntimeError, match="'sprott'"):
        OscillatorNetwork(torch.ones(2, 2)).load_state_dict(state)
    target = OscillatorNetwork(torch.ones(2, 2), sprott)
    target.load_state_dict(state)
    assert target.coupling == 3


def test_noise_of_another_width_is_refused_by_the_loop():
    target, narrow = loop(0), ResidualNoise(torch.ones(50, 1)).state_dict()
    with pytest.raises(RuntimeError, match=r"noise\.residuals must have shape"):
        target.load_state_dict(target.state_dict() | {f"noise.{k}": v for k, v in narrow.items()})
    assert same(target, loop(0))
    target.noise.load_state_dict(narrow)
    with pytest.raises(ValueError, match=r"noise\.residuals must have shape"):
        target(torch.zeros(8, 2), torch.zeros(8, 12), 5)


SPOILS = {
    "one value": lambda t: t.flatten()[:1],
    "shorter": lambda t: t[:-1],
    "longer": lambda t: torch.cat([t, t]),
    "narrower": lambda t: t[..., :1],
    "another axis": lambda t: t[None],
    "empty": lambda t: t[:0],
    "another dtype": lambda t: t.double() if t.is_floating_point() else t.short(),
    "strided": lambda t: torch.stack([t, 0 * t], dim=-1)[..., 0],
    "too large": lambda t: t if t.is_floating_point() else t + 10**6,
    "negative": lambda t: t if t.is_floating_point() else -t - 1,
}


@pytest.mark.parametrize("spoil", SPOILS)
@pytest.mark.parametrize("kind", ["loop", "reservoir", "network"])
def test_whatever_is_assigned_both_schedules_refuse_it_or_agree(kind, spoil):
    torch.manual_seed(0)
    closed = loop(0)
    closed.readout.weight.normal_(0, 0.1)
    closed.circles = torch.tensor([0])
    network = OscillatorNetwork(torch.rand(4, 4), coupling_matrix=torch.eye(3), dt=0.01)
    module, call = {
        "loop": (closed, lambda m: m(torch.ones(5, 2), torch.zeros(5, 12), 3)),
        "reservoir": (closed.reservoir, lambda m: m(torch.ones(3, 2))),
        "network": (network, lambda m: m(torch.arange(12.0).view(4, 3), 2)),
    }[kind]
    for path, tensor in module.named_buffers():
        spoiled, outcomes = copy.deepcopy(module), []
        owner, _, name = path.rpartition(".")
        setattr(spoiled.get_submodule(owner), name, SPOILS[spoil](torch.atleast_1d(tensor)))
        for schedule in (torch.no_grad, torch_loops):
            try:
                with schedule():
                    outcomes.append(call(spoiled))
            except ValueError:
                outcomes.append(None)
        torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-4, msg=path)
        assert outcomes[0] is not None or spoil != "strided"
        assert outcomes[0] is not None or (spoil, name) not in product(
            ["one value"], ["leak_rate", "bias"]
        )


def test_a_half_accumulated_readout_resumes_from_its_state():
    x = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
    y, whole, resumed = x.sin(), RidgeReadout(3, 3), RidgeReadout(3, 3)
    resumed.load_state_dict(whole.accumulate(x[:25], y[:25]).float().state_dict())
    for readout in (whole, resumed):
        readout.accumulate(x[25:], y[25:]).solve()
    assert same(resumed, whole) and whole.moments[0, 0] == 40
    resumed.load_state_dict(RidgeReadout(3, 3).state_dict())
    assert resumed.moments is None


def test_a_coupling_matrix_comes_and_goes_with_the_state():
    plain, mixed = (
        OscillatorNetwork(torch.ones(2, 2), coupling_matrix=m) for m in (None, torch.eye(3))
    )
    for source, other in [(plain, mixed), (mixed, plain)]:
        target = copy.deepcopy(other)
        target.load_state_dict(source.state_dict())
        assert same(target, source)
