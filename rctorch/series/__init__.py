"""Recordings as users hold them, turned into one array with its gap-free stretches."""

from rctorch.series._controls import Controls, changes_in, conditions, one_condition, read_controls
from rctorch.series._coordinates import Coordinates, Periodic, read_periods, short_way
from rctorch.series._reading import Recordings, holds_recordings, read_recordings
from rctorch.series._screening import screen
from rctorch.series._series import EPOCH, Series
from rctorch.series._timing import IndexStep, sampling_interval

__all__: list[str] = []
