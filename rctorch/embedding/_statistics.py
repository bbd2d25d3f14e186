"""From trajectories to features."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rctorch._checks import check_choice


def _variance(series: Tensor) -> Tensor:
    return (series - series.mean(0)).square().mean(0)  # several times faster than Tensor.var


def _median(series: Tensor) -> Tensor:
    ordered = series.sort(dim=0).values
    return (ordered[(len(series) - 1) // 2] + ordered[len(series) // 2]) / 2


STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda series: series.mean(0),
    "std": lambda series: _variance(series).sqrt(),
    "var": _variance,
    "min": lambda series: series.amin(0),
    "max": lambda series: series.amax(0),
    "median": _median,
}


def trajectory_statistics(series: Any, statistics: Sequence[str] = ("mean", "std")) -> Tensor:
    """Statistics over time, the first axis: ``(time, ...)`` gives ``(..., len(statistics))``.

    The choices are "mean", "std", "var", "min", "max" and "median", as NumPy defines them.

    Parameters
    ----------
    series : array or tensor of shape (time, ...)
    statistics : sequence of str

    Returns
    -------
    Tensor of shape (..., len(statistics))

    Examples
    --------
    >>> trajectory_statistics([1.0, 3.0])
    tensor([2., 1.])
    """
    for name in statistics:
        check_choice("Each of statistics", name, STATISTICS)
    series = torch.as_tensor(series)
    return torch.stack([STATISTICS[name](series) for name in statistics], dim=-1)
