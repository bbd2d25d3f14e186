"""Finding a step that follows an oscillator, where nobody has stated one."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rctorch.oscillators._fields import Oscillator, slopes_at_start
from rctorch.oscillators._problem import TABLEAUS
from rctorch.oscillators._torch_loops import take_step

# The error per dt, as a share of the state. The built-in oscillators stay below it at their own dt.
_TOLERANCE = 3e-3
_MOST_HALVINGS = 6


def with_accurate_step(oscillator: Oscillator) -> Oscillator:
    """Halve ``dt`` until RK4 follows a lone oscillator from its start, for ``n_steps`` of the old.

    The error of a step is its distance from two steps of half the length.
    """

    def slope(point: Tensor, *_: Any) -> Tensor:
        slopes = slopes_at_start(replace(oscillator, start=point.tolist()))
        return point.new_tensor([float(value) for value in slopes])

    state = torch.tensor(oscillator.start, dtype=torch.float64, device="cpu")
    elapsed, share = 0.0, 1.0  # both in units of dt
    while elapsed < oscillator.n_steps:
        step = partial(take_step, TABLEAUS["rk4"], share * oscillator.dt, slope, state)
        finer = step(substeps=2)
        if (finer - step()).norm() <= _TOLERANCE * share * state.norm().maximum(finer.norm()):
            state, elapsed = finer, elapsed + share
        elif share > 2**-_MOST_HALVINGS:
            share /= 2
        else:  # the path blows up or the field is not smooth, which no step mends
            return oscillator
    return oscillator if share == 1 else replace(oscillator, dt=share * oscillator.dt)
