"""Recordings as users hold them, turned into one array with its gap-free stretches."""

from rctorch.series._coordinates import Coordinates, Periodic, read_periods
from rctorch.series._reading import Recordings, read_recordings
from rctorch.series._screening import screen
from rctorch.series._series import Series

__all__ = [
    "Coordinates",
    "Periodic",
    "Recordings",
    "Series",
    "read_periods",
    "read_recordings",
    "screen",
]
