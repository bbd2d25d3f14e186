"""Plots of a filtration: its complexes, and its Betti numbers and eigenvalues."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from rctorch._checks import check_number
from rctorch.plots._common import get_axes, read_array
from rctorch.topology import RipsFiltration


def filtration(
    points: Any, scale: float, *, triangles: bool = True, ax: Axes | None = None
) -> Axes:
    """One step of the Rips filtration: the edges up to ``scale`` long, and their triangles.

    Parameters
    ----------
    points : array of shape (n, d)
        Distances use all the columns, and the picture shows the first two.
    scale : float
        The longest edge.
    triangles : bool
        False draws the graph alone, which is what couples the oscillators.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> filtration([[0, 0], [1, 0], [0, 1]], 1.5).get_title()
    'scale 1.5'
    """
    check_number("scale", scale, 0)
    points = read_array("points", points, (2,), "(n, d)")
    rips = RipsFiltration(points, int(triangles), scale, max_simplices=300_000)
    flat, ax = np.pad(points, ((0, 0), (0, 1)))[:, :2], get_axes(ax)
    if triangles:
        corners = list(flat[rips.simplices(2, scale)])
        ax.add_collection(PolyCollection(corners, facecolor="#c6dbef", edgecolor="none"))
    ends = list(flat[rips.simplices(1, scale)])
    ax.add_collection(LineCollection(ends, color="C0", linewidth=0.6))
    ax.scatter(flat[:, 0], flat[:, 1], s=10, color="black", zorder=3)
    ax.set(aspect="equal", title=f"scale {scale:g}", xticks=[], yticks=[])
    return ax


def betti_curves(
    rips: RipsFiltration, scales: Any, *, persistence: float = 0.0, ax: Axes | None = None
) -> Axes:
    """The number of holes of each dimension, against the scale.

    Parameters
    ----------
    rips : RipsFiltration
        Each of its dimensions gets a curve.
    scales : array of shape (m,)
        The scales a.
    persistence : float
        Each value is taken from a to a + ``persistence``.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> from rctorch.topology import RipsFiltration
    >>> square = RipsFiltration([[0, 0], [1, 0], [1, 1], [0, 1]])
    >>> betti_curves(square, [0.5, 1.2, 1.5]).lines[1].get_ydata().tolist()
    [0, 1, 0]
    """
    ax = _curves(rips.betti, rips.max_dim, scales, persistence, "β", ax)
    ax.set_ylabel("Betti number")
    ax.locator_params(axis="y", integer=True)
    return ax


def eigenvalue_curves(
    rips: RipsFiltration, scales: Any, *, persistence: float = 0.0, ax: Axes | None = None
) -> Axes:
    """The smallest nonzero eigenvalue of each Laplacian, against the scale.

    Parameters
    ----------
    rips : RipsFiltration
        Each of its dimensions gets a curve.
    scales : array of shape (m,)
        The scales a.
    persistence : float
        Each value is taken from a to a + ``persistence``.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> from rctorch.topology import RipsFiltration
    >>> square = RipsFiltration([[0, 0], [1, 0], [1, 1], [0, 1]])
    >>> eigenvalue_curves(square, [1.2, 1.5]).lines[0].get_ydata().round(6).tolist()
    [2.0, 4.0]
    """
    ax = _curves(rips.smallest_eigenvalue, rips.max_dim, scales, persistence, "λ", ax)
    ax.set_ylabel("smallest nonzero eigenvalue")
    return ax


def _curves(
    read: Callable[..., float],
    max_dim: int,
    scales: Any,
    persistence: float,
    symbol: str,
    ax: Axes | None,
) -> Axes:
    check_number("persistence", persistence, 0)
    scales = np.sort(read_array("scales", scales, (1,), "(n,)"))
    curves = [[read(dim, a, a + persistence) for a in scales] for dim in range(max_dim + 1)]
    ax = get_axes(ax)
    for dim, curve in enumerate(curves):
        ax.step(scales, curve, where="post", label=f"${symbol}_{{{dim}}}$")
    ax.set_xlabel("scale (edge length)")
    ax.legend(frameon=False)
    return ax
