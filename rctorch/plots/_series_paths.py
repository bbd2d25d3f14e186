"""Plots of paths against time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rctorch import kinetics
from rctorch._checks import check_number
from rctorch.plots._common import (
    DATA_COLOR,
    MODEL_COLOR,
    finish,
    get_axes,
    plain_legend,
    read_array,
    to_numpy,
)
from rctorch.plots._series_common import Column
from rctorch.series import Periodic

_MOST_POINTS = 8000


def trace(
    X: Any,
    states: Any = None,
    dt: float | str = "auto",
    *,
    n_states: int | str = "auto",
    method: str = "auto",
    column: int | str = 0,
    periodic: Periodic = None,
    ax: Axes | None = None,
) -> Axes:
    """A recording, and over it the idealised trace. Several are drawn one after another.

    Parameters
    ----------
    X, states, dt, n_states, method, periodic
        As in ``kinetics.measure``.
    column : int or str
        The column to draw.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import plots, systems
    >>> ax = plots.trace(systems.level_signal(2_000, n_levels=2, dwell=50, random_state=0).data)
    """
    shown = Column.read(X, column)
    prepared = kinetics.prepare(X, states, periodic, dt=dt, n_states=n_states, method=method)
    return idealised_trace(shown, prepared.kinetics, get_axes(ax))


def idealised_trace(shown: Column, counted: kinetics.Kinetics, ax: Axes) -> Axes:
    dwells, dt = counted.dwells, counted.dt
    rows, values = _envelope(shown.values)
    ax.plot(dt * rows, values, color="0.65", linewidth=0.5)
    ends = np.where(dwells.next_state < 0, dwells.start + dwells.length, np.roll(dwells.start, -1))
    times = dt * np.stack([dwells.start, ends, ends], axis=1)
    levels = np.repeat(counted.states[dwells.state, shown.position, None], 3, axis=1)
    levels[dwells.next_state < 0, 2] = np.nan
    ax.plot(times.ravel(), levels.ravel(), color="C0", linewidth=1)
    ax.set_xmargin(0)
    return finish(ax, "time", shown.name)


def _envelope(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and values that draw the same line: the extremes of short blocks, if there are many."""
    if len(values) <= _MOST_POINTS:
        return np.arange(len(values)), values
    starts = np.arange(0, len(values), 2 * len(values) // _MOST_POINTS)
    extremes = [pick.reduceat(values, starts) for pick in (np.fmin, np.fmax)]
    return starts.repeat(2), np.stack(extremes, axis=1).ravel()


def relaxation(
    model: Any,
    starts: Any = None,
    n_steps: int | None = None,
    *,
    column: int = 0,
    controls: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Noise-free paths of a fitted ``NoiseTransitionRC``, which should settle on its states.

    By default ten ``starts`` are spread over the model's range, and followed until they rest.

    Parameters
    ----------
    model : NoiseTransitionRC
    starts, n_steps, controls
        As in ``model.relax``.
    column : int
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import plots, systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> model = NoiseTransitionRC(random_state=0).fit(systems.double_well(10_000, random_state=0))
    >>> ax = plots.relaxation(model)
    """
    if starts is None:
        pool = to_numpy(model.sample(1, 500, random_state=0, controls=controls))[:, 0]
        check_number("column", column, 0, pool.shape[1] - 1, integer=True)
        levels = np.linspace(pool[:, column].min(), pool[:, column].max(), 10)
        starts = pool[np.abs(pool[:, column] - levels[:, None]).argmin(axis=1)]
    paths = to_numpy(model.relax(starts, n_steps or 2000, controls=controls))
    check_number("column", column, 0, paths.shape[2] - 1, integer=True)
    first = to_numpy(starts).reshape(len(paths), 1, -1)
    values = np.concatenate([first, paths], axis=1)[..., column].T
    if n_steps is None:
        moving = (np.abs(values - values[-1]) > 0.01 * np.ptp(values)).any(axis=1)
        values = values[: 10 + int(1.5 * np.flatnonzero(moving).max(initial=0))]
    ax = get_axes(ax)
    for level in model.stable_states_[:, column]:
        ax.axhline(level, color=DATA_COLOR, linestyle=":", linewidth=1)
    ax.plot(model.dt_ * np.arange(len(values)), values, linewidth=1.2)
    ax.set(xlabel="time", ylabel="value without noise", xmargin=0)
    return ax


def forecast(
    history: Any,
    paths: Any,
    truth: Any = None,
    dt: float = 1.0,
    *,
    column: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The fan of ``paths`` ``(n_replicates, n_steps, d)`` after the end of ``history``, at time 0.

    The bands hold the central 50% and 90% of the paths. ``truth`` is what then happened.

    Parameters
    ----------
    history, truth : recordings
    paths : array
        From ``model.forecast``.
    dt : float
    column : int or str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import plots, systems
    >>> ax = plots.forecast([0.9, 1.1, 1.0], systems.double_well(100, 50, start=1, random_state=0))
    """
    check_number("dt", dt, 0, above=True)
    shown = Column.read(history, column)
    futures = read_array("paths", paths, (3,), "(n_replicates, n_steps, d)")[..., shown.position]
    past, ax = shown.values[-futures.shape[1] :], get_axes(ax)
    times = dt * np.arange(1, futures.shape[1] + 1)
    ax.plot(dt * np.arange(1 - len(past), 1), past, color=DATA_COLOR, linewidth=1)
    bands = np.quantile(futures, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    fill: dict[str, Any] = {"color": MODEL_COLOR, "linewidth": 0}
    handles: dict[str, Any] = {
        "median": ax.plot(times, bands[2], color=MODEL_COLOR)[0],
        "50%": ax.fill_between(times, bands[1], bands[3], alpha=0.4, **fill),
        "90%": ax.fill_between(times, bands[0], bands[4], alpha=0.18, **fill),
    }
    if truth is not None:
        actual = Column.read(truth, shown.position).values[: len(times)]
        handles["truth"] = ax.plot(times[: len(actual)], actual, "k--", linewidth=1)[0]
    ax.axvline(0, color="0.8", linewidth=1, zorder=0)
    ax.set_xmargin(0)
    plain_legend(ax, list(handles.values()), list(handles))
    return finish(ax, "time from the last measurement", shown.name)
