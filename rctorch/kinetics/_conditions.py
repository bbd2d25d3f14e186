"""Kinetics counted at several conditions, such as forces or temperatures."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.constants import gas_constant

from rctorch._backend import Floats
from rctorch._checks import check_number, import_extra
from rctorch.kinetics._estimate import Estimate, point_text, rate_text, text_table
from rctorch.kinetics._laws import ArrheniusLaw, BellLaw, RateLaw, is_visited, one_rate, rate_ratio
from rctorch.kinetics._prepare import prepare, warn_of
from rctorch.kinetics._result import Kinetics
from rctorch.kinetics._shared_states import share_states, split
from rctorch.series import Periodic, read_controls, read_recordings

_MOST_ACROSS = 4  # rates in a printed row
_row = partial(point_text, digits=6)


@dataclass(frozen=True, eq=False, repr=False)
class Conditions:
    """The kinetics of the same ``K`` states at ``C`` conditions. Print it for a table.

    Attributes
    ----------
    controls : (C, k) array
        The conditions, sorted.
    names : list
        The names of the controls' columns.
    kinetics : list of Kinetics
        One for each condition.

    Examples
    --------
    >>> from rctorch import systems
    >>> X = [systems.double_well(20_000, noise=c, random_state=0)[0] for c in (0.1, 0.3)]
    >>> table = by_condition(X, [0.1, 0.3])
    >>> table.rates.shape, table.ratio(0.3, 0.1).low > 2
    ((2, 2, 2), True)
    """

    controls: Floats
    names: list[Any]
    kinetics: list[Kinetics]

    @property
    def states(self) -> Floats:
        """``(K, d)``: the states' positions, averaged over the conditions if they move."""
        positions = np.array([found.states for found in self.kinetics])
        return positions[0] if (positions == positions[0]).all() else positions.mean(axis=0)

    @property
    def rates(self) -> Floats:
        """``(C, K, K)``: ``Kinetics.rates``, with NaN in the row of a state never visited."""
        visited = np.array([is_visited(found) for found in self.kinetics])
        return np.where(visited[..., None], [found.rates for found in self.kinetics], np.nan)

    @property
    def rates_interval(self) -> Floats:
        """``(C, K, K, 2)``: the interval of each off-diagonal entry of ``rates``."""
        return np.array([found.rates_interval for found in self.kinetics])

    @property
    def transitions(self) -> list[tuple[int, int]]:
        """The origin and target of each transition that was seen at some condition."""
        counts = np.sum([found.counts for found in self.kinetics], axis=0)
        return [(origin, target) for origin, target in np.argwhere(counts).tolist()]

    def at(self, controls: Any) -> Kinetics:
        """The kinetics at one value or row of ``controls`` that was recorded."""
        values = [controls[name] for name in self.names] if hasattr(controls, "keys") else controls
        row = np.ravel(np.asarray(values, np.float64))
        if row.shape == self.controls.shape[1:]:
            # As closely as the table prints it.
            distances = (np.abs(self.controls - row) / (np.abs(self.controls) + 1e-300)).max(axis=1)
            if distances.min() < 1e-5:
                return self.kinetics[distances.argmin()]
        recorded = "; ".join(map(_row, self.controls[:12])) + "; ..." * (len(self.controls) > 12)
        raise ValueError(
            f"Nothing was recorded at {controls!r}. The conditions are {recorded}. For another, "
            "fit a law with bell or arrhenius, or a NoiseTransitionRC with controls."
        )

    def ratio(
        self, controls: Any, reference: Any, origin: int | None = None, target: int | None = None
    ) -> Estimate:
        """A rate at ``controls`` over the same rate at ``reference``; see :func:`rate_ratio`."""
        first, second = self.at(controls), self.at(reference)
        if first is second:
            return Estimate(1.0, 1.0, 1.0)
        return rate_ratio(first, second, origin, target)

    def bell(self, origin: int, target: int, kT: float = 1.0) -> BellLaw:
        r"""Fit :math:`k = k_0 e^{F x / kT}` to one transition, with the control as the force.

        Parameters
        ----------
        origin, target : int
            The transition.
        kT : float
            The thermal energy, in units of force times distance: 4.11 pN nm at 25 °C. With the
            default of 1, ``distance`` is the slope of :math:`\ln k` against the control.

        Returns
        -------
        BellLaw
        """
        check_number("kT", kT, 0, above=True)
        return self._fit(BellLaw, origin, target, kT)

    def arrhenius(
        self, origin: int, target: int, boltzmann: float = gas_constant / 1000
    ) -> ArrheniusLaw:
        r"""Fit :math:`k = k_0 e^{-E / k_B T}` to one transition, with the control as :math:`T`.

        Parameters
        ----------
        origin, target : int
            The transition.
        boltzmann : float
            :math:`k_B`. The default gives kJ/mol for a control in kelvin. Pass 1 if the control
            is itself an energy, such as :math:`k_B T`.

        Returns
        -------
        ArrheniusLaw
        """
        check_number("boltzmann", boltzmann, 0, above=True)
        return self._fit(ArrheniusLaw, origin, target, boltzmann)

    def _fit[Law: RateLaw](self, law: type[Law], origin: int, target: int, unit: float) -> Law:
        if len(self.names) > 1:
            raise ValueError(
                f"{law.title} has one control, and this table has {self.names}. Pass by_condition "
                "only the recordings in which one of them varies, and only that one."
            )
        rates = [one_rate(found, origin, target) for found in self.kinetics]
        return law.fit(self.controls[:, 0], rates, unit, self.kinetics[0].level)

    def to_frame(self) -> Any:
        """A pandas table with a row for each condition, indexed by the controls."""
        pandas = import_extra("pandas", "Conditions.to_frame")
        rows = []
        for found in self.kinetics:
            row = {"time": found.time_in_state.sum(), "n_transitions": found.n_transitions}
            row |= {f"occupancy_{i}": share for i, share in enumerate(found.occupancy)}
            rates = {"rate": one_rate(found, None, None)}
            rates |= {f"rate_{i}_to_{j}": one_rate(found, i, j) for i, j in self.transitions}
            for name, rate in rates.items():
                row |= {name: rate.value, f"{name}_low": rate.low, f"{name}_high": rate.high}
            rows.append(row)
        index = pandas.MultiIndex.from_arrays(self.controls.T, names=self.names)
        return pandas.DataFrame(rows, index if len(self.names) > 1 else index.get_level_values(0))

    def __len__(self) -> int:
        return len(self.kinetics)

    def __repr__(self) -> str:
        first, pairs, name = self.kinetics[0], self.transitions, ", ".join(map(str, self.names))
        conditions = list(zip(map(_row, self.controls), self.kinetics, strict=True))
        beside = pairs if len(pairs) <= _MOST_ACROSS else []
        rows = [[name, "transitions", "occupancy", *(f"rate {i} to {j}" for i, j in beside)]]
        for controls, found in conditions:
            shares = ", ".join(f"{share:.3f}" for share in found.occupancy)
            rates = [_rate(found, *pair) for pair in beside]
            rows.append([controls, f"{found.n_transitions:,}", shares, *rates])
        lines = text_table(rows)
        if beside != pairs:
            rows = [[f"{i} to {j}", c, _rate(k, i, j)] for i, j in pairs for c, k in conditions]
            lines += ["", *text_table([["transition", name, "rate"], *rows])]
        positions = "; ".join(point_text(state) for state in self.states)
        moves = any((found.states != first.states).any() for found in self.kinetics)
        title = (
            f"Rates per unit of time at {len(self)} conditions (dt = {first.dt:g}; "
            f"{100 * first.level:g}% intervals)\nStates at {positions}"
            f"{' on average, moving with the controls' * moves}, found by {first.method}"
        )
        return "\n".join([title, *lines])


def _rate(found: Kinetics, origin: int, target: int) -> str:
    rate, count = one_rate(found, origin, target), found.expected_counts[origin, target]
    return "not visited" if np.isnan(rate.value) else rate_text(rate, count)


def by_condition(
    X: Any,
    controls: Any,
    states: Any = None,
    dt: float | str = "auto",
    *,
    n_states: int | str = "auto",
    method: str = "auto",
    periodic: Periodic = None,
    level: float = 0.95,
) -> Conditions:
    """Count the transitions at each condition, between states that all conditions share.

    The states are found in all recordings together. If they prove to move with the controls, as
    the extension of a molecule does with force, each is followed from one condition to the next.

    Parameters
    ----------
    X : (R, T, d), a list of recordings, or one recording
    controls : array-like, dict or table
        A value or a row of values for each recording, or for each sample. Samples with equal
        values are pooled. A control that changes continually, as in a ramp, is cut into eight bins.
    states, dt, n_states, method, periodic, level
        As in :func:`measure`. States that you give stay where they are.

    Returns
    -------
    Conditions
        With ``rates``, ``ratio``, ``bell`` and ``arrhenius``.

    Examples
    --------
    The barrier of this well is 0.25, in the units of its ``noise``.

    >>> from rctorch import systems
    >>> noise = [0.07, 0.1, 0.15]
    >>> X = [systems.double_well(100_000, noise=c, random_state=0)[0] for c in noise]
    >>> energy = by_condition(X, noise).arrhenius(0, 1, boltzmann=1).activation_energy
    >>> energy.low < 0.25 < energy.high
    True
    """
    check_number("level", level, 0.5, 0.9999)
    if controls is None:
        raise ValueError("controls is missing. Give each recording's value, or use measure.")
    recordings = read_recordings(X)
    rows, names = read_controls(controls, recordings)
    values, parts = split(recordings.series, rows)
    if len(values) < 2:
        raise ValueError(
            f"controls is constant ({_row(values[0])}), so there is one condition. Record at two "
            "or more values, or use measure."
        )
    find = partial(prepare, periodic=periodic, dt=dt, n_states=n_states)
    prepared = share_states(recordings, values, parts, states, method, find)
    if len(prepared[0].states) < 2:
        raise ValueError(
            "X shows a single stable state, so it has no rates to compare. Record for longer, or "
            "pass n_states or states=[...] if you know that there are more."
        )
    warn_of(doubt for one in prepared for doubt in one.doubts)
    unnamed = [f"control {i}" for i in range(values.shape[1])] if rows.shape[1] > 1 else ["control"]
    return Conditions(
        values, names or unnamed, [replace(p.kinetics, level=level) for p in prepared]
    )
