"""States, transitions, rates and spectra of any series, measured or generated."""

from rctorch.kinetics._cores import Cores, Dwells
from rctorch.kinetics._drift import Drift
from rctorch.kinetics._measure import assign_states, drift, find_states, measure, spectrum
from rctorch.kinetics._result import Kinetics

__all__ = [
    "Cores",
    "Drift",
    "Dwells",
    "Kinetics",
    "assign_states",
    "drift",
    "find_states",
    "measure",
    "spectrum",
]
