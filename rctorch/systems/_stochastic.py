"""Systems with random noise."""

from dataclasses import dataclass

import numpy as np

from rctorch.systems._loop import run_steps
from rctorch.systems._system import System


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StochasticSystem(System):
    """A system defined by one step: ``equation(state, normals, dt, *parameters)``.

    The step changes ``state`` in place, using ``n_normals`` fresh standard normal numbers. It is
    compiled by numba. Hidden variables start at zero. The other fields are those of ``System``.

    Examples
    --------
    >>> from rctorch.systems import StochasticSystem
    >>> def decay(x, normals, dt, noise):
    ...     x[0] += -x[0] * dt + (2 * noise * dt) ** 0.5 * normals[0]
    >>> system = StochasticSystem(
    ...     equation=decay,
    ...     dt=0.5,
    ...     start=(1.0,),
    ...     parameters={"noise": 0.1},
    ...     find_states=lambda **_: [0],
    ... )
    >>> system(3, noise=0.0).ravel().tolist()
    [1.0, 0.5, 0.25]
    """

    n_normals: int = 1
    follows_protocols = True

    def _fill(self, paths: np.ndarray, generator: np.random.Generator) -> None:
        states = np.zeros((len(paths), paths.shape[2] + self.n_hidden))
        values = (self.dt, *self.parameters.values())
        run_steps(self.equation, paths, states, values, generator, self.n_normals)
