"""Split recordings by condition, and give all conditions one set of states."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.cluster.vq import vq
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist

from rctorch._backend import Array, Floats, Mask
from rctorch.kinetics._choice import in_order
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._prepare import Prepared
from rctorch.series import Coordinates, Recordings, Series, changes_in

_MOST_CONDITIONS, _RAMP_BINS = 100, 8
_SHORTEST_STAY = 100  # samples between changes of condition, each of which may lose a transition
_N_CHECKED = 5
_STRAIGHTER = 10**0.5
# How far a state may move, beside the distance to the next, and still be counted in one place.
_TOLERATED = {"wells": 0.2, "levels": 0.05}


def split(series: Series, controls: Floats) -> tuple[Floats, list[Series]]:
    """The conditions ``(C, k)``, sorted, and a compact series for each.

    ``controls`` has a row for each row of ``series``. Values that change continually are binned.
    """
    series = replace(series, controls=controls).compact()
    controls = np.asarray(series.controls)
    pieces = _pieces(series, controls)
    values, numbers = np.unique(controls[pieces.segments[:, 0]], axis=0, return_inverse=True)
    if _too_brief(pieces, series) or len(values) > _MOST_CONDITIONS:
        spans = np.ptp(controls, axis=0)
        shares = (controls - controls.min(axis=0)) / np.where(spans > 0, spans, 1)
        bins = np.minimum(shares * _RAMP_BINS, _RAMP_BINS - 1).astype(np.int8)
        pieces = _pieces(series, bins)
        if _too_brief(pieces, series):
            raise ValueError(
                f"controls changes every {pieces.typical_length} sample(s) or so, too quickly to "
                "count transitions at one value. If it is a noisy measurement, pass the values "
                "that were set. Otherwise fit a NoiseTransitionRC, which follows any protocol."
            )
        numbers = np.unique(bins[pieces.segments[:, 0]], axis=0, return_inverse=True)[1]
        sums = np.add.reduceat(controls, pieces.segments[:, 0])
        values = np.transpose([np.bincount(numbers, column) for column in sums.T])
        values /= np.bincount(numbers, pieces.lengths)[:, None]
    if len(values) > _MOST_CONDITIONS:
        raise ValueError(
            f"controls takes {len(values):,} different values, and the limit is "
            f"{_MOST_CONDITIONS}. Round them, or leave out a column."
        )
    parts = (replace(pieces, segments=pieces.segments[numbers == c]) for c in range(len(values)))
    return values, [replace(part, controls=None).compact() for part in parts]


def _pieces(series: Series, conditions: Array) -> Series:
    """Cut wherever the row of ``conditions`` changes. Pieces still know their recording."""
    breaks = np.append(changes_in(conditions), series.segments[:, 0])
    segments = Series.from_breaks(series.values, breaks).segments
    if len(segments) > len(series.segments):
        series = series.only(np.ones(len(series.values), bool))
    return replace(series, segments=segments)


def _too_brief(pieces: Series, series: Series) -> bool:
    return pieces.typical_length < min(_SHORTEST_STAY, series.typical_length / 2)


def share_states(
    recordings: Recordings,
    values: Floats,
    parts: list[Series],
    states: Any,
    method: str,
    prepare: Callable[..., Prepared],
) -> list[Prepared]:
    """Each of ``parts`` with its labeller, so that a state's number means the same in all.

    Single conditions say whether these are levels or wells, and whether the states move.
    """

    def alone(index: int, **request: Any) -> Prepared:
        part = parts[index]
        one = replace(recordings, series=part, sizes=[part.n_samples], layout="single")
        return prepare(one, **request)

    @cache
    def own(index: int) -> Prepared | None:
        is_constant = (parts[index].extremes[0] == parts[index].extremes[1]).all()
        found = None if is_constant else alone(index, method=method)
        return found if found and len(found.states) > 1 else None

    checked = np.unique(np.linspace(0, len(parts) - 1, _N_CHECKED).round().astype(int)).tolist()
    is_settled = states is not None and method != "auto"
    seen = [] if is_settled else [found for index in checked if (found := own(index))]
    pooled = prepare(recordings, states, method=agreed_method([p.labeller for p in seen], method))
    if states is not None or len(seen) < 2 or _stay_in_place(pooled, seen):
        return [replace(pooled, series=part) for part in parts]
    every = {index: found for index in range(len(parts)) if (found := own(index))}
    return _followed(every, values, pooled.coordinates, alone)


def agreed_method(labellers: list[Labeller], otherwise: str) -> str:
    """The method of most of the single conditions that show several states.

    A mixture of conditions looks like a hidden chain even where each is smooth, so they vote.
    """
    votes = [labeller.method for labeller in labellers if len(labeller.centres) > 1]
    return next((vote for vote in votes if 2 * votes.count(vote) > len(votes)), otherwise)


def beyond_reversal(controls: Floats, positions: Floats, least: float = 0.0) -> Mask:
    """The conditions in which the states have crossed, as currents do at a reversal potential.

    ``controls`` are ``(C, k)``, and ``positions`` ``(C, K, d)`` in order. They have crossed if
    turning that order round straightens lines that were crooked by over ``least``.
    """
    terms, none = np.insert(controls, 0, 1, axis=1), np.zeros(len(controls), bool)

    def misfit(turned: Mask) -> float:
        points = np.where(turned[:, None, None], positions[:, ::-1], positions)
        points = points.reshape(len(points), -1)
        return float((points - terms @ np.linalg.lstsq(terms, points)[0]).std())

    best = min((column > cut for column in controls.T for cut in column), key=misfit)
    is_clear = len(terms) > terms.shape[1] and misfit(none) > max(_STRAIGHTER * misfit(best), least)
    return best if is_clear else none


def _followed(
    every: dict[int, Prepared],
    values: Floats,
    coordinates: Coordinates,
    alone: Callable[..., Prepared],
) -> list[Prepared]:
    """States that move keep their order, and that gives them their numbers.

    Where a condition shows another number of states than most do, its states are placed on straight
    lines through those of the others.
    """
    kinds = [(len(found.states), found.labeller.method) for found in every.values()]
    usual = max(kinds, key=lambda kind: (kinds.count(kind), kind))
    whole = {
        i: found for (i, found), kind in zip(every.items(), kinds, strict=True) if kind == usual
    }
    crossed = beyond_reversal(values[list(whole)], np.array([p.states for p in whole.values()]))
    for index in np.compress(crossed, list(whole)).tolist():
        labeller = in_order(whole[index].labeller, np.arange(usual[0])[::-1])
        whole[index] = replace(whole[index], labeller=labeller, states=whole[index].states[::-1])
    offsets = values - values[list(whole)].mean(axis=0)
    centres = np.array([coordinates.encode(found.states) for found in whole.values()])
    changes = (centres - centres.mean(axis=0)).reshape(len(whole), -1)
    slopes = np.linalg.lstsq(offsets[list(whole)], changes)[0]
    lines = centres.mean(axis=0) + (offsets @ slopes).reshape(-1, *centres.shape[1:])
    return [
        whole.get(index) or alone(index, states=coordinates.decode(line), method=usual[1])
        for index, line in enumerate(lines)
    ]


def _stay_in_place(pooled: Prepared, seen: list[Prepared]) -> bool:
    """Whether the states of single conditions are those of all together.

    They are not if they lie elsewhere, if pooling has split one, or if conditions have none in
    common. A condition may well show only some of the states.
    """
    shared = pooled.labeller.centres
    if len(shared) < 2:
        return False
    links, gaps, strays = np.zeros((len(shared), len(shared))), [], []
    for found in seen:
        centres = pooled.coordinates.encode(found.states)
        nearest, distances = vq(centres, shared)
        links[nearest[0], nearest] = 1
        gaps.append(pdist(centres).min())
        if len(set(nearest)) == len(nearest):  # else it has a state too rare for the pool
            strays.append(distances.max() / gaps[-1] / _TOLERATED[found.labeller.method])
    visited = links.any(axis=0)
    is_connected = connected_components(links[np.ix_(visited, visited)], directed=False)[0] == 1
    is_split = pdist(shared).min() < min(gaps) / 2
    # One condition that was misread does not make the states move.
    return is_connected and not is_split and sum(stray > 1 for stray in strays) < 2
