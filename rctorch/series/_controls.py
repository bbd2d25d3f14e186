"""Known inputs, such as a force or a temperature, beside a recording or asked of a model."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from rctorch._backend import Array, Floats, Integers, to_host
from rctorch.series._reading import Recordings
from rctorch.series._series import Series

Names = list[Any] | None

_MOST_COLUMNS = 16
_BLOCK = 256


def read_controls(
    controls: Any, recordings: Recordings, fitted: "Controls | None" = None
) -> tuple[Floats, Names]:
    """The controls ``(n_rows, k)`` at each row of the joined ``recordings``, and their names.

    Each recording has a value, a row of values, or one of those for each of its samples. A single
    value or row serves all recordings. Tables and dicts are read by their column names. With
    ``fitted``, the columns must be the ones that it describes.
    """
    several = recordings.layout != "single"
    values, names = _read(controls, recordings.sizes, several, fitted)
    used = recordings.series.rows()
    if (missing := ~np.isfinite(values[used]).all(axis=1)).any():
        raise ValueError(
            f"controls has {missing.sum():,} gap(s) where X has none, the first in row "
            f"{used[missing.argmax()]:,}. Fill them in, or set those rows of X to NaN."
        )
    return values, names


def changes_in(controls: Array) -> Integers:
    """The rows of ``(n, k)`` that differ from the row before."""
    return np.flatnonzero(np.diff(controls, axis=0).any(axis=1)) + 1


def one_condition(series: Series) -> Series:
    """The longest part of a compact series over which its controls, if any, stay the same."""
    if series.controls is None:
        return series
    edges = np.r_[0, changes_in(series.controls), len(series.values)]
    longest = np.diff(edges).argmax()
    return series.between(*edges[longest : longest + 2])


def conditions(series: Series) -> list[Series]:
    """A series cut into a few compact parts of like controls, in blocks that keep time unbroken."""
    series = series.compact()
    controls = np.asarray(series.controls, np.float64)
    starts = np.union1d(series.segments[:, 0], np.arange(0, len(controls), _BLOCK))
    if len(changes := changes_in(controls)) < len(starts):  # steps, and no ramp
        starts = np.union1d(series.segments[:, 0], changes)
    sizes = np.diff(starts, append=len(controls))
    means = (np.add.reduceat(controls, starts) / sizes[:, None]).round(9)
    centres = np.unique(means, axis=0)
    if len(centres) > (most := 6 + 2 * controls.shape[1]):
        with warnings.catch_warnings(action="ignore"):  # of an empty cluster, which does no harm
            centres = kmeans2(centres, most, minit="++", seed=0)[0]
    nearest = np.repeat(vq(means, centres)[0], sizes)
    return [series.only(nearest == part).compact() for part in np.unique(nearest)]


@dataclass(frozen=True)
class Controls:
    """The controls that a model was fitted with, and the map to their standardised values.

    Attributes
    ----------
    names : list or None
        The columns, if they came with names.
    mean, deviation, lowest, highest : (k,) arrays
        Over the recorded samples.
    """

    names: Names
    mean: Floats
    deviation: Floats
    lowest: Floats
    highest: Floats

    @classmethod
    def fit(cls, values: Floats, names: Names) -> "Controls":
        """From the values ``(n, k)`` at the recorded samples."""
        lowest, highest = values.min(axis=0), values.max(axis=0)
        for column in np.flatnonzero(highest - lowest <= 1e-12 * np.abs(highest)):
            which = f"column {(names[column] if names else int(column))!r} of " * (len(lowest) > 1)
            raise ValueError(
                f"The value of {which}controls is constant ({lowest[column]:g}), so its effect "
                "cannot be learned. Record at two or more values, or leave it out."
            )
        fitted = cls(names, values.mean(axis=0), values.std(axis=0), lowest, highest)
        scaled = fitted.encode(values)
        if np.linalg.eigvalsh(scaled.T @ scaled / len(scaled))[0] < 1e-9:
            raise ValueError(
                "The columns of controls change together, so their effects cannot be told apart. "
                "Leave one out, or add recordings in which they vary separately."
            )
        return fitted

    def encode(self, values: Floats) -> Floats:
        """``(..., k)`` in the user's units to standardised values."""
        return (values - self.mean) / self.deviation

    def protocol(self, controls: Any, *lengths: int) -> Floats:
        """Read a request: ``(1, k)`` for a constant, else ``(T, k)`` with ``T`` in ``lengths``."""
        for length in (1, *lengths):
            try:
                values = _read(controls, [length], False, self)[0]
                break
            except _WrongLengthError:
                continue
        else:
            each = " or ".join(f"{length:,}" for length in lengths)
            k = len(self.mean)
            raise ValueError(
                f"controls must be {'one value' if k == 1 else f'one row of {k} values'}"
                f"{f', or a protocol with one for each of {each} steps' if each else ''}; "
                f"got shape {np.shape(controls)}."
            )
        if not np.isfinite(values).all():
            raise ValueError("controls has gaps (NaN or infinity). Give a number for every step.")
        return values

    def beyond(self, values: Floats) -> str | None:
        """In words, how ``values`` ``(T, k)`` lie far outside the recorded range, if they do.

        Far is more than the width of that range.
        """
        excess = np.maximum(self.lowest - values, values - self.highest)
        excess /= self.highest - self.lowest
        row, column = np.unravel_index(excess.argmax(), excess.shape)
        if excess[row, column] <= 1 + 1e-9:
            return None
        return (
            f"controls reaches {values[row, column]:g}, far outside the recorded range of "
            f"{self.lowest[column]:g} to {self.highest[column]:g}. The model only continues the "
            "trend within that range, which no data confirms out here. Record closer to this value."
        )


class _WrongLengthError(ValueError):
    """The controls have a shape that fits no reading."""


def _read(
    controls: Any, sizes: list[int], several: bool, fitted: Controls | None
) -> tuple[Floats, Names]:
    n_columns, wanted = (len(fitted.mean), fitted.names) if fitted else (None, None)
    columns = _by_name(controls, wanted)
    if columns is None:
        values, names = _by_row(controls, sizes, several, n_columns), None
    else:
        names = list(columns)
        if wanted and set(names) != set(wanted):
            raise ValueError(f"controls has the columns {names}, but fit was given {wanted}.")
        names = wanted or names
        values = np.hstack([_by_row(columns[name], sizes, several, 1) for name in names])
    if n_columns not in (None, values.shape[1]):
        raise ValueError(
            f"controls has {values.shape[1]} column(s), but fit was given {n_columns}."
        )
    return values, names


def _by_name(controls: Any, wanted: Names) -> Mapping[Any, Any] | None:
    """The named columns of a dict, a table, a row of a table, or a list of those."""
    if isinstance(controls, list | tuple) and controls:
        if not (tables := [_by_name(controls[0], wanted)])[0]:
            return None
        tables += [_by_name(item, wanted) for item in controls[1:]]
        if any(table is None or set(table) != set(tables[0] or ()) for table in tables):
            raise ValueError("The entries of controls have different columns. Give each the same.")
        return {name: [table[name] for table in tables if table] for name in tables[0] or ()}
    if hasattr(controls, "columns"):
        return {name: controls[name] for name in controls.columns}
    is_row = wanted and hasattr(controls, "keys") and set(controls.keys()) == set(wanted)
    return dict(controls) if is_row or isinstance(controls, Mapping) else None


def _by_row(controls: Any, sizes: list[int], several: bool, n_columns: int | None) -> Floats:
    entries = controls if isinstance(controls, list | tuple) else _as_numbers(controls)
    n_entries = len(entries) if getattr(entries, "ndim", 1) else 0
    if n_entries == len(sizes) and (several or np.ndim(entries[0]) > 0):
        parts = [_spread(*pair, n_columns) for pair in zip(entries, sizes, strict=True)]
        if len({part.shape[1] for part in parts}) > 1:
            raise _WrongLengthError(
                "The entries of controls differ in their number of columns, or one has the wrong "
                f"length for its recording. The recordings have {sizes[:8]} samples."
            )
        return np.concatenate(parts)
    if several and n_entries not in (0, sum(sizes), n_columns):
        raise _WrongLengthError(
            f"controls has length {n_entries:,}, but X holds {len(sizes):,} recordings. Give a "
            "value for each recording, or for each a sequence with a value for every sample."
        )
    if not several and n_columns is None and n_entries not in (0, 1, sum(sizes)):
        n_columns = 1  # a row of values would be constant
    return _spread(entries, sum(sizes), n_columns)


def _spread(entry: Any, size: int, n_columns: int | None) -> Floats:
    """``(size, k)`` from a value, a row, or one of those for each sample."""
    values = _as_numbers(entry)
    is_row = values.size == n_columns if n_columns else 0 < values.size <= _MOST_COLUMNS
    if values.ndim == 1 and len(values) == size and n_columns in (None, 1):
        return values[:, None]
    if values.ndim == 2 and len(values) == size and 0 < values.shape[1] <= _MOST_COLUMNS:
        return values
    if not values.ndim or (is_row and values.size == values.shape[-1]):
        return np.broadcast_to(values.ravel(), (size, values.size))
    raise _WrongLengthError(
        f"controls has shape {values.shape} for a recording of {size:,} samples. Give one value, "
        f"or one for every sample, in {n_columns or f'at most {_MOST_COLUMNS}'} column(s)."
    )


def _as_numbers(values: Any) -> Any:
    values = to_host(values)
    is_flat = getattr(values, "ndim", 0) == 1 and len(values)
    if is_flat and values.dtype.kind == "O" and np.ndim(next(iter(values))):
        return list(values)  # sequences of unequal length, which are read one by one
    try:
        if hasattr(values, "to_numpy") and hasattr(values, "isna"):
            return values.to_numpy(np.float64, na_value=np.nan)
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(np.float64), np.nan)
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"controls must hold numbers, in rows of equal length ({error}). Code categories as "
            "columns of 0 and 1."
        ) from error
