"""Raw signals as rows that can be compared."""

from typing import Any

import numpy as np

from rctorch._backend import to_host
from rctorch._checks import check_number


def log_spectra(signals: Any, segment: int = 256) -> np.ndarray:
    """The logarithm of each signal's Welch spectrum, which does not depend on its phase.

    ``signals`` is ``(n, time)``, ``(n, channels, time)`` or a list of signals of any lengths. Each
    channel gives ``segment // 2 + 1`` columns. In a Pipeline, use
    ``FunctionTransformer(log_spectra)``.

    Parameters
    ----------
    signals : array or list of arrays
    segment : int
        The samples in each of the overlapping pieces whose spectra are averaged.

    Returns
    -------
    ndarray of shape (n, channels x (segment // 2 + 1))

    Examples
    --------
    >>> wave = np.sin(2 * np.pi * np.arange(1024) / 8)
    >>> int(log_spectra([wave], segment=64).argmax())  # 8 periods in a segment
    8
    """
    if isinstance(signals, list | tuple) and len({np.shape(signal) for signal in signals}) > 1:
        parts = [_as_array(signal)[None] for signal in signals]
    else:
        parts = [_as_array(signals)]
    if any(part.ndim not in (2, 3) or part.shape[1:-1] != parts[0].shape[1:-1] for part in parts):
        raise ValueError(
            "signals must be (n, time) or (n, channels, time), with the same channels in each; "
            f"got {' and '.join(sorted({str(part.shape) for part in parts})[:3])}."
        )
    shortest = min(part.shape[-1] for part in parts)
    check_number("segment, for signals of this length,", segment, 2, shortest, integer=True)
    if not all(np.isfinite(part).all() for part in parts):
        raise ValueError("signals hold NaN or infinity. Fill the gaps, or drop those signals.")
    flat = np.concatenate([np.ptp(part, axis=-1) == 0 for part in parts])
    if flat.any():
        raise ValueError(
            f"Signal {np.argwhere(flat)[0, 0]} is flat, so it has no spectrum. Drop it."
        )
    power = np.concatenate([_welch(part, segment) for part in parts])
    floor = 1e-14 * power.max(axis=-1, keepdims=True)
    return np.log(np.maximum(power, floor + 1e-300)).reshape(len(power), -1)


def _as_array(values: Any) -> np.ndarray:
    return np.asarray(to_host(values), float)


def _welch(signals: np.ndarray, segment: int) -> np.ndarray:
    from scipy.signal import welch  # a slow import, which most users never need

    return welch(signals, nperseg=segment)[1]
