"""Simulated systems with noise-induced transitions, seeded and batched.

Each is called as ``double_well(n_steps, n_replicates=1, random_state=None, **parameters)``, returns
``(n_replicates, n_steps, d)``, and has ``dt``, ``parameters``, ``stable_states`` and ``variant``.
``CATALOGUE`` holds every ready-made variant by name. Equation numbers refer to Lin, Lu, Di and
Tang (2024), doi:10.1038/s41467-024-50905-w.
"""

from rctorch.systems._forced import (
    ForcedSystem,
    lorenz63_well,
    lorenz96_well,
    mixed_frequency_well,
    slow_lorenz96_well,
)
from rctorch.systems._levels import LevelSignal, level_signal
from rctorch.systems._memory import inertial_well, measured_well, ornstein_uhlenbeck_well
from rctorch.systems._stochastic import StochasticSystem
from rctorch.systems._system import System
from rctorch.systems._white import (
    double_well,
    double_well_2d,
    levy_well,
    limit_cycle,
    multiplicative_well,
    tristable,
)

CATALOGUE: dict[str, System] = {
    "double well": double_well,
    "tilted well": double_well.variant(tilt=0.25),
    "2D gradient": double_well_2d,
    "2D non-gradient": double_well_2d.variant(rotation=5.0),
    "2D tilted gradient": double_well_2d.variant(tilt=0.25),
    "2D tilted non-gradient": double_well_2d.variant(rotation=2.0, tilt=0.25, dt=0.001),
    "tristable": tristable,
    "multiplicative noise": multiplicative_well,
    "Lévy noise": levy_well,
    "limit cycle": limit_cycle,
    "inertial": inertial_well,
    "measurement noise": measured_well,
    "Ornstein-Uhlenbeck forcing": ornstein_uhlenbeck_well,
    "Lorenz-63 forcing": lorenz63_well,
    "Lorenz-96 forcing": lorenz96_well,
    "Lorenz-96 forcing, slow site": slow_lorenz96_well,
    "mixed-frequency forcing": mixed_frequency_well,
}

__all__ = [
    "CATALOGUE",
    "ForcedSystem",
    "LevelSignal",
    "StochasticSystem",
    "System",
    "double_well",
    "double_well_2d",
    "inertial_well",
    "level_signal",
    "levy_well",
    "limit_cycle",
    "lorenz63_well",
    "lorenz96_well",
    "measured_well",
    "mixed_frequency_well",
    "multiplicative_well",
    "ornstein_uhlenbeck_well",
    "slow_lorenz96_well",
    "tristable",
]
