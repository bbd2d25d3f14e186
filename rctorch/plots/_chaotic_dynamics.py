"""Plots of oscillator states."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rctorch._checks import check_choice, check_number
from rctorch.plots._common import get_axes, read_array


def trajectories(
    states: Any, dt: float = 1.0, *, variable: int = 0, kind: str = "auto", ax: Axes | None = None
) -> Axes:
    """One variable of every node against time.

    Parameters
    ----------
    states : array of shape (time, n_nodes, n_variables) or (time, n_nodes)
        As ``OscillatorNetwork`` returns them.
    dt : float
        The time between two states.
    variable : int
        Which variable to show; 0 is x.
    kind : {"auto", "lines", "image"}
        In an image each node is a row, so synchrony shows as vertical stripes. "auto" draws lines
        for up to 20 nodes.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> len(trajectories(np.sin(np.outer(range(100), [0.1, 0.2])), dt=0.02).lines)
    2
    """
    check_number("dt", dt, 0, above=True)
    check_choice("kind", kind, ["auto", "lines", "image"])
    states = np.atleast_3d(read_array("states", states, (2, 3), "(time, n_nodes, n_variables)"))
    name = _variable_name(variable, states)
    series, ax = states[..., variable], get_axes(ax)
    if kind == "lines" or (kind == "auto" and series.shape[1] <= 20):
        ax.plot(dt * np.arange(len(series)), series, linewidth=0.8)
        ax.set(ylabel=name, xmargin=0)
    else:
        extent = (-dt / 2, dt * (len(series) - 0.5), -0.5, series.shape[1] - 0.5)
        image = ax.imshow(series.T, "RdBu_r", aspect="auto", origin="lower", extent=extent)
        ax.figure.colorbar(image, ax=ax, label=name)
        ax.set_ylabel("node")
    ax.set_xlabel("time")
    return ax


def phase_portrait(
    states: Any, *, variables: tuple[int, int] = (0, 2), ax: Axes | None = None
) -> Axes:
    """Two variables against each other, which shows the shape of an attractor.

    Parameters
    ----------
    states : array of shape (time, n_variables) or (time, n_nodes, n_variables)
        Each node gets a curve.
    variables : (int, int)
        The variables across and up. The default is x and z.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> phase_portrait(np.sin(np.outer(range(100), [0.1, 0.2, 0.3]))).get_ylabel()
    'z'
    """
    states = read_array(
        "states", states, (2, 3), "(time, n_variables) or (time, n_nodes, n_variables)"
    )
    across, up = (_variable_name(variable, states) for variable in variables)
    ax = get_axes(ax)
    ax.plot(states[..., variables[0]], states[..., variables[1]], linewidth=0.5)
    ax.set(xlabel=across, ylabel=up)
    return ax


def _variable_name(variable: int, states: np.ndarray) -> str:
    check_number("The variable", variable, 0, states.shape[-1] - 1, integer=True)
    return "xyz"[variable] if states.shape[-1] <= 3 else f"variable {variable}"
