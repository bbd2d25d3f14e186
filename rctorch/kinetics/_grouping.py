"""Which hidden states are one level."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from rctorch._backend import Floats, Integers, Mask
from rctorch.kinetics._chain import Chain

_VISIT_EVIDENCE = 2.0  # nats that a visit must give for its level over another
_NO_MEMORY = 2.0  # the odds of staying over swapping
_SPIKE = 1.25  # a mean dwell, in samples
_FEW_VISITS, _PASSING = 12, 0.02
_EDGE_SAMPLES, _EDGE_CONTRAST = 2.5, 3.0


class Pooled(NamedTuple):
    """Groups of hidden states, each seen as one."""

    positions: Floats
    variances: Floats
    flows: Floats  # the share of all steps that lead from each group to each

    @classmethod
    def of(cls, chain: Chain, groups: Integers, n_groups: int = 0) -> "Pooled":
        members = np.eye(max(n_groups, int(groups.max()) + 1))[groups].T * chain.occupancy
        members /= members.sum(axis=1, keepdims=True) + 1e-300
        flows = pooled_counts(chain.occupancy[:, None] * chain.transitions, groups)
        return cls(members @ chain.levels, members @ chain.variances, flows)

    @property
    def partners(self) -> Integers:
        """The group with which each exchanges most."""
        return (self.flows + self.flows.T - 2 * np.diag(self.flows.diagonal())).argmax(axis=1)

    @property
    def dwells(self) -> Floats:
        return self.flows.sum(axis=1) / (self.flows.sum(axis=1) - self.flows.diagonal() + 1e-300)


def pooled_counts(counts: Floats, groups: Integers) -> Floats:
    members = np.eye(groups.max() + 1)[groups]
    return members.T @ counts @ members


def group_states(chain: Chain, n_steps: float) -> Integers:
    """A level's number for each hidden state, of a chain that was fitted to ``n_steps``."""
    groups = np.arange(len(chain.levels))
    while groups.any():
        pooled = Pooled.of(chain, groups)
        rules = (_spiking, _coinciding, _swapping, _passed_through)
        pair = next(filter(None, (rule(pooled) for rule in rules)), None)
        pair = pair or _off_baseline(pooled, chain.wander, n_steps)
        if pair is None:
            break
        groups = _joined(groups, *pair)
    return groups


def slowest_groups(chain: Chain, groups: Integers, n_groups: int) -> Integers:
    """Join the two groups that exchange fastest, until ``n_groups`` are left."""
    while groups.max() >= n_groups:
        flows = Pooled.of(chain, groups).flows
        rates = flows / flows.sum(axis=1, keepdims=True) * (1 - np.eye(len(flows)))
        groups = _joined(groups, *divmod(int((rates + rates.T).argmax()), len(rates)))
    return groups


def _joined(groups: Integers, first: int, second: int) -> Integers:
    return np.unique(np.where(groups == first, second, groups), return_inverse=True)[1]


def _spiking(pooled: Pooled) -> tuple[int, int] | None:
    """A state that is hardly ever held for two samples, and the one that it interrupts."""
    spikes = np.flatnonzero(pooled.dwells < _SPIKE)
    return (int(spikes[0]), int(pooled.partners[spikes[0]])) if len(spikes) else None


def _coinciding(pooled: Pooled) -> tuple[int, int] | None:
    """Two states that differ in lifetime or width, and not in position: the parts of a burst."""
    variances = (pooled.variances[:, None] + pooled.variances) / 2
    squares = ((pooled.positions[:, None] - pooled.positions) ** 2 / variances).sum(axis=2)
    np.fill_diagonal(squares, np.inf)
    evidence = squares / 2 * np.minimum.outer(pooled.dwells, pooled.dwells)
    return _closest(squares, evidence < _VISIT_EVIDENCE)


def _swapping(pooled: Pooled) -> tuple[int, int] | None:
    """Two states that take turns with no memory, as the parts of skewed noise do."""
    flows, stays, own = pooled.flows, pooled.flows.diagonal(), np.arange(len(pooled.flows))
    partners = pooled.partners
    odds = stays * stays[partners] / (flows[own, partners] * flows[partners, own])
    return (int(odds.argmin()), int(partners[odds.argmin()])) if odds.min() < _NO_MEMORY else None


def _off_baseline(pooled: Pooled, wander: Floats, n_steps: float) -> tuple[int, int] | None:
    """A state of a few visits, and the level that it is while the baseline is not yet known."""
    occupancy = pooled.flows.sum(axis=1)
    is_passing = (n_steps * occupancy / pooled.dwells < _FEW_VISITS) & (occupancy < _PASSING)
    squares = ((pooled.positions[:, None] - pooled.positions) ** 2 / (wander + 1e-12)).sum(axis=2)
    return _closest(squares, is_passing[:, None] & ~is_passing & (squares < 4))


def _closest(squares: Floats, allowed: Mask) -> tuple[int, int] | None:
    cell = int(np.where(allowed, squares, np.inf).argmin())
    return divmod(cell, len(squares)) if allowed.any() else None


def _passed_through(pooled: Pooled) -> tuple[int, int] | None:
    """A brief state between two that last, as on the edge of a filtered jump, and the nearer."""
    dwells, squares = pooled.dwells, cdist(pooled.positions, pooled.positions, "sqeuclidean")
    for state in np.flatnonzero(dwells < _EDGE_SAMPLES):
        lasting = np.flatnonzero(dwells > _EDGE_CONTRAST * dwells[state])
        own = squares[state, lasting]
        if (own[:, None] + own < squares[np.ix_(lasting, lasting)]).any():
            return int(state), int(lasting[own.argmin()])
    return None
