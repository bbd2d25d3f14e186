"""Catch what would otherwise be learned or counted in silence: clocks, transposes, spikes."""

import warnings

import numpy as np

from rctorch._backend import Floats
from rctorch.series._reading import Recordings
from rctorch.series._series import Series

_SAMPLES_TO_JUDGE = 50_000
_FEWEST_TO_JUDGE = 50
_TURNS = {2 * np.pi: "2 * np.pi", 360.0: "360"}


def screen(recordings: Recordings, declared: Floats) -> tuple[Series, Floats]:
    """Refuse a time column or recordings laid out as rows, and turn huge spikes into gaps.

    Also returns the ``declared`` periods, with those of any other columns that wrap like angles.
    """
    _refuse_transposed(recordings)
    series, periods = recordings.series, declared.copy()
    if series.n_samples < _FEWEST_TO_JUDGE:
        return series, periods
    for column in range(series.n_columns):
        if not declared[column]:
            _refuse_clock(recordings, column)
        periods[column] = _period_of(recordings, column, declared[column])
    if series.n_columns >= 3 and not declared.any():
        _warn_of_sweeps(series)
    return _without_spikes(series), periods


def _warn_of_sweeps(series: Series) -> None:
    """Columns that are alike and slow, yet have nothing to do with each other."""
    part = series.portion(_SAMPLES_TO_JUDGE)
    columns, steps = part.values[:, :32], part.differenced().samples()[:, :32]
    spreads = columns.std(axis=0)
    is_alike = (
        np.ptp(columns.mean(axis=0)) < 2 * spreads.min() and spreads.max() < 2 * spreads.min()
    )
    if not (is_alike and len(steps) and (steps.std(axis=0) < 1.25 * spreads).all()):
        return
    if np.abs(np.asarray(np.corrcoef(columns.T))[np.triu_indices(len(spreads), 1)]).mean() < 0.25:
        warnings.warn(
            f"The {series.n_columns} columns of X are alike but unrelated, as separate sweeps or "
            "molecules are. They are read as one recording of many variables. If each is a "
            "recording of its own, pass list(np.asarray(X).T).",
            stacklevel=5,
        )


def _refuse_transposed(recordings: Recordings) -> None:
    series = recordings.series
    n_rows, n_columns = series.values.shape
    if n_columns < 16:
        return
    block = series.values[slice(*series.segments[series.lengths.argmax()])][:1000, :1000]
    if n_columns > n_rows or (
        len(block) > 2 and 4 * _roughness(block.T) < _roughness(block) > block.var()
    ):
        raise ValueError(
            f"X has {n_rows} rows and {n_columns} columns, and time seems to run along each row. "
            "Rows must be time steps: pass list(X) if each row is a recording, or X.T if the rows "
            "are channels of one recording."
        )


def _roughness(block: Floats) -> float:
    return float(np.mean(np.diff(block, axis=0) ** 2))


def _steps(series: Series, column: int) -> Floats:
    rows = series.trimmed(tail=1)
    at = rows.rows(max(1, rows.n_samples // _SAMPLES_TO_JUDGE))
    return series.values[at + 1, column] - series.values[at, column]


def _refuse_clock(recordings: Recordings, column: int) -> None:
    steps = _steps(recordings.series, column)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    # A clock may be rounded, so that it repeats values, or start again in a joined file.
    if max(rises, falls) >= _FEWEST_TO_JUDGE - 1 and min(rises, falls) <= 0.005 * (rises + falls):
        raise ValueError(
            f"{recordings.column(column)} only {'rises' if rises > falls else 'falls'}, like a "
            "time or an index. Leave it out of X, and give the sampling interval as dt."
        )


def _period_of(recordings: Recordings, column: int, declared: float) -> float:
    values = recordings.series.samples(_SAMPLES_TO_JUDGE)[:, column]
    steps = np.abs(_steps(recordings.series, column))
    if declared and np.ptp(values) > 3 * declared and np.mean(steps > declared / 2) > 0.05:
        raise ValueError(
            f"{recordings.column(column)} spans {np.ptp(values):.4g} and often moves by over half "
            f"of its period of {declared:.4g}. Give it in its unit, such as 360 for degrees."
        )
    period = _wraps_at(values, steps)
    if period and declared > 1.5 * period:
        raise ValueError(
            f"{recordings.column(column)} wraps at {period:.4g}, but its period was given as "
            f"{declared:.4g}. Pass periodic={_TURNS[period]}."
        )
    if period and not declared:
        warnings.warn(
            f"{recordings.column(column)} jumps by {period:.4g}, like an angle that wraps, and is "
            f"taken for one. Pass periodic={{{column}: {_TURNS[period]}}} to say so.",
            stacklevel=4,
        )
    return declared or period


def _wraps_at(values: Floats, steps: Floats) -> float:
    """The full turn by which a column jumps, or zero. Two levels that far apart are no angle."""
    for period in _TURNS:
        if 0.97 * period < np.ptp(values) <= 1.001 * period:
            n_jumps = np.count_nonzero(steps > 0.9 * period)
            inner = np.abs(values - values.min() - period / 2) < 0.4 * period
            return period if n_jumps >= 3 and inner.mean() > 0.01 else 0.0
    return 0.0


def _without_spikes(series: Series) -> Series:
    """Make gaps of a few samples that lie over four times the signal's span outside it."""
    samples = series.samples(_SAMPLES_TO_JUDGE)
    rare = max(0.002, 2 / len(samples))
    low, high = np.quantile(samples, [rare, 1 - rare], axis=0)
    margin = np.where(high > low, 4 * (high - low), np.inf)
    if ((series.extremes >= low - margin) & (series.extremes <= high + margin)).all():
        return series
    spikes = ((series.values < low - margin) | (series.values > high + margin)).any(axis=1)
    at = np.flatnonzero(spikes)
    if len(at) > 3 * (1 + np.count_nonzero(np.diff(at) > 1)):
        return series  # they last, so they are visits to a rare state
    warnings.warn(
        f"X has {len(at)} spike(s) far outside its range, the first in row {at[0]} "
        f"({series.values[at[0]].tolist()}). They are treated as gaps; set them to NaN to say so.",
        stacklevel=4,
    )
    return series.only(~spikes)
