"""Find the wells of a signal that moves continuously, and the cores to count between."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from scipy.spatial.distance import pdist

from rctorch._backend import Floats
from rctorch.kinetics._cores import Cores, closest_axis
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._modes import density_modes, rounding_steps
from rctorch.kinetics._smooth import fit_smooth
from rctorch.kinetics._view import View
from rctorch.series import Series

_SAMPLES, _SAMPLES_TO_TEST = 500_000, 100_000
_WINDOWS = (1, 4, 16)
_NO_BEND, _CLEAR_BEND = 3.0, 10.0  # held-out nats of a nonlinear force over a linear one
_DEEP_VALLEY, _EMPTY_VALLEY = 0.06, 0.002  # the samples midway between peaks, over those on them
_WHITE = 1.95  # a step's variance over a sample's, which is 2 with no memory
_REGULAR = 0.1  # the scatter of a cycle's length; that of hopping is about 0.7


class Choice(NamedTuple):
    """A labeller, and what the user should know of how it was chosen."""

    labeller: Labeller
    doubts: tuple[str, ...] = ()


def find_wells(
    series: Series,
    states: Floats | None,
    n_states: int | None,
    view: View | None = None,
    bend: float = np.inf,
) -> Choice:
    """Cores around ``states``, or around the peaks of the density that a force accounts for.

    Any slow signal leaves peaks where it happened to linger. They are wells only if a nonlinear
    force predicts held-out steps better than a linear one: ``bend`` is that gain, in nats.
    """
    series, doubts = series.portion(_SAMPLES), []
    centres = _peaks(series, n_states) if states is None else states
    if view and states is None and not n_states and len(centres) > 1 and bend < _CLEAR_BEND:
        along = _along_widest_axis(series, centres)
        if series.n_columns > 1 or series.n_samples > _SAMPLES_TO_TEST // 3:
            part = replace(along, values=4 * along.values - 2).portion(_SAMPLES_TO_TEST)
            own = View.of(part)
            bend = max(bend, fit_smooth(own.track(part), own.is_filtered).bend)
        first, between, second = (np.mean(abs(along.values - x) < 0.1) for x in (0, 0.5, 1))
        valley = between / (first + second + 1e-9)
        has_memory = along.differenced().samples().var() < _WHITE * along.values.var()
        if (bend < _NO_BEND or not has_memory) and valley > _DEEP_VALLEY:
            centres = series.samples().mean(axis=0, keepdims=True)
        elif bend < _CLEAR_BEND and valley > _EMPTY_VALLEY:
            doubts.append(
                "The density of X has several peaks, but a random walk or a slow wander explains "
                "it about as well as wells do. The states may be where it happened to linger."
            )
    cores = with_window(series, Cores(centres))
    if view and _is_periodic(series.portion(_SAMPLES_TO_TEST), view, cores):
        doubts = [
            "X is mostly a regular oscillation, which is no hopping between states. Any "
            "transitions that are counted are its cycles."
        ]
    return Choice(cores, tuple(doubts))


def _along_widest_axis(series: Series, centres: Floats) -> Series:
    """The position between the two farthest centres, which lie at 0 and 1."""
    first, second = max(combinations(centres, 2), key=lambda ends: pdist(ends)[0])
    axis = (second - first) / np.sum((second - first) ** 2)
    return replace(series, values=((series.values - first) @ axis)[:, None])


def _is_periodic(series: Series, view: View, cores: Cores) -> bool:
    """Whether sharp lines hold most of the variance, or slow cycles all take the same time."""
    if len(view.lines):
        timeline = view.timeline(series)
        if view.without_hum(timeline).series.values.var() < 0.5 * timeline.series.values.var():
            return True
    dwells = cores.dwells(series)
    cycles = np.diff(dwells.start[dwells.entered & (dwells.state == 0)])
    return len(cycles) >= 4 and bool(cycles.std() < _REGULAR * cycles.mean())


def _peaks(series: Series, n_states: int | None) -> Floats:
    """The peaks at the least averaging that shows several; a faint one if there is no other."""
    if n_states == 1:
        return series.samples().mean(axis=0, keepdims=True)
    lag, steps = min(10, 1 + series.n_samples // 1000), rounding_steps(series)
    windows = [
        w for w in _WINDOWS if w == 1 or 8 * w <= min(series.typical_length, series.n_samples / 25)
    ]
    for window, shallow in [(w, faint) for faint in (False, True) for w in windows]:
        peaks = density_modes(series.averaged(window), max(lag, window), steps, shallow)
        if len(peaks) >= (n_states or 2):
            return peaks[:n_states]
    if not n_states:
        return density_modes(series, lag, steps)
    samples = series.samples(20_000).astype(np.float64)
    while len(peaks) < n_states:
        distances = vq(samples, peaks)[1]
        peaks = np.vstack([peaks, samples[np.argsort(distances)[int(0.98 * len(samples))]]])
    if not pdist(peaks).all():
        raise ValueError(f"X has too few different values for n_states={n_states}. Lower it.")
    return kmeans2(samples, peaks, minit="matrix")[0]


def with_window(series: Series, cores: Cores) -> Cores:
    """Average away the measurement noise that would carry a sample into another core.

    That is the part of the mean squared step, between the two closest states, that does not grow
    with the lag. The window stays under a tenth of every mean dwell.
    """
    if len(cores.centres) == 1 or series.typical_length < 16:
        return cores
    series = series.portion(_SAMPLES)
    axis = closest_axis(cores.centres)
    rows = series.trimmed(tail=2).rows(1 + series.n_samples // 100_000)
    along = series.values @ (axis / (axis @ axis))
    one, two = (np.mean((along[rows + lag] - along[rows]) ** 2) for lag in (1, 2))
    noise = np.sqrt(max(0.0, one - two / 2))
    if one > _WHITE * along.var():
        return cores  # nothing slow is left for an average to show
    if 8 * np.sqrt(np.mean(vq(series.values[rows], cores.centres)[1] ** 2) / (axis @ axis)) < 1:
        return cores  # the samples lie on the states, so their steps are no noise
    while 8 * noise > 1 and cores.window < min((14 * noise) ** 2, series.typical_length / 8):
        dwells = replace(cores, window=2 * cores.window).dwells(series)
        time, visits = np.bincount(dwells.state, dwells.length), np.bincount(dwells.state)
        if 5 * noise < cores.window**0.5 and (time < 20 * cores.window * visits).any():
            break
        cores = replace(cores, window=2 * cores.window)
    return cores
