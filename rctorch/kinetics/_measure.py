"""Kinetics counted in data alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from rctorch._backend import Floats
from rctorch._checks import check_number
from rctorch.kinetics._drift import Drift
from rctorch.kinetics._prepare import prepare, warn_of
from rctorch.kinetics._result import Kinetics
from rctorch.kinetics._spectra import default_block, welch
from rctorch.series import Periodic, read_recordings, sampling_interval


def measure(
    X: Any,
    states: Any = None,
    dt: float | str = "auto",
    *,
    n_states: int | str = "auto",
    method: str = "auto",
    reach: float | None = None,
    hold: int | None = None,
    window: int | str = "auto",
    periodic: Periodic = None,
    level: float = 0.95,
) -> Kinetics:
    """Find the states of one recording or several, and the rates between them.

    A ``FitWarning`` says where the data cannot support the result.

    Parameters
    ----------
    X : (T,), (T, d), (R, T, d), or a list of recordings
        A row with NaN is missing. For levels, gaps of up to ten samples are summed over; nothing is
        counted across any other.
    states : (K,) or (K, d), optional
        The states' positions, kept in the order given. By default they are found, and sorted.
    dt : float or "auto"
        The sampling interval, in the time unit of the result. "auto" is the step of a pandas index,
        in seconds for dates, and otherwise 1.
    n_states : int or "auto"
        The number of states to find.
    method : "auto", "levels" or "wells"
        "levels" is a hidden Markov model of jumps under noise. "wells" counts passages between
        cores. "auto" takes the one that predicts held-out samples better.
    reach : float, optional
        Count between cores that reach this share of the way towards the other states; wells have
        0.1. ``states=[12, 28], reach=0`` counts between 12 and 28.
    hold : int, optional
        Count by the paper's rule: a transition is a crossing of the midpoint after which the series
        stays on the new side for ``hold`` samples.
    window : int or "auto"
        Count between cores on a moving average of this many samples.
    periodic : {column: period}, or one period for all columns, optional
        Columns that are angles.
    level : float
        The confidence level of the intervals.

    Returns
    -------
    Kinetics

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> made = systems.level_signal(n_levels=3, dwell=40, artefact="hum", random_state=0)
    >>> k = kinetics.measure(made.data)
    >>> len(k.states), round(k.rate / made.rate, 1)
    (3, 1.0)
    """
    check_number("reach", reach, 0, 0.5, also=[None])
    check_number("hold", hold, 1, integer=True, also=[None])
    check_number("window", window, 1, integer=True, also=["auto"])
    check_number("level", level, 0.5, 0.9999)
    rule: dict[str, Any] = {} if reach is None else {"reach": reach}
    if hold is not None:
        rule = {"hold": hold, "reach": 0.5, "window": 1}
    if not isinstance(window, str):
        rule["window"] = window
    prepared = prepare(X, states, periodic, dt=dt, n_states=n_states, method=method, rule=rule)
    warn_of(prepared.findings())
    return replace(prepared.kinetics, level=level)


def find_states(
    X: Any, *, n_states: int | str = "auto", method: str = "auto", periodic: Periodic = None
) -> Floats:
    """The positions of the levels or wells of ``X``.

    Parameters
    ----------
    X, n_states, method, periodic
        As in ``measure``.

    Returns
    -------
    (K, d) array
        Sorted by the first column.

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> kinetics.find_states(systems.double_well(50_000, random_state=0)).round().tolist()
    [[-1.0], [1.0]]
    """
    return prepare(X, None, periodic, n_states=n_states, method=method).states


def assign_states(
    X: Any,
    states: Any = None,
    *,
    n_states: int | str = "auto",
    method: str = "auto",
    periodic: Periodic = None,
    probabilities: bool = False,
) -> Any:
    """The idealised trace: the likeliest level, or the well whose core was visited last.

    Parameters
    ----------
    X, states, n_states, method, periodic
        As in ``measure``.
    probabilities : bool
        Give each state's probability instead. For wells it is 0 or 1.

    Returns
    -------
    array, laid out as X is
        Each row's state, and -1 in gaps and before the first core. Probabilities add an axis of
        length K, and are NaN there.

    Examples
    --------
    >>> from rctorch import kinetics
    >>> kinetics.assign_states([0.5, 0, 0.6, 1, 0.4], states=[0, 1]).tolist()
    [-1, 0, 0, 1, 1]
    """
    prepared = prepare(X, states, periodic, n_states=n_states, method=method)
    label = prepared.labeller.probabilities if probabilities else prepared.labeller.labels
    return prepared.recordings.arrange(label(prepared.encoded))


def drift(
    X: Any,
    states: Any = None,
    *,
    n_states: int | str = "auto",
    method: str = "auto",
    periodic: Periodic = None,
) -> Drift:
    """Test whether the states' positions, or the transition rate, change in the course of ``X``.

    Parameters
    ----------
    X, states, n_states, method, periodic
        As in ``measure``.

    Returns
    -------
    Drift

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> kinetics.drift(systems.double_well(50_000, random_state=0)).is_drifting
    False
    """
    return prepare(X, states, periodic, n_states=n_states, method=method).drift


def spectrum(
    X: Any, dt: float | str = "auto", *, block: int | None = None
) -> tuple[Floats, Floats]:
    """Welch's power density, from blocks between the gaps.

    Parameters
    ----------
    X, dt
        As in ``measure``.
    block : int, optional
        The number of samples in a block; by default at most 4,096.

    Returns
    -------
    frequencies : (F,) array
    density : (F, d) array

    Examples
    --------
    >>> import numpy as np
    >>> from rctorch import kinetics
    >>> frequencies, density = kinetics.spectrum(np.sin(np.pi * np.arange(4096) / 4))
    >>> float(frequencies[density.argmax()])
    0.125
    """
    check_number("block", block, 2, integer=True, also=[None])
    recordings = read_recordings(X)
    dt, series = sampling_interval(dt, recordings.step), recordings.series
    series = replace(series, values=series.values.astype(np.float64, copy=False))
    block = block or default_block(series)
    return np.fft.rfftfreq(block, dt), dt * welch(series, block)
