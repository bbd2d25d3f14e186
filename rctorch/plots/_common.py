"""What the plots share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rctorch._backend import to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def to_numpy(values: Any) -> np.ndarray:
    return np.asarray(to_host(values))


def as_array(name: str, values: Any, dims: tuple[int, ...], shape: str) -> np.ndarray:
    """``values`` as floats, with one of the numbers of axes in ``dims``."""
    array = to_numpy(values).astype(float, copy=False)
    if array.ndim not in dims or not array.size:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}.")
    return array


def plain_legend(ax: Axes, handles: list[Any], labels: list[Any], **options: Any) -> None:
    """A legend that shows users' labels as they are, dollars and leading underscores too."""
    legend = ax.legend(handles, ["label"] * len(handles), frameon=False, **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False)
