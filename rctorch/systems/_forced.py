"""Double wells pushed by hidden chaos. g(u) = u - u³ - tilt."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rctorch._backend import formula
from rctorch._checks import check_number
from rctorch.oscillators import lorenz
from rctorch.systems._loop import run_steps
from rctorch.systems._system import System
from rctorch.systems._wells import well_force, well_minima


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ForcedSystem(System):
    """A system defined by a vector field: ``equation(rates, state, t, *parameters)``.

    The field writes the state's derivative into ``rates``. The hidden variables run 1/epsilon²
    times faster than the clock. Only their start is random: it is normal, with ``hidden_mean``
    and ``hidden_deviation``, and has four of their time units to reach the attractor. The solver
    is the fourth-order 3/8 rule, with steps of at most ``longest_step`` of those units. The
    other fields are those of ``System``, and ``parameters`` must include ``epsilon``.

    Examples
    --------
    >>> from rctorch import systems
    >>> systems.lorenz63_well
    lorenz63_well(tilt=0, psi=0.08, epsilon=0.5, dt=0.01)
    >>> systems.lorenz63_well(500, 2, random_state=0).shape
    (2, 500, 1)
    """

    hidden_mean: tuple[float, ...] | float
    hidden_deviation: float
    longest_step: float

    def _fill(self, paths: np.ndarray, generator: np.random.Generator) -> None:
        check_number("epsilon", self.parameters["epsilon"], 0, above=True)
        n_replicates, _, d = paths.shape
        unit, n = self.parameters["epsilon"] ** 2, d + self.n_hidden
        states = np.zeros((n_replicates, 6 * n + 1))
        shape = (n_replicates, self.n_hidden)
        states[:, d:n] = generator.normal(self.hidden_mean, self.hidden_deviation, shape)
        states[:, -1] = -4 * unit
        longest, step = min(self.longest_step * unit, 0.05), _three_eighths_rule(self.equation)
        for rows, dt in ((paths[:, :1].repeat(2, axis=1), 4 * unit), (paths, self.dt)):
            n_substeps = math.ceil(dt / longest - 1e-9)
            values = (dt / n_substeps, n_substeps, *self.parameters.values())
            run_steps(step, rows, states, values, generator)


@cache
def _three_eighths_rule(equation: Callable[..., None]) -> Callable[..., None]:
    """A step for the time loop, whose state is the variables, room for five copies, and time."""
    field = formula(equation)

    def step(state: np.ndarray, _: np.ndarray, h: float, n_substeps: float, *values: float) -> None:
        n = len(state) // 6
        y, trial, k1 = state[:n], state[n : 2 * n], state[2 * n : 3 * n]
        k2, k3, k4 = state[3 * n : 4 * n], state[4 * n : 5 * n], state[5 * n : 6 * n]
        for _substep in range(int(n_substeps)):
            t = state[-1]
            field(k1, y, t, *values)
            for i in range(n):
                trial[i] = y[i] + h * k1[i] / 3
            field(k2, trial, t + h / 3, *values)
            for i in range(n):
                trial[i] = y[i] + h * (k2[i] - k1[i] / 3)
            field(k3, trial, t + 2 * h / 3, *values)
            for i in range(n):
                trial[i] = y[i] + h * (k1[i] - k2[i] + k3[i])
            field(k4, trial, t + h, *values)
            for i in range(n):
                y[i] += h * (k1[i] + 3 * (k2[i] + k3[i]) + k4[i]) / 8
            state[-1] = t + h

    step.__module__, step.__name__ = equation.__module__, equation.__name__
    return step


def _lorenz63_well(
    rates: np.ndarray, state: np.ndarray, t: float, tilt: float, psi: float, epsilon: float
) -> None:
    """u' = g(u) + (ψ/ε) y, with (x, y, z) the Lorenz-63 system sped up by 1/ε² (Eq. 10 to 13)."""
    rates[0] = well_force(state[0], tilt) + psi / epsilon * state[2]
    for i, rate in enumerate(lorenz(state[1], state[2], state[3], 10.0, 28.0, 8 / 3)):
        rates[1 + i] = rate / epsilon**2


lorenz63_well = ForcedSystem(
    equation=_lorenz63_well,
    dt=0.01,
    start=(-1.5,),
    parameters={"tilt": 0.0, "psi": 0.08, "epsilon": 0.5},
    find_states=well_minima,
    n_hidden=3,
    hidden_mean=(0.0, 0.0, 20.0),
    hidden_deviation=4.0,
    longest_step=0.02,
)

# The forcing is as slow as the well, so that no filter separates the two.
mixed_frequency_well = lorenz63_well.variant(psi=0.13, epsilon=1.4)


@formula
def _lorenz96_well(
    rates: np.ndarray, state: np.ndarray, t: float, tilt: float, strength: float, epsilon: float
) -> None:
    """u' = g(u) + 0.01 cos 12πt + strength·(y₁ - 2.34), where 2.34 is the mean of y₁.

    The 36 sites of a ring follow yᵢ' = [(yᵢ₊₁ - yᵢ₋₂) yᵢ₋₁ - yᵢ + 8] / ε².
    """
    y = state[1:]
    n = len(y)
    forcing = 0.01 * math.cos(12 * math.pi * t) + strength * (y[0] - 2.34)
    rates[0] = well_force(state[0], tilt) + forcing
    for i in range(n):
        rates[1 + i] = ((y[i + 1 - n] - y[i - 2]) * y[i - 1] - y[i] + 8) / epsilon**2


lorenz96_well = ForcedSystem(
    equation=_lorenz96_well,
    dt=0.01,
    start=(-1.0,),
    parameters={"tilt": 0.0, "strength": 0.6, "epsilon": 0.35},
    find_states=well_minima,
    n_hidden=36,
    hidden_mean=2.34,
    hidden_deviation=3.6,
    longest_step=0.045,
)


def _slow_lorenz96_well(
    rates: np.ndarray, state: np.ndarray, t: float, tilt: float, strength: float, epsilon: float
) -> None:
    """The Lorenz-96 well as the paper's script has it, which makes the forcing smoother.

    Site 1 alone is slower: y₁' = (y₂ - y₃₅) y₃₆ / ε - y₁ + 8. Its mean is then 1.07.
    """
    _lorenz96_well(rates, state, t, tilt, strength, epsilon)
    rates[0] += strength * (2.34 - 1.07)
    rates[1] = (state[2] - state[-2]) * state[-1] / epsilon - state[1] + 8


slow_lorenz96_well = replace(lorenz96_well, equation=_slow_lorenz96_well)
