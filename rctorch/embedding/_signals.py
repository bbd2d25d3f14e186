"""Raw signals as rows that can be compared."""

from typing import Any

import numpy as np

from rctorch._checks import check_number


def log_spectra(signals: Any, segment: int = 256) -> np.ndarray:
    """The logarithm of each signal's Welch spectrum, which does not depend on its phase.

    ``signals`` is ``(n, time)`` or ``(n, channels, time)``. Each channel gives
    ``segment // 2 + 1`` columns. In a Pipeline, use ``FunctionTransformer(log_spectra)``.
    """
    from scipy.signal import welch

    signals = np.asarray(signals, dtype=float)
    if signals.ndim not in (2, 3):
        raise ValueError(f"signals must be (n, time) or (n, channels, time); got {signals.shape}.")
    check_number(
        "segment, for signals of this length,", segment, 2, signals.shape[-1], integer=True
    )
    if not np.isfinite(signals).all():
        raise ValueError("signals hold NaN or infinity. Fill the gaps, or drop those signals.")
    power = welch(signals, nperseg=segment)[1]
    floor = 1e-14 * power.max(axis=-1, keepdims=True)
    flat = np.ptp(signals, axis=-1) == 0
    if flat.any():
        raise ValueError(
            f"Signal {np.argwhere(flat)[0, 0]} is flat, so it has no spectrum. Drop it."
        )
    return np.log(np.maximum(power, floor + 1e-300)).reshape(len(signals), -1)
