"""The free energy along one or two columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from rctorch._backend import Floats
from rctorch._checks import check_number
from rctorch.kinetics._cells import (
    CHOICE_SAMPLES,
    Columns,
    Grid,
    around,
    block_sums,
    filled_cells,
    half_sums,
    half_width,
    lay_grids,
)
from rctorch.kinetics._estimate import Estimate
from rctorch.kinetics._points import read_points
from rctorch.series import Periodic, read_recordings

_FEWEST_SAMPLES = 10
_WIDTHS = (0.0, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)  # of the smoothing, in bins


@dataclass(frozen=True, eq=False, repr=False)
class FreeEnergy:
    """A free-energy profile, as :func:`free_energy` returns it.

    Attributes
    ----------
    points : (n, d) array
        The centres of the bins that hold ten samples or more.
    values : (n,) array
        The free energy in kT, above its lowest value.
    interval : (n, 2) array
        The confidence interval of each value, with the zero of the scale held fixed.
    grid
        The bins: their ``edges`` in each column, and ``image(points, values)`` to lay values out.
    level : float
        The confidence level.

    Examples
    --------
    >>> from rctorch import systems
    >>> profile = free_energy(systems.double_well(20_000, random_state=0))
    >>> float(profile.values.min())
    0.0
    """

    points: Floats
    values: Floats
    interval: Floats
    grid: Grid
    level: float
    _influences: Floats  # (blocks of time, n): what each block adds to the error of a value
    _least_variances: Floats  # if samples were independent

    def difference(self, point: Any, reference: Any) -> Estimate:
        """The free energy at ``point`` less that at ``reference``, such as a barrier's height.

        Parameters
        ----------
        point, reference : float, or (d,) array
            Each stands for the bin that it falls in.

        Returns
        -------
        Estimate
            In kT. Its interval allows for the errors that the two bins share.
        """
        pair = [self._index("point", point), self._index("reference", reference)]
        influences = self._influences[:, pair] @ [1, -1]
        least = (pair[0] != pair[1]) * self._least_variances[pair].max()
        value = float(self.values[pair] @ [1, -1])
        return Estimate(value, *around(value, half_width(influences, least, self.level)).tolist())

    def _index(self, name: str, point: Any) -> int:
        cells = self.grid.cells(read_points(name, point, self.points.shape[1], self.grid.names))
        if len(cells) > 1:
            raise ValueError(f"{name} must be one point; got {len(cells)}.")
        found = np.flatnonzero(self.grid.cells(self.points) == cells[0])
        if not len(found):
            raise ValueError(
                f"X has fewer than {_FEWEST_SAMPLES} samples near {name}={point}, so the free "
                "energy there is unknown. Record for longer, or ask for fewer bins."
            )
        return int(found[0])

    def __repr__(self) -> str:
        return (
            f"Free energy at {len(self.points):,} points along {' and '.join(self.grid.names)}, "
            f"from 0 to {self.values.max():.2g} kT"
        )


def free_energy(
    X: Any,
    *,
    columns: Columns = None,
    bins: int | str = "auto",
    periodic: Periodic = None,
    level: float = 0.95,
) -> FreeEnergy:
    r"""The free energy :math:`F(x) = -kT \ln p(x)`, where :math:`p` is the density of the samples.

    This is the free energy of the signal as it was recorded, measurement noise included. The
    intervals come from the differences between twenty blocks of time, so they allow for samples
    that are not independent.

    Parameters
    ----------
    X : (T,), (T, d), (R, T, d), or a list of recordings
        Measured or generated, at equilibrium. A row with NaN is a gap.
    columns : int, str or a pair of them, optional
        The one or two columns to use. By default all.
    bins : int or "auto"
        About this many in each column. "auto" takes the number that best predicts held-out time,
        and smooths the counts as far as that helps. A number gives a plain histogram.
    periodic : {column: period}, or one period for all columns, optional
        Columns that are angles.
    level : float
        The confidence level of the intervals.

    Returns
    -------
    FreeEnergy
        With ``points`` ``(n, d)``, ``values`` ``(n,)`` in kT, and ``interval`` ``(n, 2)``.

    Examples
    --------
    This well has a barrier of 0.83 kT.

    >>> from rctorch import systems
    >>> profile = free_energy(systems.double_well(500_000, dt=0.005, random_state=0))
    >>> round(profile.difference(0.0, 1.0).value, 1)
    0.8
    """
    check_number("level", level, 0.5, 0.9999)
    series, grids = lay_grids(read_recordings(X), columns, bins, periodic)
    samples = series.samples(CHOICE_SAMPLES)
    grid = max(grids, key=lambda g: _held_out_likelihood(half_sums(g.cells(samples), g.size), g, 0))
    cells = grid.cells(series.values)
    counts, halves = block_sums(cells, grid.size), half_sums(cells, grid.size)
    filled = filled_cells(counts.sum(axis=0), _FEWEST_SAMPLES)
    widths = _WIDTHS if isinstance(bins, str) else [0.0]
    width = max(widths, key=lambda width: _held_out_likelihood(halves, grid, width))
    narrow, wide = (part[:, filled] for part in _smoothed(counts, grid, width))
    sizes = narrow.sum(axis=0) ** 2 / wide.sum(axis=0)
    influences = 2 * narrow / narrow.sum(axis=0) - wide / wide.sum(axis=0)
    influences -= counts.sum(axis=1, keepdims=True) / counts.sum()
    least = 1 / (sizes * max(1, 2.5 * width) ** series.n_columns)  # about so many bins are pooled
    values = np.log(sizes.max() / sizes)
    interval = around(values, half_width(influences, least, level))
    return FreeEnergy(grid.centres[filled], values, interval, grid, level, influences, least)


def _smoothed(counts: Floats, grid: Grid, width: float) -> list[Floats]:
    """Rows of ``counts`` under two Gaussian kernels, the second with twice the variance.

    The square of the first over the second is free of the broadening that smoothing causes, to
    second order (Terrell and Scott, Ann. Statist. 8, 1160, 1980).
    """
    images = counts.reshape(-1, *grid.shape)
    modes = ["wrap" if period else "reflect" for period in grid.periods]
    axes = range(1, images.ndim)
    smooth = (gaussian_filter(images, width * k, mode=modes, axes=axes) for k in (1, 2**0.5))
    return [image.reshape(counts.shape) for image in smooth]


def _held_out_likelihood(halves: Floats, grid: Grid, width: float) -> float:
    """Of each half of the samples, under the density of the other."""
    narrow, wide = _smoothed(halves, grid, width)
    sizes = narrow**2 / np.maximum(wide, 1e-300) + 0.5
    volume = np.prod([edges[1] - edges[0] for edges in grid.edges])
    return float(np.sum(halves[::-1] * np.log(sizes / sizes.sum(axis=1, keepdims=True) / volume)))
