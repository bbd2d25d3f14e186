"""What the plots of time series share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rctorch._checks import check_number
from rctorch.series import Recordings, read_recordings

DATA_COLOR, MODEL_COLOR = "0.35", "C1"


class Column(NamedTuple):
    """One column of the user's recordings."""

    recordings: Recordings
    position: int
    name: str

    @classmethod
    def read(cls, X: Any, column: int | str) -> "Column":
        recordings = read_recordings(X)
        names, n_columns = recordings.names, recordings.series.n_columns
        position: Any = names.index(column) if names and column in names else column
        check_number("column", position, 0, n_columns - 1, integer=True, also=names or ())
        unnamed = f"column {position}" if n_columns > 1 else getattr(X, "name", None) or "value"
        return cls(recordings, position, str(names[position] if names else unnamed))

    @property
    def values(self) -> np.ndarray:
        """Every row, with NaN in the gaps."""
        return self.recordings.series.values[:, self.position]

    @property
    def samples(self) -> np.ndarray:
        return self.recordings.series.samples()[:, self.position]


def labelled(items: Any) -> list[tuple[Any, Any, str]]:
    """The label, item and colour of each entry of ``{label: item}``, or of one bare item."""
    pairs = items.items() if isinstance(items, Mapping) else [(None, items)]
    return [(*pair, f"C{i}" if i else DATA_COLOR) for i, pair in enumerate(pairs)]


def joined(result: Any) -> np.ndarray:
    """A result that is laid out like its recordings, as one array ``(T, d)``."""
    parts = result if isinstance(result, list) else [result]
    arrays = [np.asarray(part.cpu() if hasattr(part, "cpu") else part) for part in parts]
    return np.concatenate([array.reshape(-1, array.shape[-1]) for array in arrays])
