"""Decide whether a recording has levels or wells, and how many."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rctorch._backend import Integers
from rctorch.kinetics import _proposals
from rctorch.kinetics._chain import MOST_STATES, N_FOLDS, Chain
from rctorch.kinetics._filter import BLOCK
from rctorch.kinetics._grouping import Pooled
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._levels import Levels
from rctorch.kinetics._refinement import REFINED, Request, refined, varied_portion
from rctorch.kinetics._search import SEARCHED, Candidate, ChainSearch
from rctorch.kinetics._smooth import SmoothFit, fit_smooth
from rctorch.kinetics._view import Timeline, View
from rctorch.kinetics._wells import Choice, find_wells
from rctorch.series import Series

_FEWEST_STEPS = 100
_PAIR_LEAD, _CROWD_LEAD = 15.0, 40.0  # nats over the smooth model, in sample, that overfit explains
_HEAVY_TAILS, _ODD_TAILS = 2.0, 20.0  # standard errors
_FEWER = 0.75  # one count over another, below which the two disagree
_FLAT = 0.5  # the noise's memory below which a state is no well


def choose_labeller(series: Series, circles: Sequence[int], request: Request) -> Choice:
    """Levels if a hidden chain predicts held-out samples better than a smooth model, else wells."""
    wanted = request.n_states if request.states is None else len(request.states)
    sample = series.portion(REFINED)
    n_steps = sample.n_samples - len(Timeline.of(sample).series.segments)
    can_have_levels = n_steps >= _FEWEST_STEPS and (wanted or 0) <= MOST_STATES
    if request.method == "levels" and not can_have_levels:
        raise ValueError(
            f"method='levels' needs at least {_FEWEST_STEPS} steps, and at most {MOST_STATES} "
            "states. Use method='wells', which counts between cores."
        )
    if not can_have_levels or wanted == 1 or (request.method == "wells" and wanted):
        return find_wells(series, request.states, request.n_states)
    contest = Contest(series, View.of(sample, circles), request)
    if request.method == "wells":
        return contest.wells
    if request.method == "levels" or contest.is_won_by_levels():
        return Choice(contest.levels)
    # Under very strong noise, a part of the recording says too little until it is averaged.
    if pooled := contest.view.pooled(series):
        again = Contest(series, pooled, request)
        if again.is_won_by_levels():
            return Choice(again.levels)
    return contest.wells


class Contest:
    """A hidden chain against a smooth model, on one view of a series."""

    def __init__(self, series: Series, view: View, request: Request) -> None:
        self.series, self.view, self.request = series, view, request
        self.part = varied_portion(series, SEARCHED * view.stride)
        self.track = view.track(self.part)
        self.search = ChainSearch(self.track, request.n_states or 1)

    @cached_property
    def smooth(self) -> SmoothFit:
        return fit_smooth(self.track, self.view.is_filtered)

    @cached_property
    def wells(self) -> Choice:
        asked = self.request.states, self.request.n_states
        return find_wells(self.series, *asked, self.view, self.smooth.bend)

    @cached_property
    def best(self) -> Candidate:
        return self.search.run()

    @cached_property
    def levels(self) -> Levels:
        return refined(self.series, self.view, self.best, self.request)

    def is_won_by_levels(self) -> bool:
        """By two standard errors of the held-out log-likelihood; or, in a tie, by what is counted.

        Ties are common where jumps are few. Each method overcounts where it is wrong: cores count
        noise, and a chain counts the recrossings of a barrier.
        """
        has_folds = len(self.track.values) >= N_FOLDS * BLOCK
        if (has_folds and not self._is_worth_searching()) or self.best.n_levels == 1:
            return False
        if self._has_found_the_rounding():
            return False
        gain, error = self._held_out_gain() if has_folds else (0.0, np.inf)
        has_lost = gain < -2 * error and not self._has_odd_noise(self.best)
        if has_lost or len(self.levels.centres) == 1:
            return False
        if gain > 2 * error:
            return True
        by_chain = self.levels.dwells(self.part).n_transitions
        is_flat = self._is_flat(self.levels.chain)
        is_alone = gain > 0 and not self._by_cores  # no wells were found
        return by_chain > 0 and bool(is_flat or is_alone or by_chain < _FEWER * self._by_cores)

    @cached_property
    def _by_cores(self) -> int:
        return self.wells.labeller.dwells(self.part).n_transitions

    def _is_worth_searching(self) -> bool:
        """Most wells are recognised from the first fits alone."""
        rival, two = self.smooth.scores.sum(), Candidate(self.search.pair)
        lead = two.fit.likelihood - rival
        if lead > _PAIR_LEAD or self._has_odd_noise(two):
            return True
        if lead > -3 * len(self.smooth.scores) ** 0.5 and two.n_changes > 0.5:
            is_flat = (two.chain.memory < _FLAT).all()
            if is_flat or two.n_changes < _FEWER * self._by_cores:
                return True
        # Jumps between more levels than two leave heavy tails in the smooth model's errors.
        if self.smooth.tails < _HEAVY_TAILS:
            return False
        return bool(max(fit.likelihood for fit in self.search.crowds) > rival + _CROWD_LEAD)

    def _has_odd_noise(self, found: Candidate) -> bool:
        """Whether flat levels have noise, such as a few photons, whose shape the chain loses on."""
        is_flat = self._is_flat(found.chain)
        return bool(is_flat and found.n_levels > 1 and self.smooth.tails > _ODD_TAILS)

    def _is_flat(self, chain: Chain) -> bool:
        return self.view.stride == 1 and bool((chain.memory < _FLAT).all())

    def _has_found_the_rounding(self) -> bool:
        """Whether the levels are the steps of a converter, with no noise but what was added."""
        step = np.sqrt(self.view.steps**2 @ self.view.directions**2)
        chain, groups = self.best.chain, self.best.groups
        variances = (
            chain.variances + (chain.levels - Pooled.of(chain, groups).positions[groups]) ** 2
        )
        return bool((chain.occupancy @ variances < (step / 2.5) ** 2).any())

    def _held_out_gain(self) -> tuple[float, float]:
        fit = self.best.fit
        if self.view.stride > 1:
            # At a coarse stride, states on the edges would let the chain mimic any slow passage.
            chain = _proposals.merged(self.best.chain, self.best.groups)
            fit = chain.fit_to(self.track).improved(self.track, 10, 1)
        rivals, columns = [self.smooth.scores], self.track.values.T[..., None]
        if len(columns) > 1:  # the chain gives each column its own noise, with far fewer weights
            apart = (self.track._replace(values=own) for own in columns)
            rivals.append(np.sum([fit_smooth(t, self.view.is_filtered).scores for t in apart], 0))
        gains = fit.held_out_scores(self.track) - max(rivals, key=np.sum)
        return float(gains.sum()), float(gains.std() * len(gains) ** 0.5)


def in_order(labeller: Labeller, order: Integers) -> Labeller:
    """With the states numbered as in ``order``."""
    changes: dict[str, Any] = {"centres": labeller.centres[order]}
    if isinstance(labeller, Levels):
        changes["groups"] = np.argsort(order)[labeller.groups]
    return replace(labeller, **changes)  # type: ignore[type-var]
