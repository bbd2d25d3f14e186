"""Whether a recording's levels or rate change with time, which no stationary model can follow."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import chdtrc, fdtrc

from rctorch.kinetics._cores import Cores
from rctorch.kinetics._result import Kinetics
from rctorch.series import Series

_N_PARTS, _BLOCKS_PER_PART = 5, 8
_SAMPLES = 1_000_000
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


def find_drift(series: Series, cores: Cores) -> Drift:
    """Compare the fifths of a standardised series."""
    series = series.portion(_SAMPLES)
    n_blocks = _N_PARTS * _BLOCKS_PER_PART
    # The nearest state, because a level that has drifted no longer reaches its core.
    labels = replace(cores, reach=0.5).labels(series)
    if np.count_nonzero(labels >= 0) < 5 * n_blocks:
        return Drift()
    blocks = np.arange(series.n_samples) * n_blocks // series.n_samples
    separation = pdist(cores.centres).min() if len(cores.centres) > 1 else 2.0
    levels = []
    for state in range(len(cores.centres)):
        rows = np.flatnonzero(labels == state)
        for column in series.values[rows].T:
            shift, p = _level_test(column, blocks[rows])
            levels.append((shift / separation, min(1.0, p * cores.centres.size)))
    level = max(levels, key=lambda found: (found[1] < _LEVEL_P, found[0]))
    return Drift(*map(float, level + _rate_test(series, cores)))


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
    correlation_time = min(_correlation_time(values, lag) for lag in (1, 1 + int(size) // 8))
    unexplained = max(unexplained, values.var() * correlation_time / size, 1e-12)
    return np.ptp(levels), fdtrc(between, within, explained / unexplained)


def _correlation_time(values: np.ndarray, lag: int) -> float:
    """The sum of the autocorrelations, if they decay exponentially as they do up to ``lag``."""
    lost = np.mean((values[lag:] - values[:-lag]) ** 2) / (2 * values.var() + 1e-300)
    return -2 * lag / np.log(np.clip(1 - lost, 1e-9, 1 - 1e-9))


def _rate_test(series: Series, cores: Cores) -> tuple[float, float]:
    dwells = cores.dwells(series)
    arrivals = (dwells.start + dwells.length)[dwells.next_state >= 0]
    counts = np.bincount(arrivals * _N_PARTS // series.n_samples, minlength=_N_PARTS)
    if counts.mean() < 3:
        return 1.0, 1.0
    statistic = _N_PARTS * counts.var() / counts.mean() / Kinetics(cores.centres, dwells).dispersion
    return counts.max() / max(counts.min(), 1), chdtrc(_N_PARTS - 1, statistic)
