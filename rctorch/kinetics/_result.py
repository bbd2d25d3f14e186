"""Rates, dwell times and passage times, from a list of dwells."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path
from scipy.special import gammaincinv

from rctorch._checks import check_number, import_extra
from rctorch.kinetics._cores import Dwells

Floats = NDArray[np.floating]


@dataclass(frozen=True, repr=False, eq=False)
class Kinetics:
    """The kinetics of ``K`` states, in units of ``dt``. Print it for a table.

    Unfinished dwells add their time but no transition, which is the maximum-likelihood treatment of
    a censored exponential dwell. A state that was never left has an infinite mean dwell.

    Attributes
    ----------
    states : (K, d) array
        The states' positions.
    dwells : Dwells
        Every stay, with lengths in steps.
    window : int
        The moving average on which transitions were counted.
    level : float
        The confidence level of the intervals.
    """

    states: Floats
    dwells: Dwells
    dt: float = 1.0
    window: int = 1
    level: float = 0.95
    # A model's paths can be as long as one likes, so it supplies intervals of its own.
    intervals: dict[str, Floats] = field(default_factory=dict)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """``(K, K)``: the number of transitions from each state to each other."""
        n_states, done = len(self.states), self.dwells.next_state >= 0
        pairs = self.dwells.state[done] * n_states + self.dwells.next_state[done]
        return np.bincount(pairs, minlength=n_states**2).reshape(n_states, n_states)

    @property
    def n_transitions(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def time_in_state(self) -> Floats:
        """``(K,)``: the time for which each state's core was the last one visited."""
        return self.dt * np.bincount(self.dwells.state, self.dwells.length, len(self.states))

    @property
    def occupancy(self) -> Floats:
        """``(K,)``: each state's share of the time."""
        return _ratio(self.time_in_state, self.time_in_state.sum())

    @property
    def rate(self) -> float:
        """All transitions per unit of time."""
        return float(_ratio(self.n_transitions, self.time_in_state.sum()))

    @property
    def rates(self) -> Floats:
        """``(K, K)``: the rate from the row's state to the column's. Rows sum to zero."""
        jumps = np.nan_to_num(_ratio(self.counts, self.time_in_state[:, None]))
        return jumps - np.diag(jumps.sum(axis=1))

    @property
    def mean_dwell(self) -> Floats:
        """``(K,)``: the mean time from entering a state to entering another."""
        return _ratio(self.time_in_state, self.counts.sum(axis=1))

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
        else:
            time = self.time_in_state.sum()
            low, high = self._poisson_interval(self.n_transitions, time, self.dispersion)
        return float(low), float(high)

    @property
    def rates_interval(self) -> Floats:
        """``(K, K, 2)``: the interval of each off-diagonal entry of ``rates``."""
        if "rates" in self.intervals:
            return self.intervals["rates"]
        time, dispersion = self.time_in_state[:, None], self._dwell_dispersion[:, None]
        bounds = self._poisson_interval(self.counts, time, dispersion)
        bounds[np.diag_indices(len(self.states))] = np.nan
        return bounds

    @property
    def mean_dwell_interval(self) -> Floats:
        """``(K, 2)``: the interval of each ``mean_dwell``."""
        if "mean_dwell" in self.intervals:
            return self.intervals["mean_dwell"]
        exits = self.counts.sum(axis=1)
        bounds = self._poisson_interval(exits, self.time_in_state, self._dwell_dispersion)
        return _ratio(1, bounds[:, ::-1])

    def dwell_times(self, state: int | None = None, to: int | None = None) -> Floats:
        """The dwells seen from start to end: all, those in ``state``, or those that led ``to``."""
        dwells = self.dwells
        chosen = dwells.entered & (dwells.next_state >= 0)
        for name, wanted, found in (("state", state, dwells.state), ("to", to, dwells.next_state)):
            check_number(name, wanted, 0, len(self.states) - 1, integer=True, also=[None])
            if wanted is not None:
                chosen &= found == wanted
        return self.dt * dwells.length[chosen]

    def counts_per(self, duration: float) -> NDArray[np.int64]:
        """The number of transitions in each whole stretch of ``duration``, gaps left out."""
        check_number("duration", duration, self.dt)
        clock = self.dt * self.dwells.length.cumsum()
        n_stretches = int(self.time_in_state.sum() / duration + 1e-9)
        stretch = (clock[self.dwells.next_state >= 0] / duration).astype(np.int64)
        return np.bincount(stretch, minlength=n_stretches)[:n_stretches]

    def survival(self, state: int) -> tuple[Floats, Floats]:
        """Times, and the Kaplan-Meier probability that a dwell in ``state`` lasts longer."""
        check_number("state", state, 0, len(self.states) - 1, integer=True)
        lengths = np.sort(self.dwells.length[self.dwells.entered & (self.dwells.state == state)])
        times, n_ended = np.unique(self.dwell_times(state), return_counts=True)
        at_risk = len(lengths) - np.searchsorted(self.dt * lengths, times)
        return times, np.cumprod(1 - n_ended / at_risk)

    @cached_property
    def _dwell_dispersion(self) -> Floats:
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
        within = share @ (self._dwell_dispersion[left] * relative**2)
        surplus = 1 - relative
        ahead = np.linalg.lstsq(np.eye(len(share)) - jumps + share, surplus)[0]
        return float(max(1.0, within + share @ (surplus * (2 * ahead - surplus))))

    def _poisson_interval(self, count: Any, time: Any, dispersion: Any) -> Floats:
        """Garwood's exact interval of a rate, with count and time divided by the dispersion."""
        tail, events = (1 - self.level) / 2, count / dispersion
        low = np.where(events > 0, gammaincinv(np.maximum(events, 1e-9), tail), 0.0)
        high = gammaincinv(events + 1, 1 - tail)
        return np.stack([_ratio(bound * dispersion, time) for bound in (low, high)], axis=-1)

    def _columns(self) -> dict[str, Floats]:
        one_column = self.states.shape[1] == 1
        columns = {
            "position" if one_column else f"position_{i}": position
            for i, position in enumerate(self.states.T)
        }
        columns |= {"occupancy": self.occupancy, "mean_dwell": self.mean_dwell}
        columns["mean_dwell_low"], columns["mean_dwell_high"] = self.mean_dwell_interval.T
        rates = np.where(np.eye(len(self.states)), np.nan, self.rates)
        for state, bounds in enumerate(self.rates_interval.transpose(1, 2, 0)):
            name = f"rate_to_{state}"
            columns |= {name: rates[:, state], f"{name}_low": bounds[0], f"{name}_high": bounds[1]}
        return columns | {f"mfpt_to_{state}": times for state, times in enumerate(self.mfpt.T)}

    def to_frame(self) -> Any:
        """A pandas table with one row per state."""
        pandas = import_extra("pandas", "Kinetics.to_frame")
        return pandas.DataFrame(self._columns()).rename_axis("state")

    def __repr__(self) -> str:
        def bracket(value: float, bounds: Any) -> str:
            texts = (f"{x:,.0f}" if 999 < x < 1e9 else f"{x:.3g}" for x in (value, *bounds))
            return "{} ({} to {})".format(*texts)

        states, rates, intervals = range(len(self.states)), self.rates, self.rates_interval
        rows = [["state", "position", "occupancy", "mean dwell", *(f"rate to {j}" for j in states)]]
        for i in states:
            position = ", ".join(f"{x:.4g}" for x in self.states[i])
            dwell = bracket(self.mean_dwell[i], self.mean_dwell_interval[i])
            exits = ["" if i == j else bracket(rates[i, j], intervals[i, j]) for j in states]
            rows.append([str(i), position, f"{self.occupancy[i]:.3f}", dwell, *exits])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        source = "the model" if self.intervals else f"{self.n_transitions:,} transitions"
        averaged = f", averaged over {self.window} samples" if self.window > 1 else ""
        title = (
            f"Rate {bracket(self.rate, self.rate_interval)} per unit of time, from {source} "
            f"(dt = {self.dt:g}{averaged}; {100 * self.level:g}% intervals)"
        )
        return "\n".join([title, *table])


def _ratio(numerator: Any, denominator: Any) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(numerator, denominator)
