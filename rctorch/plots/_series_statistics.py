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


def dwell_histogram(
    counted: Kinetics | Mapping[Any, Kinetics],
    state: int | None = None,
    to: int | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The density of complete dwell times: all, those in ``state``, or those that led ``to``."""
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


def count_histogram(
    counted: Kinetics | Mapping[Any, Kinetics],
    duration: float | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The number of transitions per stretch of ``duration``, of which the data holds about 20."""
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


def spectra(series: Any, dt: float = 1.0, *, column: int | str = 0, ax: Axes | None = None) -> Axes:
    """The power spectral density, averaged in log-spaced bands."""
    entries, ax = labelled(series), get_axes(ax)
    handles: list[Any] = []
    for _, item, color in entries:
        frequencies, power = kinetics.spectrum(item, dt)
        pairs = np.c_[frequencies, power[:, Column.read(item, column).position]]
        handles += ax.loglog(*band_means(pairs, 59).T, color=color)
    ax.set(xlabel="frequency", ylabel="power density")
    return _with_legend(ax, handles, entries)


def landscape(series: Any, *, column: int | str = 0, ax: Axes | None = None) -> Axes:
    """The free energy ``-ln p(x)`` of one column, in units of kT above its minimum."""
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
