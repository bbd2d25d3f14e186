"""Drive one long series as a batch of chunks, which a reservoir that forgets allows."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

_FIRST_OVERLAP = 256


def drive_in_chunks(
    drive: Callable[[Tensor, Tensor, Tensor], Tensor],
    inputs: Tensor,
    state: Tensor,
    restarts: Tensor,
) -> Tensor:
    """The states ``(T, N)`` that ``drive`` gives for ``inputs`` ``(T, d)``, in few steps.

    Each chunk warms up on the end of the one before. If it does not arrive at that chunk's last
    state, the overlap is lengthened, until the series is driven in one piece.
    """
    n_steps = len(inputs)
    tolerance = 64 * torch.finfo(inputs.dtype).eps
    overlap = _FIRST_OVERLAP
    while 4 * overlap <= n_steps:
        padding = -n_steps % overlap
        chunks = pad(inputs, (0, 0, 0, padding)).unfold(0, 2 * overlap, overlap).mT
        fresh = pad(restarts, (0, padding)).unfold(0, 2 * overlap, overlap)
        states = drive(chunks, state, fresh)
        if (states[1:, overlap - 1] - states[:-1, -1]).abs().max() <= tolerance:
            return torch.cat([states[0, :overlap], states[:, overlap:].flatten(0, 1)])[:n_steps]
        overlap *= 4
    return drive(inputs, state, restarts)
