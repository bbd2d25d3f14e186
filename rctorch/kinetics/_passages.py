"""Transition paths: the stretches in which a series goes from one core straight to another."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from rctorch._backend import Floats, Integers, Mask
from rctorch._checks import check_number, import_extra
from rctorch.kinetics._cores import Cores
from rctorch.kinetics._edges import CoreEdges
from rctorch.kinetics._estimate import Estimate, text_table
from rctorch.kinetics._prepare import prepare, warn_of
from rctorch.series import Periodic, Series

_CUT_SHORT = 1.05  # the weighted mean duration over the plain one
_RESOLVED = 3  # samples, or moving averages, in a typical passage


@dataclass(frozen=True, eq=False, repr=False)
class Passages:
    """The transition paths of a recording, in order of time. Print it for a table.

    Attributes
    ----------
    origin, target : (n,) int arrays
        The state that each path leaves, and the one that it reaches.
    recording, start : (n,) int arrays
        The recording that each path is in, and the row there of its first sample.
    weights : (n,) array
        How many paths each stands for. A long one fits less often between the ends and gaps of the
        recordings, and weighs more. They are all close to 1 if the recordings are long.
    paths : list of (T_i, d) arrays
        The samples, from the last in one core to the first in the other.
    states : (K, d) array
    periods : (d,) array
        The period of each column that is an angle, and otherwise zero.
    names : list or None
        The columns, if they came with names.
    window : int
        The moving average on which the paths were timed, in samples.
    dt, level : float
        The sampling interval, and the confidence level.

    Examples
    --------
    >>> from rctorch import systems
    >>> found = passages(systems.double_well(20_000, random_state=0))
    >>> all(path[0] < 0 < path[-1] for path in found.between(0, 1).paths)
    True
    """

    origin: Integers
    target: Integers
    recording: Integers
    start: Integers
    weights: Floats
    paths: list[Floats]
    states: Floats
    periods: Floats
    names: list[Any] | None
    window: int
    dt: float
    level: float

    @property
    def durations(self) -> Floats:
        """``(n,)``: the time that each path takes."""
        return self.dt * np.array([len(path) - 1.0 for path in self.paths])

    @property
    def mean_duration(self) -> Estimate:
        """The mean of ``durations`` under ``weights``. Its interval is even on a log scale."""
        durations = self.durations
        if (n := len(durations)) < 2:
            return Estimate(float(durations[0]) if n else np.nan, 0.0, np.inf)
        shares = self.weights / self.weights.sum()
        mean = shares @ durations
        variance = shares**2 @ (durations - mean) ** 2 * n / (n - 1)
        # The allowance for sampling is good to about half a step, and less so on an average.
        variance += self.window * self.dt**2 / 4
        factor = np.exp(stdtrit(n - 1, (1 + self.level) / 2) * variance**0.5 / mean)
        return Estimate(float(mean), float(mean / factor), float(mean * factor))

    def between(self, origin: int | None = None, target: int | None = None) -> "Passages":
        """Only the paths that leave ``origin`` and reach ``target``. None stands for any state."""
        chosen = np.ones(len(self), bool)
        for name, wanted in (("origin", origin), ("target", target)):
            check_number(name, wanted, 0, len(self.states) - 1, integer=True, also=[None])
            if wanted is not None:
                chosen &= getattr(self, name) == wanted
        kept = {name: values[chosen] for name, values in self._columns().items()}
        return replace(self, paths=[self.paths[i] for i in np.flatnonzero(chosen)], **kept)

    def to_frame(self) -> Any:
        """A pandas table with one row per path."""
        pandas = import_extra("pandas", "Passages.to_frame")
        return pandas.DataFrame(self._columns() | {"duration": self.durations})

    def _columns(self) -> dict[str, Any]:
        names = ("recording", "start", "origin", "target", "weights")
        return {name: getattr(self, name) for name in names}

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        if not len(self):
            return "No transition paths"
        rows = [["from", "to", "paths", "mean duration"]]
        for origin, target in np.unique([self.origin, self.target], axis=1).T.tolist():
            some = self.between(origin, target)
            rows.append([str(origin), str(target), f"{len(some):,}", str(some.mean_duration)])
        title = (
            f"{len(self):,} transition paths of mean duration {self.mean_duration} "
            f"(dt = {self.dt:g}; {100 * self.level:g}% intervals)"
        )
        return "\n".join([title, *text_table(rows)])


def passages(
    X: Any,
    states: Any = None,
    dt: float | str = "auto",
    *,
    n_states: int | str = "auto",
    method: str = "auto",
    reach: float = 0.1,
    periodic: Periodic = None,
    level: float = 0.95,
) -> Passages:
    r"""The transition paths in ``X``: each runs from the last exit of one core into the next core.

    For diffusion in a free energy :math:`F` (in kT) with committor :math:`q`, their
    mean duration is [1]_

    .. math:: \int_a^b e^{-F} q (1 - q)\,dx \int_a^b e^{F} / D\,dx,

    where :math:`a` and :math:`b` are the edges of the cores. Samples overshoot these edges, which
    would lengthen every path, so the paths are timed between edges that are moved by the mean
    overshoot. Under measurement noise they are timed on a moving average. A warning says if they
    are too brief to be resolved, as jumps between levels are.

    Parameters
    ----------
    X : (T,), (T, d), (R, T, d), or a list of recordings
        Measured or generated. A row with NaN is a gap, which no path crosses.
    states : (K,) or (K, d), optional
        The states' positions. By default they are found, and sorted.
    dt : float or "auto"
        The sampling interval. "auto" takes it from a time index, and is otherwise 1.
    n_states, method
        How the states are found, as in :func:`measure`.
    reach : float
        A core reaches this share of the way towards the other states.
        ``states=[12, 28], reach=0`` gives the paths between 12 and 28.
    periodic : {column: period}, or one period for all columns, optional
        Columns that are angles.
    level : float
        The confidence level of the intervals.

    Returns
    -------
    Passages
        With ``durations``, ``mean_duration`` and ``paths``.

    References
    ----------
    .. [1] Hummer, J. Chem. Phys. 120, 516 (2004).

    Examples
    --------
    >>> from rctorch import systems
    >>> found = passages(systems.double_well(100_000, random_state=0), [-1, 1], dt=0.01)
    >>> round(found.mean_duration.value, 1)
    0.2
    """
    check_number("reach", reach, 0, 0.4)
    check_number("level", level, 0.5, 0.9999)
    # Given states need no search for the kind of signal.
    rule = {"reach": reach} if states is not None and method == "auto" else None
    prepared = prepare(X, states, periodic, dt=dt, n_states=n_states, method=method, rule=rule)
    recordings, series, dt = prepared.recordings, prepared.encoded, prepared.dt
    edges = replace(CoreEdges.of(prepared.labeller), reach=reach).quietened(series)
    origin, target, first, last = _find(series, edges)
    weights = _weights(series.lengths, last - first)
    doubts = _doubts(last - first, weights, edges.window, dt) if len(first) else prepared.findings()
    warn_of([*prepared.doubts, *doubts])
    offsets = np.cumsum([0, *recordings.sizes])
    recording = np.searchsorted(offsets, first, side="right") - 1
    paths = [prepared.series.values[a : b + 1].copy() for a, b in zip(first, last, strict=True)]
    each = (origin, target, recording, first - offsets[recording], weights, paths)
    about = (prepared.states, prepared.coordinates.periods, recordings.names, edges.window)
    return Passages(*each, *about, dt, level)


def _weights(stretches: Integers, lengths: Integers) -> Floats:
    """The number of all rows, over those from which a path of each of ``lengths`` would fit."""
    stretches = np.sort(stretches)
    n_longer = len(stretches) - np.searchsorted(stretches, lengths, side="right")
    return stretches.sum() / (stretches[::-1].cumsum()[n_longer - 1] - n_longer * lengths)


def _doubts(lengths: Integers, weights: Floats, window: int, dt: float) -> list[str]:
    if np.median(lengths) < _RESOLVED * window:
        limit = "the sampling" if window == 1 else "the averaging that the noise requires"
        return [
            f"The transitions in X are too fast for {limit} ({window * dt:g} in time), so these "
            "durations show that limit, and not the time on the barrier. Record faster, or with "
            "less noise."
        ]
    if np.average(lengths, weights=weights) > _CUT_SHORT * lengths.mean():
        return [
            "The ends and gaps of X cut off many transition paths, so those that are left are the "
            "faster ones. mean_duration allows for that through the weights, but not for paths too "
            "long ever to fit. Record longer stretches if you can."
        ]
    return []


def _find(series: Series, edges: CoreEdges) -> tuple[Integers, ...]:
    """Each transition's origin and target, and the first and last row of its path."""
    dwells = Cores(edges.centres, edges.window, edges.reach).dwells(series)
    done = np.flatnonzero(dwells.next_state >= 0)
    origin, target = dwells.state[done], dwells.next_state[done]
    if not len(done):
        return origin, target, done, done
    earliest, arrival = dwells.start[done], dwells.start[done + 1]
    series = series.averaged(edges.window)
    exits, wide = np.zeros_like(done), []
    for state in range(len(edges.centres)):
        progress, own = edges.progress(series.values, state), origin == state
        exits[own] = _last_before(progress <= edges.reach, arrival[own])
        wide.append(progress <= edges.widened(progress, series))
    exits, first, last = np.maximum(exits, earliest), np.zeros_like(done), np.zeros_like(done)
    for state, inside in enumerate(wide):
        rows = np.append(np.flatnonzero(inside), len(inside))
        last[target == state] = rows[np.searchsorted(rows, exits[target == state], side="right")]
    last = np.minimum(last, arrival)
    for state, inside in enumerate(wide):
        first[origin == state] = _last_before(inside, last[origin == state])
    return origin, target, np.maximum(first, exits), last


def _last_before(marked: Mask, rows: Integers) -> Integers:
    """The last ``marked`` row before each of ``rows``, or -1."""
    found = np.append(-1, np.flatnonzero(marked))
    return found[np.searchsorted(found, rows) - 1]
