"""Plots of what a fitted ``NoiseTransitionRC`` makes of a recording."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rctorch import kinetics
from rctorch.plots._axes import get_axes
from rctorch.plots._common import plain_legend
from rctorch.plots._series_common import DATA_COLOR, MODEL_COLOR, Column, joined
from rctorch.plots._series_paths import idealised_trace, relaxation
from rctorch.plots._series_statistics import count_histogram, dwell_mixture, landscape, spectra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SETTLING = 100
_N_PATHS = 16


def separated_noise(
    model: Any, X: Any, *, column: int | str = 0, controls: Any = None, ax: Axes | None = None
) -> Axes:
    """The density of the noise in ``X`` (Eq. 7), beside a Gaussian of the same deviation.

    The start of each stretch is left out, as the reservoir is still settling there.

    Parameters
    ----------
    model : NoiseTransitionRC
    X : one recording or several
    column : int or str
    controls : optional
        Those of ``X``, if the model has any.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import plots, systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> x = systems.double_well(10_000, random_state=0)
    >>> ax = plots.separated_noise(NoiseTransitionRC(random_state=0).fit(x), x)
    """
    shown, ax = Column.read(X, column), get_axes(ax)
    series = shown.recordings.series
    rows = series.trimmed(head=int(np.clip(series.typical_length // 4, 1, _SETTLING))).rows()
    noise = joined(model.transform(X, controls=controls))[rows, shown.position]
    density, edges = np.histogram(noise, 60, density=True)
    bars = ax.stairs(density, edges, fill=True, color=DATA_COLOR, alpha=0.35)
    spread = noise.std() or 1.0
    gaussian = np.exp(-0.5 * ((edges - noise.mean()) / spread) ** 2) / (spread * (2 * np.pi) ** 0.5)
    (curve,) = ax.plot(edges, gaussian, color="C0", linewidth=1)
    ax.set(yscale="log", ylim=(density[density > 0].min() / 2, 2 * density.max()))
    ax.set(xlabel="noise per step", ylabel="density")
    plain_legend(ax, [bars, curve], ["separated", "Gaussian"], loc="lower center")
    return ax


def drift(
    model: Any,
    X: Any,
    *,
    column: int | str | None = None,
    controls: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The slow model's mean velocity at each value in ``X``, beside the measured one.

    With two columns, and none chosen, the model's velocities are arrows in the plane.

    Parameters
    ----------
    model : NoiseTransitionRC
    X : one recording or several
    column : int or str
    controls : optional
        Those of ``X``, if the model has any.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> from rctorch import plots, systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> x = systems.double_well(10_000, random_state=0)
    >>> ax = plots.drift(NoiseTransitionRC(random_state=0).fit(x), x)
    """
    shown, ax = Column.read(X, column or 0), get_axes(ax)
    series = shown.recordings.series
    rows = series.trimmed(tail=1).rows()
    now = series.values[rows]
    learned, measured = (
        model.coordinates_.difference(after, now) / model.dt_
        for after in (joined(model.predict(X, controls=controls))[rows], series.values[rows + 1])
    )
    if column is None and series.n_columns == 2:
        ax.quiver(
            *kinetics.cell_means(now, 16, np.hstack([now, learned])), angles="xy", color=MODEL_COLOR
        )
        ax.plot(*model.stable_states_.T, "o", color=DATA_COLOR)
        ax.set_ylabel(Column.read(X, 1).name, parse_math=False)
    else:
        table = np.stack([part[:, shown.position] for part in (now, measured, learned)], axis=1)
        values, measured, learned = kinetics.cell_means(table[:, :1], 30, table)
        ax.axhline(0, color="0.8", linewidth=1)
        handles = ax.plot(values, measured, ".", color=DATA_COLOR)
        handles += ax.plot(values, learned, color=MODEL_COLOR)
        ax.set_ylabel("drift per unit of time")
        plain_legend(ax, handles, ["data", "model"])
    ax.set_xlabel(shown.name, parse_math=False)
    return ax


def report(
    model: Any, X: Any, *, column: int | str = 0, controls: Any = None, random_state: Any = None
) -> Figure:
    """Data against model on one page. ``X`` may be the training data or, better, unseen data.

    Both are idealised by the model's labeller, and the paths are cut as ``X`` is. With controls,
    ``X`` must be from one condition.

    Parameters
    ----------
    model : NoiseTransitionRC
    X : one recording or several
    column : int or str
    controls : optional
        Those of ``X``, if the model has any.
    random_state : int, optional

    Returns
    -------
    Figure

    Examples
    --------
    >>> from rctorch import plots, systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> x = systems.double_well(10_000, random_state=0)
    >>> figure = plots.report(NoiseTransitionRC(random_state=0).fit(x), x)
    """
    from matplotlib import pyplot

    shown, comparison = Column.read(X, column), model.compare(X, random_state, controls=controls)
    n_steps = int(np.clip(len(shown.values), 2_000, 100_000))
    paths = model.sample(n_steps, _N_PATHS, random_state, controls=controls)
    both = {"data": X, "model": paths}
    counted = dict(zip(both, _count_alike(model, shown, Column.read(paths, 0)), strict=True))
    n_rows = -(-(6 + len(model.stable_states_)) // 4)
    figure = pyplot.figure(figsize=(13, 3.6 + 2.7 * n_rows), layout="constrained")
    grid = figure.add_gridspec(2 + n_rows, 4, height_ratios=[2, 2] + [3] * n_rows)
    top = idealised_trace(shown, counted["data"], figure.add_subplot(grid[0, :]))
    top.set_title("data", loc="left")
    first = Column.read(paths[0], shown.position)._replace(name=shown.name)
    below = figure.add_subplot(grid[1, :], sharey=top)
    idealised_trace(first, _count_alike(model, shown, first)[1], below).set_title(
        "model", loc="left"
    )
    axes = (figure.add_subplot(grid[2 + i // 4, i % 4]) for i in range(4 * n_rows))
    landscape(both, column=shown.position, ax=next(axes))
    spectra(both, model.dt_, column=shown.position, ax=next(axes))
    drift(model, X, column=column, controls=controls, ax=next(axes))
    relaxation(model, column=shown.position, controls=controls, ax=next(axes))
    separated_noise(model, X, column=column, controls=controls, ax=next(axes))
    count_histogram(counted, ax=next(axes))
    for state in range(len(model.stable_states_)):
        dwell_mixture(counted, state, ax=next(axes))
    verdict = "; ".join(comparison.misses) or "all statistics are within tolerance"
    figure.suptitle(
        f"{counted['data'].n_transitions:,} transitions in the data. Rates: data "
        f"{counted['data'].rate:.3g}, model {counted['model'].rate:.3g}. Check: {verdict}.",
        wrap=True,
    )
    return figure


def _count_alike(model: Any, data: Column, paths: Column) -> list[kinetics.Kinetics]:
    labeller, recorded = model.labeller_, data.recordings.series
    cut = paths.recordings.series.cut_like(labeller.stretches(recorded))
    units = {"states": model.stable_states_, "dt": model.dt_}
    return [
        replace(labeller.count(series, model.coordinates_), **units) for series in (recorded, cut)
    ]
