"""Decide whether a recording has levels or wells, and how many."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist

from rctorch.kinetics import _proposals
from rctorch.kinetics._chain import MOST_STATES, Chain, Track
from rctorch.kinetics._grouping import Pooled, slowest_groups
from rctorch.kinetics._hum import find_lines
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._levels import Levels
from rctorch.kinetics._search import Candidate, Search
from rctorch.kinetics._smooth import fit_smooth
from rctorch.kinetics._view import View
from rctorch.kinetics._wells import Choice, find_wells
from rctorch.series import Series

Floats = NDArray[np.floating]

FEWEST_FOR_LEVELS = 100  # steps between neighbouring samples
_SEARCHED, _REFINED = 32_000, 2**17  # samples of a track
_WORTH_SEARCHING = 15.0  # nats by which too many states must beat the smooth model in sample
_FEWER = 0.75  # the chain's count over that of cores, below which it wins a tie
_N_PIECES = 4


class Request(NamedTuple):
    """What the user has settled. ``states`` are in standardised columns."""

    method: str = "auto"
    n_states: int | None = None
    states: Floats | None = None


def choose_labeller(series: Series, circles: Sequence[int], request: Request) -> Choice:
    """Levels if a hidden chain predicts held-out samples better than a smooth model, else wells."""
    wanted = request.n_states if request.states is None else len(request.states)
    is_short = series.n_samples - len(series.segments) < FEWEST_FOR_LEVELS
    if request.method == "levels" and (is_short or (wanted or 0) > MOST_STATES):
        raise ValueError(
            f"method='levels' needs at least {FEWEST_FOR_LEVELS} steps, and at most {MOST_STATES} "
            "states. Use method='wells', which counts between cores."
        )
    if is_short or (wanted or 0) > MOST_STATES or wanted == 1:
        return find_wells(series, request.states, request.n_states)
    if request.method == "wells" and wanted:
        return find_wells(series, request.states, request.n_states)
    view = View.of(series.portion(_REFINED), circles)
    part = _varied_portion(series, _SEARCHED * view.stride)
    track = view.without_hum(view.grid(part)).track(view.stride)
    search = Search(track, request.n_states or 1)
    if request.method == "levels":
        return Choice(_refined(series, view, search.run(), request))
    smooth = fit_smooth(track)

    @cache
    def wells() -> Choice:
        return find_wells(series, request.states, request.n_states, view, smooth.bend)

    if request.method == "wells":
        return wells()

    def counts_noise(levels: int) -> bool:
        """Each method overcounts where it is wrong: cores count noise, and a chain recrossings."""
        return 0 < levels < _FEWER * wells().labeller.dwells(part).n_transitions

    if max(fit.likelihood for fit in search.openings) < smooth.scores.sum() + _WORTH_SEARCHING:
        two = Candidate(search.openings[0])
        if not (
            two.fit.likelihood > smooth.scores.sum() - 3 * len(smooth.scores) ** 0.5
            and counts_noise(round(two.n_changes))
        ):
            return wells()
    best = search.run()
    if best.n_levels == 1:
        return wells()
    fit = best.fit
    if view.stride > 1:
        # At a coarse stride, states on the edges would let the chain mimic any slow passage.
        fit = _proposals.merged(best.chain, best.groups).fit_to(track).improved(track, 10, 1)
    gains = fit.held_out_scores(track) - smooth.scores
    gain, error = gains.sum(), gains.std() * len(gains) ** 0.5
    if gain < -2 * error:
        return wells()
    levels = _refined(series, view, best, request)
    if gain > 2 * error and len(levels.centres) > 1:
        return Choice(levels)
    n_changes = levels.dwells(part).n_transitions
    has_no_wells = len(wells().labeller.centres) == 1
    is_plausible = has_no_wells or _FEWER * n_changes < wells().labeller.dwells(part).n_transitions
    return (
        Choice(levels)
        if (gain > 0 and n_changes and is_plausible) or counts_noise(n_changes)
        else wells()
    )


def _refined(series: Series, view: View, found: Candidate, request: Request) -> Levels:
    """Fit the chain to more of the series, beside the hum that its residuals show."""
    part = _varied_portion(series, _REFINED * view.stride)
    grid, levels = view.grid(part), _as_levels(found.chain, found.groups, view)
    labels = levels.read(view.without_hum(grid).track(view.stride)).labels
    ideal = levels.ideal(grid.spread(labels, view.stride))
    view = replace(view, lines=find_lines(grid.with_values(grid.series.values - ideal).series))
    track = view.without_hum(grid, ideal).track(view.stride)
    found = Search(track, request.n_states or 1).resume(found.chain, len(track.values) > _SEARCHED)
    if request.states is not None:
        return _at_states(found, track, view, request.states)
    chain, groups = found.chain, found.groups
    if request.n_states and request.n_states > found.n_levels:
        chain, groups = _with_more(request.n_states, found, track), np.arange(request.n_states)
    groups = slowest_groups(chain, groups, request.n_states or MOST_STATES)
    levels = _as_levels(chain, groups, view)
    return replace(levels, centres=_centres(levels, part))


def _as_levels(chain: Chain, groups: NDArray[np.int64], view: View) -> Levels:
    return Levels(Pooled.of(chain, groups).positions, groups, chain, view)


def _at_states(found: Candidate, track: Track, view: View, states: Floats) -> Levels:
    """Give each hidden state to the nearest of the user's. One that gets none is fitted anew."""
    wanted = view.project(states)
    chain, groups = found.chain, found.groups
    offset = np.nanmean(track.values, axis=0) - chain.occupancy @ chain.levels
    nearest = vq(Pooled.of(chain, groups).positions + offset, wanted)[0][groups]
    if len(absent := np.setdiff1d(np.arange(len(states)), nearest)):
        if len(groups) + len(absent) > MOST_STATES:
            chain = _proposals.merged(chain, nearest)
        chain = _proposals.extended(chain, wanted[absent] - offset)
        chain = Candidate(chain.fit_to(track).improved(track, 30, 0.1)).chain
        nearest = vq(chain.levels + offset, wanted)[0]
    return Levels(states, nearest.astype(np.int64), chain, view)


def _with_more(n_levels: int, found: Candidate, track: Track) -> Chain:
    """A chain with one state for each level, where the data did not ask for so many."""
    fit = _proposals.merged(found.chain, found.groups).fit_to(track)
    while len(fit.counts) < n_levels:
        fit = _proposals.split_in_position(fit.chain).fit_to(track).improved(track, 10, 1)
    while len(fit.counts) > n_levels:
        groups, (first, second) = np.arange(len(fit.counts)), _proposals.merge_costs(fit)[1][0]
        groups[second] = first
        fit = _proposals.merged(fit.chain, groups).fit_to(track).improved(track, 4, 1)
    return Candidate(fit.improved(track, 30, 0.1)).chain


def _centres(levels: Levels, series: Series) -> Floats:
    """The levels in all columns: the mean of their samples, less the pull of edges and errors."""
    samples, weights = series.samples(), levels.probabilities(series)[series.rows()] + 1e-12
    means = weights.T @ samples / weights.sum(axis=0)[:, None]
    if len(levels.view.circles):
        return means
    errors = levels.centres - levels.view.project(means)
    # Where the baseline is followed, the chain knows only the differences between levels.
    errors -= weights.mean(axis=0) @ errors
    covariance = np.atleast_2d(np.cov(samples.T)) @ levels.view.directions
    return means + errors @ np.linalg.pinv(levels.view.directions.T @ covariance) @ covariance.T


def _varied_portion(series: Series, at_most: int) -> Series:
    """Pieces that differ as much as they can, so that a level that shows only once is in one."""
    whole = series.compact()
    if whole.n_samples <= at_most:
        return whole
    size = at_most // _N_PIECES
    starts = np.linspace(0, whole.n_samples - size, -(-whole.n_samples // size)).astype(np.int64)
    traits = []
    for start in starts:
        means = (
            whole.values[start : start + size // 8 * 8].reshape(-1, 8, whole.n_columns).mean(axis=1)
        )
        traits.append(
            np.r_[means.mean(axis=0), means.std(axis=0), means.min(axis=0), means.max(axis=0)]
        )
    distances = cdist(traits, traits)
    chosen = [int(distances.sum(axis=1).argmin())]
    while len(chosen) < _N_PIECES:
        chosen.append(int(distances[chosen].min(axis=0).argmax()))
    inside = np.zeros(whole.n_samples + 1, bool)
    for start in starts[chosen]:
        inside[start : start + size] = True
    bounds = np.flatnonzero(np.diff(inside, prepend=False)).reshape(-1, 2)
    pieces = [whole.between(start, stop).segments for start, stop in bounds]
    return replace(whole, segments=np.concatenate(pieces)).compact()


def in_order(labeller: Labeller, order: NDArray[np.int64]) -> Labeller:
    """With the states numbered as in ``order``."""
    changes: dict[str, Any] = {"centres": labeller.centres[order]}
    if isinstance(labeller, Levels):
        changes["groups"] = np.argsort(order)[labeller.groups]
    return replace(labeller, **changes)  # type: ignore[type-var]
