"""One array of samples, with the stretches in which time runs unbroken."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from rctorch._backend import Floats, Integers, Mask, streamed

EPOCH = 2**40
_PORTION_PIECES = 8
_VALUES_AT_ONCE = 2**19  # so that the second pass finds them in the cache
_FOLD = 1024


def column_extremes(values: Floats) -> Floats:
    """``(2, d)``: the least and greatest of each column of ``(n, d)``, or NaN if it holds any."""
    size = _FOLD * max(1, _VALUES_AT_ONCE // (_FOLD * values.shape[1]))
    cuts = {*range(0, len(values), size), len(values) - len(values) % _FOLD, len(values)}
    pieces = [values[start:stop] for start, stop in pairwise(sorted(cuts))]
    parts = np.array(list(streamed(_extremes, pieces, len(values) // size, len(pieces))))
    return np.array([parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)], np.float64)


def _extremes(values: Floats) -> list[Floats]:
    # NumPy reduces narrow rows slowly, so many are laid side by side first.
    d = values.shape[1]
    fold = _FOLD if d > 1 and values.flags.c_contiguous and not len(values) % _FOLD else 1
    wide = values.reshape(-1, fold * d)
    return [pick.reduce(pick.reduce(wide).reshape(fold, d)) for pick in (np.minimum, np.maximum)]


@dataclass(frozen=True)
class Series:
    """``values`` ``(n, d)``, and ``segments`` ``(S, 2)``: each stretch's start and stop row.

    Rows outside the segments are gaps, and their values mean nothing. ``controls`` ``(n, k)`` are
    known inputs. ``clock`` ``(n,)`` is each row's time in steps, plus ``EPOCH`` times the number of
    its recording; without it, every stretch is a recording of its own.
    """

    values: Floats
    segments: Integers
    controls: Floats | None = None
    clock: Integers | None = None

    @classmethod
    def from_paths(cls, paths: Floats) -> "Series":
        """From gap-free paths ``(R, T, d)``."""
        n_paths, n_steps, n_columns = paths.shape
        starts = np.arange(n_paths) * n_steps
        return cls(paths.reshape(-1, n_columns), np.stack([starts, starts + n_steps], axis=1))

    @classmethod
    def from_breaks(cls, values: Floats, breaks: Integers) -> "Series":
        """All rows, cut before each one in ``breaks``."""
        edges = np.unique(np.concatenate([[0, len(values)], breaks])).astype(np.int64)
        return cls(values, np.stack([edges[:-1], edges[1:]], axis=1))

    def only(self, valid: Mask) -> "Series":
        """With gaps at the rows that are not ``valid``."""
        rows, inside = np.arange(len(valid)), np.zeros(len(valid), bool)
        inside[self.rows()] = True
        valid = valid & inside
        changes = np.flatnonzero(valid[1:] != valid[:-1]) + 1
        segments = self.from_breaks(self.values, np.append(changes, self.segments[:, 0])).segments
        clock = rows + EPOCH * self.recording_of(rows) if self.clock is None else self.clock
        return replace(self, segments=segments[valid[segments[:, 0]]], clock=clock)

    def recording_of(self, rows: Integers) -> Integers:
        """The number of the recording that each row belongs to."""
        if self.clock is not None:
            return self.clock[rows] // EPOCH
        return np.searchsorted(self.segments[:, 0], rows, side="right") - 1

    @property
    def n_columns(self) -> int:
        return self.values.shape[1]

    @cached_property
    def lengths(self) -> Integers:
        return self.segments[:, 1] - self.segments[:, 0]

    @cached_property
    def n_samples(self) -> int:
        return int(self.lengths.sum())

    @property
    def typical_length(self) -> int:
        """The length of stretch that half of all samples lie in, or exceed."""
        lengths = np.sort(self.lengths)
        return int(lengths[np.searchsorted(lengths.cumsum(), self.n_samples / 2)])

    @cached_property
    def extremes(self) -> Floats:
        """``(2, d)``: each column's least and greatest sample."""
        return column_extremes(self.samples())

    def rows(self, stride: int = 1) -> Integers:
        """The index of every ``stride``-th sample outside the gaps."""
        return self.rows_at(np.arange(0, self.n_samples, stride))

    def rows_at(self, ranks: Integers) -> Integers:
        """The rows of the samples that are so many from the first, gaps left out."""
        ends = self.lengths.cumsum()
        return ranks + (self.segments[:, 1] - ends)[np.searchsorted(ends, ranks, side="right")]

    def samples(self, at_most: int | None = None) -> Floats:
        """The samples outside the gaps, evenly thinned to ``at_most``."""
        stride = 1 if at_most is None else max(1, -(-self.n_samples // at_most))
        if self.n_samples == len(self.values):
            return self.values[::stride]
        if stride == 1 and 100 * len(self.segments) < self.n_samples:
            return np.concatenate(self.stretches())
        return self.values[self.rows(stride)]

    def trimmed(self, head: int = 0, tail: int = 0) -> "Series":
        """Without the first ``head`` and last ``tail`` rows of each stretch."""
        starts, stops = self.segments[:, 0] + head, self.segments[:, 1] - tail
        return replace(self, segments=np.stack([starts, stops], axis=1)[stops > starts])

    def between(self, start: int, stop: int) -> "Series":
        """Only the rows from ``start`` to ``stop``."""
        return replace(self, segments=self.segments.clip(start, stop)).trimmed()

    def cut_like(self, other: "Series") -> "Series":
        """Cut into stretches as long as those of ``other``, so that both lose alike at the cuts."""
        lengths = other.lengths.clip(max=self.lengths.max())
        cuts = np.tile(lengths, 1 + len(self.values) // lengths.sum()).cumsum()
        breaks = np.append(self.segments[:, 0], cuts[cuts < len(self.values)])
        return replace(self, segments=self.from_breaks(self.values, breaks).segments)

    def reversed(self) -> "Series":
        return Series(self.values[::-1], len(self.values) - self.segments[::-1, ::-1])

    def stretches(self) -> list[Floats]:
        return [self.values[start:stop] for start, stop in self.segments]

    def differenced(self) -> "Series":
        """Each sample's step to the next, within stretches."""
        return replace(self, values=np.diff(self.values, axis=0)).trimmed(tail=1)

    def compact(self) -> "Series":
        """The same stretches, side by side in an array with no gap rows."""
        stops = self.lengths.cumsum()
        parts: tuple[Any, ...] = (self.controls, self.clock)
        beside: list[Any] = [x if x is None else replace(self, values=x).samples() for x in parts]
        return Series(self.samples(), np.stack([stops - self.lengths, stops], axis=1), *beside)

    def portion(self, at_most: int) -> "Series":
        """A compact series of ``at_most`` samples, in a few pieces spread over the whole."""
        whole = self.compact()
        if whole.n_samples <= at_most:
            return whole
        size = at_most // _PORTION_PIECES
        starts = np.linspace(0, whole.n_samples - size, _PORTION_PIECES).astype(np.int64)
        return whole.pieces((start, start + size) for start in starts)

    def pieces(self, bounds: Iterable[Any]) -> "Series":
        """A compact series of the rows between each of these starts and stops."""
        segments = [self.between(start, stop).segments for start, stop in bounds]
        return replace(self, segments=np.concatenate(segments)).compact()

    def averaged(self, window: int) -> "Series":
        """The centred moving average, wherever a whole window fits within a stretch."""
        if window == 1:
            return self
        smooth = uniform_filter1d(np.nan_to_num(self.values), window, axis=0)
        return replace(self, values=smooth).trimmed(window // 2, (window - 1) // 2)
