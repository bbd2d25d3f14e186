"""Cores around stable states, and the dwells between a series' first entries into them."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rctorch.series import Series

_ROWS_AT_ONCE = 2**16  # so that the temporaries stay in the cache


class Dwells(NamedTuple):
    """Every stay in a state, in order of time. Lengths are in steps."""

    state: NDArray[np.int64]
    start: NDArray[np.int64]  # row of the first entry into the core
    length: NDArray[np.int64]
    next_state: NDArray[np.int64]  # -1 where the recording ended first
    entered: NDArray[np.bool_]  # false where the stay was under way when the recording began

    @property
    def n_transitions(self) -> int:
        return int(np.count_nonzero(self.next_state >= 0))

    @classmethod
    def join(cls, parts: "list[Dwells]") -> "Dwells":
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Cores:
    """The rule by which transitions are counted, in standardised columns.

    A sample ``x`` of the ``window``-point moving average is in the core of state ``i`` if
    ``(x - s_i)·(s_j - s_i) <= reach ‖s_j - s_i‖²`` for every other state ``j``. A visit counts if
    it lasts ``hold`` samples.
    """

    centres: NDArray[np.floating]
    window: int = 1
    reach: float = 0.1
    hold: int = 1

    def locate(self, values: NDArray[np.floating]) -> NDArray[np.int16]:
        """The core that each row lies in, or -1."""
        labels = np.empty(len(values), np.int16)
        for start in range(0, len(values), _ROWS_AT_ONCE):
            block = values[start : start + _ROWS_AT_ONCE].T
            inside = np.ones((len(self.centres), block.shape[1]), bool)
            for i, j in combinations(range(len(self.centres)), 2):
                axis = self.centres[j] - self.centres[i]
                along = block[0] * axis[0]
                for column, weight in zip(block[1:], axis[1:], strict=True):
                    along += column * weight
                margin = self.reach * (axis @ axis)
                near_i = along <= self.centres[i] @ axis + margin
                inside[i] &= near_i
                inside[j] &= (along >= self.centres[j] @ axis - margin) & ~near_i
            found = labels[start : start + _ROWS_AT_ONCE]
            found[:] = -1
            for state, members in enumerate(inside):
                found += members * np.int16(state + 1)
        return labels

    def dwells(self, series: Series) -> Dwells:
        """A dwell runs from the first entry into a core to the first entry into another."""
        series = series.averaged(self.window)
        labels = self.locate(series.values)
        # The sentinel segment claims the rows before the first real one.
        starts, stops = np.concatenate([[[0, 0]], series.segments]).T
        is_edge = np.ones(len(labels) + 1, bool)
        is_edge[1:-1] = labels[1:] != labels[:-1]
        is_edge[starts] = is_edge[stops] = True
        edges = np.flatnonzero(is_edge)
        rows = edges[:-1][(labels[edges[:-1]] >= 0) & (np.diff(edges) >= self.hold)]
        segment = np.searchsorted(starts, rows, side="right") - 1
        within = rows < stops[segment]
        rows, segment = rows[within], segment[within]
        states = labels[rows].astype(np.int64)
        is_new = (np.diff(states, prepend=-1) != 0) | (np.diff(segment, prepend=-1) != 0)
        rows, segment, states = rows[is_new], segment[is_new], states[is_new]
        finished = np.diff(segment, append=-1) == 0
        ends = np.where(finished, np.roll(rows, -1), stops[segment] - self.hold)
        next_states = np.where(finished, np.roll(states, -1), -1)
        return Dwells(states, rows, ends - rows, next_states, np.roll(finished, 1))

    def labels(self, series: Series) -> NDArray[np.int64]:
        """For each row, the state whose core was visited last; -1 before that and in gaps."""
        dwells = self.dwells(series)
        labels = np.full(len(series.values), -1)
        lengths = dwells.length + self.hold * (dwells.next_state < 0)
        stays = Series(series.values, np.stack([dwells.start, dwells.start + lengths], axis=1))
        labels[stays.rows()] = np.repeat(dwells.state, lengths)
        return labels
