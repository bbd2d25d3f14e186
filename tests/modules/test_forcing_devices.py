"""The forced model through the torch loops, which is what it runs on CUDA."""

import numpy as np
import torch

from rctorch._backend import torch_loops
from rctorch.forcing import fit_forced_model


def test_the_torch_loops_learn_and_continue_two_waves(device):
    times = torch.arange(340, dtype=torch.float64, device=device)[:, None]
    waves = (times / 2).sin() + 0.5 * (times / 1.3).sin()
    with torch_loops():
        model = fit_forced_model([waves[:300]])
        forecast, sample = model.forecast(waves[:300], 40, 4), next(model.blocks(3, 200))
    assert {part.device.type for part in (forecast, sample, *model.buffers())} == {device.type}
    np.testing.assert_allclose(forecast.mean(0).cpu(), waves[300:].cpu(), atol=0.05)
    np.testing.assert_allclose(sample.std().cpu(), waves.std().cpu(), rtol=0.1)
