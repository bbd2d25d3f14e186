"""Validation of time series for the estimators."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from rctorch.series import Recordings, read_recordings

_FEWEST_STEPS = 9


def validated_recordings(estimator: Any, X: Any, *, reset: bool) -> Recordings:
    """Read ``X``, and note its columns (``reset``) or hold them to those seen in ``fit``."""
    if hasattr(X, "columns") and not reset:
        # Before the values, because reindexing by wrong names leaves columns of NaN.
        validate_data(estimator, X, reset=False, skip_check_array=True)
        return read_recordings(X)
    recordings = read_recordings(X)
    first = X[0] if recordings.layout == "list" else X
    table = first if recordings.names else recordings.series.values
    if not reset and getattr(first, "ndim", 2) == 1 and (wanted := estimator.n_features_in_) > 1:
        raise ValueError(
            f"X has 1 features, but {type(estimator).__name__} is expecting {wanted} features as "
            f"input. Reshape your data to (T, {wanted}), with a row per time step."
        )
    validate_data(estimator, table, reset=reset, skip_check_array=True)
    return recordings


def check_enough_steps(recordings: Recordings) -> None:
    series = recordings.series
    if (n_steps := series.n_samples - len(series.segments)) < _FEWEST_STEPS:
        raise ValueError(
            f"X has too few rows: {series.n_samples} sample(s) with {n_steps} step(s) between "
            f"neighbours, where at least {_FEWEST_STEPS} are needed, and thousands for good "
            "rates. Rows must be time steps, with few gaps between them."
        )


def final_stretch(recordings: Recordings) -> tuple[np.ndarray, int]:
    """The last gap-free rows of one recording, and the number of gap rows after them."""
    if len(recordings.sizes) > 1:
        raise ValueError(
            f"X holds {len(recordings.sizes)} recordings, and a forecast continues one. "
            "Pass them one at a time."
        )
    start, stop = recordings.series.segments[-1]
    return recordings.series.values[start:stop], recordings.sizes[0] - int(stop)
