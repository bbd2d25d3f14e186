"""The time that a pandas index gives: its step, and the steps that it skips."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rctorch._backend import Integers
from rctorch._checks import check_number

_UNKNOWN_GAP = 2**20  # steps, where an index starts again or leaves its grid
_SAME = 0.01  # the relative difference within which two steps agree
_PREFIXES = 1000.0 ** np.arange(-5, 6)
_CALENDAR = np.array([60, 3600, 86_400, 604_800, 2_629_746, 31_556_952])  # seconds


class IndexStep(NamedTuple):
    size: float  # seconds, if ``is_dated``
    is_dated: bool
    is_whole: bool = False  # as row numbers are, which a given dt need not match


def read_index(item: Any) -> tuple[Integers | None, IndexStep | None]:
    """Each row's time in steps, if some are skipped; and the step, unless it numbers rows."""
    index: Any = getattr(item, "index", None)
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    kind = getattr(getattr(index, "dtype", None), "kind", "O")
    if kind not in "iufmM" or len(index) < 3:
        return None, None
    is_dated = kind in "mM"
    times = index.asi8 if is_dated else index.to_numpy(np.float64 if kind == "f" else np.int64)
    steps = np.diff(times).astype(np.float64)
    usual = np.quantile(steps, 0.5, method="nearest")
    if usual < 0 and is_dated:
        raise ValueError("The time index of X runs backwards. Use X.sort_index().")
    with np.errstate(divide="ignore", invalid="ignore"):
        multiples = steps / usual
    # The tolerance admits calendar months, and the jitter of a clock.
    regular = np.abs(multiples - 1) <= 0.2
    stray = ~(np.abs(multiples - multiples.round()) <= 0.2) | (multiples.round() < 1)
    is_uneven = regular.mean() < 0.6 or np.count_nonzero(stray) > max(2, 0.05 * len(steps))
    if is_uneven and np.abs(np.cumsum(steps - steps.mean())).max() < abs(steps.mean()) / 2:
        regular[:] = True  # even times that were rounded when they were written
    elif is_uneven:
        raise ValueError(
            f"The index of X is unevenly spaced or out of order: {1 - regular.mean():.0%} of its "
            "steps differ from the usual one. Resample to an even grid with NaN for gaps, or pass "
            "X.to_numpy() if the rows are evenly spaced in time after all."
        )
    size = abs(steps[regular].mean())
    if is_dated:
        size *= np.timedelta64(1, index.unit) / np.timedelta64(1, "s")
    step = (
        None
        if kind in "iu" and size == 1
        else IndexStep(float(f"{size:.9g}"), is_dated, kind in "iu")
    )
    if regular.all():
        return None, step
    skipped = np.where(stray, _UNKNOWN_GAP, multiples.round().clip(max=_UNKNOWN_GAP))
    return np.append(0, skipped.astype(np.int64).cumsum()), step


def common_step(steps: Iterable[IndexStep | None]) -> IndexStep | None:
    """The step that recordings share."""
    known = sorted(step for step in steps if step is not None)
    if known and known[-1].size > (1 + _SAME) * known[0].size:
        raise ValueError(
            f"The recordings have different time steps, from {known[0].size:g} to "
            f"{known[-1].size:g}. Resample them to one step, or analyse them apart."
        )
    return known[len(known) // 2] if known else None


def sampling_interval(dt: float | str, step: IndexStep | None) -> float:
    """``dt`` if it is given, else the ``step`` of the index, else one."""
    check_number("dt", dt, 0, above=True, also=["auto"])
    if isinstance(dt, str):
        return step.size if step else 1.0
    if step and not step.is_whole:
        units = np.append(_PREFIXES, _CALENDAR) if step.is_dated else _PREFIXES
        if not np.isclose(dt * units, step.size, rtol=_SAME, atol=0).any():
            warnings.warn(
                f"dt={dt:g} is used, but the index of X advances by {step.size:g}"
                f"{' s' * step.is_dated} a row. Leave dt out to take the index's step, or pass "
                "X.to_numpy() if dt is right.",
                stacklevel=4,
            )
    return float(dt)
