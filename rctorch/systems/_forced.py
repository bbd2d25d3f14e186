"""Double wells pushed by hidden chaos, integrated with torchdiffeq. g(u) = u - u³ - tilt."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torchdiffeq import odeint

from rctorch._backend import formula
from rctorch._checks import check_number
from rctorch.systems._stochastic import compile_around
from rctorch.systems._system import System
from rctorch.systems._wells import well_force, well_minima

_BLOCK_STEPS = 500


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ForcedSystem(System):
    """A system defined by a vector field: ``equation(rates, state, t, *parameters)``.

    The field writes the state's derivative into ``rates``. The hidden variables run 1/epsilon²
    times faster than the clock. Only their start is random: it is normal, with ``hidden_mean``
    and ``hidden_deviation``, and has four of their time units to reach the attractor. The solver
    is the fourth-order 3/8 rule, with steps of at most ``longest_step`` of those units.
    """

    hidden_mean: tuple[float, ...] | float
    hidden_deviation: float
    longest_step: float

    def _fill(self, paths: np.ndarray, generator: np.random.Generator) -> None:
        check_number("epsilon", self.parameters["epsilon"], 0, above=True)
        n_replicates, n_steps, d = paths.shape
        unit = self.parameters["epsilon"] ** 2
        shape = (n_replicates, self.n_hidden)
        hidden = generator.normal(self.hidden_mean, self.hidden_deviation, shape)
        state = np.hstack([paths[:, 0], hidden])
        step = min(self.longest_step * unit, 0.05)
        state = self._solve(state, np.array([-4 * unit, 0.0]), step)[-1]
        state[:, :d] = paths[:, 0]
        step = self.dt / math.ceil(self.dt / step - 1e-9)
        for first in range(0, n_steps - 1, _BLOCK_STEPS):
            rows = np.arange(first, min(first + _BLOCK_STEPS + 1, n_steps))
            states = self._solve(state, rows * self.dt, step)
            paths[:, rows] = states[..., :d].swapaxes(0, 1)
            state = states[-1]

    def _solve(self, state: np.ndarray, times: np.ndarray, step: float) -> np.ndarray:
        evaluate, values = _batched_field(self.equation), self._values()

        def field(t: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
            rates = np.empty(states.shape)
            evaluate(rates, states.numpy(), t.item(), values)
            return torch.from_numpy(rates)

        n_steps = max(1, round((times[-1] - times[0]) / step))
        grid = torch.linspace(times[0], times[-1], n_steps + 1, dtype=torch.float64, device="cpu")
        with torch.inference_mode():
            start, wanted = torch.from_numpy(state), torch.from_numpy(times)
            options = {"grid_constructor": lambda *_: grid}
            return odeint(field, start, wanted, method="rk4", options=options).numpy()


@cache
def _batched_field(equation: Callable[..., None]) -> Callable[..., None]:
    field = formula(equation)

    def evaluate(rates: np.ndarray, states: np.ndarray, t: float, values: tuple) -> None:
        for path in range(len(states)):
            field(rates[path], states[path], t, *values)

    return compile_around(evaluate, equation)


def _lorenz63_well(
    rates: np.ndarray, state: np.ndarray, t: float, tilt: float, psi: float, epsilon: float
) -> None:
    """u' = g(u) + (ψ/ε) y, with (x, y, z) the Lorenz-63 system sped up by 1/ε² (Eq. 10 to 13)."""
    u, x, y, z = state[0], state[1], state[2], state[3]
    rates[0] = well_force(u, tilt) + psi / epsilon * y
    rates[1] = 10 * (y - x) / epsilon**2
    rates[2] = (28 * x - x * z - y) / epsilon**2
    rates[3] = (x * y - 8 / 3 * z) / epsilon**2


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
