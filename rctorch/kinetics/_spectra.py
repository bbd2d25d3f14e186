"""Power spectra of series with gaps."""

import numpy as np
from scipy import fft

from rctorch._backend import Floats
from rctorch.series import Series

_N_BANDS = 20
_VALUES_AT_ONCE = 2**20


def default_block(series: Series) -> int:
    """A power of two, at most 4,096, that fits the stretches and leaves eight blocks to average."""
    limit = min(4096, series.typical_length, series.n_samples // 8)
    return 1 << max(1, limit.bit_length() - 1)


def welch(series: Series, block: int) -> Floats:
    """Welch's one-sided density ``(block // 2 + 1, d)`` at unit sampling interval.

    Hann blocks overlap by half and never span a gap. Only the overall mean is removed, because a
    block's own mean is where slow switching shows.
    """
    usable = series.trimmed(tail=block - 1)
    if not usable.n_samples:
        raise ValueError(
            f"A spectrum needs a stretch of {block} samples without a gap; the longest has "
            f"{series.lengths.max()}."
        )
    starts = np.concatenate([np.arange(a, b, block // 2) for a, b in usable.segments])
    blocks = np.lib.stride_tricks.sliding_window_view(series.values, block, axis=0)
    dtype = series.values.dtype
    mean = series.samples().mean(axis=0, dtype=np.float64).astype(dtype)[:, None]
    taper = (np.sin(np.pi * np.arange(block) / block) ** 2).astype(dtype)
    power = np.zeros((series.n_columns, block // 2 + 1))
    at_once = max(1, _VALUES_AT_ONCE // (block * series.n_columns))
    for first in range(0, len(starts), at_once):
        transform = fft.rfft((blocks[starts[first : first + at_once]] - mean) * taper)
        power += (transform.real**2 + transform.imag**2).sum(axis=0)
    power[:, 1 : (block + 1) // 2] *= 2
    return power.T / (len(starts) * float(np.sum(taper**2)))


def band_powers(series: Series, block: int) -> Floats:
    """The mean density in about 20 log-spaced bands: ``(n_bands, d)``."""
    return band_means(welch(series, block), _N_BANDS)


def band_means(rows: Floats, n_bands: int) -> Floats:
    """Average ``(F, k)``, a row per frequency, over log-spaced bands above zero."""
    edges = np.unique(np.geomspace(1, len(rows), n_bands + 1).round().astype(int))
    return np.add.reduceat(rows, edges[:-1]) / np.diff(edges)[:, None]
