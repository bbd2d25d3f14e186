"""Plots of the statistics of series. Each takes one item, or ``{label: item}`` to compare some."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rctorch import kinetics
from rctorch.kinetics import Kinetics, band_means
from rctorch.plots._axes import get_axes
from rctorch.plots._common import plain_legend
from rctorch.plots._series_common import Column, labelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
    entries = labelled(counted)
    times = [item.dwell_times(state, to) for _, item, _ in entries]
    longest = max((np.quantile(some, 0.99) for some in times if len(some)), default=1.0)
    n_bins = int(np.clip(2 * min(map(len, times)) ** 0.5, 8, 30))
    dt = entries[0][1].dt
    width = dt * np.ceil(longest / n_bins / dt)  # whole steps, or the bins would alias
    ax = _histograms(entries, times, dt / 2 + width * np.arange(n_bins + 1), width, ax)
    ax.set(xlabel="dwell time" if state is None else f"dwell time in state {state}")
    ax.set(ylabel="density")
    return ax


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
    handles: list[Any] = []
    for _, item, color in entries:
        edges, counts = item.dwell_histogram(state)
        scale = 1 / (max(1, counts.sum()) * np.diff(np.log10(edges)))
        style: Any = {"linewidth": 1.8} if handles else {"fill": True, "alpha": 0.35}
        if not handles and counts.sum() >= _FEWEST_TO_FIT:
            fit = item.dwell_mixture(state)
            ax.plot(
                np.sqrt(edges[1:] * edges[:-1]), fit.expected(edges) * scale, "k--", linewidth=1
            )
        handles.append(ax.stairs(counts * scale, edges, color=color, **style))
    ax.set(xscale="log", xlabel=f"dwell time in state {state}", ylabel="share per decade")
    return _with_legend(ax, handles, entries)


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
    ax.set(xlabel="briefest visit counted", ylabel="rate", ylim=(0, None))
    return _with_legend(ax, handles, entries)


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
    entries = labelled(counted)
    if duration is None:
        shortest = min(item.time_in_state.sum() for _, item, _ in entries)
        duration = max(entries[0][1].dt, float(f"{shortest / 20:.1g}"))
    counts = [item.counts_per(duration) for _, item, _ in entries]
    pooled = np.concatenate(counts)
    low, high = (pooled.min(), pooled.max()) if len(pooled) else (0, 0)
    width = 1 + (high - low) // 16
    ax = _histograms(entries, counts, np.arange(low, high + width + 1, width) - 0.5, 1, ax)
    ax.set(xlabel=f"transitions in a time of {duration:,g}", ylabel="share of stretches")
    ax.locator_params("x", integer=True)
    return ax


def _histograms(
    entries: list[Any], samples: list[np.ndarray], edges: np.ndarray, unit: float, ax: Axes | None
) -> Axes:
    """The first is filled and the rest are outlines."""
    ax = get_axes(ax)
    handles: list[Any] = []
    for (_, _, color), values in zip(entries, samples, strict=True):
        heights = np.histogram(values, edges)[0] / (max(1, len(values)) * unit)
        style: Any = {"linewidth": 1.8} if handles else {"fill": True, "alpha": 0.35}
        handles.append(ax.stairs(heights, edges, color=color, **style))
    return _with_legend(ax, handles, entries)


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
    ax.set(xlabel="frequency", ylabel="power density")
    return _with_legend(ax, handles, entries)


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
    handles: list[Any] = []
    columns = [Column.read(item, column) for _, item, _ in entries]
    edges = np.histogram_bin_edges(columns[0].samples, 50)
    for (_, _, color), shown in zip(entries, columns, strict=True):
        counts = np.histogram(shown.samples, edges)[0]
        energy = np.log(counts.max() / np.where(counts, counts, np.nan))
        handles += ax.plot((edges[1:] + edges[:-1]) / 2, energy, ".-", color=color, markersize=3)
    ax.set_xlabel(columns[0].name, parse_math=False)
    ax.set_ylabel("−ln p")
    return _with_legend(ax, handles, entries)


def _with_legend(ax: Axes, handles: list[Any], entries: list[Any]) -> Axes:
    if entries[0][0] is not None:
        plain_legend(ax, handles, [label for label, _, _ in entries])
    return ax
