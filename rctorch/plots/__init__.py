"""Plots of data, models and results. Each draws on ``ax``, or on a new figure, and returns it."""

from rctorch.plots._chaotic_dynamics import phase_portrait, trajectories
from rctorch.plots._chaotic_results import bfactor_profile, rs_confusion, rs_scores
from rctorch.plots._chaotic_topology import betti_curves, eigenvalue_curves, filtration

__all__ = [
    "betti_curves",
    "bfactor_profile",
    "eigenvalue_curves",
    "filtration",
    "phase_portrait",
    "rs_confusion",
    "rs_scores",
    "trajectories",
]
