"""One pass over a series that marks where it enters a new core."""

from typing import NamedTuple

import numpy as np

from rctorch._backend import Array, Integers, bare_kernel, formula, in_threads, read_only
from rctorch.series import Series

_CHUNK = 2**18
TIE = 1e-9  # a sample on a core's very edge is inside, however it was rounded


class Rule(NamedTuple):
    """``Cores`` for the kernel, which encodes a value as ``(x - offset) / scale``."""

    centres: Array
    clearances: Array  # squared distances from each centre within which no other core lies
    offset: Array
    scale: Array
    window: int
    reach: float
    hold: int


def find_entries(series: Series, rule: Rule) -> tuple[Integers, Integers]:
    """The rows at which dwells begin, and their states.

    Chunks are searched apart, each from a little before its start. A chunk does not know the state
    that it starts in, so it may report an entry into that state, which is then dropped.
    """
    rule = rule._replace(window=int(rule.window), reach=float(rule.reach), hold=int(rule.hold))
    values, overlap = read_only(series.values), rule.window + rule.hold - 2
    size = max(_CHUNK, 4 * overlap)

    def search(start: int) -> Integers:
        first, stop = max(0, start - overlap), min(start + size, len(values))
        segments = read_only(series.between(first, stop).segments - first)
        entries, sums = np.zeros(stop - first, np.uint8), np.zeros(len(rule.scale))
        _mark(values[first:stop], segments, rule, sums, 1 / (rule.window * rule.scale), entries)
        rows = np.flatnonzero(entries != 0)
        return np.stack([rows + first, entries[rows] - 1])

    rows, states = np.hstack(in_threads(search, range(0, max(1, len(values)), size)))
    segment = np.searchsorted(series.segments[:, 0], rows, side="right")
    is_new = (np.diff(states, prepend=-1) != 0) | (np.diff(segment, prepend=-1) != 0)
    return rows[is_new], states[is_new]


@formula
def _core_of(sums: Array, factors: Array, centres: Array, reach: float) -> int:
    """The first core that holds the point ``sums * factors``, or -1."""
    for state in range(len(centres)):
        for other in range(len(centres)):
            along = length = 0.0
            for column in range(len(sums)):
                axis = centres[other, column] - centres[state, column]
                along += (sums[column] * factors[column] - centres[state, column]) * axis
                length += axis * axis
            if not along <= (reach + TIE) * length:
                break
        else:
            return state
    return -1


@bare_kernel
def _mark(
    values: Array, segments: Array, rule: Rule, sums: Array, factors: Array, entries: Array
) -> None:
    centres, clearances, offset, _, window, reach, hold = rule
    for segment in range(len(segments)):
        start, stop = segments[segment, 0], segments[segment, 1]
        state = visited = -1
        home, clearance, n_held = np.uint64(0), 0.0, 0
        for column in range(len(sums)):
            sums[column] = 0
        for row in range(start, stop):
            distance = 0.0
            for column in range(len(sums)):
                total = values[np.uint64(row), column] - offset[column]
                if window > 1:
                    if row - window >= start:
                        total -= values[np.uint64(row - window), column] - offset[column]
                    total += sums[column]
                sums[column] = total
                distance += (total * factors[column] - centres[home, column]) ** 2
            if distance < clearance or row - start < window - 1:
                visited = -1
                continue
            core = _core_of(sums, factors, centres, reach)
            visited, n_held = core, (n_held + 1 if core == visited else 1)
            if core >= 0 and core != state and n_held >= hold:
                state, home = core, np.uint64(core)
                clearance = clearances[home] if len(centres) > 1 else np.inf
                entries[row - (window - 1) // 2 - (hold - 1)] = state + 1
