"""Histograms and binned means, in the bins that suit each quantity.

A histogram is a pair: its heights, and the edges of its bins.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import norm

from rctorch._backend import Floats, Integers
from rctorch.series import Series, short_way

Histogram = tuple[Floats, Floats]

_SETTLING = 100


def time_histograms(times: Sequence[Floats], dt: float, weights: Any = None) -> list[Histogram]:
    """The density of each set of ``times``, in bins of whole steps, which cannot alias."""
    longest = max((np.quantile(some, 0.99) for some in times if len(some)), default=1.0)
    n_bins = int(np.clip(2 * min(map(len, times)) ** 0.5, 8, 30))
    width = dt * np.ceil(longest / n_bins / dt)
    edges = dt / 2 + width * np.arange(n_bins + 1)
    pairs = zip(times, weights or map(np.ones_like, times), strict=True)
    return [(np.histogram(t, edges, weights=w / w.sum())[0] / width, edges) for t, w in pairs]


def count_histograms(counts: Sequence[Integers]) -> list[Histogram]:
    """The share of each set of ``counts`` in up to 16 bins around whole numbers."""
    pooled = np.concatenate(counts)
    low, high = (pooled.min(), pooled.max()) if len(pooled) else (0, 0)
    width = 1 + (high - low) // 16
    edges = np.arange(low, high + width + 1, width) - 0.5
    return [(np.histogram(some, edges)[0] / max(1, len(some)), edges) for some in counts]


def log_histogram(steps: Floats, bins_per_decade: int) -> tuple[Floats, Integers]:
    """Edges halfway between whole numbers of steps, so that no bin is empty by construction."""
    decades = np.log10(steps.max(initial=1) + 1)
    powers = np.arange(np.ceil(decades * bins_per_decade) + 1) / bins_per_decade
    edges = np.unique(np.ceil(10**powers - 1e-9)) - 0.5
    return edges, np.histogram(steps, edges)[0]


def binned_energies(samples: Sequence[Floats]) -> tuple[Floats, list[Floats]]:
    """The centres of 50 bins over the first ``samples``, and each set's ``-ln p`` or NaN there."""
    edges = np.histogram_bin_edges(samples[0], 50)
    counts = (np.histogram(some, edges)[0] for some in samples)
    return (edges[1:] + edges[:-1]) / 2, [np.log(n.max() / np.where(n, n, np.nan)) for n in counts]


def noise_histogram(series: Series, noise: Floats) -> tuple[Histogram, Floats]:
    """The density of ``noise`` once each stretch has settled, and a like Gaussian at its edges."""
    noise = noise[series.trimmed(int(np.clip(series.typical_length // 4, 1, _SETTLING))).rows()]
    density, edges = np.histogram(noise, 60, density=True)
    return (density, edges), norm.pdf(edges, noise.mean(), noise.std() or 1.0)


def mean_steps(series: Series, predicted: Floats, periods: Floats, columns: list[int]) -> Floats:
    """The position, measured step and ``predicted`` step, averaged in cells over the ``columns``.

    The result is ``(3, len(columns), cells)``. Cells with under 20 steps are left out.
    """
    rows, n_bins = series.trimmed(tail=1).rows(), 30 if len(columns) == 1 else 16
    now = series.values[rows]
    steps = (short_way(after, now, periods) for after in (series.values[rows + 1], predicted[rows]))
    table = np.array([now, *steps])[..., columns].swapaxes(1, 2)
    above = table[0] - table[0].min(axis=1, keepdims=True)
    bins = above / (above.max(axis=1, keepdims=True) + 1e-300) * (n_bins - 1e-3)
    cells = n_bins ** np.arange(len(columns)) @ bins.astype(int)
    sizes = np.bincount(cells)
    kept = sizes >= min(20, int(sizes.max()))
    return np.apply_along_axis(lambda row: np.bincount(cells, row)[kept] / sizes[kept], 2, table)
