"""The drift and the diffusion, from the first two moments of the steps."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from rctorch._backend import Floats, Integers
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
from rctorch.kinetics._prepare import warn_of
from rctorch.series import Periodic, Series, read_recordings, sampling_interval, short_way

_FEWEST_STEPS = 30
_SAMPLES = 500_000  # in which memory is looked for
_MEMORY = 0.05  # a weaker correlation of successive kicks moves the diffusion by under a tenth
_COARSE = 0.25  # of a relaxation time in one step, which loses about a fifth of the diffusion


@dataclass(frozen=True, eq=False, repr=False)
class DriftDiffusion:
    """The drift and the diffusion in bins, as :func:`drift_diffusion` returns them.

    Attributes
    ----------
    points : (n, d) array
        The mean position of the steps in each bin that holds thirty or more.
    drift, drift_interval : (n, d) and (n, d, 2) arrays
        In the units of ``X`` per unit of time.
    diffusion, diffusion_interval : (n, d, d) and (n, d, d, 2) arrays
        In the squared units of ``X`` per unit of time.
    measurement_noise : (d,) array
        The deviation of the white noise that was found and allowed for; zero if there was none.
    centres : (n, d) array
        The centres of those bins.
    grid
        The bins, as in :class:`FreeEnergy`.

    Examples
    --------
    >>> from rctorch import systems
    >>> found = drift_diffusion(systems.double_well_2d(20_000, random_state=0), dt=0.002)
    >>> found.diffusion.shape[1:]
    (2, 2)
    """

    points: Floats
    drift: Floats
    drift_interval: Floats
    diffusion: Floats
    diffusion_interval: Floats
    measurement_noise: Floats
    centres: Floats
    grid: Grid

    def __repr__(self) -> str:
        along = " and ".join(self.grid.names)
        return f"Drift and diffusion at {len(self.points):,} points along {along}"


def drift_diffusion(
    X: Any,
    dt: float | str = "auto",
    *,
    columns: Columns = None,
    bins: int | str = "auto",
    periodic: Periodic = None,
    level: float = 0.95,
) -> DriftDiffusion:
    r"""The drift :math:`f` and diffusion :math:`D` of :math:`dx = f(x)\,dt + \sqrt{2 D(x)}\,dW`.

    They are the mean and the covariance of the steps :math:`\Delta x` that start in each bin:

    .. math:: f = \langle \Delta x \rangle / \Delta t, \qquad
              D = \operatorname{cov}(\Delta x) / (2 \Delta t).

    White measurement noise makes each step undo part of the last. Where that is seen, steps are
    binned by the sample before their start, and the covariance of successive steps is added to
    :math:`D` [1]_. A warning says if no such equation fits the recording: if it has inertia or was
    filtered, or if it was sampled too slowly.

    Parameters
    ----------
    X : (T,), (T, d), (R, T, d), or a list of recordings
        A row with NaN is a gap.
    dt : float or "auto"
        The sampling interval. "auto" takes it from a time index, and is otherwise 1.
    columns, bins, periodic, level
        As in :func:`free_energy`. "auto" takes the bins that best predict held-out steps.

    Returns
    -------
    DriftDiffusion

    References
    ----------
    .. [1] Vestergaard, Blainey and Flyvbjerg, Phys. Rev. E 89, 022726 (2014).

    Examples
    --------
    >>> from rctorch import systems
    >>> found = drift_diffusion(systems.double_well(50_000, random_state=0), dt=0.01)
    >>> round(float(np.median(found.diffusion)), 1)
    1.5
    """
    check_number("level", level, 0.5, 0.9999)
    recordings = read_recordings(X)
    dt = sampling_interval(dt, recordings.step)
    series, grids = lay_grids(recordings, columns, bins, periodic)
    if series.lengths.max() < 4:
        raise ValueError("X has no four samples in a row. Rows must be time steps, with few gaps.")
    grid = _best_grid(series, grids)
    memory, relaxation = _diagnose(series.portion(_SAMPLES), grid)
    is_noisy = bool((memory < 0).any())
    steps = _Steps(series, grid, is_noisy)
    filled, d = steps.filled, series.n_columns
    drift, drift_error = np.transpose([steps.mean(x, level) for x in steps.moves.T], (1, 2, 0)) / dt
    diffusion, error = np.zeros((2, len(filled), d, d))
    kicks, noise = steps.centred(steps.moves), np.zeros(d)
    later = steps.centred(steps.moves_after(1)) if is_noisy else None
    for i, j in combinations_with_replacement(range(d), 2):
        products = kicks[:, i] * kicks[:, j]
        if later is not None:
            products += kicks[:, i] * later[:, j] + later[:, i] * kicks[:, j]
            noise[i] = np.maximum(0, -np.mean(kicks[:, i] * later[:, i])) ** 0.5 * (memory[i] < 0)
        moments = np.array(steps.mean(products, level)) * steps.sizes / (steps.sizes - 1) / (2 * dt)
        diffusion[:, i, j], error[:, i, j] = diffusion[:, j, i], error[:, j, i] = moments
    warn_of(_findings(grid.names, memory, relaxation, noise))
    centres = grid.centres[filled]
    points = centres + np.transpose([steps.mean(x, level)[0] for x in steps.offsets().T])
    intervals = (around(drift, drift_error), around(diffusion, error))
    return DriftDiffusion(
        points, drift, intervals[0], diffusion, intervals[1], noise, centres, grid
    )


class _Steps:
    """The steps of a compact series, in the cells that hold enough of them.

    With ``is_noisy``, a step has one before and one after it, and the sample before gives its cell.
    """

    def __init__(self, series: Series, grid: Grid, is_noisy: bool) -> None:
        rows = series.trimmed(int(is_noisy), 1 + is_noisy).rows()
        cells = grid.cells(series.values[rows - is_noisy])
        self.filled = filled_cells(np.bincount(cells, None, grid.size + 1)[:-1], _FEWEST_STEPS)
        numbers = np.full(grid.size + 1, -1)
        numbers[self.filled] = np.arange(len(self.filled))
        cells = numbers[cells]
        self.rows: Integers = rows[cells >= 0]
        self.cells, self.values, self.grid = cells[cells >= 0], series.values, grid
        self.counts = block_sums(self.cells, len(self.filled))
        self.sizes, self.moves = self.counts.sum(axis=0), self.moves_after(0)

    def moves_after(self, n_steps: int) -> Floats:
        rows = self.rows + n_steps
        return short_way(self.values[rows + 1], self.values[rows], self.grid.periods)

    def offsets(self) -> Floats:
        """Where each step starts, from the centre of its cell."""
        centres = self.grid.centres[self.filled]
        return short_way(self.values[self.rows], centres[self.cells], self.grid.periods)

    def centred(self, table: Floats) -> Floats:
        """Each row of ``table``, less the mean in its cell."""
        means = np.transpose([np.bincount(self.cells, column) / self.sizes for column in table.T])
        return table - means[self.cells]

    def mean(self, values: Floats, level: float) -> tuple[Floats, Floats]:
        """The mean in each cell, and the half width of its interval."""
        sums = block_sums(self.cells, len(self.sizes), values)
        means = sums.sum(axis=0) / self.sizes
        variances = np.bincount(self.cells, values**2) / self.sizes - means**2
        influences = (sums - means * self.counts) / self.sizes
        return means, half_width(influences, variances.clip(0) / (self.sizes - 1), level)


def _best_grid(series: Series, grids: list[Grid]) -> Grid:
    """The one whose mean steps best predict held-out steps.

    Cells are those of the sample before, or measurement noise would be what they predict.
    """
    rows = series.trimmed(1, 1).rows(1 + series.n_samples // CHOICE_SAMPLES)
    moves = short_way(series.values[rows + 1], series.values[rows], grids[0].periods)
    moves, before = moves / (moves.std(axis=0) + 1e-300), series.values[rows - 1]

    def explained(grid: Grid) -> float:
        cells = grid.cells(before)
        sizes = half_sums(cells, grid.size)
        sums = np.array([half_sums(cells, grid.size, column) for column in moves.T])
        means = (sums / (sizes + 1))[:, ::-1]
        return float(np.sum(means * (2 * sums - means * sizes)))

    return max(grids, key=explained)


def _diagnose(series: Series, grid: Grid) -> tuple[Floats, Floats]:
    """For each column, the correlation of successive kicks, and the relaxation in one step.

    A kick is a step less the mean step in its cell. A correlation that is weak, or may be chance,
    is given as zero.
    """
    steps = _Steps(series, grid, False)
    kicks = steps.centred(steps.moves)
    follows = np.flatnonzero(np.diff(steps.rows) == 1)
    products, variances = kicks[follows] * kicks[follows + 1], kicks.var(axis=0) + 1e-300
    memory = products.mean(axis=0) / variances
    chance = 4 * products.std(axis=0) / variances / np.sqrt(len(products))
    explained = (steps.moves - kicks).var(axis=0) / variances - len(steps.sizes) / len(kicks)
    return np.where(np.abs(memory) > np.maximum(_MEMORY, chance), memory, 0), 2 * explained


def _findings(
    names: tuple[str, ...], memory: Floats, relaxation: Floats, noise: Floats
) -> list[str]:
    found = []
    for name, correlation, share, deviation in zip(names, memory, relaxation, noise, strict=True):
        column = f"X ({name})" if len(names) > 1 else "X"
        if correlation > 0:
            found.append(
                f"Successive steps of {column} are correlated ({correlation:.2f}), as under "
                "inertia or behind a filter, so a drift and a diffusion do not describe it. Keep "
                "every n-th sample until this warning ends, or fit a NoiseTransitionRC, which has "
                "memory."
            )
        elif correlation < 0:
            found.append(
                f"{column} has measurement noise of deviation {deviation:.2g}. It was taken out of "
                "the steps, but each value is still an average over about that distance."
            )
        elif share > _COARSE:
            found.append(
                f"{column} relaxes much of the way to its wells within one step, so the drift and "
                "the diffusion of the continuous motion are larger than these. Sample faster."
            )
    return found
