"""Plots of what a fitted ``NoiseTransitionRC`` makes of a recording."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rctorch import kinetics
from rctorch.plots._common import (
    DATA_COLOR,
    MODEL_COLOR,
    finish,
    get_axes,
    labelled,
    plain_legend,
    stairs,
)
from rctorch.plots._series_common import Column, joined
from rctorch.plots._series_paths import idealised_trace, relaxation
from rctorch.plots._series_statistics import count_histogram, dwell_mixture, landscape, spectra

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
    noise = joined(model.transform(X, controls=controls))[:, shown.position]
    (density, edges), gaussian = kinetics.noise_histogram(shown.recordings.series, noise)
    (bars,) = stairs(ax, [(density, edges)], labelled(noise))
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
    series, predicted = shown.recordings.series, joined(model.predict(X, controls=controls))
    columns = [0, 1] if column is None and series.n_columns == 2 else [shown.position]
    points, *steps = kinetics.mean_steps(series, predicted, model.coordinates_.periods, columns)
    measured, learned = np.divide(steps, model.dt_)
    if len(columns) == 2:
        ax.quiver(*points, *learned, angles="xy", color=MODEL_COLOR)
        ax.plot(*model.stable_states_.T, "o", color=DATA_COLOR)
        return finish(ax, shown.name, shown.recordings.label(1))
    ax.axhline(0, color="0.8", linewidth=1)
    handles = ax.plot(*points, *measured, ".", color=DATA_COLOR)
    plain_legend(ax, handles + ax.plot(*points, *learned, color=MODEL_COLOR), ["data", "model"])
    return finish(ax, shown.name, "drift per unit of time")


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
    shown, comparison = Column.read(X, column), model.compare(X, random_state, controls=controls)
    n_steps = int(np.clip(len(shown.values), 2_000, 100_000))
    paths = model.sample(n_steps, _N_PATHS, random_state, controls=controls)
    both = {"data": X, "model": paths}
    columns = {"data": shown, "model": Column.read(paths, 0)}
    counted = {name: _count_alike(model, shown, own) for name, own in columns.items()}
    n_rows = -(-(6 + len(model.stable_states_)) // 4)
    figure = pyplot.figure(figsize=(13, 3.6 + 2.7 * n_rows), layout="constrained")
    grid = figure.add_gridspec(2 + n_rows, 4, height_ratios=[2, 2] + [3] * n_rows)
    top = idealised_trace(shown, counted["data"], figure.add_subplot(grid[0, :]))
    top.set_title("data", loc="left")
    first = Column.read(paths[0], shown.position)._replace(name=shown.name)
    below = figure.add_subplot(grid[1, :], sharey=top)
    idealised_trace(first, _count_alike(model, shown, first), below).set_title("model", loc="left")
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


def _count_alike(model: Any, data: Column, shown: Column) -> kinetics.Kinetics:
    """The kinetics of ``shown``. Generated paths are first cut as the ``data`` is."""
    labeller, series = model.labeller_, shown.recordings.series
    if shown is not data:
        series = series.cut_like(labeller.bridged(data.recordings.series))
    counted = labeller.count(series, model.coordinates_)
    return replace(counted, states=model.stable_states_, dt=model.dt_)
