"""The signal that the second reservoir sees: the forcing, thinned to its own time scale.

A reservoir that takes many tiny steps per oscillation is unstable when it runs freely, so smooth
forcing is averaged and read every ``stride`` steps. A leaky sum then undoes most of the
differencing, which had amplified any measurement noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rctorch.forcing._flow import QUADRATURE, causal_filter, increments

_KEPT = 0.6
_LEAKY_SUM = tuple(_KEPT**lag for lag in reversed(range(48)))
_STRIDES = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128)
_FEWEST_THINNED_ROWS = 200
MOST_ROWS = 12_000
_LONGEST_WASHOUT = 120
_FEWEST_STEPS, _SHORTEST_SEGMENT = 300, 50


class Rows(NamedTuple):
    """Which steps of the joined segments the reservoir reads, in the order that it reads them."""

    stride: int
    n_offsets: int  # how many times each segment is read
    washout: int  # rows that the reservoir needs to forget its start
    steps: Tensor  # the step of each row
    targets: Tensor  # the rows to predict: those with a whole washout before them
    room: Tensor  # for each row, how many steps of its segment follow


def check_length(segments: Sequence[Tensor]) -> None:
    """Require enough steps to fit and to back-test."""
    usable = sum(map(len, latest(segments, _FEWEST_STEPS)))
    if usable < _FEWEST_STEPS:
        raise ValueError(
            f"Learning the forcing needs at least {_FEWEST_STEPS} steps, in gap-free stretches of "
            f"{_SHORTEST_SEGMENT} or more; got {usable}. Pass a longer recording."
        )


def latest(segments: Sequence[Tensor], n_steps: int) -> list[Tensor]:
    """About the last ``n_steps`` steps, without the segments that are too short to use."""
    kept = []
    for segment in reversed(segments):
        if n_steps > 0 and len(segment) >= _SHORTEST_SEGMENT:
            kept.append(segment[-max(n_steps, _SHORTEST_SEGMENT) :])
            n_steps -= len(segment)
    return kept[::-1]


def lead_in(stride: int) -> int:
    """Steps of a segment that pass before the first exact row of the signal."""
    return len(QUADRATURE) + 2 * stride - 3


def lay_out(lengths: list[int], stride: int, device: torch.device) -> Rows:
    """Read each segment several times, at different offsets, as far as the row budget allows."""
    total = sum(lengths)
    typical = sum(length**2 for length in lengths) // total
    washout = min(_LONGEST_WASHOUT, max(10, typical // (5 * stride)))
    n_offsets = max(1, min(stride, MOST_ROWS * stride // total))
    steps, ages, room, end = [], [], [], 0
    for length in lengths:
        first, end = end + lead_in(stride), end + length
        for offset in range(n_offsets):
            read = torch.arange(min(end, first + offset * stride // n_offsets), end, stride)
            if len(read) > washout + 1:
                steps.append(read)
                ages.append(torch.arange(len(read)))
                room.append(end - 1 - read)
    steps_, ages_, room_ = (torch.cat(part)[-MOST_ROWS:].to(device) for part in (steps, ages, room))
    settled = (ages_ > washout) & (torch.arange(len(ages_), device=device) > washout)
    return Rows(stride, n_offsets, washout, steps_, settled.nonzero()[:, 0], room_)


def smooth(forcing: Tensor, stride: int) -> Tensor:
    """A triangular mean, centred ``stride - 1`` steps back: the change between two block means."""
    box = (1 / stride,) * stride
    return causal_filter(causal_filter(forcing, box), box)


def to_signal(forcing: Tensor, steps: Tensor, stride: int) -> Tensor:
    """The signal ``(len(steps), k)`` of ``forcing`` ``(T, k)``. It is linear in the forcing."""
    return causal_filter(smooth(forcing, stride)[steps], _LEAKY_SUM)


def n_rows_for(n_steps: int, stride: int) -> int:
    """How many new rows of the signal ``to_forcing`` needs for ``n_steps`` steps."""
    return (n_steps + stride - 1) // stride + 2


def to_forcing(signal: Tensor, n_steps: int, stride: int) -> Tensor:
    """Undo ``to_signal``: from three known rows and the new ones, to ``(B, n_steps, d)``."""
    means = signal[:, 1:] - _KEPT * signal[:, :-1]
    # Both the triangular mean and the interpolation flatten peaks, by a known curvature.
    means = means[:, 1:-1] - (1 - stride**-2) / 6 * means.diff(n=2, dim=1)
    position = torch.arange(stride, n_steps + stride, device=signal.device)
    row, fraction = position // stride, (position % stride).to(signal) / stride
    return means[:, row].lerp(means[:, row + 1], fraction[:, None])


def natural_strides(segments: list[Tensor]) -> list[int]:
    """The longest stride at which successive rows of the thinned forcing still correlate by 0.9.

    Under measurement noise none may. Then the best is tried, unless the series is rough, and 1.
    """
    changes = [increments(segment) for segment in segments]
    longest = max(map(len, segments))
    correlations = {}
    for stride in _STRIDES:
        if stride > 1 and longest < stride * _FEWEST_THINNED_ROWS:
            break
        means = [smooth(change, stride) for change in changes]
        products = sum((mean[stride:] * mean[:-stride]).sum() for mean in means)
        correlations[stride] = float(products / sum(mean.square().sum() for mean in means))
    smooth_enough = [stride for stride, value in correlations.items() if value >= 0.9]
    best = max(correlations, key=correlations.__getitem__)
    return smooth_enough[-1:] or ([best, 1] if best > 1 and correlations[best] > 0.6 else [1])
