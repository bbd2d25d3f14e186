import io

import pytest
import torch
from torch import nn

from rctorch import ClosedLoop, Reservoir, ResidualNoise, RidgeReadout
from rctorch._backend import Stateful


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
