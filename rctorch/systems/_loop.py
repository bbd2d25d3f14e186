"""The one time loop behind every system."""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np

from rctorch._backend import COMPILER_OPTIONS, formula, kernel

_STEPS_PER_CALL = 2**16


def run_steps(
    step: Callable[..., None],
    paths: np.ndarray,
    states: np.ndarray,
    values: tuple[float, ...],
    generator: np.random.Generator,
    n_normals: int = 0,
) -> None:
    """Fill ``paths`` after their first rows, by ``step(state, normals, *values)``.

    Each row of ``states`` begins with the observed columns, which are set here.
    """
    n_replicates, n_steps, d = paths.shape
    states[:, :d] = paths[:, 0]
    block = max(1, _STEPS_PER_CALL // (n_replicates * max(1, n_normals)))
    for first in range(1, n_steps, block):
        normals = generator.standard_normal((min(block, n_steps - first), n_replicates, n_normals))
        _time_loop(step)(paths, first, states, normals, values)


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

    # numba's disk cache would miss an edit to an equation in a user's own file.
    if not equation.__module__.startswith("rctorch."):
        return numba.njit(advance, nogil=True, **COMPILER_OPTIONS)
    advance.__qualname__ = f"advance_{equation.__name__}"  # a cache file for each system
    return kernel(advance)
