"""Plots of what a fitted ``NoiseTransitionRC`` makes of a recording."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rctorch import kinetics
from rctorch.plots._axes import get_axes
from rctorch.plots._common import plain_legend
from rctorch.plots._series_common import DATA_COLOR, MODEL_COLOR, Column, joined
from rctorch.plots._series_paths import relaxation, trace
from rctorch.plots._series_statistics import count_histogram, dwell_histogram, landscape, spectra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FEWEST_IN_BIN = 20


def separated_noise(model: Any, X: Any, *, column: int | str = 0, ax: Axes | None = None) -> Axes:
    """The density of the noise in ``X`` (Eq. 7), beside a Gaussian of the same deviation."""
    shown, ax = Column.read(X, column), get_axes(ax)
    rows = shown.recordings.series.trimmed(head=1).rows()
    noise = joined(model.transform(X))[rows, shown.position]
    density, edges = np.histogram(noise, 60, density=True)
    bars = ax.stairs(density, edges, fill=True, color=DATA_COLOR, alpha=0.35)
    spread = noise.std() or 1.0
    gaussian = np.exp(-0.5 * ((edges - noise.mean()) / spread) ** 2) / (spread * (2 * np.pi) ** 0.5)
    (curve,) = ax.plot(edges, gaussian, color="C0", linewidth=1)
    ax.set(yscale="log", ylim=(density[density > 0].min() / 2, 2 * density.max()))
    ax.set(xlabel="noise per step", ylabel="density")
    plain_legend(ax, [bars, curve], ["separated", "Gaussian"], loc="lower center")
    return ax


def drift(model: Any, X: Any, *, column: int | str | None = None, ax: Axes | None = None) -> Axes:
    """The slow model's mean velocity at each value in ``X``, beside the measured one.

    With two columns, and none chosen, the model's velocities are arrows in the plane.
    """
    shown, ax = Column.read(X, column or 0), get_axes(ax)
    series = shown.recordings.series
    rows = series.trimmed(tail=1).rows()
    now = series.values[rows]
    learned, measured = (
        model.coordinates_.difference(after, now) / model.dt
        for after in (joined(model.predict(X))[rows], series.values[rows + 1])
    )
    if column is None and series.n_columns == 2:
        ax.quiver(*_cell_means(now, 16, np.hstack([now, learned])), angles="xy", color=MODEL_COLOR)
        ax.plot(*model.stable_states_.T, "o", color=DATA_COLOR)
        ax.set_ylabel(Column.read(X, 1).name, parse_math=False)
    else:
        table = np.stack([part[:, shown.position] for part in (now, measured, learned)], axis=1)
        values, measured, learned = _cell_means(table[:, :1], 30, table)
        ax.axhline(0, color="0.8", linewidth=1)
        handles = ax.plot(values, measured, ".", color=DATA_COLOR)
        handles += ax.plot(values, learned, color=MODEL_COLOR)
        ax.set_ylabel("drift per unit of time")
        plain_legend(ax, handles, ["data", "model"])
    ax.set_xlabel(shown.name, parse_math=False)
    return ax


def _cell_means(points: np.ndarray, n_bins: int, table: np.ndarray) -> np.ndarray:
    """Each column of ``table``, averaged over the well-filled cells of a grid on ``points``."""
    span = np.ptp(points, axis=0)
    bins = ((points - points.min(axis=0)) / np.where(span, span, 1) * (n_bins - 1e-3)).astype(int)
    cells = bins @ n_bins ** np.arange(points.shape[1])
    sizes = np.bincount(cells)
    kept = sizes >= min(_FEWEST_IN_BIN, sizes.max())
    return np.array([np.bincount(cells, values)[kept] / sizes[kept] for values in table.T])


def report(model: Any, X: Any, *, column: int | str = 0, random_state: Any = None) -> Figure:
    """Data against model on one page. ``X`` may be the training data or, better, unseen data."""
    from matplotlib import pyplot

    shown, comparison = Column.read(X, column), model.compare(X, random_state)
    n_steps = int(np.clip(len(shown.values), 2_000, 100_000))
    paths = model.sample(n_steps, 16, random_state)
    rule = {"states": model.stable_states_, "dt": model.dt}
    periodic = {i: period for i, period in enumerate(model.coordinates_.periods) if period} or None
    both = {"data": X, "model": paths}
    counted = {
        name: kinetics.measure(item, **rule, window=model.cores_.window, periodic=periodic)
        for name, item in both.items()
    }
    figure = pyplot.figure(figsize=(13, 9), layout="constrained")
    grid = figure.add_gridspec(4, 4, height_ratios=[2, 2, 3, 3])
    top = figure.add_subplot(grid[0, :])
    trace(X, **rule, column=column, periodic=periodic, ax=top).set_title("data", loc="left")
    below = figure.add_subplot(grid[1, :], sharey=top)
    trace(paths[0], **rule, column=shown.position, periodic=periodic, ax=below)
    below.set_title("model", loc="left")
    below.set_ylabel(shown.name, parse_math=False)
    axes = (figure.add_subplot(grid[2 + i // 4, i % 4]) for i in range(8))
    landscape(both, column=shown.position, ax=next(axes))
    spectra(both, model.dt, column=shown.position, ax=next(axes))
    drift(model, X, column=column, ax=next(axes))
    relaxation(model, column=shown.position, ax=next(axes))
    separated_noise(model, X, column=column, ax=next(axes))
    count_histogram(counted, ax=next(axes))
    for state in (0, len(model.stable_states_) - 1):
        dwell_histogram(counted, state, ax=next(axes))
    verdict = "; ".join(comparison.misses) or "all statistics are within tolerance"
    figure.suptitle(
        f"{counted['data'].n_transitions:,} transitions in the data. Rates: data "
        f"{counted['data'].rate:.3g}, model {counted['model'].rate:.3g}. Check: {verdict}.",
        wrap=True,
    )
    return figure
