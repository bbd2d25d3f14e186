"""Find the sharp lines of a spectrum, such as mains hum, and take them out of a series."""

from functools import lru_cache

import numpy as np
from scipy import ndimage
from scipy.special import gammainccinv

from rctorch._backend import Floats
from rctorch.kinetics._spectra import welch
from rctorch.series import Series

_LONGEST_BLOCK, _SHORTEST_BLOCK = 8192, 32
_FALSE_ALARMS = 1e-4  # per recording
_LEAST_SHARE = 0.002  # of the variance of a step, or of a sample: fainter lines do no harm
_MOST_LINES = 24
_LOWEST_BIN = 4


def find_lines(series: Series) -> Floats:
    """The frequencies, in cycles per sample, whose power stands above that of their neighbours."""
    block = min(_LONGEST_BLOCK, series.typical_length, series.n_samples // 4)
    if block < _SHORTEST_BLOCK:
        return np.zeros(0)
    power = welch(series, block).sum(axis=1) + 1e-30
    n_blocks = max(1, int((series.lengths // block).sum()))
    # The higher of the two flanks, so that a spectrum that merely falls or bends has no line.
    reach = int(np.clip(block // 128, 1, 8))
    smooth = np.pad(
        ndimage.median_filter(power, 2 * reach + 1, mode="mirror"), reach + 3, "reflect"
    )
    background = np.maximum(smooth[: len(power)], smooth[-len(power) :])
    chance = gammainccinv(n_blocks, _FALSE_ALARMS / len(power)) / n_blocks
    is_line = (power == ndimage.maximum_filter(power, 5)) & (power > 1.3 * chance * background)
    weight = np.sin(np.pi * np.arange(len(power)) / block) ** 2
    excess = 1.5 * (power - background)
    share = np.maximum(excess / power.sum(), excess * weight / (power @ weight))
    bins = np.flatnonzero(is_line & (share > _LEAST_SHARE))
    bins = bins[(bins >= _LOWEST_BIN) & (bins < len(power) - 2)]
    bins = np.sort(bins[np.argsort(-share[bins])][:_MOST_LINES])
    # Under Hann's window, a line's offset from its bin follows from the three amplitudes.
    below, at, above = (np.sqrt((power[bins + i] - background[bins]).clip(0)) for i in (-1, 0, 1))
    return (bins + 2 * (above - below) / (below + 2 * at + above)) / block


def hum_of(series: Series, lines: Floats) -> Floats:
    """The part of ``series.values`` at the frequencies ``lines``.

    It is fitted block by block, and may change within a long one, as the mains' frequency does.
    """
    hum = np.zeros_like(series.values)

    @lru_cache(maxsize=4)
    def basis(length: int) -> tuple[Floats, Floats]:
        usable = lines[lines * length >= 1.5]
        time = np.arange(length)
        waves = np.exp(2j * np.pi * np.outer(time, usable)).view(np.float64)
        if length > _LONGEST_BLOCK // 4:
            waves = np.hstack([waves, waves * (2 * time[:, None] / length - 1)])
        centred = waves - waves.mean(axis=0)
        gram = centred.T @ centred + 1e-3 * length * np.eye(waves.shape[1])
        return waves.astype(hum.dtype), np.linalg.solve(gram, centred.T).astype(hum.dtype)

    for start, stop in series.segments[np.argsort(series.lengths)].tolist():
        n_blocks = -(-(stop - start) // _LONGEST_BLOCK)
        length = -(-(stop - start) // n_blocks)
        waves, analysis = basis(length)
        for first in np.linspace(start, stop - length, n_blocks).round().astype(int).tolist():
            hum[first : first + length] = waves @ (analysis @ series.values[first : first + length])
    return hum
