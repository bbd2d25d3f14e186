"""Entries into cores, found in torch, so that many paths need not leave their card."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, max_pool1d, pad

from rctorch._backend import Floats, Integers, on_card
from rctorch.kinetics._entries import TIE

_FEWEST_VALUES, _VALUES_AT_ONCE = 2**18, 2**24


def counts_on_card(paths: Tensor) -> bool:
    """Fewer values are copied and counted on the host in less time than the launches take."""
    return on_card(paths) and paths.numel() >= _FEWEST_VALUES


@torch.no_grad()
def find_entries_in_torch(
    paths: Tensor, centres: Floats, window: int, reach: float, hold: int
) -> tuple[Integers, Integers]:
    """``find_entries`` for encoded ``paths`` ``(B, T, d)``, whose rows are numbered in order."""
    n_paths, n_steps, n_columns = paths.shape
    found = [np.zeros((2, 0), np.int64)]
    if n_steps >= window + hold - 1:
        size = max(1, _VALUES_AT_ONCE // (n_steps * max(n_columns, len(centres))))
        for first in range(0, n_paths, size):
            averages = avg_pool1d(paths[first : first + size].double().mT, int(window), 1).mT
            path, time, state = _entries(
                _cores_of(averages, averages.new_tensor(centres), reach, hold)
            )
            rows = (first + path) * n_steps + time + window // 2
            found.append(torch.stack([rows, state]).numpy(force=True))
    rows, states = np.hstack(found)
    return rows, states


def _cores_of(averages: Tensor, centres: Tensor, reach: float, hold: int) -> Tensor:
    """For each average, the core in which it and the next ``hold - 1`` lie, or -1."""
    cores = torch.full_like(averages[..., 0], -1)
    for state in reversed(range(len(centres))):  # the first core that holds a point wins
        axes = centres - centres[state]
        along = (averages - centres[state]) @ axes.T
        cores.masked_fill_((along <= (reach + TIE) * axes.square().sum(1)).all(-1), state)
    if hold > 1:
        most, least = (sign * max_pool1d(sign * cores, int(hold), 1) for sign in (1, -1))
        cores = torch.where(most == least, most, -1)
    return cores.long()


def _entries(cores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The path, time and core of each visit whose core is not that of the visit before."""
    begins = (cores >= 0) & (cores != pad(cores[:, :-1], (1, 0), value=-1))
    path, time = begins.nonzero().unbind(1)
    state = cores[path, time]
    is_new = (state != state.roll(1)) | (path != path.roll(1))
    is_new[:1] = True
    return path[is_new], time[is_new], state[is_new]
