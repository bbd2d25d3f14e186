"""A second reservoir running on its own output."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rctorch.forcing._sampling import n_rows_for, to_forcing
from rctorch.reservoir import ClosedLoop


def run_freely(
    loop: ClosedLoop,
    tails: Tensor,
    states: Tensor,
    n_steps: int,
    stride: int,
    noise_scale: float,
    seed: int,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks ``(B, n_steps, d)`` of forcing, in the signal's units, and where to trust them.

    ``tails`` ``(B, 3, d)`` are the signal's last rows, and ``states`` precede the very last. A run
    is not trusted again once it has left the signal's range. Blocks after the first join up only
    if ``n_steps`` is a multiple of ``stride``.
    """
    rows, n_done = tails, 0
    inside = torch.ones_like(tails[:, :1, :1], dtype=torch.bool)
    while True:
        n_new = 3 + n_rows_for(n_steps, stride) - int(rows.shape[1])
        new, states = loop(
            rows[:, -1], states, n_new, noise_scale=noise_scale, seed=seed, first_step=n_done
        )
        rows, n_done = torch.cat([rows, new], dim=1), n_done + n_new
        in_range = ((rows[:, 3:] > loop.lower) & (rows[:, 3:] < loop.upper)).all(2, keepdim=True)
        inside = inside[:, -1:] & ((~in_range).cumsum(1) == 0)
        trusted = inside.repeat_interleave(stride, dim=1)[:, :n_steps]
        yield to_forcing(rows, n_steps, stride), trusted
        rows = rows[:, n_steps // stride :]
