"""What the plots share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes

from rctorch._backend import to_host

DATA_COLOR, MODEL_COLOR = "0.35", "C1"


class Entry(NamedTuple):
    """One of the things that a plot compares."""

    label: Any
    item: Any
    color: str


def labelled(items: Any) -> list[Entry]:
    """The entries of ``{label: item}``, or that of one bare item."""
    pairs = items.items() if isinstance(items, Mapping) else [(None, items)]
    return [Entry(*pair, f"C{i}" if i else DATA_COLOR) for i, pair in enumerate(pairs)]


def get_axes(ax: Axes | None) -> Axes:
    """``ax``, or the axes of a new figure if it is None."""
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def to_numpy(values: Any) -> np.ndarray:
    return np.asarray(to_host(values))


def read_array(name: str, values: Any, dims: tuple[int, ...], shape: str) -> np.ndarray:
    """``values`` as floats, with one of the numbers of axes in ``dims``."""
    array = to_numpy(values).astype(float, copy=False)
    if array.ndim not in dims or not array.size:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}.")
    return array


def stairs(ax: Axes, histograms: list[Any], entries: list[Entry]) -> list[Any]:
    """Each entry's heights between its edges. The first is filled, and the rest are outlines."""
    styles: list[Any] = [{"fill": True, "alpha": 0.35}] + [{"linewidth": 1.8}] * len(entries)
    drawn = zip(histograms, entries, styles, strict=False)
    return [ax.stairs(*histogram, color=entry.color, **style) for histogram, entry, style in drawn]


def finish(ax: Axes, across: str, up: str, handles: Any = (), entries: Any = ()) -> Axes:
    """Label the axes, with text that stays text, and name the entries if they have labels."""
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)
    if handles and entries[0][0] is not None:
        plain_legend(ax, handles, [entry[0] for entry in entries])
    return ax


def plain_legend(ax: Axes, handles: list[Any], labels: list[Any], **options: Any) -> None:
    """A legend that shows users' labels as they are, dollars and leading underscores too."""
    legend = ax.legend(handles, ["label"] * len(handles), frameon=False, **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False)
