"""States, transitions, rates and spectra of any series, measured or generated."""

from rctorch.kinetics._choice import Request, choose_labeller
from rctorch.kinetics._cores import Cores
from rctorch.kinetics._drift import Drift, find_drift
from rctorch.kinetics._dwells import Dwells, Tally
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._levels import Levels
from rctorch.kinetics._measure import assign_states, drift, find_states, measure, spectrum
from rctorch.kinetics._mixtures import DwellMixture
from rctorch.kinetics._points import read_points
from rctorch.kinetics._prepare import FitWarning, Prepared, prepare, restore_labeller
from rctorch.kinetics._result import Kinetics
from rctorch.kinetics._spectra import band_means, band_powers, default_block

__all__ = [
    "Cores",
    "Drift",
    "DwellMixture",
    "Dwells",
    "FitWarning",
    "Kinetics",
    "Labeller",
    "Levels",
    "Prepared",
    "Request",
    "Tally",
    "assign_states",
    "band_means",
    "band_powers",
    "choose_labeller",
    "default_block",
    "drift",
    "find_drift",
    "find_states",
    "measure",
    "prepare",
    "read_points",
    "restore_labeller",
    "spectrum",
]
