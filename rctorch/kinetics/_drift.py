"""Whether a recording's levels or rate change with time, which no stationary model can follow."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import chdtrc, fdtrc

from rctorch._backend import Integers
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._result import Kinetics
from rctorch.series import Series

_N_PARTS, _BLOCKS_PER_PART = 5, 8
_LEVEL_P, _RATE_P = 0.01, 0.001
_LEVEL_SHIFT, _RATE_RATIO = 0.25, 2.0


@dataclass(frozen=True)
class Drift:
    """Differences between the fifths of a recording. They count if they are large and not chance.

    Attributes
    ----------
    level_shift, level_p : float
        The range of a state's mean level, as a share of the distance between the closest states
        (of two deviations, with one state), and its p-value from an analysis of variance.
    rate_ratio, rate_p : float
        The highest transition rate over the lowest, and the p-value of a common rate.

    Examples
    --------
    >>> from rctorch.kinetics import Drift
    >>> Drift(rate_ratio=3.0, rate_p=1e-6).findings
    ['the transition rate drifts by a factor of 3.0']
    """

    level_shift: float = 0.0
    level_p: float = 1.0
    rate_ratio: float = 1.0
    rate_p: float = 1.0

    @property
    def findings(self) -> list[str]:
        """In words, what drifts."""
        found = []
        if self.level_shift > _LEVEL_SHIFT and self.level_p < _LEVEL_P:
            found.append(f"a level drifts by {self.level_shift:.0%} of the states' separation")
        if self.rate_ratio > _RATE_RATIO and self.rate_p < _RATE_P:
            found.append(f"the transition rate drifts by a factor of {self.rate_ratio:.1f}")
        return found

    @property
    def is_drifting(self) -> bool:
        return bool(self.findings)


def find_drift(series: Series, labeller: Labeller, counted: Kinetics, labels: Integers) -> Drift:
    """Compare the fifths of a compact series with these ``labels``, and of the ``counted`` rate."""
    n_blocks, centres, loose = _N_PARTS * _BLOCKS_PER_PART, labeller.centres, labeller.loosened()
    labels = labels if loose is labeller else loose.labels(series)
    if np.count_nonzero(labels >= 0) < 5 * n_blocks:
        return Drift()
    blocks = np.arange(series.n_samples) * n_blocks // series.n_samples
    separation = pdist(centres).min() if len(centres) > 1 else 2.0
    levels = []
    for state in range(len(centres)):
        rows = np.flatnonzero(labels == state)
        for column in series.values[rows].T:
            shift, p = _level_test(column, blocks[rows])
            levels.append((shift / separation, min(1.0, p * centres.size)))
    level = max(levels, key=lambda found: (found[1] < _LEVEL_P, found[0]))
    return Drift(*map(float, level + _rate_test(counted)))


def _level_test(values: np.ndarray, blocks: np.ndarray) -> tuple[float, float]:
    """The range of the parts' levels, and its p-value with blocks as the independent units."""
    sums, sizes = (np.bincount(blocks, w, _N_PARTS * _BLOCKS_PER_PART) for w in (values, None))
    enough = sizes >= max(1, 0.2 * sizes.mean())
    means, parts = sums[enough] / sizes[enough], np.flatnonzero(enough) // _BLOCKS_PER_PART
    _, parts, counts = np.unique(parts, return_inverse=True, return_counts=True)
    between, within = len(counts) - 1, len(means) - len(counts)
    if between < 1 or within < 1:
        return 0.0, 1.0
    levels = np.bincount(parts, means) / counts
    explained = counts @ (levels - means.mean()) ** 2 / between
    unexplained = float(np.sum((means - levels[parts]) ** 2)) / within
    # Blocks shorter than the correlation time agree with their neighbours by nature.
    size = sizes[enough].mean()
    values = values - np.interp(blocks, np.flatnonzero(enough), levels[parts])
    correlation_time = min(_correlation_time(values, lag) for lag in (1, 1 + int(size) // 8))
    unexplained = max(unexplained, values.var() * correlation_time / size, 1e-12)
    return np.ptp(levels), fdtrc(between, within, explained / unexplained)


def _correlation_time(values: np.ndarray, lag: int) -> float:
    """The sum of the autocorrelations, if they decay exponentially as they do up to ``lag``."""
    lost = np.mean((values[lag:] - values[:-lag]) ** 2) / (2 * values.var() + 1e-300)
    return -2 * lag / np.log(np.clip(1 - lost, 1e-9, 1 - 1e-9))


def _rate_test(counted: Kinetics) -> tuple[float, float]:
    if counted.n_transitions < 3 * _N_PARTS:
        return 1.0, 1.0
    clock = counted.dwells.length.cumsum()
    counts = np.bincount(
        clock[counted.dwells.next_state >= 0] * _N_PARTS // (clock[-1] + 1), minlength=_N_PARTS
    )
    # The interval's width holds all that makes a count scatter, differences between molecules too.
    low, high = replace(counted, level=0.6827).rate_interval
    statistic = counts.var() / (counts.mean() * np.log(high / low) / 2) ** 2
    return counts.max() / max(int(counts.min()), 1), chdtrc(_N_PARTS - 1, statistic)
