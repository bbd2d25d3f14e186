"""Finding a step that follows an oscillator, where nobody has stated one."""

from dataclasses import replace

import torch
from torch import Tensor

from rctorch.oscillators._fields import Oscillator, slopes_at_start

# The error per dt, as a share of the state. The built-in oscillators stay below it at their own dt.
_TOLERANCE = 3e-3
_MOST_HALVINGS = 6


def with_accurate_step(oscillator: Oscillator) -> Oscillator:
    """Halve ``dt`` until RK4 follows a lone oscillator from its start, for ``n_steps`` of the old.

    The error of a step is its distance from two steps of half the length.
    """
    state = torch.tensor(oscillator.start, dtype=torch.float64, device="cpu")
    elapsed, share = 0.0, 1.0  # both in units of dt
    while elapsed < oscillator.n_steps:
        step = share * oscillator.dt
        finer = _advance(oscillator, _advance(oscillator, state, step / 2), step / 2)
        error = (finer - _advance(oscillator, state, step)).norm()
        if error <= _TOLERANCE * share * state.norm().maximum(finer.norm()):
            state, elapsed = finer, elapsed + share
        elif share > 2**-_MOST_HALVINGS:
            share /= 2
        else:  # the path blows up or the field is not smooth, which no step mends
            return oscillator
    return oscillator if share == 1 else replace(oscillator, dt=share * oscillator.dt)


def _advance(oscillator: Oscillator, state: Tensor, step: float) -> Tensor:
    def slope(point: Tensor) -> Tensor:
        slopes = slopes_at_start(replace(oscillator, start=point.tolist()))
        return point.new_tensor([float(value) for value in slopes])

    first = slope(state)
    second = slope(state + step / 2 * first)
    third = slope(state + step / 2 * second)
    return state + step / 6 * (first + 2 * second + 2 * third + slope(state + step * third))
