"""The settings of chaotic learning: their checks, what "auto" means, and the paper's presets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rctorch._backend import to_host
from rctorch._checks import check_choice, check_number
from rctorch.embedding._statistics import STATISTICS
from rctorch.oscillators import Graph, OscillatorNetwork, as_graph, get_oscillator

_DEFAULT_SCALES = {"neighbors": (3, 6, 12, 24), "radius": (1.3, 2.6, 5.2), "equal_width": 5}

# What the paper's text states for all its experiments, and then for each. Where it is silent,
# the defaults stand, and the number of levels is that of the authors' scripts.
_PAPER = {
    "n_components": None,
    "filtration": "equal_width",
    "kernel": "exponential",
    "edges": "binary",
    "normalize": False,
    "oscillator": "lorenz60",
    "method": "rk4",
    "statistics": tuple(STATISTICS),
}
_PAPER_KERNEL = _PAPER | {"sigma": 3.0, "exponent": 1.0}
PRESETS: dict[str, dict[str, Any]] = {
    "eeg": _PAPER | {"metric": "correlation"},
    "proteins": _PAPER_KERNEL
    | {"geometry": "spatial", "scales": 10, "coupling": 13.6, "start": "perturbative"},
    "cells": _PAPER_KERNEL,
    "images": _PAPER_KERNEL | {"start": "perturbative"},
}


@dataclass(frozen=True)
class Settings:
    """All that defines a ``ChaoticEmbedding``. ``TEPCTransformer`` describes each field.

    Attributes
    ----------
    geometry, metric, n_components, balance_columns
        How rows become points.
    filtration, scales, kernel, sigma, exponent, edges, normalize
        How points become graphs.
    oscillator, constants, coupling, coupling_matrix, method, dt, n_steps, substeps
        The dynamics on those graphs.
    start, n_replicas
        Where the oscillators begin.
    statistics, center, output
        How their motion becomes features.

    Examples
    --------
    >>> Settings(oscillator="rossler").resolve().n_steps
    50
    """

    geometry: str = "samples"
    metric: str = "euclidean"
    n_components: int | None = 30
    balance_columns: bool = True
    filtration: str | None = "auto"
    scales: Any = "auto"
    kernel: str = "auto"
    sigma: Any = "auto"
    exponent: Any = "auto"
    edges: str = "weighted"
    normalize: bool = True
    oscillator: Any = "lorenz"
    constants: Any = None
    coupling: Any = "auto"
    coupling_matrix: Any = None
    start: str = "data"
    n_replicas: Any = "auto"
    method: str = "rk4"
    dt: Any = "auto"
    n_steps: Any = "auto"
    substeps: Any = "auto"
    statistics: Any = ("mean", "std")
    center: bool = True
    output: str = "features"

    @property
    def n_scales(self) -> int:
        if self.filtration is None:
            return 1
        return self.scales if self.filtration == "equal_width" else len(self.scales)

    @property
    def keeps_own_point(self) -> bool:
        """Only the default weights of a structure do; the paper's kernels have i != j."""
        return (self.geometry, self.filtration, self.kernel) == ("spatial", "radius", "auto")

    @property
    def may_balance(self) -> bool:
        """Every other choice takes the columns to be in one unit."""
        plain = (self.geometry, self.metric) == ("samples", "euclidean")
        return self.balance_columns and plain and self.n_components is not None

    @property
    def starts_from_degrees(self) -> bool:
        return (self.geometry, self.start) == ("spatial", "data")

    def reduces(self, n_columns: int) -> bool:
        """Whether distances are taken between coordinates, and not between the rows as they are.

        A structure and a given ``sigma`` are in the data's units, which narrow tables then keep.
        """
        if self.n_components is None or self.metric == "precomputed":
            return False
        in_units = self.geometry == "spatial" or self.sigma != "auto"
        return n_columns > self.n_components or not in_units

    def network(self, graph: Graph, substeps: int | str | None = None) -> OscillatorNetwork:
        """The oscillators of these settings on ``graph``."""
        return OscillatorNetwork(
            graph,
            self.oscillator,
            constants=self.constants,
            coupling=self.coupling,
            coupling_matrix=self.coupling_matrix,
            method=self.method,
            dt=self.dt,
            substeps=substeps or self.substeps,
        )

    def resolve(self) -> "Settings":
        """Check every setting, and fill in those that are "auto" and need no data."""
        check_choice("geometry", self.geometry, ["samples", "spatial"])
        check_choice("metric", self.metric, ["euclidean", "cosine", "correlation", "precomputed"])
        check_number("n_components", self.n_components, 1, integer=True, also=[None])
        check_choice("balance_columns", self.balance_columns, [True, False])
        check_choice("edges", self.edges, ["weighted", "binary"])
        check_choice("normalize", self.normalize, [True, False])
        check_choice("center", self.center, [True, False])
        check_choice("output", self.output, ["features", "trajectories"])
        check_number("coupling", self.coupling, 0, also=["auto"])
        check_number("n_steps", self.n_steps, 1, integer=True, also=["auto"])
        statistics = _as_tuple("statistics", self.statistics)
        for name in statistics:
            check_choice("Each of statistics", name, STATISTICS)
        if len(set(statistics)) < len(statistics):
            raise ValueError(f"statistics names one twice: {statistics}.")
        self.network(_ONE_NODE)  # checks the dynamics
        oscillator = get_oscillator(self.oscillator)
        resolved = replace(
            self,
            statistics=statistics,
            coupling=oscillator.coupling if self.coupling == "auto" else self.coupling,
            n_steps=int(oscillator.n_steps if self.n_steps == "auto" else self.n_steps),
            constants=_frozen(self.constants),
            coupling_matrix=_frozen(self.coupling_matrix),
        )
        return resolved._with_filtration()._with_kernel()._with_replicas()

    def _with_filtration(self) -> "Settings":
        check_choice("filtration", self.filtration, ["auto", *_DEFAULT_SCALES, None])
        filtration, scales = self.filtration, self.scales
        if filtration == "auto":
            filtration = "neighbors" if self.geometry == "samples" else "radius"
        automatic = isinstance(scales, str) and scales == "auto"
        if filtration is None:
            if not automatic:
                raise ValueError("filtration=None is one graph, so leave scales='auto'.")
            return self
        scales = _DEFAULT_SCALES[filtration] if automatic else scales
        name = f"scales, with filtration={filtration!r},"
        if filtration == "equal_width":
            check_number(name, scales, 2, 1000, integer=True)
        else:
            scales = _as_tuple("scales", scales)
            for scale in scales:
                check_number(
                    f"Each of {name}", scale, 0, above=True, integer=filtration != "radius"
                )
        return replace(self, filtration=filtration, scales=scales)

    def _with_kernel(self) -> "Settings":
        check_choice("kernel", self.kernel, ["auto", "cutoff", "exponential", "power"])
        check_number("sigma", self.sigma, 0, above=True, also=["auto"])
        kernel = self.kernel
        if kernel == "auto" and self.filtration in ("equal_width", None):
            kernel = "exponential"
        if kernel == "cutoff" and self.filtration == "equal_width":
            raise ValueError(
                "kernel='cutoff' has only the values 0 and 1, which filtration='equal_width' "
                "cannot cut into levels. Use filtration='radius' or None, or another kernel."
            )
        if kernel == "auto" and self.sigma != "auto":
            raise ValueError("sigma needs kernel='cutoff', 'exponential' or 'power', not 'auto'.")
        same_degrees = self.edges == "binary" and kernel != "cutoff"
        if same_degrees and self.filtration is None:
            raise ValueError(
                "edges='binary' with filtration=None joins all rows alike. Use kernel='cutoff'."
            )
        if same_degrees and self.filtration == "neighbors" and self.starts_from_degrees:
            raise ValueError(
                "edges='binary' with filtration='neighbors' gives all points the same degree, "
                "from which geometry='spatial' takes its starts. Use filtration='radius'."
            )
        lowest = 1 if kernel == "power" else 0
        check_number("exponent", self.exponent, lowest, above=True, also=["auto"])
        if kernel in ("auto", "cutoff") and self.exponent != "auto":
            raise ValueError(f"exponent needs kernel='exponential' or 'power', not {kernel!r}.")
        unset = self.exponent == "auto" and kernel in ("exponential", "power")
        return replace(self, kernel=kernel, exponent=lowest + 1.0 if unset else self.exponent)

    def _with_replicas(self) -> "Settings":
        check_choice("start", self.start, ["data", "perturbative", "random"])
        check_number("n_replicas", self.n_replicas, 1, integer=True, also=["auto"])
        fixed = self.n_scales if self.starts_from_degrees else int(self.start == "perturbative")
        if fixed and self.n_replicas not in ("auto", fixed):
            raise ValueError(
                f"start={self.start!r} with geometry={self.geometry!r} has {fixed} replicas by its "
                f"definition. Leave n_replicas='auto'; got {self.n_replicas}."
            )
        return replace(
            self, n_replicas=fixed or (10 if self.n_replicas == "auto" else self.n_replicas)
        )


_ONE_NODE = as_graph(np.zeros((1, 1)))


def _as_tuple(name: str, value: Any) -> tuple:
    items = tuple(np.atleast_1d(np.array(value, dtype=object)).tolist())
    if not items:
        raise ValueError(f"{name} must hold at least one value.")
    return items


def _frozen(numbers: Any) -> Any:
    """A copy that later changes to the user's array cannot reach."""
    return None if numbers is None else np.array(to_host(numbers), dtype=float).tolist()
