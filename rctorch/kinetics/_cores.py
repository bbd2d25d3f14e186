"""Cores around stable states, and the dwells between a series' first entries into them."""

from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from rctorch._backend import Floats, Integers
from rctorch.kinetics._card_entries import counts_on_card, find_entries_in_torch
from rctorch.kinetics._dwells import Dwells, Tally
from rctorch.kinetics._entries import Rule, find_entries
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._result import Kinetics
from rctorch.series import Coordinates, Series

_ENOUGH, _STEADY = 30, 0.5  # exponential dwells keep 0.9 of the count without the briefest tenth


def closest_axis(centres: Floats) -> Floats:
    """The way from one of the two closest states to the other."""
    return min((second - first for first, second in combinations(centres, 2)), key=np.linalg.norm)


@dataclass(frozen=True)
class Cores(Labeller):
    """The rule by which transitions are counted, in standardised columns.

    A sample ``x`` of the ``window``-point moving average is in the core of state ``i`` if
    ``(x - s_i)·(s_j - s_i) <= reach ‖s_j - s_i‖²`` for every other state ``j``. A visit counts if
    it lasts ``hold`` samples.

    Attributes
    ----------
    centres : (K, d) array
        The states ``s_i``.
    window, hold : int
        In samples.
    reach : float
        How far a core extends, as a share of the way to the next state.

    Examples
    --------
    >>> import numpy as np
    >>> from rctorch.kinetics import Cores
    >>> from rctorch.series import Series
    >>> trace = Series.from_paths(np.array([[[0.0], [0.6], [0.0], [1.0], [0.4]]]))
    >>> Cores(np.array([[0.0], [1.0]])).labels(trace).tolist()
    [0, 0, 0, 1, 1]
    """

    centres: Floats
    window: int = 1
    reach: float = 0.1
    hold: int = 1
    method = "wells"

    def export(self) -> dict[str, Any]:
        return asdict(self)

    def doubts(self, counted: Kinetics) -> list[str]:
        count, dwells = counted.n_transitions, counted.dwells
        briefest = 0.1 * dwells.length.sum() / max(1, len(dwells.length))
        if count < _ENOUGH or dwells.resolved(briefest).n_transitions > _STEADY * count:
            return []
        return [
            "Most transitions of X belong to very brief visits, which may be noise that reaches "
            "the other core. Look at rctorch.plots.resolution, and try method='levels'."
        ]

    def loosened(self) -> "Cores":
        return replace(self, reach=0.5)

    def count(self, series: Series, coordinates: Coordinates | None = None) -> Kinetics:
        dwells = self.dwells(series, coordinates)
        recordings = np.unique(series.recording_of(series.segments[:, 0]))
        owners = np.searchsorted(recordings, series.recording_of(dwells.start))
        method = "counting between cores"
        if self.hold > 1:
            method = f"counting crossings that hold for {self.hold} samples"
        method += f", on averages of {self.window} samples" * (self.window > 1)
        tally = Tally.of(dwells, len(self.centres), owners, len(recordings))
        return Kinetics(self.centres, dwells, window=self.window, tally=tally, method=method)

    def dwells(self, series: Series, coordinates: Coordinates | None = None) -> Dwells:
        """A dwell runs from the first entry into a core to the first entry into another.

        With ``coordinates``, the series is in the user's units, and is encoded on the way.
        """
        n_columns = self.centres.shape[1]
        offset: Floats = np.zeros(n_columns)
        scale: Floats = np.ones(n_columns)
        if coordinates and coordinates.is_affine:
            offset, scale = coordinates.offset, coordinates.scale
        elif coordinates:
            series = coordinates.encode_series(series)
        centres = np.ascontiguousarray(self.centres, np.float64)
        # No other core comes closer to a state than this.
        clearance = (1 - self.reach) * np.sort(cdist(centres, centres))[:, :2].max(axis=1)
        rule = Rule(centres, 0.99 * clearance**2, offset, scale, self.window, self.reach, self.hold)
        return self._between(*find_entries(series, rule), series.segments)

    def dwells_in(self, paths: Tensor) -> Dwells:
        """Many paths are counted on their card, and only the entries into cores leave it."""
        if not counts_on_card(paths):
            return super().dwells_in(paths)
        entries = find_entries_in_torch(paths, self.centres, self.window, self.reach, self.hold)
        return self._between(*entries, paths.shape[1] * (np.arange(len(paths))[:, None] + [0, 1]))

    def _between(self, rows: np.ndarray, states: np.ndarray, segments: np.ndarray) -> Dwells:
        segment = np.searchsorted(segments[:, 0], rows, side="right") - 1
        finished = np.diff(segment, append=-1) == 0
        last_rows = segments[segment, 1] - (self.window - 1) // 2 - self.hold
        ends = np.where(finished, np.roll(rows, -1), last_rows)
        next_states = np.where(finished, np.roll(states, -1), -1)
        return Dwells(states, rows, ends - rows, next_states, np.roll(finished, 1))

    def labels(self, series: Series) -> Integers:
        """For each row, the state whose core was visited last; -1 before that and in gaps."""
        dwells = self.dwells(series)
        labels = np.full(len(series.values), -1)
        lengths = dwells.length + self.hold * (dwells.next_state < 0)
        stays = Series(series.values, np.stack([dwells.start, dwells.start + lengths], axis=1))
        labels[stays.rows()] = np.repeat(dwells.state, lengths)
        return labels
