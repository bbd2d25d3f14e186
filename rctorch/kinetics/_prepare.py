"""From a recording as the user holds it to a series with its labeller."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from rctorch._backend import Floats, Integers, serial_blas
from rctorch._checks import check_choice, check_number
from rctorch.kinetics._chain import Chain
from rctorch.kinetics._choice import choose_labeller, in_order
from rctorch.kinetics._cores import Cores
from rctorch.kinetics._drift import Drift, find_drift
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._levels import Levels
from rctorch.kinetics._points import read_states
from rctorch.kinetics._refinement import Request
from rctorch.kinetics._result import Kinetics
from rctorch.kinetics._view import View
from rctorch.kinetics._wells import Choice, with_window
from rctorch.series import (
    Coordinates,
    Periodic,
    Recordings,
    Series,
    one_condition,
    read_periods,
    read_recordings,
    sampling_interval,
    screen,
)

_SAMPLES = 200_000  # for the widths and the drift
_FEW_TRANSITIONS, _FEWEST_TO_DRIFT = 10, 200


class FitWarning(UserWarning):
    """The data cannot support a result, or a model misses the data.

    Examples
    --------
    >>> import warnings
    >>> from rctorch.kinetics import FitWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", FitWarning)  # a doubt now stops the script
    """


def warn_of(doubts: Iterable[str | None]) -> None:
    """Raise each doubt once, as a ``FitWarning`` in the line that called our caller."""
    for doubt in dict.fromkeys(filter(None, doubts)):
        warnings.warn(doubt, FitWarning, stacklevel=3)


@dataclass(frozen=True)
class Prepared:
    """A recording with all that is needed to label it. ``series`` is in the user's units."""

    recordings: Recordings
    series: Series
    coordinates: Coordinates
    labeller: Labeller
    states: Floats
    dt: float
    doubts: tuple[str, ...]

    @cached_property
    def encoded(self) -> Series:
        return self.coordinates.encode_series(self.series)

    @cached_property
    def kinetics(self) -> Kinetics:
        counted = self.labeller.count(self.series, self.coordinates)
        return replace(counted, states=self.states, dt=self.dt, widths=self._widths())

    @cached_property
    def drift(self) -> Drift:
        if self.series.controls is not None:  # conditions are meant to differ: judge the longest
            one = replace(one_condition(self.series.compact()), controls=None)
            return replace(self, series=one).drift if one.n_samples >= _FEWEST_TO_DRIFT else Drift()
        part, labels = self._labelled_part
        return find_drift(part, self.labeller, self.kinetics, labels)

    @cached_property
    def _labelled_part(self) -> tuple[Series, Integers]:
        part = self.coordinates.encode_series(self.series.portion(_SAMPLES))
        return part, self.labeller.labels(part)

    def findings(self) -> list[str]:
        """One message for each reason to doubt the rates."""
        messages, counted = list(self.doubts), self.kinetics
        count, (low, high) = counted.n_transitions, counted.rate_interval
        if len(self.states) == 1:
            messages.append(
                "X shows a single stable state, so it has no transitions to count: noise, a random "
                "walk or a slow wander explains it as well as hopping does. Record for longer, or "
                "pass n_states or states=[...] if you know that there are more."
            )
        elif count < _FEW_TRANSITIONS:
            messages.append(
                f"X holds only {count} transition(s), too few to tell the rate: counting allows "
                f"anything from {low:.2g} to {high:.2g}. Record for longer, or pass several "
                "recordings together."
            )
        else:
            messages += self.labeller.doubts(counted)
        if self.drift.is_drifting:
            messages.append(
                f"X is drifting: {', and '.join(self.drift.findings)}. Positions and rates are "
                "averages over the recording. Take a steadier stretch if you need them at one time."
            )
        return messages

    def _widths(self) -> Floats:
        part, labels = self._labelled_part
        values = self.coordinates.decode(self.labeller.without_hum(part, labels).values)
        offsets = self.coordinates.difference(values, self.states[labels])
        own = (offsets[labels == state] for state in range(len(self.states)))
        return np.array([x.std(axis=0) if len(x) else np.full(x.shape[1], np.nan) for x in own])


def prepare(
    X: Any,
    states: Any = None,
    periodic: Periodic = None,
    standardise: bool = True,
    *,
    dt: float | str = "auto",
    n_states: int | str = "auto",
    method: str = "auto",
    rule: dict[str, Any] | None = None,
) -> Prepared:
    """Read and screen ``X``, which may be ``Recordings`` already, and choose its labeller.

    ``rule`` holds the ``reach``, ``hold`` or ``window`` of cores that the user has asked for.
    """
    check_number("n_states", n_states, 1, 100, integer=True, also=["auto"])
    check_choice("method", method, ["auto", "levels", "wells"])
    if rule and method == "levels":
        raise ValueError(
            f"{' and '.join(rule)} set how cores count, and method='levels' has no cores. "
            "Leave out one or the other."
        )
    recordings = X if isinstance(X, Recordings) else read_recordings(X)
    dt = sampling_interval(dt, recordings.step)
    n_columns, names = recordings.series.n_columns, recordings.names
    periods = read_periods(periodic, recordings)
    given = None if states is None else read_states(states, n_columns, names)
    wanted = None if isinstance(n_states, str) else int(n_states)
    if given is not None and wanted not in (None, len(given)):
        raise ValueError(
            f"states holds {len(given)} points, but n_states={wanted}. Give one of them."
        )
    series, periods = screen(recordings, periods)
    coordinates = Coordinates.fit(series, periods, standardise, given)
    centres = None if given is None else coordinates.encode(given)
    if centres is not None and not pdist(centres).all():
        raise ValueError("Two of the states coincide in the columns that vary. Drop one.")
    if rule and centres is not None:
        labeller, doubts = Choice(Cores(centres))
    else:
        with serial_blas():
            request = Request(method, wanted, centres)
            labeller, doubts = choose_labeller(
                coordinates.encode_series(series), coordinates.circles, request
            )
    if given is None:
        labeller = in_order(labeller, np.lexsort(coordinates.decode(labeller.centres).T[::-1]))
    if rule:
        labeller = Cores(labeller.centres, **rule)
        if "window" not in rule:
            labeller = with_window(coordinates.encode_series(series.portion(500_000)), labeller)
    positions = coordinates.decode(labeller.centres) if given is None else given
    return Prepared(recordings, series, coordinates, labeller, positions, dt, doubts)


def restore_labeller(exported: dict[str, Any]) -> Labeller:
    """The inverse of ``Labeller.export``."""
    if "chain" not in exported:
        return Cores(**exported)
    chain, view = Chain(**exported["chain"]), View(**exported["view"])
    return Levels(exported["centres"], exported["groups"], chain, view)
