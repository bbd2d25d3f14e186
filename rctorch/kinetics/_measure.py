"""Kinetics counted in data alone."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rctorch._checks import check_number
from rctorch.kinetics._cores import Cores
from rctorch.kinetics._drift import Drift, find_drift
from rctorch.kinetics._result import Kinetics
from rctorch.kinetics._spectra import default_block, welch
from rctorch.kinetics._states import choose_cores, read_states
from rctorch.series import Coordinates, Periodic, Series, read_periods, read_recordings, screen


def measure(
    X: Any,
    states: Any = None,
    dt: float = 1.0,
    *,
    reach: float = 0.1,
    hold: int | None = None,
    window: int | str = "auto",
    periodic: Periodic = None,
    level: float = 0.95,
) -> Kinetics:
    """Count the transitions in one recording or several, measured or generated.

    Parameters
    ----------
    X : (T,), (T, d), (R, T, d), or a list of recordings
        A row with NaN is a gap, across which nothing is counted.
    states : (K,) or (K, d), optional
        The states' positions, kept in the order given. By default they are found, and sorted.
    dt : float
        The sampling interval, in the time unit of the result.
    reach : float
        A transition is the first entry into another state's core, which reaches this share of the
        way towards the other states. ``states=[12, 28], reach=0`` counts between 12 and 28.
    hold : int, optional
        Use the paper's rule instead of cores: a transition is a crossing of the midpoint after
        which the series stays on the new side for ``hold`` samples.
    window : int or "auto"
        Count on a moving average of this many samples. "auto" takes the shortest that keeps noise
        from counting as transitions, which is 1 unless the states overlap.
    periodic : {column: period}, or one period for all columns, optional
        Columns that are angles.
    level : float
        The confidence level of the intervals.
    """
    check_number("dt", dt, 0, above=True)
    check_number("reach", reach, 0, 0.5)
    check_number("hold", hold, 1, integer=True, also=[None])
    check_number("window", window, 1, integer=True, also=["auto"])
    check_number("level", level, 0.5, 0.9999)
    series, coordinates, cores, positions = _prepare(X, states, periodic)
    cores = replace(cores, reach=reach)
    if hold is not None:
        cores = replace(cores, reach=0.5, hold=hold, window=1)
    if not isinstance(window, str):
        cores = replace(cores, window=window)
    return Kinetics(positions, cores.dwells(series, coordinates), dt, cores.window, level)


def find_states(X: Any, *, periodic: Periodic = None) -> NDArray[np.floating]:
    """The stable states ``(K, d)``, sorted: the clear peaks of the density.

    The series is averaged over longer and longer windows until peaks appear between which the
    transition count no longer depends on the window. If none do, there is one state.
    """
    return _prepare(X, None, periodic)[-1]


def assign_states(X: Any, states: Any = None, *, periodic: Periodic = None) -> Any:
    """For each row, the state whose core was visited last; -1 before the first, and in gaps."""
    series, coordinates, cores, _ = _prepare(X, states, periodic)
    return read_recordings(X).arrange(cores.labels(coordinates.encode_series(series)))


def drift(X: Any, states: Any = None, *, periodic: Periodic = None) -> Drift:
    """Test whether the states' levels, or the transition rate, change in the course of ``X``."""
    series, coordinates, cores, _ = _prepare(X, states, periodic)
    return find_drift(coordinates.encode_series(series), cores)


def spectrum(
    X: Any, dt: float = 1.0, *, block: int | None = None
) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Frequencies ``(F,)`` and Welch's power density ``(F, d)``, from blocks between the gaps."""
    check_number("dt", dt, 0, above=True)
    check_number("block", block, 2, integer=True, also=[None])
    series = read_recordings(X).series
    series = replace(series, values=series.values.astype(np.float64, copy=False))
    block = block or default_block(series)
    return np.fft.rfftfreq(block, dt), dt * welch(series, block)


def _prepare(
    X: Any, states: Any, periodic: Periodic
) -> tuple[Series, Coordinates, Cores, NDArray[np.floating]]:
    recordings = read_recordings(X)
    n_columns = recordings.series.n_columns
    periods = read_periods(periodic, n_columns, recordings.names)
    given = None if states is None else read_states(states, n_columns)
    series = screen(recordings, periods)
    coordinates = Coordinates.fit(series, periods, including=given)
    cores = choose_cores(series, coordinates, given)
    return series, coordinates, cores, coordinates.decode(cores.centres) if given is None else given
