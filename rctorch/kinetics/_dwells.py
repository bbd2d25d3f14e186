"""Stays in states, and the tallies of steps from which rates follow."""

from typing import NamedTuple

import numpy as np

from rctorch._backend import Array, Floats, Integers, Mask


class Dwells(NamedTuple):
    """Every stay in a state, in order of time. Lengths are in steps.

    Attributes
    ----------
    state, start, length : (n,) integer arrays
        Each stay's state, the row at which it began, and its length.
    next_state : (n,) integer array
        The state that followed, or -1 where the recording ended first.
    entered : (n,) boolean array
        False where the stay was under way when the recording began.

    Examples
    --------
    >>> from rctorch import kinetics
    >>> kinetics.measure([0, 0, 0, 1, 1, 0] * 20, states=[0, 1]).dwells.length[:3].tolist()
    [3, 2, 4]
    """

    state: Integers
    start: Integers
    length: Integers
    next_state: Integers
    entered: Mask

    @property
    def n_transitions(self) -> int:
        return int(np.count_nonzero(self.next_state >= 0))

    @classmethod
    def join(cls, parts: "list[Dwells]") -> "Dwells":
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    @classmethod
    def from_labels(cls, labels: Array, edges: Integers) -> "Dwells":
        """The runs of ``labels``, whose stretches lie between ``edges``."""
        begins = np.append(True, labels[1:] != labels[:-1])
        begins[edges[:-1]] = True
        starts = np.flatnonzero(begins)
        states, ends = labels[starts].astype(np.int64), np.append(starts[1:], len(labels))
        finished = ~np.isin(ends, edges)
        following = np.where(finished, np.roll(states, -1), -1)
        return cls(states, starts, ends - starts - ~finished, following, np.roll(finished, 1))

    def resolved(self, shortest: float) -> "Dwells":
        """As an instrument would see them that misses every visit of under ``shortest`` steps."""
        kept = (self.length >= shortest) | ~self.entered
        state = self.state[np.maximum.accumulate(np.where(kept, np.arange(len(kept)), 0))]
        firsts = np.flatnonzero((np.diff(state, prepend=-1) != 0) | ~self.entered)
        state, entered = state[firsts], self.entered[firsts]
        following = np.where(np.roll(entered, -1), np.roll(state, -1), -1)
        return Dwells(
            state, self.start[firsts], np.add.reduceat(self.length, firsts), following, entered
        )


class Tally(NamedTuple):
    """Transitions ``(R, K, K)`` and steps ``(R, K)``, for each of ``R`` recordings.

    ``information`` is the share of a perfect count's information that noise and filtering leave.
    """

    transitions: Floats
    steps: Floats
    information: float = 1.0

    @classmethod
    def of(
        cls, dwells: Dwells, n_states: int, owners: Integers | int = 0, n_owners: int = 1
    ) -> "Tally":
        """``owners`` numbers each dwell's recording."""
        size, done = n_owners * n_states, dwells.next_state >= 0
        cells = owners * n_states + dwells.state
        pairs = np.bincount(
            cells[done] * n_states + dwells.next_state[done], minlength=size * n_states
        )
        steps = np.bincount(cells, dwells.length, size).reshape(-1, n_states).astype(np.float64)
        return cls(pairs.reshape(-1, n_states, n_states).astype(np.float64), steps)

    @classmethod
    def join(cls, parts: "list[Tally]") -> "Tally":
        transitions, steps, information = zip(*parts, strict=True)
        return cls(np.concatenate(transitions), np.concatenate(steps), float(np.mean(information)))
