"""The contract of whatever turns a series into states."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from rctorch._backend import Floats, Integers
from rctorch.kinetics._dwells import Dwells
from rctorch.kinetics._result import Kinetics
from rctorch.series import Coordinates, Series


class Labeller(ABC):
    """Turns a series into dwells: by cores for wells, or by a hidden chain for levels.

    A series is in standardised columns, or in the user's units if ``coordinates`` come with it.

    Attributes
    ----------
    centres : (K, d) array
        The states' positions, in standardised columns.
    """

    centres: Floats
    method: ClassVar[str]  # as the user would ask for it

    @abstractmethod
    def count(self, series: Series, coordinates: Coordinates | None = None) -> Kinetics:
        """The kinetics of ``series``, per step and with ``centres`` as the states."""

    @abstractmethod
    def dwells(self, series: Series, coordinates: Coordinates | None = None) -> Dwells:
        """The stays of the idealised trace."""

    def dwells_in(self, paths: Tensor) -> Dwells:
        """``dwells`` for generated ``paths`` ``(B, T, d)``, on any device."""
        return self.dwells(Series.from_paths(paths.numpy(force=True)))

    @abstractmethod
    def labels(self, series: Series) -> Integers:
        """The idealised trace: each row's state, or -1."""

    def probabilities(self, series: Series) -> Floats:
        """``(n, K)``: each state's probability in each row; NaN where the row has no state."""
        table = np.vstack([np.eye(len(self.centres)), np.full(len(self.centres), np.nan)])
        return table[self.labels(series)]

    def without_hum(self, series: Series, labels: Integers | None = None) -> Series:
        """A compact copy of ``series``, less any hum. Known ``labels`` spare it a pass."""
        return series.compact()

    def bridged(self, series: Series) -> Series:
        """``series`` without the gaps across which the labeller counts."""
        return series

    def doubts(self, counted: Kinetics) -> list[str]:
        """In words, why the rates that it has ``counted`` may be wrong."""
        return []

    def loosened(self) -> "Labeller":
        """One that still labels a sample when its state has moved a little."""
        return self

    @abstractmethod
    def export(self) -> dict[str, Any]:
        """Arrays and plain values, from which ``restore_labeller`` builds it again."""
