"""Rates, dwell times and passage times, from a list of dwells."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.sparse.csgraph import shortest_path

from rctorch._backend import Floats, Integers, Mask
from rctorch._checks import check_number, import_extra
from rctorch.kinetics._dwells import Dwells, Tally
from rctorch.kinetics._histograms import log_histogram
from rctorch.kinetics._intervals import double_steps, rate_interval, ratio
from rctorch.kinetics._mixtures import DwellMixture, fit_exponentials
from rctorch.kinetics._table import columns_of, text_of


@dataclass(frozen=True, repr=False, eq=False)
class Kinetics:
    """The kinetics of ``K`` states, in units of ``dt``. Print it for a table.

    For wells, a rate is a count of passages between cores. For levels, it is the expected number of
    changes of level between successive samples, which includes visits too brief to be seen in the
    idealised trace. Unfinished dwells add their time but no transition, which is the
    maximum-likelihood treatment of a censored exponential dwell. A state that was never left has an
    infinite mean dwell.

    Attributes
    ----------
    states : (K, d) array
        The states' positions.
    widths : (K, d) array
        The standard deviation of each state's samples, less any hum.
    dwells : Dwells
        Every stay of the idealised trace, with lengths in steps.
    method : str
        How the rates were obtained.
    window : int
        The moving average on which transitions were counted.
    level : float
        The confidence level of the intervals.

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> made = systems.level_signal(20_000, n_levels=2, dwell=50, noise=0.3, random_state=1)
    >>> k = kinetics.measure(made.data)
    >>> len(k.states), k.rate_interval[0] < made.rate < k.rate_interval[1]
    (2, True)
    """

    states: Floats
    dwells: Dwells
    dt: float = 1.0
    window: int = 1
    level: float = 0.95
    # A model's paths can be as long as one likes, so it supplies intervals of its own.
    intervals: dict[str, Floats] = field(default_factory=dict)
    tally: Tally | None = None  # by default, that of the dwells as one recording
    method: str = "counting between cores"
    is_hidden: bool = False  # whether states are inferred, so that a step may hide a visit
    widths: Floats | None = None

    @cached_property
    def _tally(self) -> Tally:
        return self.tally or Tally.of(self.dwells, len(self.states))

    def with_counts(self, *others: "Kinetics") -> "Kinetics":
        """These states and units, with the transitions of ``others`` in place of their own."""
        dwells = Dwells.join([other.dwells for other in others])
        return replace(self, dwells=dwells, tally=Tally.join([other._tally for other in others]))

    @cached_property
    def expected_counts(self) -> Floats:
        """``(K, K)``: ``counts`` with the transitions that the idealised trace misses."""
        return self._tally.transitions.sum(axis=0)

    @property
    def information(self) -> float:
        """The share of a noise-free count's information about the rate that this one has."""
        return self._tally.information

    @cached_property
    def counts(self) -> Integers:
        """``(K, K)``: the idealised trace's transitions from each state to each other."""
        return Tally.of(self.dwells, len(self.states)).transitions[0].astype(np.int64)

    @property
    def n_transitions(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def time_in_state(self) -> Floats:
        """``(K,)``: the time spent in each state."""
        return self.dt * self._tally.steps.sum(axis=0)

    @property
    def occupancy(self) -> Floats:
        """``(K,)``: each state's share of the time."""
        return ratio(self.time_in_state, self.time_in_state.sum())

    @property
    def rate(self) -> float:
        """All transitions per unit of time."""
        return float(ratio(self.expected_counts.sum(), self.time_in_state.sum()))

    @property
    def rates(self) -> Floats:
        """``(K, K)``: the rate from the row's state to the column's. Rows sum to zero."""
        jumps = np.nan_to_num(ratio(self.expected_counts, self.time_in_state[:, None]))
        return jumps - np.diag(jumps.sum(axis=1))

    @property
    def mean_dwell(self) -> Floats:
        """``(K,)``: the mean time from entering a state to entering another."""
        return ratio(self.time_in_state, self.expected_counts.sum(axis=1))

    @property
    def mfpt(self) -> Floats:
        """``(K, K)``: the mean first-passage time from the row's state to the column's.

        It solves ``Σ_k rates[i, k] mfpt[k, j] = -1``, and is infinite unless arrival is certain.
        """
        rates, n_states = self.rates, len(self.states)
        times = np.where(np.eye(n_states, dtype=bool), 0.0, np.inf)
        for target in range(n_states):
            links = rates > 0
            links[target] = False
            reaches = np.isfinite(shortest_path(links))
            certain = ~(reaches & ~reaches[:, target]).any(axis=1)
            certain[target] = False
            block = -rates[np.ix_(certain, certain)]
            times[certain, target] = np.linalg.solve(block, np.ones(len(block)))
        return times

    @property
    def rate_interval(self) -> tuple[float, float]:
        """The confidence interval of ``rate``."""
        if "rate" in self.intervals:
            low, high = self.intervals["rate"]
        elif len(self.states) == 1:
            low, high = 0, np.inf  # the noise may hide states that swap at any rate
        else:
            counts, steps, _ = self._tally
            low, high = self._interval(counts.sum(axis=(1, 2)), steps.sum(axis=1), self.dispersion)
        return float(low), float(high)

    @property
    def rates_interval(self) -> Floats:
        """``(K, K, 2)``: the interval of each off-diagonal entry of ``rates``.

        For levels, it reaches down to zero where two jumps within one sample explain the rate.
        """
        if "rates" in self.intervals:
            return self.intervals["rates"]
        counts, steps, _ = self._tally
        bounds = self._interval(counts, steps[:, :, None], self.dwell_dispersion[:, None])
        if self.is_hidden:
            indirect = double_steps(self.dt * self.rates.clip(0)) / self.dt
            bounds[..., 0] = (bounds[..., 0] - indirect).clip(0)
        bounds[np.diag_indices(len(self.states))] = np.nan
        return bounds

    @property
    def mean_dwell_interval(self) -> Floats:
        """``(K, 2)``: the interval of each ``mean_dwell``."""
        if "mean_dwell" in self.intervals:
            return self.intervals["mean_dwell"]
        counts, steps, _ = self._tally
        bounds = self._interval(counts.sum(axis=2), steps, self.dwell_dispersion)
        return ratio(1, bounds[:, ::-1])

    def dwell_times(self, state: int | None = None, to: int | None = None) -> Floats:
        """The dwells seen from start to end: all, those in ``state``, or those that led ``to``."""
        dwells = self.dwells
        chosen = dwells.entered & (dwells.next_state >= 0)
        for name, wanted, found in (("state", state, dwells.state), ("to", to, dwells.next_state)):
            check_number(name, wanted, 0, len(self.states) - 1, integer=True, also=[None])
            if wanted is not None:
                chosen &= found == wanted
        return self.dt * dwells.length[chosen]

    def counts_per(self, duration: float) -> Integers:
        """The number of transitions in each whole stretch of ``duration``, gaps left out."""
        check_number("duration", duration, self.dt)
        clock = self.dt * self.dwells.length.cumsum()
        n_stretches = int(self.dt * self.dwells.length.sum() / duration + 1e-9)
        stretch = (clock[self.dwells.next_state >= 0] / duration).astype(np.int64)
        return np.bincount(stretch, minlength=n_stretches)[:n_stretches]

    def survival(self, state: int) -> tuple[Floats, Floats]:
        """Times, and the Kaplan-Meier probability that a dwell in ``state`` lasts longer."""
        check_number("state", state, 0, len(self.states) - 1, integer=True)
        lengths, is_whole = self._entered(state)
        if not is_whole.any():
            return np.zeros(0), np.zeros(0)
        curve = stats.ecdf(stats.CensoredData.right_censored(self.dt * lengths, ~is_whole)).sf
        times = np.unique(self.dwell_times(state))
        return times, curve.evaluate(times)

    def dwell_mixture(
        self, state: int, n_components: int | str = "auto", shortest: float | None = None
    ) -> DwellMixture:
        """Fit a sum of exponentials to the dwells in ``state``, unfinished ones included.

        Parameters
        ----------
        state : int
        n_components : int or "auto"
            "auto" takes the number, up to four, with the best Bayesian information criterion.
        shortest : float, optional
            Briefer dwells are left out, as too many of them are missed. By default it is one
            sample, or three where noise hides a tenth of the transitions.

        Returns
        -------
        DwellMixture
        """
        check_number("state", state, 0, len(self.states) - 1, integer=True)
        check_number("n_components", n_components, 1, 8, integer=True, also=["auto"])
        check_number("shortest", shortest, 0, also=[None])
        is_blurred = self.n_transitions < 0.9 * self.expected_counts.sum()
        grain, (lengths, is_whole) = self._grain, self._entered(state)
        least = max(self.window, 3 if is_blurred else 1) if shortest is None else shortest / self.dt
        least = max(1, int(np.ceil(least / grain - 1e-9)))
        return fit_exponentials(lengths // grain, is_whole, least, n_components, grain * self.dt)

    def dwell_histogram(self, state: int, bins_per_decade: int = 6) -> tuple[Floats, Integers]:
        """Edges of bins that are even in log time, and the whole dwells in ``state`` in each."""
        check_number("bins_per_decade", bins_per_decade, 1, integer=True)
        step = self._grain * self.dt
        edges, counts = log_histogram(self.dwell_times(state) / step, bins_per_decade)
        return step * edges, counts

    @cached_property
    def _grain(self) -> int:
        """The stride at which the signal was read, of which every whole dwell is a multiple."""
        whole = self.dwells.length[self.dwells.entered & (self.dwells.next_state >= 0)]
        return int(np.gcd.reduce(whole)) if self.is_hidden and len(whole) >= 8 else 1

    def rate_by_resolution(self) -> tuple[Floats, Floats]:
        """Times, and the rate of the idealised trace once all briefer visits are ignored.

        A plateau shows a rate that does not depend on the instrument. A curve that keeps climbing
        towards short times shows brief visits, or noise that is being counted.
        """
        longest = np.quantile(np.append(self.dwells.length, 2), 0.9)
        steps = np.unique(np.geomspace(1, max(2, longest), 24).round())
        counts = [
            self.dwells.resolved(least).n_transitions if len(self.dwells.state) else 0
            for least in steps
        ]
        return self.dt * steps, ratio(np.array(counts), self.dt * self.dwells.length.sum())

    def by_recording(self) -> Any:
        """A pandas table with a row for each recording that has samples, in the order given.

        Its columns are the duration, transitions, rate with interval, and each state's occupancy
        and mean dwell.
        """
        pandas = import_extra("pandas", "Kinetics.by_recording")
        counts, steps, _ = self._tally
        totals, durations = counts.sum(axis=(1, 2)), self.dt * steps.sum(axis=1)
        columns = {"duration": durations, "transitions": totals, "rate": ratio(totals, durations)}
        bounds = self._interval(totals[None], steps.sum(axis=1)[None], 1.0)
        columns["rate_low"], columns["rate_high"] = bounds.T
        for state, time in enumerate(self.dt * steps.T):
            columns[f"occupancy_{state}"] = ratio(time, durations)
            columns[f"mean_dwell_{state}"] = ratio(time, counts[:, state].sum(axis=1))
        return pandas.DataFrame(columns).rename_axis("recording")

    def _entered(self, state: int) -> tuple[Integers, Mask]:
        """The lengths of the stays in ``state`` whose start was seen, and whether their end was."""
        chosen = self.dwells.entered & (self.dwells.state == state)
        return self.dwells.length[chosen], self.dwells.next_state[chosen] >= 0

    @cached_property
    def dwell_dispersion(self) -> Floats:
        """Each state's squared coefficient of variation of dwells, and at least 1."""
        whole = [self.dwell_times(state) for state in range(len(self.states))]
        return np.array([max(1, t.var(ddof=1) / t.mean() ** 2) if len(t) > 2 else 1 for t in whole])

    @cached_property
    def dispersion(self) -> float:
        """The variance of the transition count over its mean, taking dwells as independent.

        It exceeds a Poisson process's 1 where dwells are uneven or transitions come in bursts.
        """
        exits = self.counts.sum(axis=1)
        left = exits > 0
        if np.count_nonzero(left) < 2:
            return 1.0
        share, jumps = (
            exits[left] / exits.sum(),
            self.counts[np.ix_(left, left)] / exits[left, None],
        )
        relative = self.mean_dwell[left] / (share @ self.mean_dwell[left])
        within = share @ (self.dwell_dispersion[left] * relative**2)
        surplus = 1 - relative
        ahead = np.linalg.lstsq(np.eye(len(share)) - jumps + share, surplus)[0]
        return max(1.0, float(within + share @ (surplus * (2 * ahead - surplus))))

    def _interval(self, counts: Floats, steps: Floats, dispersion: Any) -> Floats:
        return rate_interval(counts, self.dt * steps, dispersion, self.information, self.level)

    def to_frame(self) -> Any:
        """A pandas table with one row per state."""
        pandas = import_extra("pandas", "Kinetics.to_frame")
        return pandas.DataFrame(columns_of(self)).rename_axis("state")

    def __repr__(self) -> str:
        return text_of(self)
