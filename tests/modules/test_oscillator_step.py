"""The default substeps follow a field whose time scale nobody has stated."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from rctorch import OscillatorNetwork, Reservoir
from rctorch.oscillators import OSCILLATORS, lorenz
from rctorch.oscillators._step import with_accurate_step

ALONE = torch.zeros(1, 1, dtype=torch.float64)


def spin(x, y, z):
    return 40 * y, -40 * x, -z


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"constants": (10, 100, 8 / 3)}, lambda *u: lorenz(*u, 10, 100, 8 / 3)),
        ({"constants": (10, 250, 8 / 3)}, lambda *u: lorenz(*u, 10, 250, 8 / 3)),
        ({"oscillator": spin}, spin),
    ],
)
def test_a_fast_field_is_followed(settings, field):
    start, times = [2.0, -3.0, 5.0], 0.05 * np.arange(11)
    truth = solve_ivp(lambda _, u: field(*u), (0, 0.5), start, t_eval=times, rtol=1e-9).y.T
    network = OscillatorNetwork(ALONE, **settings).double()
    path = network(torch.tensor([start], dtype=torch.float64), 10)[:, 0].numpy()
    assert np.abs(path - truth).max() < 0.02 * np.abs(truth).max()


@pytest.mark.parametrize("name", OSCILLATORS)
def test_the_built_in_steps_are_accurate_enough_and_four_times_them_are_not(name):
    known = OSCILLATORS[name]
    assert with_accurate_step(known) is known
    assert with_accurate_step(replace(known, dt=4 * known.dt)).dt < 4 * known.dt


def test_the_measured_step_is_saved():
    network = OscillatorNetwork(ALONE, constants=(10, 100, 8 / 3))
    again = OscillatorNetwork.from_state_dict(network.state_dict())
    assert again.choose_substeps() == network.choose_substeps() > 1


def test_an_array_in_place_of_a_tensor_is_named():
    with pytest.raises(TypeError, match="must be a torch tensor; got ndarray"):
        Reservoir(1, 4)(np.zeros((5, 1), "f"))
