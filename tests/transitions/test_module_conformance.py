"""The fitted module gives eager mode's result under PyTorch's compilers and transforms."""

import warnings

import numpy as np
import pytest
import torch
from torch import func, nn

from rctorch import systems
from rctorch.estimators import NoiseTransitionRC

N_STEPS = 6


class FromValues(nn.Module):
    """The paths as a function of the starts' values and of the controls."""

    def __init__(self, module, starts):
        super().__init__()
        self.module, self.rest = module, tuple(starts[1:])

    def forward(self, values, controls):
        return self.module((values, *self.rest), N_STEPS, 3, controls)


@pytest.fixture(scope="module", params=["controlled", "forced", "steered"])
def case(request):
    if request.param == "forced":
        x = np.sin(np.arange(400) / 2) + 0.5 * np.sin(np.arange(400) / 1.3)
        settings, controls = {"noise": "reservoir", "leak_rate": 0.6, "input_scaling": 0.2}, None
    elif request.param == "steered":
        settings, controls = {"self_check": False, "method": "levels"}, np.linspace(-1, 1, 4000)
        x = systems.level_signal(
            4000, n_levels=2, dwell=20, noise=0.2, artefact="coloured", random_state=0
        ).data
    else:
        settings, controls = {"self_check": False}, np.linspace(-0.2, 0.2, 4000)
        x = systems.inertial_well(4000, tilt=controls, random_state=0)[0, :, 0]
    with warnings.catch_warnings(action="ignore"):
        model = NoiseTransitionRC(16, random_state=0, **settings).fit(x, controls=controls)
    assert (model.module_.horizon > 0) == (request.param == "forced")
    starts = model.module_.starts_after(
        model.coordinates_.encode(x[:, None]), 5, np.zeros((len(x), 1))
    )
    values = starts[0] + torch.linspace(-0.05, 0.05, 5)[:, None]
    return FromValues(model.module_, starts), values, torch.linspace(-1, 1, N_STEPS)[:, None]


RECORDERS = {
    "compile": lambda module, inputs: torch.compile(module, fullgraph=True, backend="aot_eager"),
    "export": lambda module, inputs: torch.export.export(module, inputs).module(),
    "trace": lambda module, inputs: torch.jit.trace(module, inputs, check_trace=False),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("recorder", RECORDERS)
def test_a_recorded_module_follows_new_inputs(case, recorder):
    if recorder == "trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no torch.jit.trace")
    module, values, controls = case
    recorded, other = RECORDERS[recorder](module, (values, controls)), (0.9 * values, -controls)
    torch.testing.assert_close(recorded(*other), module(*other))
    assert not torch.allclose(module(*other), module(values, controls))


def test_transforms_agree_with_loops_and_with_backward(case):
    module, values, controls = case
    batch = torch.stack([values, 0.9 * values])
    expected = torch.stack([module(each, controls) for each in batch])
    found = func.vmap(module, (0, None))(batch, controls)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)

    def total(values):
        return module(values, controls).square().sum()

    tracked = values.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(total(tracked), tracked)
    assert gradient.abs().min() > 0
    torch.testing.assert_close(func.jacrev(total)(values), gradient, rtol=1e-2, atol=1e-3)
    slope = func.jvp(total, (values,), (torch.ones_like(values),))[1]
    torch.testing.assert_close(slope, gradient.sum(), rtol=1e-2, atol=1e-3)
    assert func.hessian(total)(values).isfinite().all()
    with torch.autocast("cpu"):
        assert torch.equal(module(values, controls), expected[0])
