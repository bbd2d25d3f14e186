"""What the plots of time series share."""

from typing import Any, NamedTuple

import numpy as np

from rctorch.plots._common import to_numpy
from rctorch.series import Recordings, read_recordings


class Column(NamedTuple):
    """One column of the user's recordings."""

    recordings: Recordings
    position: int
    name: str

    @classmethod
    def read(cls, X: Any, column: int | str) -> "Column":
        recordings = read_recordings(X)
        position = recordings.find("column", column)
        return cls(recordings, position, recordings.label(position, getattr(X, "name", None)))

    @property
    def values(self) -> np.ndarray:
        """Every row, with NaN in the gaps."""
        return self.recordings.series.values[:, self.position]

    @property
    def samples(self) -> np.ndarray:
        return self.recordings.series.samples()[:, self.position]


def joined(result: Any) -> np.ndarray:
    """A result that is laid out like its recordings, as one array ``(T, d)``."""
    parts = result if isinstance(result, list) else [result]
    return np.concatenate([to_numpy(part).reshape(-1, part.shape[-1]) for part in parts])
