"""Read points that users give in the columns of their data: states, and starts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rctorch._backend import to_host

_MOST_STATES = 100


def read_points(
    name: str, points: Any, n_columns: int, columns: Sequence[Any] | None = None
) -> np.ndarray:
    """The user's points as ``(K, d)``. A flat list is ``K`` points if ``d`` is 1, else one.

    A table, or one row of it, is read by the names of the data's ``columns``.
    """
    labels = getattr(points, "columns", getattr(points, "index", None) if n_columns > 1 else None)
    is_named = hasattr(labels, "dtype") and any(isinstance(label, str) for label in labels)  # type: ignore[union-attr]
    if columns is not None and labels is not None and hasattr(labels, "dtype"):
        if set(columns) <= set(labels):
            points = points[list(columns)]
        elif is_named and n_columns > 1:
            raise ValueError(
                f"{name} has the columns {list(labels)}, but X has {list(columns)}. Rename them."
            )
    wanted = f"{name} must be finite numbers, of shape (K, {n_columns}); got"
    try:
        rows = [to_host(row) for row in points] if isinstance(points, list | tuple) else points
        array = np.array(to_host(rows), dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted} {points!r}.") from error
    shape = array.shape
    if array.ndim == 1:
        array = array[:, None] if n_columns == 1 else array[None]
    if array.shape[1:] != (n_columns,) or not len(array):
        raise ValueError(f"{wanted} shape {shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{wanted} NaN or infinity.")
    return array


def read_states(states: Any, n_columns: int, columns: Sequence[Any] | None = None) -> np.ndarray:
    if np.isscalar(states) or getattr(states, "ndim", None) == 0:
        raise ValueError(
            f"states holds the states' positions, such as [0.0, 1.5]; got {states!r}. "
            "To say how many there are, use n_states."
        )
    points = read_points("states", states, n_columns, columns)
    if len(points) > _MOST_STATES:
        raise ValueError(
            f"states holds {len(points):,} points, and the limit is {_MOST_STATES}. "
            "Give the states' positions, not a label for each sample."
        )
    return points
