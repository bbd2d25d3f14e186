"""Ratios of counted rates, and laws that are fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, chdtrc, gammaincinv, logsumexp, ndtri, softmax, stdtrit

from rctorch._backend import Floats, Mask
from rctorch._checks import check_number
from rctorch.kinetics._estimate import Estimate
from rctorch.kinetics._result import Kinetics

_COUNTS = np.geomspace(1e9, 0.05, 400)
_POOR_FIT = 0.05


def is_visited(found: Kinetics) -> Mask:
    """``(K,)``. A hidden chain gives every state some time, even one that it never shows."""
    return np.bincount(found.dwells.state, found.dwells.length, len(found.states)) > 0


def one_rate(found: Kinetics, origin: int | None, target: int | None) -> Estimate:
    """The rate from ``origin`` to ``target``, or that of all transitions if both are None."""
    if origin is None and target is None:
        return Estimate(found.rate, *found.rate_interval)
    for name, state in (("origin", origin), ("target", target)):
        check_number(name, state, 0, len(found.states) - 1, integer=True)
    if origin == target:
        raise ValueError(f"origin and target must be different states; both are {origin}.")
    rate = found.rates[origin, target] if is_visited(found)[origin] else np.nan
    return Estimate(float(rate), *found.rates_interval[origin, target].tolist())


def _evidence(rate: Estimate, level: float) -> tuple[float, float]:
    """The count and the time of a Poisson process that would give this rate and interval.

    So whatever widened the interval, such as bursts or unlike molecules, carries over.
    """
    tail = (1 - level) / 2
    if not np.isfinite(rate).all() or not rate.high:
        return 0.0, 0.0
    if not rate.value:
        return 0.0, -np.log(tail) / rate.high
    above = gammaincinv(_COUNTS + 1, 1 - tail) / _COUNTS - 1
    below = 1 - gammaincinv(_COUNTS, tail) / _COUNTS
    sides = ((rate.high / rate.value - 1, above), (1 - rate.low / rate.value, below))
    count = min(np.interp(share, shares, np.log(_COUNTS)) for share, shares in sides)
    return float(np.exp(count)), float(np.exp(count) / rate.value)


def rate_ratio(
    first: Kinetics, second: Kinetics, origin: int | None = None, target: int | None = None
) -> Estimate:
    r"""A rate in ``first`` over the same rate in ``second``, with its confidence interval.

    Given their sum, one of two Poisson counts is binomial, with odds :math:`k_1 T_1 / k_2 T_2` for
    rates :math:`k` and times :math:`T`. The interval is Clopper and Pearson's for those odds, so it
    also holds where a transition was seen once or never.

    Parameters
    ----------
    first, second : Kinetics
        Of separate recordings, with the same states and unit of time. The confidence level is that
        of ``first``.
    origin, target : int, optional
        The transition. By default, all transitions count.

    Returns
    -------
    Estimate
        The rates differ, at that level, if its interval leaves out 1.

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> warm = kinetics.measure(systems.double_well(20_000, noise=0.3, random_state=0), [-1, 1])
    >>> cold = kinetics.measure(systems.double_well(20_000, noise=0.1, random_state=1), [-1, 1])
    >>> rate_ratio(warm, cold).low > 2
    True
    """
    if len(first.states) != len(second.states):
        raise ValueError(
            f"The two results have {len(first.states)} and {len(second.states)} states, so their "
            "rates mean different things. Measure both at once with kinetics.by_condition."
        )
    pair = [_evidence(one_rate(found, origin, target), found.level) for found in (first, second)]
    (n_first, time_first), (n_second, time_second) = pair
    if not (time_first and time_second and n_first + n_second):
        return Estimate(np.nan, 0.0, np.inf)
    tail = (1 - first.level) / 2
    low = betaincinv(n_first, n_second + 1, tail) if n_first else 0.0
    high = betaincinv(n_first + 1, n_second, 1 - tail) if n_second else 1.0
    shares = np.array([n_first / (n_first + n_second), low, high])
    with np.errstate(divide="ignore"):
        return Estimate(*(shares / (1 - shares) * time_second / time_first).tolist())


@dataclass(frozen=True, repr=False)
class RateLaw:
    r"""A fitted law :math:`k = k_0 e^{\theta u}`, where :math:`u` is a function of the control.

    It maximises the Poisson likelihood of the counts, so a condition with no transition still
    informs it. If the counts scatter about it more than by chance, the intervals widen to match.

    Attributes
    ----------
    prefactor : Estimate
        :math:`k_0`.
    p_value : float
        Of Pearson's test that the law fits. NaN if there are only two conditions.
    level : float
        The confidence level of the intervals.

    Examples
    --------
    >>> from rctorch import kinetics, systems
    >>> tilts = [-0.1, 0.0, 0.1]
    >>> X = [systems.double_well(20_000, tilt=c, random_state=i)[0] for i, c in enumerate(tilts)]
    >>> law = kinetics.by_condition(X, tilts).bell(1, 0, kT=0.3)
    >>> law.rate([0.15, 0.2]).shape, law.rate_interval([0.15, 0.2]).shape
    ((2,), (2, 2))
    """

    _unit: float  # kT, or Boltzmann's constant
    _centre: float  # the u at which the errors of level and slope are independent
    _log_rate: float  # there
    _slope: float
    _half_widths: tuple[float, float]  # of those two
    p_value: float
    level: float

    title: ClassVar[str]

    @staticmethod
    def _variable(controls: Floats, unit: float) -> Floats:
        """:math:`u`."""
        raise NotImplementedError

    @classmethod
    def fit(cls, controls: Floats, rates: Sequence[Estimate], unit: float, level: float) -> Self:
        """To the ``rates`` at ``controls`` ``(C,)``, whose intervals are at ``level``."""
        counts, times = np.transpose([_evidence(rate, level) for rate in rates])
        if np.count_nonzero(counts) < 2:
            raise ValueError(
                f"This transition was seen at {np.count_nonzero(counts)} condition(s), and a fit "
                "needs two or more. Record for longer, or where it is faster."
            )
        u, counts, times = (x[times > 0] for x in (cls._variable(controls, unit), counts, times))
        centre, span = counts @ u / counts.sum(), np.ptp(u)
        u = (u - centre) / span
        # At the best slope, the expected transitions have the same mean u as those seen.
        slope = brentq(lambda slope: softmax(np.log(times) + slope * u) @ u, -1e6, 1e6)
        log_rate = np.log(counts.sum()) - logsumexp(np.log(times) + slope * u)
        expected = np.maximum(times * np.exp(log_rate + slope * u), 1e-300)
        pearson, n_free = np.sum((counts - expected) ** 2 / expected), len(u) - 2
        p_value = float(chdtrc(n_free, pearson)) if n_free else np.nan
        factor = ndtri((1 + level) / 2) * np.sqrt(max(1, pearson / n_free) if n_free else 1)
        if p_value < _POOR_FIT:  # the scatter is then known only from these few conditions
            factor = stdtrit(n_free, (1 + level) / 2) * np.sqrt(pearson / n_free)
        half_widths = (factor / counts.sum() ** 0.5, factor / (expected @ u**2) ** 0.5 / span)
        return cls(unit, centre, log_rate, slope / span, half_widths, p_value, level)

    def rate(self, controls: Any) -> Floats:
        """The rate at each of ``controls``, in their shape."""
        return self._rates(self._variable(np.asarray(controls, np.float64), self._unit))[..., 0]

    def rate_interval(self, controls: Any) -> Floats:
        """The interval of each ``rate``, in a last axis of two, provided that the law holds."""
        return self._rates(self._variable(np.asarray(controls, np.float64), self._unit))[..., 1:]

    @property
    def prefactor(self) -> Estimate:
        return Estimate(*self._rates(np.zeros(())).tolist())

    @property
    def _theta(self) -> Estimate:
        return Estimate(*(self._slope + self._half_widths[1] * np.array([0, -1, 1])).tolist())

    def _rates(self, u: Floats) -> Floats:
        """The rate and the ends of its interval, in a new last axis."""
        offsets = np.asarray(u - self._centre)[..., None]
        half_width = np.hypot(self._half_widths[0], self._half_widths[1] * offsets)
        with np.errstate(over="ignore"):
            return np.exp(self._log_rate + self._slope * offsets + half_width * [0, -1, 1])

    def _describe(self, parameter: str) -> str:
        verdict = "the counts depart from it" if self.p_value < _POOR_FIT else "it fits the counts"
        fit = f"{verdict}, p = {self.p_value:.2g}"
        fit = "two conditions cannot test it" if np.isnan(self.p_value) else fit
        return (
            f"{self.title}: {parameter} {self._theta}, prefactor {self.prefactor} "
            f"({100 * self.level:g}% intervals; {fit})"
        )


class BellLaw(RateLaw):
    r"""Bell's law :math:`k = k_0 e^{F x / kT}` for a force :math:`F`; see :class:`RateLaw`.

    References
    ----------
    Bell, Science 200, 618 (1978).

    Examples
    --------
    >>> rates = [Estimate(k, 0.9 * k, 1.1 * k) for k in (1.0, np.e)]
    >>> round(BellLaw.fit(np.array([0.0, 2.0]), rates, 4.0, 0.95).distance.value, 6)
    2.0
    """

    title = "Bell's law"

    @staticmethod
    def _variable(controls: Floats, unit: float) -> Floats:
        return controls / unit

    @property
    def distance(self) -> Estimate:
        """:math:`x`, the distance to the barrier. It is negative if force slows the transition."""
        return self._theta

    def __repr__(self) -> str:
        return self._describe("distance")


class ArrheniusLaw(RateLaw):
    r"""Arrhenius's law :math:`k = k_0 e^{-E / k_B T}` for a temperature; see :class:`RateLaw`.

    Examples
    --------
    >>> rates = [Estimate(k, 0.9 * k, 1.1 * k) for k in (1.0, np.e)]
    >>> round(ArrheniusLaw.fit(np.array([1.0, 2.0]), rates, 1.0, 0.95).activation_energy.value, 6)
    2.0
    """

    title = "Arrhenius's law"

    @staticmethod
    def _variable(controls: Floats, unit: float) -> Floats:
        if (controls <= 0).any():
            raise ValueError(
                f"Arrhenius's law needs absolute temperatures, above zero; got {controls.min():g}. "
                "Add 273.15 to degrees Celsius."
            )
        return -1 / (unit * controls)

    @property
    def activation_energy(self) -> Estimate:
        """:math:`E`."""
        return self._theta

    def __repr__(self) -> str:
        return self._describe("activation energy")
