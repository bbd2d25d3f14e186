"""From a chain that was found on part of a recording to the levels that the user asked for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist

from rctorch._backend import Floats, Integers, Mask
from rctorch.kinetics import _proposals
from rctorch.kinetics._chain import LEAST_VARIANCE, MOST_STATES, Chain, Track
from rctorch.kinetics._grouping import Pooled, slowest_groups
from rctorch.kinetics._hum import find_lines
from rctorch.kinetics._levels import Levels
from rctorch.kinetics._search import Candidate, ChainSearch
from rctorch.kinetics._view import View
from rctorch.series import Series

REFINED = 2**17  # samples of a track
_N_PIECES = 4
_MIDWAY = 0.33  # of the way from one given state to another, beyond which a level is neither


class Request(NamedTuple):
    """What the user has settled. ``states`` are in standardised columns."""

    method: str = "auto"
    n_states: int | None = None
    states: Floats | None = None


def refined(series: Series, view: View, found: Candidate, request: Request) -> Levels:
    """Fit the chain to more of the series, beside the hum that its residuals show."""
    part = varied_portion(series, REFINED * view.stride)
    timeline, levels = view.timeline(part), _as_levels(found.chain, found.groups, view)
    labels = levels.read(view.without_hum(timeline).track(view)).labels
    ideal = levels.ideal(timeline.spread(labels, view.stride))
    left = replace(timeline.series, values=timeline.series.values - ideal)
    view = replace(view, lines=find_lines(left))
    track = view.without_hum(timeline, ideal).track(view)
    found = ChainSearch(track, request.n_states or 1).resume(found.chain)
    if request.states is not None:
        return _at_states(found, track, view, request.states)
    chain, groups = found.chain, found.groups
    if request.n_states and request.n_states > found.n_levels:
        chain, groups = _with_more(request.n_states, found, track), np.arange(request.n_states)
    groups = slowest_groups(chain, groups, request.n_states or MOST_STATES)
    levels = _as_levels(chain, groups, view)
    return replace(levels, centres=_centres(levels, part))


def _as_levels(chain: Chain, groups: Integers, view: View) -> Levels:
    return Levels(Pooled.of(chain, groups).positions, groups, chain, view)


def _at_states(found: Candidate, track: Track, view: View, states: Floats) -> Levels:
    """Give each level to the nearest of the user's states. One that gets none is fitted anew."""
    wanted = view.project(states)
    chain, groups = found.chain, found.groups
    offset = np.nanmean(track.values, axis=0) - chain.occupancy @ chain.levels
    nearest = vq(Pooled.of(chain, groups).positions + offset, wanted)[0][groups]
    if len(absent := np.setdiff1d(np.arange(len(states)), nearest)):
        if len(groups) + len(absent) > MOST_STATES:
            chain = _proposals.merged(chain, nearest)
        chain = _proposals.extended(chain, wanted[absent] - offset)
        chain = Candidate(chain.fit_to(track).improved(track, 30, 0.1)).chain
        groups = np.arange(len(chain.levels))
    distances = cdist(Pooled.of(chain, groups).positions[groups] + offset, wanted)
    nearest, second = distances.argsort(axis=1)[:, :2].T
    closest = distances.min(axis=1)
    spacing = cdist(wanted, wanted)[nearest, second]
    is_between = (closest > _MIDWAY * spacing) & (np.sort(distances)[:, 1] < spacing)
    if is_between.all() or len(groups) + is_between.sum() * (len(states) - 1) > MOST_STATES:
        is_between[:] = False
    chain, groups = _remembering(chain, nearest, is_between, len(states))
    return Levels(states, groups, chain, view)


def _remembering(
    chain: Chain, groups: Integers, is_between: Mask, n_groups: int
) -> tuple[Chain, Integers]:
    """Copy each state that lies between the user's, so that it counts as the one visited last."""
    parents = np.append(np.flatnonzero(~is_between), np.flatnonzero(is_between).repeat(n_groups))
    groups = np.append(groups[~is_between], np.tile(np.arange(n_groups), is_between.sum()))
    allowed = ~is_between[parents] | (groups[:, None] == groups)
    shares = np.bincount(groups, chain.occupancy[parents] * ~is_between[parents], n_groups)
    occupancy = chain.occupancy[parents] * np.where(
        is_between[parents], shares[groups] / shares.sum(), 1
    )
    transitions = chain.transitions[np.ix_(parents, parents)] * allowed
    copied = replace(chain, levels=chain.levels[parents], variances=chain.variances[parents])
    return replace(copied, transitions=transitions, occupancy=occupancy), groups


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
    errors[np.abs(errors) < LEAST_VARIANCE**0.5] = 0  # finer than the chain resolves
    covariance = np.atleast_2d(np.cov(samples.T)) @ levels.view.directions
    return means + errors @ np.linalg.pinv(levels.view.directions.T @ covariance) @ covariance.T


def varied_portion(series: Series, at_most: int) -> Series:
    """Pieces that differ as much as they can, so that a level that shows only once is in one."""
    whole = series.compact()
    if whole.n_samples <= at_most:
        return whole
    size = at_most // _N_PIECES
    starts = np.linspace(0, whole.n_samples - size, -(-whole.n_samples // size)).astype(np.int64)
    blocks = (whole.values[start : start + size // 8 * 8] for start in starts)
    means = (block.reshape(-1, 8, whole.n_columns).mean(axis=1) for block in blocks)
    traits = [np.r_[own.mean(0), own.std(0), own.min(0), own.max(0)] for own in means]
    distances = cdist(traits, traits)
    chosen = [int(distances.sum(axis=1).argmin())]
    while len(chosen) < _N_PIECES:
        chosen.append(int(distances[chosen].min(axis=0).argmax()))
    inside = np.zeros(whole.n_samples + 1, bool)
    for start in starts[chosen]:
        inside[start : start + size] = True
    return whole.pieces(np.flatnonzero(np.diff(inside, prepend=False)).reshape(-1, 2))
