"""The formulas of one step. Each works on tensors and inside kernels alike."""

from typing import Any

import torch
from numba import types

from rctorch._backend import Lanes, formula, in_kernels, limit


def tanh(x: Any) -> Any:
    return torch.tanh(x)


@in_kernels(tanh)
def _tanh_of_lanes(x: Any) -> Any:
    """Lambert's continued fraction at x / 2ⁿ, then tanh 2y = 2 tanh y / (1 + tanh² y), n times.

    Kept as a ratio p / q throughout, it needs one division, and is exact to a few roundings.
    """
    if not isinstance(x, Lanes):
        return None
    saturation, n_doublings = (9.0, 1) if x.dtype == types.float32 else (19.0, 3)
    h = 0.5**n_doublings
    p1, p3, p5, p7 = h, h**3 * 17325 / 135135, h**5 * 378 / 135135, h**7 / 135135
    q2, q4, q6 = h**2 * 62370 / 135135, h**4 * 3150 / 135135, h**6 * 28 / 135135

    def rational(x: Any) -> Any:
        y = limit(x, saturation)
        square = y * y
        p = y * (p1 + square * (p3 + square * (p5 + square * p7)))
        q = 1.0 + square * (q2 + square * (q4 + square * q6))
        for _ in range(n_doublings):
            p, q = (p + p) * q, p * p + q * q
        return p / q

    return rational


@formula
def leaky_update(state: Any, drive: Any, leak_rate: Any) -> Any:
    """Eq. 2: ``(1 - α) r + α tanh(drive)``."""
    return state + leak_rate * (tanh(drive) - state)


@formula
def leaky_update_back(state: Any, drive: Any, leak_rate: Any, grad: Any) -> tuple[Any, Any, Any]:
    """The gradients of the arguments of ``leaky_update``, from the gradient of its result."""
    target, leaked = tanh(drive), leak_rate * grad
    return grad - leaked, leaked * (1.0 - target * target), grad * (target - state)


@formula
def plausible_step(step: Any, longest: Any) -> Any:
    """``step``, or zero if it exceeds ``longest``."""
    return step * (abs(step) <= longest)


@formula
def child_node(node: Any, key: Any, threshold: Any) -> Any:
    """One level down a binary tree that is stored level by level."""
    return 2 * node + 1 + (key > threshold)


@formula
def onto_circle(cosine: Any, sine: Any) -> Any:
    """The nearest point of the unit circle."""
    radius = (cosine * cosine + sine * sine + 1e-30) ** 0.5
    return cosine / radius, sine / radius
