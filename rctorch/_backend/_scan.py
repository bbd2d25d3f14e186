"""The torch schedule: one time loop for every module, on any device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def scan(
    step: Callable[..., Sequence[Tensor]], state: Sequence[Tensor], *inputs: Any
) -> tuple[Tensor, Sequence[Tensor]]:
    """Repeat ``state = step(*state, *inputs_t)``, where each input has time as its first axis.

    Returns the state's first part after every step, along a new first axis, and the last state.
    """
    firsts = []
    # One unbind per input: indexing at every step would make the backward pass quadratic.
    for given in zip(*(x.unbind() if isinstance(x, Tensor) else x for x in inputs), strict=True):
        state = step(*state, *given)
        firsts.append(state[0])
    return torch.stack(firsts), state
