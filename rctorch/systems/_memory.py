"""Double wells whose observed column has memory, from a hidden variable. g(x) = x - x³ - tilt."""

import math

import numpy as np

from rctorch.systems._stochastic import StochasticSystem
from rctorch.systems._wells import well_force, well_minima


def _inertial_well(
    u: np.ndarray, normals: np.ndarray, dt: float, friction: float, noise: float, tilt: float
) -> None:
    """dx = v dt and dv = [g(x) - γv] dt + √(2γ·noise) dW, with γ = friction; only x is observed.

    Each row takes ten semi-implicit Euler steps.
    """
    x, v, h = u[0], u[1], dt / len(normals)
    kick = math.sqrt(2 * friction * noise * h)
    for normal in normals:
        v += (well_force(x, tilt) - friction * v) * h + kick * normal
        x += v * h
    u[0], u[1] = x, v


inertial_well = StochasticSystem(
    equation=_inertial_well,
    dt=0.1,
    start=(1.0,),
    parameters={"friction": 0.5, "noise": 0.15, "tilt": 0.0},
    find_states=well_minima,
    n_hidden=1,
    n_normals=10,
)


def _measured_well(
    u: np.ndarray,
    normals: np.ndarray,
    dt: float,
    noise: float,
    measurement_noise: float,
    tilt: float,
) -> None:
    """dx = g(x) dt + √(2·noise) dW, observed with white errors of deviation measurement_noise."""
    x = u[0] - u[1]
    x += well_force(x, tilt) * dt + math.sqrt(2 * noise * dt) * normals[0]
    u[1] = measurement_noise * normals[1]
    u[0] = x + u[1]


measured_well = StochasticSystem(
    equation=_measured_well,
    dt=0.05,
    start=(1.0,),
    parameters={"noise": 0.15, "measurement_noise": 0.3, "tilt": 0.0},
    find_states=well_minima,
    n_hidden=1,
    n_normals=2,
)


def _ornstein_uhlenbeck_well(u: np.ndarray, normals: np.ndarray, dt: float, noise: float) -> None:
    """dx = [g(x) + y] dt, where the hidden y has deviation ``noise`` and correlation time 1."""
    kept = 1 - dt
    u[1] = kept * u[1] + noise * math.sqrt(1 - kept * kept) * normals[0]
    u[0] += (well_force(u[0]) + u[1]) * dt


ornstein_uhlenbeck_well = StochasticSystem(
    equation=_ornstein_uhlenbeck_well,
    dt=0.05,
    start=(1.0,),
    parameters={"noise": 0.55},
    find_states=well_minima,
    n_hidden=1,
)
