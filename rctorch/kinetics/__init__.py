"""States, transitions, rates and spectra of any series, measured or generated."""

from rctorch.kinetics._choice import choose_labeller
from rctorch.kinetics._conditions import Conditions, by_condition
from rctorch.kinetics._cores import Cores
from rctorch.kinetics._diffusion import DriftDiffusion, drift_diffusion
from rctorch.kinetics._drift import Drift
from rctorch.kinetics._dwells import Dwells, Tally
from rctorch.kinetics._edges import CoreEdges
from rctorch.kinetics._estimate import Estimate
from rctorch.kinetics._free_energy import FreeEnergy, free_energy
from rctorch.kinetics._histograms import (
    binned_energies,
    count_histograms,
    mean_steps,
    noise_histogram,
    time_histograms,
)
from rctorch.kinetics._labeller import Labeller
from rctorch.kinetics._laws import ArrheniusLaw, BellLaw, RateLaw, rate_ratio
from rctorch.kinetics._levels import Levels
from rctorch.kinetics._measure import assign_states, drift, find_states, measure, spectrum
from rctorch.kinetics._mixtures import DwellMixture
from rctorch.kinetics._passages import Passages, passages
from rctorch.kinetics._points import read_points
from rctorch.kinetics._prepare import FitWarning, Prepared, prepare, restore_labeller, warn_of
from rctorch.kinetics._refinement import Request
from rctorch.kinetics._result import Kinetics
from rctorch.kinetics._shared_states import agreed_method, beyond_reversal
from rctorch.kinetics._spectra import band_means, band_powers, default_block

__all__ = [
    "ArrheniusLaw",
    "BellLaw",
    "Conditions",
    "Cores",
    "Drift",
    "DriftDiffusion",
    "DwellMixture",
    "Dwells",
    "Estimate",
    "FitWarning",
    "FreeEnergy",
    "Kinetics",
    "Levels",
    "Passages",
    "RateLaw",
    "assign_states",
    "by_condition",
    "drift",
    "drift_diffusion",
    "find_states",
    "free_energy",
    "measure",
    "passages",
    "rate_ratio",
    "spectrum",
]
