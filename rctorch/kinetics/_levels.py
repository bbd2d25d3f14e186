"""The labeller of signals that jump between levels."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import fractional_matrix_power

from rctorch._backend import WIDTH, Array, Floats, Integers, serial_blas
from rctorch.kinetics._chain import PRIOR_STEPS, Chain, Track, run_filter
from rctorch.kinetics._dwells import Dwells, Tally
from rctorch.kinetics._grouping import Pooled
from rctorch.kinetics._hum import hum_of
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._result import Kinetics
from rctorch.kinetics._view import Timeline, View
from rctorch.series import Coordinates, Series

_SAMPLES = 2**18  # on which the rates are iterated
_MOST_STEPS, _SETTLED = 12, 0.05  # in standard errors
_TOO_FAST, _LITTLE_INFORMATION = 0.15, 0.2
_LEAST_INFORMATION, _UNSEEN = 0.05, 0.8


class Reading(NamedTuple):
    """A pass over a track: its likeliest levels, their probabilities, and the hidden steps."""

    labels: Array
    probabilities: Floats
    steps: Floats  # (R, n_hidden, n_hidden)


@dataclass(frozen=True, eq=False)
class Levels(Labeller):
    """A hidden Markov chain, several of whose states may share a level.

    Attributes
    ----------
    centres : (K, d) array
        The levels, in standardised columns.
    groups : array
        The level of each hidden state.
    chain : Chain
        The hidden states, their transitions, and the noise.
    view : View
        The columns, hum and stride with which a series is shown to the chain.

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> made = systems.level_signal(5000, n_levels=3, dwell=50, noise=0.15, random_state=0)
    >>> levels = NoiseTransitionRC(self_check=False, random_state=0).fit(made.data).labeller_
    >>> type(levels).__name__, levels.centres.shape
    ('Levels', (3, 1))
    """

    centres: Floats
    groups: Integers
    chain: Chain
    view: View
    method = "levels"

    def export(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def description(self) -> str:
        """How rates are obtained, for the printed table."""
        chain, stride = self.chain, self.view.stride
        allowances = {
            f"{len(self.groups)} hidden states": len(self.groups) > len(self.centres),
            "correlated noise": np.abs(chain.weights[:, 0]).max() > 0.2,
            "a wandering baseline": chain.wanders,
            f"{len(self.view.lines)} line(s) of hum": len(self.view.lines) > 0,
            f"a filter that spans {stride} samples": stride > 1 and not self.view.is_pooled,
            f"averages of {stride} samples": self.view.is_pooled,
        }
        found = ", ".join(text for text, applies in allowances.items() if applies)
        return "a hidden Markov model of levels" + f", with {found}" * bool(found)

    def bridged(self, series: Series) -> Series:
        return Timeline.of(series).series

    def doubts(self, counted: Kinetics) -> list[str]:
        if self.view.stride > 1 and counted.rate * counted.dt * self.view.stride > _TOO_FAST:
            return [
                f"The dwells of X are hardly longer than the {self.view.stride} samples over which "
                "it was smoothed, so levels may be merged and the rate too low. Filter it less."
            ]
        if counted.information < _LITTLE_INFORMATION:
            return [
                "Noise hides most transitions of X, so the rate rests on the assumption that "
                "dwells are exponential. Quote its interval, and record with less noise if you can."
            ]
        return []

    def count(self, series: Series, coordinates: Coordinates | None = None) -> Kinetics:
        """The expected changes of level, with the chain's rates estimated anew on ``series``."""
        timeline = self.timeline(series, coordinates)
        track = timeline.track(self.view)
        settled, information = self._settled(_thinned(track))
        reading = settled.read(track)
        members = self._members[:, : len(self.groups)].astype(np.float64)
        steps = members @ reading.steps @ members.T
        tally = self._per_sample(steps, information)
        dwells = self._dwells(reading, timeline, series)
        return Kinetics(self.centres, dwells, tally=tally, method=self.description, is_hidden=True)

    def dwells(self, series: Series, coordinates: Coordinates | None = None) -> Dwells:
        timeline = self.timeline(series, coordinates)
        return self._dwells(self.read(timeline.track(self.view)), timeline, series)

    def labels(self, series: Series) -> Integers:
        return self._by_row(series, "labels", np.full(len(series.values), -1))

    def probabilities(self, series: Series) -> Floats:
        found = np.full((len(series.values), len(self.centres)), np.nan)
        found = self._by_row(series, "probabilities", found)
        return found / found.sum(axis=1, keepdims=True)

    def timeline(self, series: Series, coordinates: Coordinates | None = None) -> Timeline:
        """The series as the chain sees it. Hum is fitted twice, the second time beside jumps."""
        series = coordinates.encode_series(series) if coordinates else series
        timeline, stride = self.view.timeline(series), self.view.stride
        if not len(self.view.lines):
            return timeline
        with serial_blas():
            labels = self.read(self.view.without_hum(timeline).track(self.view)).labels
            return self.view.without_hum(timeline, self.ideal(timeline.spread(labels, stride)))

    def without_hum(self, series: Series, labels: Integers | None = None) -> Series:
        """A compact copy of ``series`` with the hum taken out of its columns."""
        series = series.compact()
        if not len(self.view.lines):
            return series
        jumps = self.centres[self.labels(series) if labels is None else labels]
        timeline = Timeline.of(replace(series, values=series.values - jumps))
        hum = hum_of(timeline.series, self.view.lines)[timeline.places]
        return replace(series, values=series.values - hum)

    def per_sample_transitions(self) -> Floats:
        """The hidden chain's transition matrix for one sample, whatever the stride."""
        return _root(self.chain.transitions, self.view.stride)

    def ideal(self, labels: Array) -> Floats:
        """The level of each label, in the chain's columns."""
        return Pooled.of(self.chain, self.groups, len(self.centres)).positions[labels]

    def read(self, track: Track, with_probabilities: bool = False) -> Reading:
        n_rows, n_states = len(track.values), len(self.groups)
        results = run_filter(
            track,
            self.chain.tables(),
            n_states,
            members=self._members,
            labels=np.zeros(n_rows, np.int8),
            probabilities=np.zeros((n_rows * with_probabilities, len(self.centres)), np.float32),
            tallies=np.zeros((track.owners.max() + 1, n_states, n_states)),
        )
        return Reading(results.labels, results.probabilities, results.tallies)

    @property
    def _members(self) -> Floats:
        padded = np.pad(self.groups, (0, WIDTH - len(self.groups)), constant_values=-1)
        return (np.arange(len(self.centres))[:, None] == padded).astype(np.float32)

    def _by_row(self, series: Series, name: str, rows: Array) -> Array:
        timeline = self.timeline(series)
        reading = self.read(timeline.track(self.view), name == "probabilities")
        spread = timeline.spread(getattr(reading, name), self.view.stride)
        rows[series.rows()] = spread[timeline.places]
        return rows

    def _dwells(self, reading: Reading, timeline: Timeline, series: Series) -> Dwells:
        labels = timeline.spread(reading.labels, self.view.stride)
        dwells = Dwells.from_labels(labels, timeline.edges)
        ranks = dwells.start
        if not isinstance(timeline.places, slice):
            ranks = np.searchsorted(timeline.places, ranks)
        return dwells._replace(start=series.rows_at(ranks))

    def _with_steps(self, steps: Floats, factor: float = 1.0) -> "Levels":
        """With the rates of ``steps``, and changes of level ``factor`` times as likely."""
        steps = steps + PRIOR_STEPS * (self.chain.transitions > 0)
        factors = np.where(self.groups[:, None] == self.groups, 1, factor)
        return replace(self, chain=self.chain.with_flows(steps * factors))

    def _settled(self, track: Track) -> tuple["Levels", float]:
        """EM on the rates alone, and the share of a perfect count's information that they have.

        The rest is the share of a change in the assumed rate that the expected count follows
        (Meng and Rubin's supplemented EM). It also says how far each step of EM falls short.
        """
        changing = self.groups[:, None] != self.groups
        steps = self.read(track).steps.sum(axis=0)
        base, raised = (
            self._with_steps(steps, factor).read(track).steps.sum(axis=0)
            for factor in (1, np.e**0.2)
        )
        response = np.log((raised[changing].sum() + 0.1) / (base[changing].sum() + 0.1)) / 0.2
        information = float(np.clip(1 - response, _LEAST_INFORMATION, 1))
        assumed, steps = steps[changing].sum() + 0.1, base
        for _ in range(_MOST_STEPS):
            count = steps[changing].sum() + 0.1
            shortfall = np.clip(np.log(count / assumed) * (1 / information - 1), -0.7, 0.7)
            settled, assumed = self._with_steps(steps, np.exp(shortfall)), count * np.exp(shortfall)
            if abs(shortfall) * count**0.5 < _SETTLED:
                break
            steps = settled.read(track).steps.sum(axis=0)
        return settled, information

    def _per_sample(self, steps: Floats, information: float) -> Tally:
        """From the expected steps of a strided track, the changes between successive samples."""
        stride, total = self.view.stride, steps.sum(axis=0)
        transitions = steps * ~np.eye(len(total), dtype=bool)
        if stride > 1:
            visited = total + 1e-9 * np.eye(len(total))
            coarse = visited / visited.sum(axis=1, keepdims=True)
            fine = _root(coarse, stride)
            # A filter smears a brief visit, so some of those between two readings were seen.
            transitions *= (stride * fine / (coarse + 1e-12)) ** _UNSEEN
            information *= min(1, (total.sum() - total.trace() + 1) / (transitions.sum() + 1))
        return Tally(transitions.round(4), stride * steps.sum(axis=2), information)


def _root(transitions: Floats, degree: int) -> Floats:
    """The transition matrix that gives ``transitions`` in ``degree`` steps, or nearly."""
    root = fractional_matrix_power(transitions, 1 / degree).real.clip(0)
    return root / root.sum(axis=1, keepdims=True)


def _thinned(track: Track) -> Track:
    """At most ``_SAMPLES`` rows, in pieces spread over the whole."""
    part = Series.from_breaks(track.values, track.starts).portion(_SAMPLES)
    starts = np.append(part.segments[:, 0], part.n_samples)
    return Track(part.values, starts, np.zeros(len(starts) - 1, np.int64))
