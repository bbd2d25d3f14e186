"""How far generated paths are from data, in rate, distribution and spectrum."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rctorch._backend import Floats
from rctorch.kinetics import Cores, Kinetics, Labeller, band_powers, default_block
from rctorch.series import Series
from rctorch.transitions._contract import PathModel
from rctorch.transitions._design import Design
from rctorch.transitions._rate_law import ChanceLaw

_N_PATHS = 32
_FEWEST_STEPS, _MOST_STEPS = 2**18, 2**20
_ENOUGH_TRANSITIONS = 6400
_FEW_COLUMNS = 8
_SPECTRUM_FLOOR = 0.06  # of a step's variance: a filter's stop band does not count
_LEVELS = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class Statistics:
    """What is compared, for one series in standardised columns."""

    kinetics: Kinetics
    unaveraged: Kinetics
    quantiles: Floats
    band_powers: Floats
    step_deviation: Floats
    law: ChanceLaw | None

    @classmethod
    def of(cls, series: Series, labeller: Labeller, block: int) -> "Statistics":
        kinetics = unaveraged = labeller.count(series)
        if kinetics.is_hidden or kinetics.window > 1:
            unaveraged = Cores(labeller.centres).count(series)
        ascending = np.sort(series.samples(200_000), axis=0)
        steps = series.differenced().samples()
        return cls(
            kinetics,
            unaveraged,
            ascending[(_LEVELS * len(ascending)).astype(np.int64)],
            band_powers(series, block),
            steps.std(axis=0, dtype=np.float64),
            None if series.controls is None else ChanceLaw.fit(series, labeller, may_bend=False),
        )


@dataclass(frozen=True)
class Comparison:
    """Generated statistics against those of data. Ratios are generated over data.

    Attributes
    ----------
    n_transitions : int
        In the data.
    rate_ratio, rate_error : float
        Of all transitions, and the standard error of its logarithm.
    dwell_ratios, dwell_errors : tuples of float
        The same for each state's mean dwell.
    flicker_ratio, flicker_error : float
        The same for passages of the raw samples between cores, which include those by noise.
        No model is calibrated to these.
    distribution : float
        The Wasserstein distance, in standard deviations, of the worst column.
    spectrum : float
        The RMS difference in dB over about 20 log-spaced bands, of the worst column.
    step_ratio : float
        Of the deviation of one-step changes, in the worst column.
    at_limit : float
        The share of generated samples that were held at the edge of the training range, in the
        worst column.
    trend : float
        Under controls, how differently the rates depend on them, in units of its tolerance.
    spectrum_error : float
        For levels, the dB by which the power of the jumps is uncertain, as their number is.

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> x = systems.double_well(10_000, random_state=0)[0]
    >>> check = NoiseTransitionRC(random_state=0).fit(x).check_
    >>> 0.7 < check.rate_ratio < 1.4
    True
    """

    n_transitions: int
    rate_ratio: float
    rate_error: float
    dwell_ratios: tuple[float, ...]
    dwell_errors: tuple[float, ...]
    flicker_ratio: float
    flicker_error: float
    distribution: float
    spectrum: float
    step_ratio: float
    at_limit: float
    trend: float = 0.0
    spectrum_error: float = 0.0

    def _criteria(self) -> dict[str, float]:
        """Each finding, with its size in units of its tolerance."""
        if not np.isfinite(self.distribution):
            return {"the generated paths diverge": 1e3}

        def rate(name: str, ratio: float, error: float, least: float) -> dict[str, float]:
            text = f"{name} is off by {ratio - 1:+.0%} (standard error {error:.0%})"
            return {text: abs(np.log(ratio)) / max(2 * error, least)}

        criteria = rate("the transition rate", self.rate_ratio, self.rate_error, 0.05)
        for state, pair in enumerate(zip(self.dwell_ratios, self.dwell_errors, strict=True)):
            criteria |= rate(f"the mean dwell in state {state}", *pair, 0.1)
        if self.flicker_ratio != self.rate_ratio:
            criteria |= rate("the unaveraged rate", self.flicker_ratio, self.flicker_error, 0.3)
        # With few transitions, the data's own occupancies are uncertain.
        slowness = max(1, (len(self.dwell_ratios) - 1) / 2)  # to cross a long row of states
        allowed = max(0.15, 1.2 * slowness / max(self.n_transitions, 4) ** 0.5)
        step = abs(np.log(self.step_ratio))
        distance, decibels = self.distribution, self.spectrum
        return criteria | {
            f"the distribution is off by {distance:.2f} deviations": distance / allowed,
            f"the spectrum is off by {decibels:.1f} dB": decibels / max(1.5, self.spectrum_error),
            f"the step-to-step deviation is off by {self.step_ratio - 1:+.0%}": step / 0.1,
            f"{self.at_limit:.1%} of samples touch the range limit": self.at_limit / 0.02,
            "the rates depend on the controls in another way": self.trend,
        }

    @property
    def misses(self) -> list[str]:
        """In words, the statistics that are outside their tolerances."""
        return [text for text, size in self._criteria().items() if size > 1]

    @property
    def warning(self) -> str | None:
        """What to tell the user, if anything is missed."""
        if not self.misses:
            return None
        return (
            f"The generated paths miss the training data: {'; '.join(self.misses)}. "
            "Look at rctorch.plots.report(model, X), and try more data or rctorch.tuning.tune."
        )

    @property
    def mismatch(self) -> float:
        """The root of the summed squares of all errors, each in units of its tolerance."""
        return float(np.linalg.norm(list(self._criteria().values())))


class Reference:
    """Data, and the simulation of a model that can be compared with it at a bounded cost.

    If ``repeated``, as in a search, many columns get shorter paths.
    """

    def __init__(self, series: Series, labeller: Labeller, repeated: bool = False) -> None:
        self.series, self.labeller = series.portion(2 * _MOST_STEPS), labeller
        self.design = Design.of(self.series, 2 * _MOST_STEPS)
        self.block = default_block(self.series)
        self.statistics = Statistics.of(self.series, labeller, self.block)
        count = max(1, self.statistics.kinetics.n_transitions)
        steps = self.series.n_samples * min(16, _ENOUGH_TRANSITIONS / count)
        steps = float(np.clip(steps, _FEWEST_STEPS, _MOST_STEPS))
        if self.statistics.kinetics.is_hidden:  # a chain reads paths more slowly than cores do
            steps = min(steps, max(_FEWEST_STEPS, 2 * self.series.n_samples))
        if repeated:
            steps = min(steps, max(steps * _FEW_COLUMNS / series.n_columns, 3 * series.n_samples))
        self.n_steps = max(int(steps) // _N_PATHS, self.block)

    def simulate(self, model: PathModel, seed: int) -> Series:
        return self.design.record(model, _N_PATHS, self.n_steps, seed)

    def check(self, model: PathModel, seed: int) -> Comparison:
        return self.compare(model, self.simulate(model, seed))

    def compare(self, model: PathModel, paths: Series) -> Comparison:
        data = self.statistics
        with np.errstate(all="ignore"):
            generated = Statistics.of(paths, self.labeller, self.block)
            spread = data.quantiles.std(axis=0)
            spread = np.where(spread > 0, spread, 1)
            distances = np.abs(generated.quantiles - data.quantiles).mean(axis=0) / spread
            floor = _SPECTRUM_FLOOR * data.step_deviation**2 + 1e-30
            decibels = 10 * np.log10((generated.band_powers + floor) / (data.band_powers + floor))
            levels = np.sqrt(np.mean(decibels**2, axis=0))
            steps = (generated.step_deviation + 1e-9) / (data.step_deviation + 1e-9)
        exits = log_rate_ratios(generated.kinetics, data.kinetics, axis=1)
        rate = log_rate_ratios(generated.kinetics, data.kinetics, axis=None)
        flicker = log_rate_ratios(generated.unaveraged, data.unaveraged, axis=None)
        return Comparison(
            n_transitions=data.kinetics.n_transitions,
            rate_ratio=float(np.exp(rate[0])),
            rate_error=float(rate[1]),
            dwell_ratios=tuple(np.exp(-exits[0]).tolist()),
            dwell_errors=tuple(exits[1].tolist()),
            flicker_ratio=float(np.exp(flicker[0])),
            flicker_error=float(flicker[1]),
            distribution=float(distances.max()) if np.isfinite(levels).all() else np.inf,
            spectrum=float(levels.max()),
            step_ratio=float(steps[np.abs(np.log(steps)).argmax()]),
            at_limit=self._excess_at_limit(model, paths),
            spectrum_error=float(10 / np.log(10) * rate[1]) * data.kinetics.is_hidden,
            trend=data.law.distance(generated.law) if data.law and generated.law else 0.0,
        )

    def _excess_at_limit(self, model: PathModel, paths: Series) -> float:
        """Less the data's own share, as a quantised signal lies at its extremes by right."""
        lower, upper = model.limits()
        shares = [
            ((values <= lower) | (values >= upper)).mean(axis=0)
            for values in (paths.samples(100_000), self.series.samples(100_000).astype(lower.dtype))
        ]
        return float((shares[0] - 1.5 * shares[1]).max(initial=0))


def log_rate_ratios(
    generated: Kinetics, data: Kinetics, axis: int | tuple[()] | None
) -> tuple[Floats, Floats]:
    """The log of generated over counted rates, and its standard error.

    The counts are summed over ``axis``: None for all transitions, 1 by state, ``()`` for each pair.
    """
    counts, times = [], []
    for kinetics in (generated, data):
        counts.append(kinetics.expected_counts.sum(axis=axis))
        time = kinetics.time_in_state + 1
        times.append(time.sum() if axis is None else time if axis == 1 else time[:, None])
    expected = counts[0] * times[1] / times[0]
    # A tenth of a transition on each side keeps the ratio finite, and at one where both have none.
    ratio = np.log((expected + 0.1) / (counts[1] + 0.1))
    count = np.maximum(counts[1], np.where(counts[1] > 0.5, 1, 0.4))
    longer = generated.time_in_state.sum() / (data.time_in_state.sum() + 1) + 1e-3
    dispersion: Any = data.dispersion if axis is None else 1.0
    if axis == 1 and data.is_hidden:  # a level may hold hidden states of very unlike dwells
        dispersion = data.dwell_dispersion
    dispersion = dispersion / data.information
    return ratio, np.sqrt(dispersion * (1 + 1 / max(float(longer), 0.25)) / count)
