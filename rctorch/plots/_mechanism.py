"""Plots of the way over the barrier, in one column or two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes

from rctorch import kinetics
from rctorch._checks import check_number
from rctorch.kinetics import DriftDiffusion, FreeEnergy, Passages
from rctorch.plots._common import DATA_COLOR, Entry, finish, get_axes, labelled, stairs

_MOST_PATHS, _ARROWS_ACROSS = 30, 20


def free_energy(profile: FreeEnergy | Mapping[Any, FreeEnergy], *, ax: Axes | None = None) -> Axes:
    """A free-energy profile with its interval, or a map of it over two columns.

    Parameters
    ----------
    profile : FreeEnergy or {label: FreeEnergy}
        From ``kinetics.free_energy``. Over two columns, all but the first are drawn as contours.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> x = systems.double_well(10_000, random_state=0)
    >>> free_energy(kinetics.free_energy(x)).get_ylabel()
    'free energy (kT)'
    """
    entries, ax = _results(profile, FreeEnergy, "free_energy"), get_axes(ax)
    first = entries[0].item
    if first.points.shape[1] == 1:
        handles = [_band(ax, p.grid, p.points, p.values, p.interval, c) for _, p, c in entries]
        return finish(ax, first.grid.names[0], "free energy (kT)", handles, entries)
    _map(ax, first.grid, first.points, first.values, "free energy (kT)", cmap="viridis")
    handles = []
    for _, item, color in entries[1:]:
        _contours(ax, item.grid, item.points, item.values, range(1, 8), color)
        handles += ax.plot([], [], color=color)
    return finish(ax, first.grid.names[0], first.grid.names[1], handles, entries[1:])


def drift_diffusion(
    found: DriftDiffusion | Mapping[Any, DriftDiffusion], *, axes: Any = None
) -> tuple[Axes, Axes]:
    """The drift and the diffusion side by side, with their intervals.

    Over two columns, the drift is drawn as arrows, and the diffusion is the mean of its diagonal.

    Parameters
    ----------
    found : DriftDiffusion or, for one column, {label: DriftDiffusion}
        From ``kinetics.drift_diffusion``.
    axes : pair of matplotlib.axes.Axes, optional

    Returns
    -------
    pair of matplotlib.axes.Axes

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> x = systems.double_well(10_000, random_state=0)
    >>> [ax.get_ylabel() for ax in drift_diffusion(kinetics.drift_diffusion(x))]
    ['drift', 'diffusion']
    """
    entries = _results(found, DriftDiffusion, "drift_diffusion")
    first = entries[0].item
    if first.points.shape[1] == 2 and len(entries) > 1:
        raise ValueError("Maps over two columns cannot be overlaid. Plot them one at a time.")
    if axes is None:
        axes = pyplot.subplots(1, 2, figsize=(9, 3.8), layout="constrained")[1]
    for ax, name in zip(axes, ("drift", "diffusion"), strict=True):
        handles = []
        for _, item, color in entries if first.points.shape[1] == 1 else ():
            values, interval = getattr(item, name).ravel(), getattr(item, f"{name}_interval")
            handles.append(_band(ax, item.grid, item.centres, values, interval, color, item.points))
            ax.axhline(0, color="0.8", linewidth=1, zorder=0)
        finish(ax, first.grid.names[0], (*first.grid.names, name)[1], handles, entries)
    if first.points.shape[1] == 2:
        places = np.unravel_index(first.grid.cells(first.centres), first.grid.shape)
        shown = ~np.any(np.mod(places, -(-max(first.grid.shape) // _ARROWS_ACROSS)), axis=0)
        axes[0].quiver(*first.points[shown].T, *first.drift[shown].T, angles="xy", color=DATA_COLOR)
        mean = np.trace(first.diffusion, axis1=1, axis2=2) / 2
        _map(axes[1], first.grid, first.centres, mean, "diffusion", vmin=0)
    return axes[0], axes[1]


def committor(
    model: Any, X: Any, state: int | None = None, *, controls: Any = None, ax: Axes | None = None
) -> Axes:
    """The chance of reaching ``state`` first, wherever ``X`` has been.

    One column gives a curve with its interval. Two give a map, with a line where the chance is 1/2.

    Parameters
    ----------
    model : NoiseTransitionRC
        Fitted to one column or two.
    X : array-like
        A recording or generated paths, which set the range.
    state : int, optional
        By default the last.
    controls : optional
        As in ``model.committor``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> x = systems.double_well(5_000, random_state=0)
    >>> committor(NoiseTransitionRC(random_state=0).fit(x), x).get_ylabel()
    'chance of state 1 first'
    """
    states = model.stable_states_
    check_number("state", state, 0, len(states) - 1, integer=True, also=[None])
    if states.shape[1] > 2:
        raise ValueError(
            f"A map shows two columns, and this model has {states.shape[1]}. Call "
            "model.committor(points) on the slice that you want to see."
        )
    state = len(states) - 1 if state is None else state
    periodic = {i: period for i, period in enumerate(model.coordinates_.periods) if period} or None
    visited = kinetics.free_energy(X, periodic=periodic)
    grid, points, label = visited.grid, visited.points, f"chance of state {state} first"
    if states.shape[1] == 1:
        chances, interval = model.committor(points, controls=controls, return_interval=True)
        _band(ax := get_axes(ax), grid, points, chances[:, state], interval[:, state], "C1")
    else:
        chances = model.committor(points, controls=controls)[:, state]
        _map(ax := get_axes(ax), grid, points, chances, label, cmap="coolwarm", vmin=0, vmax=1)
        _contours(ax, grid, points, chances, [0.5], "black")
        ax.plot(*states.T, "o", color="white", markeredgecolor="black")
    return finish(ax, grid.names[0], (*grid.names, label)[1])


def passages(found: Passages, *, ax: Axes | None = None) -> Axes:
    """Up to thirty transition paths: one column against time, or the first two in their plane.

    Parameters
    ----------
    found : Passages
        From ``kinetics.passages``. Use its ``between`` to show one transition alone.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> x = systems.double_well(10_000, random_state=0)
    >>> passages(kinetics.passages(x)).get_xlabel()
    'time since leaving the core'
    """
    _results({None: found}, Passages, "passages")
    ax, n_columns = get_axes(ax), found.states.shape[1]
    periods, lines = found.periods[:2], dict[str, Any]()
    for index in np.linspace(0, len(found) - 1, min(len(found), _MOST_PATHS)).astype(int):
        path, name = found.paths[index][:, :2], f"{found.origin[index]} to {found.target[index]}"
        drawn = path if n_columns > 1 else np.c_[found.dt * np.arange(len(path)), path]
        wraps = (np.abs(np.diff(path, axis=0)) > np.where(periods, periods / 2, np.inf)).any(axis=1)
        drawn = np.insert(drawn, np.flatnonzero(wraps) + 1, np.nan, axis=0)
        color = lines[name].get_color() if name in lines else f"C{len(lines)}"
        (lines[name],) = ax.plot(*drawn.T, color=color, linewidth=0.8, alpha=0.7)
    names = [str(name) for name in found.names or [f"column {i}" for i in range(n_columns)]]
    if n_columns > 1:
        ax.plot(*found.states[:, :2].T, "o", color="white", markeredgecolor="black")
    else:
        names = ["time since leaving the core", names[0] if found.names else "value"]
        for position in found.states[:, 0]:
            ax.axhline(position, color="0.8", linewidth=1, zorder=0)
    shown = sorted(lines)
    return finish(
        ax, names[0], names[1], [lines[name] for name in shown], [(name,) for name in shown]
    )


def passage_durations(found: Passages | Mapping[Any, Passages], *, ax: Axes | None = None) -> Axes:
    """The density of the transition paths' durations, with each mean and its interval above it.

    Parameters
    ----------
    found : Passages or {label: Passages}
        From ``kinetics.passages``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> x = systems.double_well(10_000, random_state=0)
    >>> passage_durations({"data": kinetics.passages(x)}).get_xlabel()
    'duration of the transition path'
    """
    entries = _results(found, Passages, "passages")
    if not all(len(item) for _, item, _ in entries):
        raise ValueError("There are no transition paths to show. Record for longer.")
    ax, items = get_axes(ax), [entry.item for entry in entries]
    times, weights = [item.durations for item in items], [item.weights for item in items]
    histograms = kinetics.time_histograms(times, max(item.dt for item in items), weights)
    handles = stairs(ax, histograms, entries)
    top = ax.get_ylim()[1]
    for rank, (_, item, color) in enumerate(entries):
        mean, height = item.mean_duration, top * (1 + 0.05 * rank)
        ax.plot([mean.value, mean.low, mean.high], [height] * 3, "o-", markevery=[0], color=color)
    return finish(ax, "duration of the transition path", "density", handles, entries)


def _results(given: Any, kind: type, maker: str) -> list[Entry]:
    entries = labelled(given)
    if not entries or not all(isinstance(item, kind) for _, item, _ in entries):
        raise TypeError(f"This plot takes a result, not a recording: pass kinetics.{maker}(X).")
    if len({item.points.shape[1] for _, item, _ in entries if hasattr(item, "points")}) > 1:
        raise ValueError("Some results span one column and some two. Plot them apart.")
    return entries


def _band(
    ax: Axes, grid: Any, centres: Any, values: Any, interval: Any, color: str, points: Any = None
) -> Any:
    """A curve with its interval, broken where bins are empty."""
    table = np.c_[centres if points is None else points, values, interval.reshape(-1, 2)]
    x, y, low, high = (grid.image(centres, column) for column in table.T)
    ax.fill_between(x, low, high, color=color, alpha=0.25, linewidth=0)
    return ax.plot(x, y, ".-", color=color, markersize=3)[0]


def _map(ax: Axes, grid: Any, points: Any, values: Any, label: str, **style: Any) -> None:
    mesh = ax.pcolormesh(*grid.edges, grid.image(points, values).T, **style)
    ax.figure.colorbar(mesh, ax=ax, label=label)


def _contours(ax: Axes, grid: Any, points: Any, values: Any, levels: Any, color: str) -> None:
    x, y = (column.reshape(grid.shape) for column in grid.centres.T)
    ax.contour(x, y, grid.image(points, values), list(levels), colors=color, linewidths=0.9)
