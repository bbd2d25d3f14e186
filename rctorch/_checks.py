"""Checks on settings and sizes, whose errors name the cause and the remedy."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np
import torch

from rctorch._memory import memory_left

_ALWAYS_FITS = 2**24  # bytes; asking the system would slow small calls down


def check_number(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    integer: bool = False,
    above: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Require a finite number in ``[low, high]``, or one of the values in ``also``.

    With ``above``, the number must exceed ``low``.
    """
    if isinstance(value, str | None) and value in also:
        return
    number: Any = value
    numeric = isinstance(value, Integral if integer else Real) and not isinstance(value, bool)
    if numeric and math.isfinite(number) and low <= number <= high and not (above and value == low):
        return
    limits = [f"{'above' if above else 'at least'} {low:g}"] if low > -math.inf else []
    limits += [f"at most {high:g}"] if high < math.inf else []
    kind = "a whole number" if integer else "a finite number"
    wanted = f"{kind}, {' and '.join(limits)}" if limits else kind
    others = "".join(f", or {other!r}" for other in also)
    raise ValueError(f"{name} must be {wanted}{others}; got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Require one of ``choices``, which are strings, booleans or None."""
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be one of {listed}; got {value!r}.")


def check_device(device: str | torch.device) -> torch.device:
    """Return ``device`` if it is the CPU or a CUDA card that this machine has."""
    wrong = f"device must be 'cpu', 'cuda' or 'cuda:<index>'; got {device!r}."
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(wrong) from error
    if resolved.type not in ("cpu", "cuda"):
        raise ValueError(wrong)
    if resolved.type == "cuda" and (resolved.index or 0) >= (found := torch.cuda.device_count()):
        raise ValueError(
            f"device={device!r} is not available: PyTorch finds {found} CUDA cards. "
            "Use device='cpu', or install a CUDA build of PyTorch on a machine with a card."
        )
    return resolved


def check_memory(
    n_bytes: float, what: str, remedy: str, device: torch.device | None = None
) -> None:
    """Refuse a request for more than 80% of what this process may still take on ``device``."""
    if n_bytes < _ALWAYS_FITS:
        return
    if device is not None and device.type == "cuda" and torch.cuda.is_available():
        share = torch.cuda.get_per_process_memory_fraction(device.index)
        left = share * torch.cuda.get_device_properties(device).total_memory
        left -= torch.cuda.memory_allocated(device)
    else:
        left = memory_left()
    if n_bytes > 0.8 * left:
        raise MemoryError(
            f"{what} would need {n_bytes / 2**30:,.1f} GiB, and the limit here is "
            f"{0.8 * max(left, 0) / 2**30:,.1f} GiB. {remedy}"
        )


def check_paths_fit(
    n_paths: int, n_steps: int, row_bytes: float, device: torch.device | None = None
) -> None:
    """Refuse paths that ``device`` cannot hold."""
    what = f"{n_paths:,} paths of {n_steps:,} steps"
    remedy = "Ask for fewer paths or steps at a time."
    check_memory(float(n_paths) * n_steps * row_bytes, what, remedy, device)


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


def import_extra(module: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}. Run: pip install {module}") from error
