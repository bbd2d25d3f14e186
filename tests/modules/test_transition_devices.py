"""The whole estimator through the torch loops, which is what it runs on CUDA."""

import numpy as np
import pytest
import torch

from rctorch import systems
from rctorch._backend import torch_loops
from rctorch.estimators import NoiseTransitionRC, load

FIXED = {"n_units": 40, "leak_rate": 0.5, "ridge": 1e-3, "noise": "pooled", "self_check": False}


@pytest.fixture(scope="module")
def recording():
    return systems.double_well(6000, random_state=0)[0]


def test_the_torch_loops_learn_the_same_model(recording, device):
    fused = NoiseTransitionRC(**FIXED, random_state=0).fit(recording)
    tensor = torch.tensor(recording, device=device)
    with torch_loops():
        model = NoiseTransitionRC(**FIXED, device=device, random_state=0).fit(tensor)
        results = [model.predict(tensor), model.forecast(tensor, 5, 3), model.relax(tensor[:2], 9)]
        assert model.sample(300, 2).device.type == device.type
    expected = [fused.predict(recording), fused.forecast(recording, 5, 3)]
    for found, wanted in zip(results, [*expected, fused.relax(recording[:2], 9)], strict=True):
        assert found.device.type == device.type
        np.testing.assert_allclose(found.cpu(), wanted, atol=2e-3)


def test_a_default_model_passes_its_check_and_loads_on_the_cpu(recording, device, tmp_path):
    model = NoiseTransitionRC(device=device, random_state=0).fit(recording)
    assert not model.check_.misses
    assert {buffer.device.type for buffer in model.module_.buffers()} == {device.type}
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").sample(500, 4), model.sample(500, 4))
    on_cpu = load(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(on_cpu.predict(recording), model.predict(recording), atol=1e-3)
