"""Find the hidden chain of a track: begin with too many states, and merge them one by one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from rctorch._backend import Integers, in_threads
from rctorch.kinetics import _proposals
from rctorch.kinetics._chain import MOST_STATES, Chain, ChainFit, Track
from rctorch.kinetics._grouping import group_states, pooled_counts

SEARCHED = 32_000  # samples of the track on which the search begins
_FIRST_STATES = 12
_HIGHEST_PRICE, _BRIEF_PRICE = 1.5, 0.5  # nats for a change of level
_PRICE_SHARE = 0.25  # of what the average change earns
_MOST_ROUNDS = 3
_LASTING = 24  # samples: the dwell of a rare level that is sought in a slow signal
_PROMISING = 0.15  # of the best opening's gain, by which another may fall short of it


@dataclass(frozen=True)
class Candidate:
    """A fit, seen as levels."""

    fit: ChainFit

    @cached_property
    def chain(self) -> Chain:
        """One step better than the chain that was scored."""
        return self.fit.chain.updated(self.fit.sums)

    @cached_property
    def groups(self) -> Integers:
        return group_states(self.chain, float(self.fit.counts.sum()))

    @property
    def n_states(self) -> int:
        return len(self.fit.counts)

    @property
    def n_levels(self) -> int:
        return int(self.groups.max()) + 1

    @cached_property
    def n_changes(self) -> float:
        return float(self.fit.counts.sum() - pooled_counts(self.fit.counts, self.groups).trace())

    @cached_property
    def evidence(self) -> float:
        """The log-likelihood less Schwarz's penalty."""
        penalty = self.fit.chain.n_parameters * np.log(self.fit.counts.sum() + 1) / 2
        return float(self.fit.likelihood - penalty)


class ChainSearch:
    """The candidates that have been fitted to one track."""

    def __init__(self, track: Track, least_levels: int = 1) -> None:
        self.track, self.least_levels = track, least_levels
        self.tolerance = 1 + len(track.values) / 10_000
        self.found: list[Candidate] = []

    @cached_property
    def pair(self) -> ChainFit:
        """Two lasting states."""
        return self._opened(2, 0.03, 0.0)

    @cached_property
    def crowds(self) -> list[ChainFit]:
        """Too many states: for brief dwells, and for coloured noise."""
        many = min(MOST_STATES, max(_FIRST_STATES, self.least_levels + 4))
        return in_threads(lambda plan: self._opened(many, *plan), [(0.3, 0.0), (0.03, 0.7)])

    def _opened(self, n_states: int, leaving: float, memory: float) -> ChainFit:
        track, levels = self.track, _proposals.spread_levels(self.track, n_states)
        fit = _proposals.first_chain(track, levels, leaving, memory).fit_to(track)
        if not memory:
            fit = fit.improved(track, 10 if n_states > 2 else 2, 5 * self.tolerance, plain=True)
        return fit.improved(track, 5 if memory else 3, 5 * self.tolerance)

    @cached_property
    def single(self) -> Candidate:
        """One level, under noise with memory."""
        chain = _proposals.first_chain(self.track, _proposals.spread_levels(self.track, 1), 1)
        return Candidate(chain.fit_to(self.track).improved(self.track, 4, self.tolerance))

    def run(self) -> Candidate:
        """Descend from the promising openings, then split the best chain while that adds levels."""
        self.found, least = [self.single], self.single.fit.likelihood
        gain = max(fit.likelihood for fit in (self.pair, *self.crowds)) - least
        enough = least + gain - _PROMISING * abs(gain)
        promising = [self.pair, *(fit for fit in self.crowds if fit.likelihood >= enough)]
        self._explore([partial(self._descend, fit) for fit in promising])
        for _ in range(_MOST_ROUNDS):
            before = self._polished(self.best())
            self.found += self._grow(before, _proposals.split_in_time(before.chain))
            if self.best().n_levels <= before.n_levels:
                break
        return self.best()

    def resume(self, chain: Chain) -> Candidate:
        """Refine a chain with a level more or less, on a track that may be larger than its own."""
        self.found = [self.single, Candidate(chain.fit_to(self.track))]
        start = self._polished(self.found[-1])
        for _ in range(_MOST_ROUNDS):
            is_slow = start.n_changes * _LASTING < len(self.track.values) / 4
            wider = _proposals.with_unexplained(start.chain, self.track, _LASTING if is_slow else 2)
            routes = [partial(self._grow, start, wider)]
            if len(self.track.values) > SEARCHED:
                routes.append(partial(self._descend, start.fit, max(2, start.n_states - 1)))
            self._explore(routes)
            before, start = start, self.best()
            if start.n_levels == before.n_levels:
                break
        return start if start is before else self._polished(start)

    def best(self) -> Candidate:
        """The most evidence, once each change of level has paid its price.

        Any real recording is fitted a little better by more states. Those are levels only if the
        changes between them earn a fair part of what the average change does. Further brief visits
        to the same levels pay less.
        """

        def winner(candidates: Iterable[Candidate], price: float) -> Candidate:
            return max(candidates, key=lambda c: c.evidence - price * c.n_changes)

        top = winner(self.found, _BRIEF_PRICE / 2)
        top = top if top.n_levels > 1 else winner(self.found, 0)
        earned = (top.fit.likelihood - self.single.fit.likelihood) / (top.n_changes + 1)
        price = float(np.clip(_PRICE_SHARE * earned, 0, _HIGHEST_PRICE))
        finalists = {
            n_levels: winner(
                (c for c in self.found if c.n_levels == n_levels), min(2 * price, _BRIEF_PRICE)
            )
            for n_levels in sorted({c.n_levels for c in self.found})
        }
        enough = min(self.least_levels, max(finalists))
        return winner((c for c in finalists.values() if c.n_levels >= enough), price)

    def _polished(self, candidate: Candidate) -> Candidate:
        self.found.append(Candidate(candidate.fit.improved(self.track, 10, self.tolerance / 2)))
        return self.found[-1]

    def _explore(self, routes: Iterable[Callable[[], list[Candidate]]]) -> None:
        self.found += [one for route in in_threads(lambda go: go(), routes) for one in route]

    def _grow(self, start: Candidate, larger: Chain) -> list[Candidate]:
        fit = larger.fit_to(self.track).improved(self.track, 6, self.tolerance)
        # New states that gain less than the penalty of one, all together, are not worth sorting.
        if fit.likelihood - start.fit.likelihood < 2 * np.log(len(self.track.values)):
            return []
        return self._descend(fit, fewest=max(2, start.n_states))

    def _descend(self, fit: ChainFit, fewest: int = 2) -> list[Candidate]:
        """Merge the cheapest pairs and fit again, until most of the gain is lost."""
        route = [
            Candidate(fit if len(fit.counts) > 2 else fit.improved(self.track, 10, self.tolerance))
        ]
        while (n_states := route[-1].n_states) > fewest:
            costs, pairs = _proposals.merge_costs(route[-1].fit)
            groups, used = np.arange(n_states), set[int]()
            for cost, (first, second) in zip(costs, pairs.tolist(), strict=True):
                if used and (cost > 0 or len(used) // 2 >= min(n_states // 4, n_states - fewest)):
                    break
                if not used & {first, second}:
                    groups[second], used = first, used | {first, second}
            fit = _proposals.merged(route[-1].chain, groups).fit_to(self.track)
            route.append(Candidate(fit.improved(self.track, 4, 2 * self.tolerance)))
            peak = max(route, key=lambda c: c.evidence)
            loss = peak.evidence - route[-1].evidence
            if loss > _HIGHEST_PRICE * peak.n_changes + 10 * self.tolerance:
                break
        return route
