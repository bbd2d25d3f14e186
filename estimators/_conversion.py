"""Conversions between what users hold and the tensors that the modules take."""

from numbers import Integral
from typing import Any

import numpy as np
import torch


def like_input(result: torch.Tensor, data: Any) -> Any:
    """Return a tensor on the device of ``data`` if that is a tensor, and an array otherwise."""
    if isinstance(data, torch.Tensor):
        return result.to(data.device)
    return result.numpy(force=True)


def draw_seed(random_state: Any) -> int:
    """Turn a ``random_state`` into one integer seed, leaving the global generators untouched."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    raise ValueError(
        "random_state must be None, a whole number from 0 up, or a NumPy generator; "
        f"got {random_state!r}."
    )
