"""Systems with random noise."""

from dataclasses import dataclass

import numpy as np

from rctorch.systems._loop import run_steps
from rctorch.systems._system import System


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StochasticSystem(System):
    """A system defined by one step: ``equation(state, normals, dt, *parameters)``.

    The step changes ``state`` in place, using ``n_normals`` fresh standard normal numbers. It is
    compiled by numba. Hidden variables start at zero.
    """

    n_normals: int = 1
    follows_protocols = True

    def _fill(self, paths: np.ndarray, generator: np.random.Generator) -> None:
        states = np.zeros((len(paths), paths.shape[2] + self.n_hidden))
        values = (self.dt, *self.parameters.values())
        run_steps(self.equation, paths, states, values, generator, self.n_normals)
