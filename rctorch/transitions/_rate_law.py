"""Counted rates as functions of the controls: Bell's law, or Arrhenius's where that fits better."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rctorch._backend import Floats, serial_blas
from rctorch.kinetics import Dwells, Kinetics, Labeller, Tally
from rctorch.series import Series, conditions

_MOST_ROWS = 5000  # that stand for the time spent in one condition
_PRIOR_PRECISION = 0.1  # of a slope, which keeps it finite where a state is left at one value only
_POLES = (0.4, 0.8, 1.6, 3.2)  # distances from the recorded range, in its widths
_EVIDENCE_FOR_A_BEND = 6.0  # twice a log-likelihood ratio
_LEAST_DENOMINATOR, _MOST_CHANCE, _LEAST_LOG_RATE = 0.02, 0.9, -200.0
_LEAST_SLOPE = 0.15  # a difference that matters, in log rate per deviation of a control
_N_DRAWS = 2000


def step_chances(coefficients: Any, bends: Any, controls: Any, exp: Any = np.exp) -> Any:
    """The chances ``(..., K, K)`` of a jump in one step, for arrays, or tensors with ``exp``.

    ``g(c) = c / (1 + κ c)`` is linear in ``c`` at ``κ = 0``, and else in an inverse temperature.
    """
    slopes = (coefficients[..., 1:] * _bent(controls, bends)[..., None, None, :]).sum(-1)
    rates = exp(coefficients[..., 0] + slopes.clip(_LEAST_LOG_RATE, -_LEAST_LOG_RATE))
    return rates / (rates.sum(-1)[..., None] / _MOST_CHANCE).clip(min=1)


def _bent(controls: Any, bends: Any) -> Any:
    return controls / (1 + bends * controls).clip(min=_LEAST_DENOMINATOR)


def occupancy_of(chances: Floats) -> Floats:
    """The stationary shares ``(..., K)`` of a chain with these chances of a jump.

    States are eliminated one by one without a subtraction, so that tiny shares keep their digits
    (Grassmann, Taksar and Heyman).
    """
    links, shares = chances + 1e-150, np.ones(chances.shape[:-1])
    for last in range(links.shape[-1] - 1, 0, -1):
        links[..., :last, last] /= links[..., last, :last].sum(-1, keepdims=True)
        links[..., :last, :last] += links[..., :last, last, None] * links[..., last, None, :last]
    for state in range(1, links.shape[-1]):
        shares[..., state] = (shares[..., :state] * links[..., :state, state]).sum(-1)
        shares[..., : state + 1] /= shares[..., : state + 1].sum(-1, keepdims=True)
    return shares


class _Cell(NamedTuple):
    """One kind of transition in one condition: the controls when it came, and while it could."""

    events: Floats
    number: float
    waits: Floats
    durations: Floats


class ChanceLaw(NamedTuple):
    """``log k_ij = a_ij + b_ij·g(c)`` per step, by maximum likelihood, for standardised controls.

    ``coefficients`` ``(K, K, 1 + k)`` holds ``a`` and then ``b``. ``a`` is minus infinity for
    transitions that were never seen. ``bends`` is ``κ``, as in ``step_chances``.
    """

    coefficients: Floats
    covariances: Floats
    bends: Floats

    @classmethod
    def fit(cls, series: Series, labeller: Labeller, may_bend: bool) -> "ChanceLaw":
        """Each condition is counted apart, as noise hides more transitions where they are fast."""
        n_states, controls = len(labeller.centres), np.asarray(series.compact().controls)
        cells: dict[tuple[int, int], list[_Cell]] = {}
        informations = []
        for part in conditions(series):
            counted = labeller.count(part)
            informations.append(counted.information)
            for pair, cell in _cells(counted, np.asarray(part.controls)).items():
                cells.setdefault(pair, []).append(cell)
        cells = {pair: own for pair, own in cells.items() if sum(c.number for c in own) >= 0.5}
        with serial_blas():
            deviance, best = _regress(cells, n_states, np.zeros(controls.shape[1]))
            for column, values in enumerate(controls.T if may_bend else []):
                low, high, own = values.min(), values.max(), np.arange(len(best.bends)) == column
                away = (high - low) * np.array(_POLES)
                poles = np.r_[low - away, high + away]
                rivals = [_regress(cells, n_states, best.bends - own / pole) for pole in poles]
                least, rival = min(rivals, key=lambda found: found[0])
                if least < deviance - _EVIDENCE_FOR_A_BEND:
                    deviance, best = least, rival
        return best._replace(covariances=best.covariances / np.mean(informations))

    def distance(self, other: "ChanceLaw") -> float:
        """The largest difference between two laws' slopes, in units of what chance allows."""
        seen = np.isfinite(self.coefficients[..., 0] + other.coefficients[..., 0])
        variances = np.diagonal(self.covariances + other.covariances, axis1=2, axis2=3)[seen]
        gaps = np.abs(self.coefficients[seen] - other.coefficients[seen])
        return float((gaps / np.maximum(3.5 * variances**0.5, _LEAST_SLOPE))[:, 1:].max(initial=0))

    def kinetics(self, counted: Kinetics, controls: Floats, dwells: Dwells) -> Kinetics:
        """At ``controls`` ``(k,)``, in the units of ``counted``, with simulated ``dwells``."""
        normals = np.random.default_rng(0).standard_normal((_N_DRAWS, *self.coefficients.shape))
        roots = np.linalg.cholesky(self.covariances + 1e-12 * np.eye(normals.shape[-1]))
        draws = self.coefficients + (roots @ normals[..., None])[..., 0]
        chances = step_chances(
            np.concatenate([self.coefficients[None], draws]), self.bends, controls
        )
        shares = occupancy_of(chances)
        flows, tails = shares[..., None] * chances, (1 + counted.level * np.array([-1, 1])) / 2

        def bounds(values: Floats) -> Floats:
            return np.moveaxis(np.quantile(values[1:], tails, axis=0), 0, -1) / counted.dt

        pairs = bounds(chances)
        # What was never seen may be as large a share of a state's exits as the count allows.
        exits = chances[0].sum(axis=1) / counted.dt
        with np.errstate(divide="ignore", invalid="ignore"):
            unseen = (
                counted.rates_interval[..., 1] * np.fmax(1, exits * counted.mean_dwell)[:, None]
            )
            pairs[..., 1] = np.where(chances[0] > 0, pairs[..., 1], unseen)
            pairs[np.diag_indices(len(exits))] = np.nan
            dwell = np.where(
                exits[:, None] > 0,
                1 / bounds(chances.sum(-1))[:, ::-1],
                counted.mean_dwell_interval,
            )
        intervals = {"rate": bounds(flows.sum(axis=(1, 2))), "mean_dwell": dwell, "rates": pairs}
        n_steps = 1 / flows[0][flows[0] > 0].min(initial=1e-6)  # in which each transition happens
        tally = Tally(n_steps * flows[:1], n_steps * shares[:1])
        law = "a law like Arrhenius's" if self.bends.any() else "Bell's law"
        method = f"{law}, fitted to the rates from {counted.method}"
        return replace(counted, dwells=dwells, tally=tally, intervals=intervals, method=method)


def _cells(counted: Kinetics, controls: Floats) -> dict[tuple[int, int], _Cell]:
    dwells, cells = counted.dwells, {}
    first = dwells.start.min(initial=len(controls))
    rows = np.arange(first, len(controls), 1 + len(controls) // _MOST_ROWS)
    labels = dwells.state[np.searchsorted(dwells.start, rows, side="right") - 1]
    departures = np.roll(dwells.start, -1) - 1
    for state in np.unique(dwells.state).tolist():
        own = dwells.state == state
        waiting = rows[labels == state] if state in labels else dwells.start[own]
        waits, repeats = np.unique(controls[waiting], axis=0, return_counts=True)
        durations = repeats * max(counted.time_in_state[state], 1) / repeats.sum()
        for target, count in enumerate(counted.expected_counts[state]):
            ends = departures[own & (dwells.next_state == target)]
            events = controls[ends if len(ends) else waiting]
            cells[state, target] = _Cell(events, float(count), waits, durations)
    return cells


def _regress(
    cells: dict[tuple[int, int], list[_Cell]], n_states: int, bends: Floats
) -> tuple[float, ChanceLaw]:
    """A Poisson regression for each pair of states, and the deviance of them all.

    The covariances grow by the scatter of the conditions about the law, if that exceeds chance.
    """
    size, deviance, scatter, freedom = 1 + len(bends), 0.0, 0.0, 0
    coefficients = np.zeros((n_states, n_states, size))
    coefficients[..., 0], covariances = -np.inf, np.zeros((n_states, n_states, size, size))
    prior = np.diag([0, *[_PRIOR_PRECISION] * len(bends)])

    def terms(controls: Floats) -> Floats:
        return np.insert(_bent(controls, bends), 0, 1, axis=1)

    for pair, own in cells.items():
        total = np.sum([cell.number * terms(cell.events).mean(axis=0) for cell in own], axis=0)
        waits = terms(np.concatenate([cell.waits for cell in own]))
        durations = np.concatenate([cell.durations for cell in own])
        weights = np.log(total[0] / durations.sum()) * np.eye(size)[0]
        for _ in range(50):
            expected = durations * np.exp(waits @ weights)
            covariances[pair] = np.linalg.inv((waits.T * expected) @ waits + prior)
            step = covariances[pair] @ (total - expected @ waits - prior @ weights)
            if np.abs(step).max() < 1e-6:
                break
            weights += step / max(1, np.abs(step).max())
        coefficients[pair] = weights
        deviance += 2 * (expected.sum() - total @ weights) + weights @ prior @ weights
        each = np.add.reduceat(expected, np.cumsum([0] + [len(cell.waits) for cell in own[:-1]]))
        scatter += np.sum((np.array([cell.number for cell in own]) - each) ** 2 / (each + 1))
        freedom += max(0, len(own) - size)
    excess = max(1, scatter / freedom) if freedom else 1
    return deviance, ChanceLaw(coefficients, excess * covariances, bends)
