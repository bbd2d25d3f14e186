"""Plots of data, models and results. Each draws on ``ax``, or on a new figure, and returns it."""

from rctorch.plots._chaotic_dynamics import phase_portrait, trajectories
from rctorch.plots._chaotic_results import bfactor_profile, rs_confusion, rs_scores
from rctorch.plots._chaotic_topology import betti_curves, eigenvalue_curves, filtration
from rctorch.plots._conditions import rates
from rctorch.plots._mechanism import (
    committor,
    drift_diffusion,
    free_energy,
    passage_durations,
    passages,
)
from rctorch.plots._series_model import drift, report, separated_noise
from rctorch.plots._series_paths import forecast, relaxation, trace
from rctorch.plots._series_statistics import (
    count_histogram,
    dwell_histogram,
    dwell_mixture,
    landscape,
    resolution,
    spectra,
)

__all__ = [
    "betti_curves",
    "bfactor_profile",
    "committor",
    "count_histogram",
    "drift",
    "drift_diffusion",
    "dwell_histogram",
    "dwell_mixture",
    "eigenvalue_curves",
    "filtration",
    "forecast",
    "free_energy",
    "landscape",
    "passage_durations",
    "passages",
    "phase_portrait",
    "rates",
    "relaxation",
    "report",
    "resolution",
    "rs_confusion",
    "rs_scores",
    "separated_noise",
    "spectra",
    "trace",
    "trajectories",
]
