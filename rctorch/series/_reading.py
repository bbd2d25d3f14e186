"""Read one recording or several, from arrays, tables and tensors."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_array

from rctorch._backend import to_host
from rctorch.series._series import Series

_NO_ROWS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Recordings:
    """The user's recordings joined into one ``series``, with what it takes to hand results back."""

    series: Series
    sizes: list[int]
    layout: Literal["single", "stack", "list"]
    names: list[Any] | None  # the columns of a table
    device: torch.device | None  # set if tensors came in

    def column(self, index: int) -> str:
        """How to call a column in a message."""
        return f"Column {self.names[index]!r}" if self.names else f"Column {index}"

    def arrange(self, rows: NDArray[Any]) -> Any:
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
    lists of equal length are one table, with a row per time step.
    """
    several = _holds_recordings(X)
    items = list(X) if several else [X]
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
    holes = [start + _index_breaks(item) for start, item in zip(starts, items, strict=False)]
    series = Series.from_breaks(values, np.concatenate([starts, *holes]))
    if not np.isfinite(series.extremes).all():
        series = Series.from_mask(values, _valid_rows(values), series.segments[:, 0])
    if not series.n_samples:
        raise ValueError(
            "X has no complete row: every one holds a NaN. Drop any column that is empty."
        )
    device = items[0].device if isinstance(items[0], torch.Tensor) else None
    return Recordings(series, sizes, layout, names[0] if names else None, device)


def _holds_recordings(X: Any) -> bool:
    ragged = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    if not (isinstance(X, list | tuple) or ragged) or not len(X):
        return False
    if isinstance(X[0], list | tuple):
        return len({len(item) for item in X if hasattr(item, "__len__")}) > 1
    return getattr(X[0], "ndim", 0) > 0


def _as_floats(item: Any) -> NDArray[np.floating]:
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


def _valid_rows(values: NDArray[np.floating]) -> NDArray[np.bool_]:
    if (infinite := np.isinf(values).any(axis=1)).any():
        raise ValueError(
            f"X contains infinity, first in row {infinite.argmax()}. "
            "Replace it with NaN, which marks a gap."
        )
    return ~np.isnan(values).any(axis=1)


def _index_breaks(item: Any) -> NDArray[np.int64]:
    """The rows before which a pandas index skips steps, or starts again."""
    index: Any = getattr(item, "index", None)
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    kind = getattr(getattr(index, "dtype", None), "kind", "O")
    if kind not in "iufmM" or len(index) < 3:
        return _NO_ROWS
    times = index.asi8 if kind in "mM" else index.to_numpy(np.float64 if kind == "f" else np.int64)
    steps = np.diff(times).astype(np.float64)
    usual = np.quantile(steps, 0.5, method="nearest")
    if usual < 0 and kind in "mM":
        raise ValueError("The time index of X runs backwards. Use X.sort_index().")
    with np.errstate(divide="ignore", invalid="ignore"):
        multiples = steps / usual
    # The tolerance admits calendar months, and the jitter of a clock.
    regular = np.abs(multiples - 1) <= 0.2
    stray = ~(np.abs(multiples - multiples.round()) <= 0.2) | (multiples.round() < 1)
    if regular.mean() < 0.6 or np.count_nonzero(stray) > max(2, 0.05 * len(steps)):
        raise ValueError(
            f"The index of X is unevenly spaced or out of order: {1 - regular.mean():.0%} of its "
            "steps differ from the usual one. Resample to an even grid with NaN for gaps, or pass "
            "X.to_numpy() if the rows are evenly spaced in time after all."
        )
    return np.flatnonzero(~regular) + 1
