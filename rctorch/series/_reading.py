"""Read one recording or several, from arrays, tables and tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from sklearn.utils import check_array

from rctorch._backend import Array, Floats, Mask, to_host
from rctorch._checks import check_number
from rctorch.series._series import EPOCH, Series
from rctorch.series._timing import IndexStep, common_step, read_index


@dataclass(frozen=True)
class Recordings:
    """The user's recordings joined into one ``series``, with what it takes to hand results back."""

    series: Series
    sizes: list[int]
    layout: Literal["single", "stack", "list"]
    names: list[Any] | None  # the columns of a table
    device: torch.device | None  # set if tensors came in
    step: IndexStep | None = None  # of a time index

    def column(self, index: int) -> str:
        """How to call a column in a message."""
        return f"Column {self.names[index]!r}" if self.names else f"Column {index}"

    def label(self, index: int, own: Any = None) -> str:
        """How to call a column on an axis. A lone column may have a name of its ``own``."""
        unnamed = f"column {index}" if self.series.n_columns > 1 else own or "value"
        return str(self.names[index] if self.names else unnamed)

    def find(self, what: str, column: Any) -> int:
        """The place of a column that the user gives by its name or its number."""
        names = self.names or []
        index = names.index(column) if column in names else column
        check_number(what, index, 0, self.series.n_columns - 1, integer=True, also=names)
        return index

    def arrange(self, rows: Array) -> Any:
        """Lay out one result per input row as the input was laid out."""
        result = rows if self.device is None else torch.from_numpy(rows).to(self.device)
        if self.layout == "single":
            return result
        if self.layout == "stack":
            return result.reshape(len(self.sizes), -1, *rows.shape[1:])
        stops = np.cumsum(self.sizes).tolist()
        return [result[stop - size : stop] for size, stop in zip(self.sizes, stops, strict=True)]


def read_recordings(X: Any) -> Recordings:
    """Read ``(T,)``, ``(T, d)``, ``(R, T, d)`` or a list of recordings of any lengths.

    A row with NaN, a masked row, and a hole in an evenly spaced pandas index are gaps. Nested plain
    lists of equal length are one table, with a row per time step. A table with a MultiIndex holds
    a recording for each value of the outer levels.
    """
    several = holds_recordings(X)
    items = list(X) if several else _split_by_index(X)
    names = [list(item.columns) for item in items if hasattr(item, "columns")]
    if any(other != names[0] for other in names):
        raise ValueError("The recordings have different columns. Select the same ones in each.")
    arrays = [_as_floats(item) for item in items]
    layout: Literal["single", "stack", "list"] = "list" if several else "single"
    if arrays[0].ndim == 3 and not several:
        layout, sizes = "stack", [arrays[0].shape[1]] * len(arrays[0])
        arrays = [arrays[0].reshape(-1, arrays[0].shape[2])]
    else:
        sizes = [len(array) for array in arrays]
    shapes = sorted({array.shape[1:] for array in arrays})
    if len(shapes) > 1 or len(shapes[0]) != 1:
        raise ValueError(
            "X must be (T,), (T, d), (R, T, d), or a list of recordings with the same number of "
            f"columns; got rows of shape {' and '.join(map(str, shapes))}."
        )
    values = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
    starts = np.cumsum([0, *sizes[:-1]])
    ticks, steps = zip(*map(read_index, items), strict=True)
    series = Series.from_breaks(values, starts)
    if any(own is not None for own in ticks):
        own_clocks = (np.arange(n) if t is None else t for t, n in zip(ticks, sizes, strict=True))
        clock = np.concatenate([own + number * EPOCH for number, own in enumerate(own_clocks)])
        series = Series.from_breaks(values, np.flatnonzero(np.diff(clock) != 1) + 1)
        series = replace(series, clock=clock)
    if not np.isfinite(series.extremes).all():
        _refuse_padded_rows(values)
        series = series.only(_valid_rows(values))
    if not series.n_samples:
        raise ValueError(
            "X has no complete row: every one holds a NaN. Drop any column that is empty."
        )
    device = items[0].device if isinstance(items[0], torch.Tensor) else None
    return Recordings(
        series, sizes, layout, names[0] if names else None, device, common_step(steps)
    )


def _split_by_index(X: Any) -> list[Any]:
    """A table's recordings, which all but the last level of its index tell apart."""
    is_grouped = hasattr(X, "ngroups") or (
        isinstance(X, Mapping | Iterator) and not hasattr(X, "shape")
    )
    if is_grouped or (
        getattr(X, "dtype", None) == np.dtype(object) and np.ndim(next(iter(X), 0)) and X.ndim == 1
    ):
        raise ValueError(
            f"X is a {type(X).__name__} of recordings. Pass them as a list, such as "
            "list(traces.values()) or [trace for _, trace in table.groupby(name)]."
        )
    if getattr(getattr(X, "index", None), "nlevels", 1) == 1:
        return [X]
    outer = list(range(X.index.nlevels - 1))
    numbers = X.groupby(level=outer, sort=False).ngroup().to_numpy()
    if (np.diff(numbers) < 0).any():
        raise ValueError(
            "The rows of each recording in X must stand together, with time as the last level of "
            "the index. Use X.sort_index(), after X.swaplevel() if time comes first."
        )
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(X)]
    return [X.iloc[start:stop].droplevel(outer) for start, stop in pairwise(edges)]


def holds_recordings(X: Any) -> bool:
    """Whether ``X`` is a list of recordings, and not one."""
    ragged = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    if not (isinstance(X, list | tuple) or ragged) or not len(X):
        return False
    if isinstance(X[0], list | tuple):
        return len({len(item) for item in X if hasattr(item, "__len__")}) > 1
    return getattr(X[0], "ndim", 0) > 0


def _as_floats(item: Any) -> Floats:
    item = to_host(item)
    if isinstance(item, np.ma.MaskedArray):
        item = np.ma.filled(item.astype(np.float64), np.nan)
    is_table = hasattr(item, "columns") and hasattr(item, "dtypes")
    typed = zip(item.columns, item.dtypes, strict=True) if is_table else ()
    for name, dtype in typed or [(0, getattr(item, "dtype", None))]:
        if getattr(dtype, "kind", None) in ("m", "M"):
            raise ValueError(
                f"Column {name!r} holds times, not measurements. Drop it or make it the index, "
                "and give the sampling interval as dt."
            )
    try:
        array = check_array(
            item,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            input_name="X",
        )
    except ValueError as error:
        if "convert string" not in str(error):
            raise
        raise ValueError(
            f"X holds text ({error}). Keep only numeric columns, and write missing values as NaN."
        ) from error
    return array[:, None] if array.ndim == 1 else array


def _valid_rows(values: Floats) -> Mask:
    if (infinite := np.isinf(values).any(axis=1)).any():
        raise ValueError(
            f"X contains infinity, first in row {infinite.argmax()}. "
            "Replace it with NaN, which marks a gap."
        )
    return np.all(~np.isnan(values), axis=1)


def _refuse_padded_rows(values: Floats) -> None:
    missing = np.isnan(values)
    is_padded = missing[:, -1].any() and (missing[:, 1:] >= missing[:, :-1]).all()
    if is_padded and len(np.unique(missing.sum(axis=1))) > 2 and values.shape[1] >= 16:
        raise ValueError(
            "The rows of X end in NaN at different places, like recordings padded to one length. "
            "Rows must be time steps: pass list(X) if each row is a recording."
        )
