"""Validation of time series for the estimators."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import validate_data
from torch import Tensor

from rctorch.kinetics import FitWarning
from rctorch.series import (
    Controls,
    IndexStep,
    Recordings,
    Series,
    read_controls,
    read_recordings,
    screen,
)

_FEWEST_STEPS = 9


def validated_recordings(estimator: Any, X: Any, *, reset: bool) -> Recordings:
    """Read ``X``, and note its columns (``reset``) or hold them to those seen in ``fit``."""
    if hasattr(X, "columns") and not reset:
        # Before the values, because reindexing by wrong names leaves columns of NaN.
        validate_data(estimator, X, reset=False, skip_check_array=True)
    recordings = read_recordings(X)
    if not reset:
        _check_step(estimator._step, recordings.step)
        if hasattr(X, "columns"):
            return recordings
    first = X[0] if recordings.layout == "list" else X
    table = first if recordings.names else recordings.series.values
    if not reset and getattr(first, "ndim", 2) == 1 and (wanted := estimator.n_features_in_) > 1:
        raise ValueError(
            f"X has 1 features, but {type(estimator).__name__} is expecting {wanted} features as "
            f"input. Reshape your data to (T, {wanted}), with a row per time step."
        )
    validate_data(estimator, table, reset=reset, skip_check_array=True)
    return recordings


def _check_step(fitted: IndexStep | None, given: IndexStep | None) -> None:
    if not fitted or not given or fitted.is_dated != given.is_dated:
        return
    if not np.isclose(fitted.size, given.size, rtol=0.01, atol=0):
        raise ValueError(
            f"The index of X advances by {given.size:g} a row, but the model was fitted on steps "
            f"of {fitted.size:g}. Resample X to that step, or fit it on its own."
        )


def check_enough_steps(recordings: Recordings) -> None:
    series = recordings.series
    if (n_steps := series.n_samples - len(series.segments)) < _FEWEST_STEPS:
        screen(recordings, np.zeros(series.n_columns))  # it may be a transposed table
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


def fit_controls(
    series: Series, recordings: Recordings, controls: Any
) -> tuple[Series, Controls | None]:
    """``series`` with standardised ``controls``, and what describes them."""
    if controls is None:
        return series, None
    values, names = read_controls(controls, recordings)
    fitted = Controls.fit(values[series.rows()], names)
    return replace(series, controls=fitted.encode(values)), fitted


def with_controls(
    series: Series, recordings: Recordings, controls: Any, fitted: Controls | None
) -> Series:
    """``series`` with standardised ``controls``, in a call after ``fit``."""
    _check_presence(controls, fitted)
    if fitted is None:
        return series
    return replace(series, controls=fitted.encode(read_controls(controls, recordings, fitted)[0]))


def requested_controls(controls: Any, fitted: Controls | None, *lengths: int) -> Tensor | None:
    """Standardised: ``(1, k)`` for a constant, or ``(T, k)`` with ``T`` among ``lengths``."""
    _check_presence(controls, fitted)
    if fitted is None:
        return None
    values = fitted.protocol(controls, *lengths)
    if message := fitted.beyond(values):
        warnings.warn(message, FitWarning, stacklevel=3)
    return torch.from_numpy(fitted.encode(values))


def past_and_future(
    protocol: Tensor | None, n_known: int, n_missing: int, n_steps: int
) -> tuple[np.ndarray | None, Tensor | None]:
    """The controls along a history's last stretch, and those of its gap and the steps ahead.

    What the protocol leaves out of the past takes its first value.
    """
    if protocol is None:
        return None, None
    if len(protocol) == 1:
        return protocol.expand(n_known, -1).numpy(), protocol
    rows = np.arange(-n_known - n_missing - n_steps, 0).clip(-len(protocol))
    return protocol[rows[:n_known]].numpy(), protocol[rows[n_known:]]


def _check_presence(controls: Any, fitted: Controls | None) -> None:
    if fitted and controls is None:
        recorded = zip(fitted.lowest, fitted.highest, strict=True)
        ranges = " and ".join(f"{low:g} to {high:g}" for low, high in recorded)
        raise ValueError(
            f"This model was fitted with controls (from {ranges}), so this call needs them too: "
            "pass controls=."
        )
    if not fitted and controls is not None:
        raise ValueError(
            "controls were given, but this model was fitted without any. Call fit(X, controls=...) "
            "on recordings at several values first."
        )
