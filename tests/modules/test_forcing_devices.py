"""The forced model through the torch loops, which is what it runs on CUDA."""

import numpy as np
import pytest
import torch

from rctorch._backend import torch_loops
from rctorch.estimators import NoiseTransitionRC


@pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")
@pytest.mark.slow
def test_the_torch_loops_learn_and_continue_two_waves(device):
    times = torch.arange(340, dtype=torch.float64, device=device)[:, None]
    waves = (times / 2).sin() + 0.5 * (times / 1.3).sin()
    with torch_loops():
        model = NoiseTransitionRC(noise="reservoir", device=device, random_state=0).fit(waves[:300])
        forecast, sample = model.forecast(waves[:300], 40, 4), model.sample(200, 3)
    assert {part.device.type for part in (forecast, sample, model.module_.recorded)} == {
        device.type
    }
    np.testing.assert_allclose(forecast.mean(0).cpu(), waves[300:].cpu(), atol=0.05)
    np.testing.assert_allclose(sample.std().cpu(), waves.std().cpu(), rtol=0.1)
