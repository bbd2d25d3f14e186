"""The torch schedule: one time loop for every module, on any device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

State = tuple[Tensor, ...]
Step = Callable[[State, State], tuple[State, Tensor]]


def scan(
    step: Step, state: State, n_steps: int, inputs: Sequence[Tensor] = ()
) -> tuple[State, Tensor]:
    """Repeat ``state, output = step(state, inputs_t)`` for ``n_steps >= 1`` steps.

    Each input has time as its first axis. Returns the last state and the outputs, stacked
    along a new first axis.
    """
    # One unbind per input: indexing at every step would make the backward pass quadratic.
    rows = [series.unbind() for series in inputs]
    outputs = []
    for t in range(n_steps):
        state, output = step(state, tuple(row[t] for row in rows))
        outputs.append(output)
    return state, torch.stack(outputs)
