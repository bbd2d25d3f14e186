"""The one time loop behind every system with random noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numba
import numpy as np

from rctorch._backend import COMPILER_OPTIONS, formula, kernel
from rctorch.systems._system import System

_BLOCK_DRAWS = 2**16


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StochasticSystem(System):
    """A system defined by one step: ``equation(state, normals, dt, *parameters)``.

    The step changes ``state`` in place, using ``n_normals`` fresh standard normal numbers. It is
    compiled by numba. Hidden variables start at zero.
    """

    n_normals: int = 1

    def _fill(self, paths: np.ndarray, generator: np.random.Generator) -> None:
        n_replicates, n_steps, d = paths.shape
        states = np.zeros((n_replicates, d + self.n_hidden))
        states[:, :d] = paths[:, 0]
        advance = _time_loop(self.equation)
        block = max(1, _BLOCK_DRAWS // (n_replicates * self.n_normals))
        for first in range(1, n_steps, block):
            shape = (min(block, n_steps - first), n_replicates, self.n_normals)
            normals = generator.standard_normal(shape)
            advance(paths, first, states, normals, (self.dt, *self._values()))


@cache
def _time_loop(equation: Callable[..., None]) -> Callable[..., None]:
    step = formula(equation)

    def advance(
        paths: np.ndarray, first: int, states: np.ndarray, normals: np.ndarray, values: tuple
    ) -> None:
        for path in range(len(paths)):
            state = states[path]
            for t in range(len(normals)):
                step(state, normals[t, path], *values)
                for column in range(paths.shape[2]):
                    paths[path, first + t, column] = state[column]

    return compile_around(advance, equation)


def compile_around(loop: Callable[..., None], equation: Callable[..., None]) -> Callable[..., None]:
    """Compile a loop that calls ``equation``."""
    # numba's disk cache would miss an edit to an equation in a user's own file.
    if not equation.__module__.startswith("rctorch."):
        return numba.njit(loop, nogil=True, **COMPILER_OPTIONS)
    loop.__qualname__ = f"{loop.__name__}_{equation.__name__}"  # a cache file for each system
    return kernel(loop)
