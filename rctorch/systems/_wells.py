"""The quartic double well V(x) = x⁴/4 - x²/2 + tilt·x, on which most systems are built."""

import numpy as np

from rctorch._backend import formula


@formula
def well_force(x: float, tilt: float = 0.0) -> float:
    """g(x) = -V'(x) = x - x³ - tilt."""
    return x - x * x * x - tilt


def well_minima(tilt: float = 0.0, **_: float) -> np.ndarray:
    """The minima of V in ascending order: two while |tilt| < 0.385, and one beyond."""
    roots = np.roots([1.0, 0.0, -1.0, tilt])
    real = np.sort(roots[np.isreal(roots)].real)
    return real[3 * real**2 > 1]


def well_minima_2d(tilt: float = 0.0, **_: float) -> list[tuple[float, float]]:
    """The same minima, with a second coordinate at rest."""
    return [(x, 0.0) for x in well_minima(tilt)]
