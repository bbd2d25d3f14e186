"""Exact results for diffusion in the double well V = x⁴/4 - x²/2 + tilt·x, at kT = noise."""

import numpy as np
from scipy.integrate import cumulative_trapezoid


def energy(x, noise, tilt=0.0):
    """In kT."""
    return (x**4 / 4 - x**2 / 2 + tilt * x) / noise


def committor(points, noise, tilt=0.0, edge=0.8):
    """The chance of reaching ``edge`` before ``-edge``."""
    x = np.linspace(-edge, edge, 2001)
    integral = cumulative_trapezoid(np.exp(energy(x, noise, tilt)), x, initial=0)
    return np.interp(points, x, integral / integral[-1])


def passage_time(noise, diffusion, edge=0.8):
    """The mean duration of the paths from one edge straight to the other."""
    x = np.linspace(-edge, edge, 2001)
    q, weight = committor(x, noise, edge=edge), np.exp(-energy(x, noise))
    return np.trapezoid(weight * q * (1 - q), x) * np.trapezoid(1 / weight, x) / diffusion
