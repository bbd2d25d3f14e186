"""Search spaces: the defaults, and their translation for Optuna."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from optuna import Trial
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from rctorch._checks import check_number
from rctorch.estimators import (
    NoiseTransitionRC,
    TEPCClassifier,
    TEPCTransformer,
    TrajectoryClassifier,
)
from rctorch.transitions import is_auto
from rctorch.tuning._steps import parts

Range = FloatDistribution | IntDistribution


def default_space(estimator: Any) -> dict[str, Any]:
    """What ``tune`` searches unless it is given a ``space``.

    A setting that is "auto" stays one of the choices, beside fixed values to compare it with.
    Settings that would have no effect are left out.

    Parameters
    ----------
    estimator : estimator or Pipeline
        Every rctorch estimator inside it is covered.

    Returns
    -------
    dict
        For each parameter's name, an Optuna distribution or a list of choices. It always holds the
        present setting.

    Examples
    --------
    >>> space = default_space(NoiseTransitionRC()) | {"n_units": [100, 1000]}
    >>> space["input_scaling"]
    ['auto', 0.4, 0.75, 1.5, 3.0]
    """
    return {
        prefix + name: values
        for kind, space_of in _SPACES.items()
        for prefix, part in parts(estimator, kind).items()
        for name, values in space_of(part).items()
        if isinstance(values, Range) or len(values) > 1
    }


def _transition_space(model: NoiseTransitionRC) -> dict[str, Any]:
    """The noise scale is kept or dropped: a range would fit the chance in a held-out count."""
    leak_rates = [(0.005, 1.0), (0.05, 1.0), (0.3, 1.0), 0.1, 0.3, 1.0]
    space = {
        "leak_rate": _range(model.leak_rate, 0.02, 1.0) or _choices(model.leak_rate, *leak_rates),
        "input_scaling": _around(model.input_scaling, 5)
        or _choices(model.input_scaling, 0.4, 0.75, 1.5, 3.0),
        "ridge": _around(model.ridge, 1e4) or [],
        "noise_scale": [] if is_auto(model.noise_scale) else _choices(model.noise_scale, 1.0),
    }
    if model.noise == "reservoir":  # its fit tries these out itself
        space = {name: space[name] for name in space if not is_auto(getattr(model, name))}
    if model.spectral_radius and model.degree:  # either at zero leaves the units unconnected
        space["spectral_radius"] = _range(model.spectral_radius, 1e-3, 1.0) or []
        space["degree"] = _range(model.degree, 1.0, 6.0) or []
    if model.variant != "paper":
        check_number("n_units", model.n_units, 1, integer=True)
        space["n_units"] = _choices(model.n_units, max(1, model.n_units // 2), 2 * model.n_units)
    return space


def _oscillator_space(model: TEPCTransformer | TEPCClassifier) -> dict[str, Any]:
    """Choices around what the estimator itself makes of "auto"."""
    used = model.resolved_settings()
    space = {
        "coupling": _choices(model.coupling, *(used.coupling * by for by in (0.25, 0.5, 2, 4))),
        "n_steps": _choices(model.n_steps, max(1, used.n_steps // 2), 3 * used.n_steps // 2),
    }
    if used.geometry == "samples" and used.metric != "precomputed":
        space["metric"] = _choices(model.metric, "euclidean", "cosine", "correlation")
        space["n_components"] = _choices(model.n_components, 10, 20, 30, 60)
    if isinstance(model, TEPCClassifier):
        return space | {"n_neighbors": _choices(model.n_neighbors, 5, 8, 15, 30)}
    if "n_components" in space:
        space["n_components"] = _choices(*space["n_components"], None)
    if used.filtration in _SCALES and is_auto(model.n_replicas):
        others = (scales for scales in _SCALES[used.filtration] if not _same(scales, used.scales))
        space["scales"] = _choices(model.scales, *others)
    return space


def _classifier_space(model: TrajectoryClassifier) -> dict[str, Any]:
    return {
        "n_units": _choices(model.n_units, 32, 64, 128),
        "learning_rate": _range(model.learning_rate, 3e-4, 3e-2) or [],
    }


_SCALES: dict[str, list[Any]] = {
    "neighbors": [(2, 3, 5, 8), (3, 8, 20, 50), (8, 16, 32, 64)],
    "radius": [(1.3, 1.8, 2.6), (1.8, 3.0, 5.2), (2.0, 4.0, 8.0)],
    "equal_width": [3, 5, 10],
}
_SPACES: dict[type, Any] = {
    NoiseTransitionRC: _transition_space,
    TEPCTransformer: _oscillator_space,
    TEPCClassifier: _oscillator_space,
    TrajectoryClassifier: _classifier_space,
}


def _range(start: Any, low: float, high: float) -> FloatDistribution | None:
    """A log-uniform range, widened to hold ``start``; None unless that is a positive number."""
    if not isinstance(start, Real) or start <= 0:
        return None
    return FloatDistribution(min(low, float(start)), max(high, float(start)), log=True)


def _around(start: Any, factor: float) -> FloatDistribution | None:
    if not isinstance(start, Real):
        return None
    return _range(start, float(start) / factor, float(start) * factor)


def _choices(start: Any, *others: Any) -> list[Any]:
    return [start, *(other for other in others if not _same(other, start))]


def _same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(np.array(first, object), np.array(second, object))


class SearchSpace:
    """A checked search space, between an estimator's settings and the values that Optuna stores.

    Optuna stores only plain values, so any other choice, such as a tuple, goes by its ``repr``.
    """

    def __init__(self, space: Mapping[str, Any], estimator: Any) -> None:
        self.start = estimator.get_params()
        if not space:
            raise ValueError(
                f"There is nothing to search in {type(estimator).__name__}. "
                "Pass space={name: choices or an Optuna distribution}."
            )
        self.ranges: dict[str, Range] = {}
        self.choices: dict[str, dict[Any, Any]] = {}
        self.names = list(space)
        self.idle: list[str] = []  # they stay at their starting values
        for name, values in space.items():
            if name not in self.start:
                raise ValueError(
                    f"space names {name!r}, which is no parameter of the estimator. "
                    f"It has: {', '.join(self.start)}."
                )
            if isinstance(values, CategoricalDistribution):
                values = list(values.choices)
            if isinstance(values, Range):
                self.ranges[name] = values
            elif isinstance(values, list | range | np.ndarray) and len(values):
                self.choices[name] = _labelled(values)
            else:
                raise ValueError(
                    f"space[{name!r}] must be a list of choices, or a range such as "
                    f"optuna.distributions.FloatDistribution(low, high); got {values!r}."
                )

    def distribution(self, name: str) -> Range | CategoricalDistribution:
        """The parameter as Optuna stores it."""
        return self.ranges.get(name) or CategoricalDistribution(list(self.choices[name]))

    def suggest(self, trial: Trial) -> None:
        """Have the trial's sampler choose every parameter that is not idle."""
        for name in (name for name in self.names if name not in self.idle):
            if name in self.choices:
                trial.suggest_categorical(name, list(self.choices[name]))
            elif isinstance(values := self.ranges[name], IntDistribution):
                trial.suggest_int(name, values.low, values.high, step=values.step, log=values.log)
            else:
                trial.suggest_float(name, values.low, values.high, step=values.step, log=values.log)

    def settings(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The estimator's settings for stored values; the starting ones for any not given."""
        return {name: self.start[name] for name in self.names} | {
            name: self.choices[name][value] if name in self.choices else value
            for name, value in stored.items()
        }

    def nearest_to_start(self, name: str) -> Any:
        """The stored value that stands for the starting setting: itself, if the space holds it."""
        start = self.start[name]
        if name in self.choices:
            matches = (label for label, value in self.choices[name].items() if _same(value, start))
            return next(matches, next(iter(self.choices[name])))
        values = self.ranges[name]
        wanted = start if isinstance(start, Real) else (values.low + values.high) / 2
        return _snapped(wanted, values)

    def sweep(self, name: str, n_points: int) -> list[Any]:
        """Stored values that span one parameter, without the starting one."""
        if name in self.choices:
            return [k for k, v in self.choices[name].items() if not _same(v, self.start[name])]
        values = self.ranges[name]
        points = (np.geomspace if values.log else np.linspace)(values.low, values.high, n_points)
        snapped = dict.fromkeys(_snapped(point, values) for point in points.tolist())
        return [point for point in snapped if not _same(point, self.start[name])]


def _snapped(value: Any, values: Range) -> Any:
    if values.step:
        value = values.low + values.step * math.floor((value - values.low) / values.step + 0.5)
    return min(max(value, values.low), values.high)


def _labelled(choices: Any) -> dict[Any, Any]:
    labelled = {}
    for index, choice in enumerate(choices):
        choice = choice.item() if isinstance(choice, np.generic) else choice
        label = choice if isinstance(choice, str | int | float | None) else repr(choice)
        # An address would differ in the next process that opens the study.
        labelled[f"choice {index}" if " at 0x" in str(label) else label] = choice
    return labelled
