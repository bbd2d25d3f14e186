"""Systems whose observed columns are their whole state. Below, g(x) = x - x³ - tilt."""

import math

import numpy as np

from rctorch._backend import formula
from rctorch.systems._stochastic import StochasticSystem
from rctorch.systems._wells import well_force, well_minima, well_minima_2d


def _double_well(
    u: np.ndarray, normals: np.ndarray, dt: float, tilt: float, noise: float, speed: float
) -> None:
    """du = b g(u) dt + √(2εb) dW, with b = speed and ε = noise (Eq. 9), by Euler-Maruyama."""
    u[0] += speed * well_force(u[0], tilt) * dt + math.sqrt(2 * noise * speed * dt) * normals[0]


double_well = StochasticSystem(
    equation=_double_well,
    dt=0.01,
    start=(1.5,),
    parameters={"tilt": 0.0, "noise": 0.3, "speed": 5.0},
    find_states=well_minima,
)


def _double_well_2d(
    u: np.ndarray,
    normals: np.ndarray,
    dt: float,
    rotation: float,
    tilt: float,
    noise: float,
    speed: float,
) -> None:
    """du₁ = (b g - a u₂) dt + √(2εb) dW₁ and du₂ = (-a g - b u₂) dt + √(2εb) dW₂ (Eq. 14, 15).

    Here g = g(u₁), a = rotation, b = speed and ε = noise. With a = 0 the flow is a gradient.
    """
    force, y, kick = well_force(u[0], tilt), u[1], math.sqrt(2 * noise * speed * dt)
    u[0] += (speed * force - rotation * y) * dt + kick * normals[0]
    u[1] += (-rotation * force - speed * y) * dt + kick * normals[1]


double_well_2d = StochasticSystem(
    equation=_double_well_2d,
    dt=0.002,
    start=(0.0, 2.0),
    parameters={"rotation": 0.0, "tilt": 0.0, "noise": 0.3, "speed": 5.0},
    find_states=well_minima_2d,
    n_normals=2,
)


def _tristable(u: np.ndarray, normals: np.ndarray, dt: float, noise: float) -> None:
    """du = -∇V dt + √(2·noise) dW, with two deep wells and a shallow one.

    V = 5 e^(-x²) [e^(-(y-1/3)²) - e^(-(y-5/3)²)] - 4 e^(-y²) [e^(-(x-1)²) + e^(-(x+1)²)]
    + 0.2 x⁴ + 0.2 (y-1/3)⁴.
    """
    x, y = u[0], u[1]
    force_x, force_y = -0.8 * x**3, -0.8 * (y - 1 / 3) ** 3
    for height, x0, y0 in (
        (5.0, 0.0, 1 / 3),
        (-5.0, 0.0, 5 / 3),
        (-4.0, 1.0, 0.0),
        (-4.0, -1.0, 0.0),
    ):
        push = 2 * height * math.exp(-((x - x0) ** 2) - (y - y0) ** 2)
        force_x += push * (x - x0)
        force_y += push * (y - y0)
    kick = math.sqrt(2 * noise * dt)
    u[0] += force_x * dt + kick * normals[0]
    u[1] += force_y * dt + kick * normals[1]


def _tristable_minima(**_: float) -> np.ndarray:
    states = np.array([[-1.0, 0.0], [0.0, 1.7], [1.0, 0.0]])
    for state in states:
        for _step in range(100):
            _tristable(state, np.zeros(2), 0.05, 0.0)
    return states


tristable = StochasticSystem(
    equation=_tristable,
    dt=0.001,
    start=(-1.0, 0.0),
    parameters={"noise": 1.0},
    find_states=_tristable_minima,
    n_normals=2,
)


def _multiplicative_well(x: np.ndarray, normals: np.ndarray, dt: float, noise: float) -> None:
    """dx = g(x) dt + √(2·noise) (0.9 + 0.35 tanh 1.5x) dW, in Itô's sense."""
    size = math.sqrt(2 * noise * dt) * (0.9 + 0.35 * math.tanh(1.5 * x[0]))
    x[0] += well_force(x[0]) * dt + size * normals[0]


multiplicative_well = StochasticSystem(
    equation=_multiplicative_well,
    dt=0.05,
    start=(1.0,),
    parameters={"noise": 0.3},
    find_states=well_minima,
)


def _levy_well(x: np.ndarray, normals: np.ndarray, dt: float, noise: float) -> None:
    """dx = g(x) dt + noise·dL, with L symmetric stable of index 1.5 and jumps clipped at ±10."""
    index = 1.5
    # Chambers-Mallows-Stuck needs a uniform angle and an exponential: a normal pair in polar form.
    angle = math.atan(normals[1] / normals[0])
    exponential = (normals[0] ** 2 + normals[1] ** 2) / 2
    stable = (
        math.sin(index * angle)
        / math.cos(angle) ** (1 / index)
        * (math.cos((1 - index) * angle) / exponential) ** ((1 - index) / index)
    )
    jump = min(max(noise * dt ** (1 / index) * stable, -10.0), 10.0)
    # Past this limit, which takes two huge jumps in a row, Euler's step would grow for ever.
    limit = math.sqrt(2 / dt)
    x[0] = min(max(x[0] + well_force(x[0]) * dt + jump, -limit), limit)


levy_well = StochasticSystem(
    equation=_levy_well,
    dt=0.01,
    start=(0.5,),
    parameters={"noise": 1.0},
    find_states=well_minima,
    n_normals=2,
)


@formula
def _cycle_acceleration(x: float, v: float) -> float:
    right = 1 / (1 + math.exp(-5 * x))
    return well_force(x) - (right + 0.2 * (x * x - 1) * (1 - right)) * v


def _limit_cycle(u: np.ndarray, normals: np.ndarray, dt: float, noise: float) -> None:
    """dx = v dt and dv = [g(x) - G(x) v] dt + noise·dW, by Heun's method.

    G = s + 0.2 (x² - 1)(1 - s), with s = 1/(1 + e^(-5x)). The right state is a point; the left
    one is a cycle, which ``stable_states`` gives by its centre.
    """
    x, v, kick = u[0], u[1], noise * math.sqrt(dt) * normals[0]
    acceleration = _cycle_acceleration(x, v)
    next_x, next_v = x + v * dt, v + acceleration * dt + kick
    u[0] += (v + next_v) * dt / 2
    u[1] += (acceleration + _cycle_acceleration(next_x, next_v)) * dt / 2 + kick


limit_cycle = StochasticSystem(
    equation=_limit_cycle,
    dt=0.01,
    start=(-1.5, 0.0),
    parameters={"noise": 0.8},
    find_states=well_minima_2d,
)
