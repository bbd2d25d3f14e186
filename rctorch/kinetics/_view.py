"""How a series is shown to the hidden chain: on an even grid, in few columns, without hum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from rctorch._backend import Array, Floats, Integers
from rctorch.kinetics._chain import Track
from rctorch.kinetics._hum import find_lines, hum_of
from rctorch.kinetics._modes import rounding_steps, slow_directions
from rctorch.series import Series

LONGEST_BRIDGE = 10  # missing samples in a row; a longer gap starts a new stretch
_MOST_DIRECTIONS = 3
_SMOOTH = 0.3  # the correlation of successive steps above which samples are skipped
_FEWEST_SAMPLES, _FEWEST_IN_STRETCH = 1500, 8  # that a stride must leave
_STOP_BAND = 11  # the power of fourth differences over first; white noise has 35, and a walk 20
_SAMPLES_TO_POOL, _LEAST_POOL = 10**6, 8
_ROUNDING = 2.0**-14  # so that a change of units leaves every bit of a track the same


@dataclass(frozen=True)
class Timeline:
    """A series with its short gaps filled by straight lines, and marked as ``missing``."""

    series: Series  # compact
    missing: Integers
    owners: Integers  # each stretch's recording, numbered from zero
    places: Integers | slice  # of the given samples on the timeline

    @classmethod
    def of(cls, series: Series) -> "Timeline":
        series = series.compact()
        starts = series.segments[:, 0]
        owners = np.unique(series.recording_of(starts), return_inverse=True)[1]
        gaps = np.zeros(len(starts), np.int64)
        if series.clock is not None:
            gaps[1:] = series.clock[starts[1:]] - series.clock[starts[1:] - 1] - 1
        gaps[gaps > LONGEST_BRIDGE] = 0
        if not gaps.any():
            return cls(Series(series.values, series.segments), gaps[:0], owners, slice(None))
        places = np.arange(series.n_samples) + np.repeat(gaps.cumsum(), series.lengths)
        values = np.full((places[-1] + 1, series.n_columns), np.nan, series.values.dtype)
        values[places] = series.values
        missing = np.flatnonzero(np.isnan(values[:, 0]))
        for column, known in zip(values.T, series.values.T, strict=True):
            column[missing] = np.interp(missing, places, known)
        filled = Series.from_breaks(values, places[starts[gaps == 0]])
        return cls(filled, missing, owners[gaps == 0], places)

    def cut_before(self, ranks: Integers) -> "Timeline":
        """With new stretches from the given samples on."""
        rows = ranks if isinstance(self.places, slice) else self.places[ranks]
        series = Series.from_breaks(self.series.values, np.append(self.edges, rows))
        owners = self.owners[self.series.recording_of(series.segments[:, 0])]
        return replace(self, series=series, owners=owners)

    @cached_property
    def edges(self) -> Integers:
        return np.append(self.series.segments[:, 0], self.series.n_samples)

    def track(self, view: "View") -> Track:
        """Every ``stride``-th sample. A signal that needs a stride is smooth across a gap."""
        values, stride = self.series.values, view.stride
        if view.is_pooled:
            values = uniform_filter1d(values, stride, axis=0)
        values = (values[::stride] / _ROUNDING).round().astype(np.float32)
        values *= _ROUNDING
        if stride == 1:
            values[self.missing] = np.nan
        edges = -(-self.edges // stride)
        kept = np.diff(edges) > 0
        return Track(values, np.append(edges[:-1][kept], len(values)), self.owners[kept])

    def spread(self, rows: Array, stride: int) -> Array:
        """Give each sample of the timeline the nearest of a track's ``rows`` in its own stretch."""
        if stride == 1:
            return rows
        edges, lengths = -(-self.edges // stride), self.series.lengths
        nearest = (np.arange(self.series.n_samples) + stride // 2) // stride
        np.maximum(nearest, np.repeat(edges[:-1], lengths), out=nearest)
        return rows[np.minimum(nearest, np.repeat(edges[1:] - 1, lengths), out=nearest)]


@dataclass(frozen=True)
class View:
    """What is learned about a recording before any state is.

    Attributes
    ----------
    circles, cuts : arrays
        The column of each angle's cosine, and the rarest angle, at which its circle is cut open.
    directions : (d, r) array
        The slowest combinations of the columns, whose noises are uncorrelated.
    steps : (d,) array
        The step to which each column was rounded, or zero. Uniform noise of that width is added.
    lines : array
        The frequencies of hum, in cycles per sample.
    stride : int
        A signal that was filtered far below its sampling rate is read at every so many samples.
    is_pooled : bool
        Whether each reading is the mean of that many samples instead.
    """

    circles: Integers
    cuts: Floats
    directions: Floats
    steps: Floats
    lines: Floats
    stride: int
    is_pooled: bool = False

    @classmethod
    def of(cls, series: Series, circles: Sequence[int] = ()) -> "View":
        series = series.compact()
        cosines, samples = np.array(circles, np.int64), series.samples()
        angles = np.arctan2(samples[:, cosines + 1], samples[:, cosines]).T
        places = np.linspace(-np.pi, np.pi, 36, endpoint=False)
        nearness = np.exp(20 * np.cos(angles[:, :: 1 + len(samples) // 10_000, None] - places))
        cuts = places[nearness.sum(axis=1).argmin(axis=1)]
        whole, series = series, replace(series, values=_cut_open(series.values, cosines, cuts))
        breaks = np.append(series.segments[:, 0], _crossings(series.values, len(cosines)))
        series = Series.from_breaks(series.values, breaks)
        directions: Floats = np.eye(series.n_columns, 1) / (series.samples()[:, 0].std() + 1e-300)
        if series.n_columns > 1 and series.typical_length > 1:
            directions, speeds = slow_directions(series, 1)
            # White noise has a speed of 2, to within chance.
            is_slow = speeds < 2 - 8 * (series.n_columns / series.n_samples) ** 0.5
            directions = directions[:, : np.clip(np.count_nonzero(is_slow), 1, _MOST_DIRECTIONS)]
        view = cls(cosines, cuts, directions, rounding_steps(series), np.zeros(0), 1)
        timeline = view.timeline(whole)
        view = replace(view, lines=find_lines(timeline.series))
        return replace(view, stride=_stride(view.without_hum(timeline).series))

    @property
    def is_filtered(self) -> bool:
        return self.stride > 1 and not self.is_pooled

    def pooled(self, series: Series) -> "View | None":
        """A view on averages, if a slow signal lies under white noise that is far stronger."""
        part = self.without_hum(self.timeline(series.portion(_SAMPLES_TO_POOL))).series
        if self.stride > 1 or part.typical_length < _LEAST_POOL * _FEWEST_IN_STRETCH:
            return None
        centred = replace(part, values=part.values[:, :1] - part.values[:, 0].mean())
        whole, slow = (np.mean(centred.averaged(n).samples() ** 2) for n in (1, _LEAST_POOL))
        signal = (_LEAST_POOL * slow - whole) / (_LEAST_POOL - 1)
        if not 2 * whole / part.n_samples**0.5 < signal < whole / _LEAST_POOL:
            return None
        stride = min(int(whole / signal), _longest_stride(part))
        return replace(self, stride=stride, is_pooled=True) if stride > 1 else None

    def project(self, points: Floats) -> Floats:
        """Points ``(n, d)`` as the chain sees them."""
        return _cut_open(points, self.circles, self.cuts) @ self.directions

    def timeline(self, series: Series) -> Timeline:
        series = series.compact()
        values = _cut_open(series.values, self.circles, self.cuts)
        if self.steps.any():
            values = values + self.steps * (np.random.default_rng(0).random(values.shape) - 0.5)
        crossings = _crossings(values, len(self.circles))
        values = values * self.directions if self.directions.size == 1 else values @ self.directions
        timeline = Timeline.of(replace(series, values=values, controls=None))
        return timeline.cut_before(crossings) if len(crossings) else timeline

    def track(self, series: Series) -> Track:
        """What the chain and its rival read, before any level is known."""
        return self.without_hum(self.timeline(series)).track(self)

    def without_hum(self, timeline: Timeline, ideal: Floats | float = 0.0) -> Timeline:
        """The hum is fitted to what the ``ideal`` trace leaves."""
        if not len(self.lines):
            return timeline
        left = replace(timeline.series, values=timeline.series.values - ideal)
        values = timeline.series.values - hum_of(left, self.lines)
        return replace(timeline, series=replace(left, values=values))


def _cut_open(values: Floats, circles: Integers, cuts: Floats) -> Floats:
    """With each cosine and sine replaced by their angle from the cut."""
    if not len(circles):
        return values
    angles = (np.arctan2(values[:, circles + 1], values[:, circles]) - cuts) % (2 * np.pi) - np.pi
    return np.hstack([np.delete(values, np.append(circles, circles + 1), axis=1), angles])


def _crossings(values: Floats, n_angles: int) -> Integers:
    """The rows after a short step across a cut, which is no jump from one end to the other."""
    if not n_angles:
        return np.zeros(0, np.int64)
    turns = np.abs(np.diff(values[:, -n_angles:], axis=0))
    return 1 + np.flatnonzero((turns > 1.75 * np.pi).any(axis=1))


def _longest_stride(series: Series) -> int:
    return min(series.n_samples // _FEWEST_SAMPLES, series.typical_length // _FEWEST_IN_STRETCH)


def _stride(series: Series) -> int:
    """The least stride at which a step no longer foretells the next, and no band is empty."""
    stride, longest = 1, _longest_stride(series)
    while stride < longest:
        rows = series.trimmed(tail=4 * stride).rows(1 + series.n_samples // 50_000)
        steps = np.diff([series.values[rows + k * stride] for k in range(5)], axis=0)
        power = (steps[0] ** 2).sum(axis=0)
        is_smooth = (steps[0] * steps[1]).sum(axis=0) > _SMOOTH * power
        has_stop_band = (np.diff(steps, 3, axis=0)[0] ** 2).sum(axis=0) < _STOP_BAND * power
        if not (is_smooth | (has_stop_band & (stride == 1))).all():
            break
        stride += 1 + stride // 8
    return stride
