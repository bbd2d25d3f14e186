"""Plots of the statistics of series. Each takes one item, or ``{label: item}`` to compare some."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rctorch import kinetics
from rctorch.kinetics import Kinetics, band_means
from rctorch.plots._common import finish, get_axes, labelled, stairs
from rctorch.plots._series_common import Column

_FEWEST_TO_FIT = 10


def dwell_histogram(
    counted: Kinetics | Mapping[Any, Kinetics],
    state: int | None = None,
    to: int | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The density of complete dwell times: all, those in ``state``, or those that led ``to``.

    Parameters
    ----------
    counted : Kinetics, or {label: Kinetics}
    state, to : int, optional
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import kinetics, plots, systems
    >>> x = systems.double_well(20_000, random_state=0)
    >>> ax = plots.dwell_histogram(kinetics.measure(x), state=0)
    """
    entries, ax = labelled(counted), get_axes(ax)
    times = [entry.item.dwell_times(state, to) for entry in entries]
    handles = stairs(ax, kinetics.time_histograms(times, entries[0].item.dt), entries)
    across = "dwell time" if state is None else f"dwell time in state {state}"
    return finish(ax, across, "density", handles, entries)


def dwell_mixture(
    counted: Kinetics | Mapping[Any, Kinetics], state: int, *, ax: Axes | None = None
) -> Axes:
    """The dwells in ``state`` in bins of log time, with the sum of exponentials fitted to them.

    On these axes each exponential is a hump, whose top lies at its mean dwell.

    Parameters
    ----------
    counted : Kinetics, or {label: Kinetics}
        The fit is that of the first.
    state : int
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import kinetics, plots, systems
    >>> x = systems.double_well(20_000, random_state=0)
    >>> ax = plots.dwell_mixture(kinetics.measure(x), state=0)
    """
    entries, ax = labelled(counted), get_axes(ax)
    histograms: list[Any] = []
    for _, item, _ in entries:
        edges, counts = item.dwell_histogram(state)
        scale = 1 / (max(1, counts.sum()) * np.diff(np.log10(edges)))
        if not histograms and counts.sum() >= _FEWEST_TO_FIT:
            fitted = item.dwell_mixture(state).expected(edges) * scale
            ax.plot(np.sqrt(edges[1:] * edges[:-1]), fitted, "k--", linewidth=1)
        histograms.append((counts * scale, edges))
    handles = stairs(ax, histograms, entries)
    ax.set_xscale("log")
    return finish(ax, f"dwell time in state {state}", "share per decade", handles, entries)


def resolution(counted: Kinetics | Mapping[Any, Kinetics], *, ax: Axes | None = None) -> Axes:
    """The rate of the idealised trace against the briefest visit that is counted.

    The band is the interval of the reported rate, which for levels allows for unseen visits.

    Parameters
    ----------
    counted : Kinetics, or {label: Kinetics}
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import kinetics, plots, systems
    >>> x = systems.double_well(20_000, random_state=0)
    >>> ax = plots.resolution(kinetics.measure(x))
    """
    entries, ax = labelled(counted), get_axes(ax)
    handles: list[Any] = []
    for _, item, color in entries:
        handles += ax.semilogx(*item.rate_by_resolution(), ".-", color=color)
        if np.isfinite(item.rate_interval).all():
            ax.axhspan(*item.rate_interval, color=color, alpha=0.15, linewidth=0)
    ax.set_ylim(0, None)
    return finish(ax, "briefest visit counted", "rate", handles, entries)


def count_histogram(
    counted: Kinetics | Mapping[Any, Kinetics],
    duration: float | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The number of transitions per stretch of ``duration``, of which the data holds about 20.

    Parameters
    ----------
    counted : Kinetics, or {label: Kinetics}
    duration : float, optional
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import kinetics, plots, systems
    >>> x = systems.double_well(20_000, random_state=0)
    >>> ax = plots.count_histogram(kinetics.measure(x))
    """
    entries, ax = labelled(counted), get_axes(ax)
    if duration is None:
        shortest = min(item.time_in_state.sum() for _, item, _ in entries)
        duration = max(entries[0][1].dt, float(f"{shortest / 20:.1g}"))
    counts = [item.counts_per(duration) for _, item, _ in entries]
    handles = stairs(ax, kinetics.count_histograms(counts), entries)
    ax.locator_params("x", integer=True)
    across = f"transitions in a time of {duration:,g}"
    return finish(ax, across, "share of stretches", handles, entries)


def spectra(
    series: Any, dt: float | str = "auto", *, column: int | str = 0, ax: Axes | None = None
) -> Axes:
    """The power spectral density, averaged in log-spaced bands.

    Parameters
    ----------
    series : recordings, or {label: recordings}
    dt : float or "auto"
    column : int or str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import kinetics, plots, systems
    >>> x = systems.double_well(20_000, random_state=0)
    >>> ax = plots.spectra(x, dt=0.01)
    """
    entries, ax = labelled(series), get_axes(ax)
    handles: list[Any] = []
    for _, item, color in entries:
        frequencies, power = kinetics.spectrum(item, dt)
        pairs = np.c_[frequencies, power[:, Column.read(item, column).position]]
        handles += ax.loglog(*band_means(pairs, 59).T, color=color)
    return finish(ax, "frequency", "power density", handles, entries)


def landscape(series: Any, *, column: int | str = 0, ax: Axes | None = None) -> Axes:
    """The free energy ``-ln p(x)`` of one column, in units of kT above its minimum.

    Parameters
    ----------
    series : recordings, or {label: recordings}
    column : int or str
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import kinetics, plots, systems
    >>> x = systems.double_well(20_000, random_state=0)
    >>> ax = plots.landscape(x)
    """
    entries, ax = labelled(series), get_axes(ax)
    columns = [Column.read(entry.item, column) for entry in entries]
    points, energies = kinetics.binned_energies([shown.samples for shown in columns])
    handles: list[Any] = []
    for entry, energy in zip(entries, energies, strict=True):
        handles += ax.plot(points, energy, ".-", color=entry.color, markersize=3)
    return finish(ax, columns[0].name, "−ln p", handles, entries)
