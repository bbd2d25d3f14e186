"""Chains from which EM sets out: first guesses, and a fitted chain with fewer or more states."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import vq
from scipy.special import xlogy

from rctorch._backend import Floats, Integers
from rctorch.kinetics._chain import LEAST_VARIANCE, MOST_STATES, Chain, ChainFit, Track
from rctorch.kinetics._filter import N_FEATURES
from rctorch.kinetics._grouping import Pooled


def known_samples(track: Track, at_most: int = 40_000) -> Floats:
    values = track.values[:: 1 + len(track.values) // at_most]
    return values[~np.isnan(values[:, 0])].astype(np.float64)


def spread_levels(track: Track, n_states: int) -> Floats:
    """Points that cover the samples, with more of them where samples are dense."""
    if track.values.shape[1] == 1:
        counts, edges = np.histogram(known_samples(track, 10**6), 200)
        # The cube root of the density is the spacing that quantises best.
        mass = np.append(0, np.cumsum(counts ** (1 / 3) * (counts > 1) + 1e-9))
        return np.interp((np.arange(n_states) + 0.5) / n_states, mass / mass[-1], edges)[:, None]
    values, rng = known_samples(track, 10_000), np.random.default_rng(0)
    points = values.mean(axis=0, keepdims=True)
    for _ in range(n_states - 1):
        squares = vq(values, points)[1] ** 2 + 1e-12
        options = values[rng.choice(len(values), 3, p=squares / squares.sum())]
        left = [np.minimum(squares, ((values - x) ** 2).sum(axis=1)).sum() for x in options]
        points = np.vstack([points, options[np.argmin(left)]])
    for _ in range(2):
        members = np.eye(n_states)[vq(values, points)[0]].T
        points = (members @ values + 1e-3 * points) / (members.sum(axis=1, keepdims=True) + 1e-3)
    return points


def first_chain(track: Track, levels: Floats, leaving: float, memory: float = 0.0) -> Chain:
    """States at ``levels`` that are left with probability ``leaving`` at each step.

    Brief states are as narrow as their spacing, and lasting ones as wide as the steps suggest.
    ``memory`` is the noise's lag-one correlation.
    """
    n_states, n_columns = levels.shape
    values = known_samples(track)
    nearest = vq(values, levels)[0]
    variances = 1.5 * np.mean((values - levels[nearest]) ** 2, axis=0)
    if leaving < 0.1:
        steps = np.abs(np.diff(track.values[:40_000], axis=0))
        noise = np.nanmedian(np.vstack([steps, np.zeros(n_columns)]), axis=0) / 0.954
        variances = np.maximum(variances / 2, noise**2 * (1 + memory))
    shares = np.bincount(nearest, minlength=n_states) + 10.0
    shares /= shares.sum()
    weights = np.zeros((n_columns, N_FEATURES + 1))
    weights[:, 0] = memory
    return Chain(
        levels=levels,
        variances=np.tile(variances + LEAST_VARIANCE, (n_states, 1)),
        transitions=(1 - leaving) * np.eye(n_states) + leaving * shares,
        occupancy=shares,
        weights=weights,
        blur=np.zeros(n_columns),
        wander=np.zeros(n_columns),
        outliers=1e-4,
        volume=float(np.prod(np.ptp(values, axis=0) + 1)),
    )


def merge_costs(fit: ChainFit) -> tuple[Floats, Integers]:
    """For each pair of states, about the log-likelihood that merging them loses; cheapest first."""
    chain, counts = fit.chain, fit.counts.clip(0)
    first, second = np.triu_indices(len(counts), 1)
    covariance = np.linalg.inv(chain.level_information(fit.sums))
    spread = covariance[:, first, first] + covariance[:, second, second]
    spread -= 2 * covariance[:, first, second]
    sizes, own = counts.sum(axis=0) + 1e-6, chain.variances.T
    both = sizes[first] + sizes[second]
    mixed = (sizes[first] * own[:, first] + sizes[second] * own[:, second]) / both
    apart = sizes * np.log(own)
    widening = both * np.log(mixed) - apart[:, first] - apart[:, second]
    shifts = both * np.log1p(chain.jumps[:, first, second] ** 2 / np.abs(spread) / both)
    merges = np.tile(np.eye(len(counts)), (len(first), 1, 1))
    merges[np.arange(len(first)), second] = merges[np.arange(len(first)), first]

    def coding(steps: Floats) -> Floats:
        rows = steps.sum(axis=-1)
        return xlogy(steps, steps).sum(axis=(-1, -2)) - xlogy(rows, rows).sum(axis=-1)

    costs = (shifts + widening).sum(axis=0) / 2
    costs += coding(counts) - coding(merges.swapaxes(1, 2) @ counts @ merges)
    order = np.argsort(costs, kind="stable")
    return costs[order], np.stack([first, second], axis=1)[order]


def merged(chain: Chain, groups: Integers) -> Chain:
    """The chain in which the states of each group are one."""
    levels, variances, flows = Pooled.of(chain, np.unique(groups, return_inverse=True)[1])
    return chain.with_flows(flows, levels=levels, variances=variances)


def _doubled(chain: Chain) -> tuple[Chain, Integers, Integers]:
    """With a copy of each common state, as far as there is room; the originals, and the copies."""
    n_states = len(chain.levels)
    originals = np.argsort(-chain.occupancy, kind="stable")[: MOST_STATES - n_states]
    parents = np.append(np.arange(n_states), originals)
    shares = 1 / np.bincount(parents)[parents]
    doubled = replace(
        chain,
        levels=chain.levels[parents],
        variances=chain.variances[parents],
        transitions=chain.transitions[np.ix_(parents, parents)] * shares,
        occupancy=chain.occupancy[parents] * shares,
    )
    return doubled, originals, np.arange(n_states, len(parents))


def _with_lifetimes(chain: Chain, originals: Integers, copies: Integers, factor: float) -> Chain:
    """Originals and copies hardly swap, and a copy is left ``factor²`` times as readily."""
    exits = chain.transitions.copy()
    np.fill_diagonal(exits, 0)
    exits[originals, copies] = exits[copies, originals] = 0
    leaving = exits.sum(axis=1) + 1e-4
    exits[originals, copies] = exits[copies, originals] = 0.1 * leaving[originals]
    leaving[originals] /= factor
    leaving[copies] *= factor
    factors = leaving / (1 + leaving * (factor > 1)) / (exits.sum(axis=1) + 1e-300)
    exits *= factors.clip(max=1e3)[:, None]
    exits /= np.maximum(1, exits.sum(axis=1, keepdims=True) / 0.95)
    return replace(chain, transitions=exits + np.diag(1 - exits.sum(axis=1)))


def split_in_position(chain: Chain) -> Chain:
    """Each state as two, a deviation apart: for two levels that were taken for one."""
    doubled, originals, copies = _doubled(chain)
    shifts = np.zeros_like(doubled.levels)
    shifts[copies] = 0.6 * np.sqrt(chain.variances[originals])
    shifts[originals] = -shifts[copies]
    return _with_lifetimes(replace(doubled, levels=doubled.levels + shifts), originals, copies, 1)


def split_in_time(chain: Chain) -> Chain:
    """Each state as a lasting one and a brief one: for bursts."""
    return _with_lifetimes(*_doubled(chain), 5)


def extended(chain: Chain, levels: Floats, dwell: float = 2) -> Chain:
    """With rare states at ``levels``, each entered from its nearest state for ``dwell``."""
    n_states, levels = len(chain.levels), levels[: MOST_STATES - len(chain.levels)]
    nearest, new = vq(levels, chain.levels)[0], n_states + np.arange(len(levels))
    flows = np.pad(chain.occupancy[:, None] * chain.transitions, (0, len(levels))) + 1e-9
    flows[new, nearest] = flows[nearest, new] = 0.02 * chain.occupancy[nearest] / dwell
    flows[new, new] = flows[new, nearest] * (dwell - 1)
    variances = np.vstack([chain.variances, chain.variances[nearest]])
    return chain.with_flows(flows, levels=np.vstack([chain.levels, levels]), variances=variances)


def with_unexplained(chain: Chain, track: Track, dwell: int) -> Chain:
    """With states at two places that lie far from all others, where ``dwell`` samples stay."""
    known = track.values[~np.isnan(track.values[:, 0])].astype(np.float64)
    means = ndimage.uniform_filter1d(known, dwell // 2, axis=0)
    lasting = ndimage.minimum_filter1d(vq(means, chain.levels)[1], dwell)
    n_places = min(20 * dwell, len(lasting) // 8)
    farthest = np.argpartition(-lasting, n_places)[:n_places]
    points = means[farthest[np.argsort(-lasting[farthest], kind="stable")]]
    first = points[len(points) // 8]
    places = np.array([first, points[((points - first) ** 2).sum(axis=1).argmax()]])
    return extended(chain, places, dwell)
