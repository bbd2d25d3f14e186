"""The reservoir, its readout, and the closed loop that they form with the separated noise."""

from rctorch.reservoir._closed_loop import ClosedLoop, Rollout
from rctorch.reservoir._graph import spectral_radius
from rctorch.reservoir._noise import ResidualNoise
from rctorch.reservoir._readout import RidgeReadout
from rctorch.reservoir._reservoir import Reservoir, check_leak_range
from rctorch.reservoir._ridge import (
    check_moments_fit,
    ridge_left_out,
    ridge_path,
    second_moments,
    solve_ridge,
    triangle,
)

__all__ = ["ClosedLoop", "Reservoir", "ResidualNoise", "RidgeReadout", "Rollout", "spectral_radius"]
