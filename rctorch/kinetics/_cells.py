"""A grid over one or two columns, and averages in its cells that allow for correlated samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from rctorch._backend import Array, Floats, Integers
from rctorch._checks import check_number
from rctorch.series import Periodic, Recordings, Series, read_periods, screen

Columns = int | str | Sequence[int | str] | None

N_BLOCKS = 20
CHOICE_SAMPLES = 200_000  # from which a grid is chosen
_TAIL = 2e-4  # the share at each end that lies off the grid, so that spikes cannot stretch it
_LADDERS = {1: (12, 16, 24, 32, 48, 64, 96, 128, 192), 2: (8, 12, 16, 24, 32, 48, 64)}
_MOST_BINS = {1: 10_000, 2: 300}


@dataclass(frozen=True, eq=False)
class Grid:
    """Equal bins between ``edges`` in each column. ``periods`` is zero where there is no angle."""

    edges: tuple[Floats, ...]
    periods: Floats
    names: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(edges) - 1 for edges in self.edges)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def centres(self) -> Floats:
        """``(size, d)``."""
        middles = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in self.edges), indexing="ij")
        return np.stack(middles, axis=-1).reshape(self.size, -1)

    def cells(self, values: Floats) -> Integers:
        """The cell of each of ``values`` ``(n, d)``, or ``size`` if it is off the grid."""
        cells, is_off = np.zeros(len(values), np.int64), np.zeros(len(values), bool)
        for column, edges, period in zip(values.T, self.edges, self.periods, strict=True):
            n_bins = len(edges) - 1
            bins = np.floor((column - edges[0]) * (n_bins / (edges[-1] - edges[0])))
            bins = bins % n_bins if period else bins.clip(-1, n_bins)
            is_off |= (bins < 0) | (bins == n_bins)
            cells = cells * n_bins + bins.astype(np.int64)
        cells[is_off] = self.size
        return cells

    def image(self, points: Floats, values: Floats) -> Floats:
        """``values`` laid out in the grid's shape, with NaN in the cells that have no point."""
        image = np.full(self.size, np.nan)
        image[self.cells(points)] = values
        return image.reshape(self.shape)


def lay_grids(
    recordings: Recordings, columns: Columns, bins: int | str, periodic: Periodic
) -> tuple[Series, list[Grid]]:
    """The chosen columns as a compact series, and the grids over them that ``bins`` allows."""
    chosen = _read_columns(columns, recordings)
    check_number("bins", bins, 2, _MOST_BINS[len(chosen)], integer=True, also=["auto"])
    series, periods = screen(recordings, read_periods(periodic, recordings))
    series = series.compact()
    if chosen != list(range(series.n_columns)):
        series = replace(series, values=series.values[:, chosen])
    samples, periods = series.samples(CHOICE_SAMPLES).astype(np.float64), periods[chosen]
    spans = [
        _span(values, period, recordings.column(column))
        for values, period, column in zip(samples.T, periods, chosen, strict=True)
    ]
    labels = tuple(map(recordings.label, chosen))
    ladder = _LADDERS[len(chosen)] if isinstance(bins, str) else [bins]
    grids = [Grid(tuple(_edges(*span, n) for span in spans), periods, labels) for n in ladder]
    return series, grids


def _read_columns(columns: Columns, recordings: Recordings) -> list[int]:
    every = list(range(recordings.series.n_columns))
    wanted: Any = every if columns is None else columns
    chosen = [
        recordings.find("Each of columns", c) for c in (wanted if np.ndim(wanted) else [wanted])
    ]
    if not 1 <= len(set(chosen)) == len(chosen) <= 2:
        raise ValueError(
            f"A profile spans one column or two different ones, not {len(chosen)}. "
            f"Choose them with columns=, from {(recordings.names or every)[:8]}."
        )
    return chosen


def _span(values: Floats, period: float, name: str) -> tuple[float, float, float, bool]:
    """The ends of a column's grid, its digitiser's step (or zero), and whether it wraps."""
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL], method="nearest")
    if low == high:
        raise ValueError(f"{name} of X is constant. Choose one that varies with columns=.")
    gaps = np.diff(np.unique(values[(low <= values) & (values <= high)]))
    step = float(np.quantile(gaps, 0.25, method="lower"))
    multiples = np.round(gaps / step)
    is_digitised = 4 * len(gaps) < len(values) and np.abs(gaps / step - multiples).max() < 0.2
    step = (high - low) / multiples.sum() if is_digitised else 0.0
    if period:
        start = (-period / 2 if low < 0 else 0.0) - step / 2
        return start, start + period, step, True
    margin = step / 2 or 1e-6 * (high - low)
    return low - margin, high + margin, step, False


def _edges(low: float, high: float, step: float, wraps: bool, n_bins: int) -> Floats:
    """Bins hold a whole number of the digitiser's steps, or the profile would be a comb."""
    if not step:
        return np.linspace(low, high, n_bins + 1)
    n_steps = round((high - low) / step)
    if wraps:
        whole = [n for n in range(2, 2 * n_bins) if not n_steps % n] or [n_bins]
        return np.linspace(low, high, 1 + min(whole, key=lambda n: abs(n - n_bins)))
    per_bin = max(1, round(n_steps / n_bins))
    return low + step * per_bin * np.arange(1 - (-n_steps // per_bin))


def half_sums(cells: Integers, n_cells: int, weights: Floats | None = None) -> Floats:
    """``(2, n_cells)``: sums over every other block of time, and over the blocks between."""
    return block_sums(cells, n_cells, weights, 64).reshape(-1, 2, n_cells).sum(axis=0)


def block_sums(
    cells: Integers, n_cells: int, weights: Floats | None = None, n_blocks: int = N_BLOCKS
) -> Floats:
    """``(n_blocks, n_cells)``: the samples or their ``weights``, summed in equal blocks of time."""
    parts = np.array_split(cells, n_blocks)
    loads: Any = [None] * n_blocks if weights is None else np.array_split(weights, n_blocks)
    sums = [np.bincount(part, load, n_cells + 1) for part, load in zip(parts, loads, strict=True)]
    return np.array(sums, np.float64)[:, :n_cells]


def half_width(influences: Floats, least_variance: Any, level: float) -> Floats:
    """Of the interval of estimates whose errors are sums of ``influences`` ``(N_BLOCKS, ...)``.

    Where neighbouring blocks agree, the signal is slower than a block, and the variance grows as
    that of a first-order autoregression.
    """
    squares = np.sum(influences**2, axis=0)
    products = np.sum(influences[1:] * influences[:-1], axis=0)
    correlation = np.clip(products / np.where(squares > 0, squares, 1), 0, 0.9)
    variance = squares * N_BLOCKS / (N_BLOCKS - 1) * (1 + correlation) / (1 - correlation)
    return stdtrit(N_BLOCKS - 1, (1 + level) / 2) * np.sqrt(np.maximum(variance, least_variance))


def around(values: Any, half_widths: Any) -> Floats:
    """Intervals, with their two ends in a new last axis."""
    return np.stack([values - half_widths, values + half_widths], axis=-1)


def filled_cells(sizes: Array, fewest: int) -> Integers:
    """The cells that hold ``fewest`` samples or more."""
    if sizes.max() < fewest:
        raise ValueError(
            f"X is too short for a profile: no bin holds {fewest} samples. Record for longer, "
            "or ask for fewer bins."
        )
    return np.flatnonzero(sizes >= fewest)
