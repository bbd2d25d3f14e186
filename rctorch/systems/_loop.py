"""The one time loop behind every system."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from rctorch._backend import COMPILER_OPTIONS, formula, kernel

_STEPS_PER_CALL = 2**16


def run_steps(
    step: Callable[..., None],
    paths: np.ndarray,
    states: np.ndarray,
    values: tuple[Any, ...],
    generator: np.random.Generator,
    n_normals: int = 0,
) -> None:
    """Fill ``paths`` after their first rows, by ``step(state, normals, *values)``.

    Each row of ``states`` begins with the observed columns, which are set here. A value is a
    number, or an array whose entry ``t`` drives the step from row ``t``.
    """
    n_replicates, n_steps, d = paths.shape
    states[:, :d] = paths[:, 0]
    table = np.column_stack(np.broadcast_arrays(*values)).astype(np.float64)
    block = max(1, _STEPS_PER_CALL // (n_replicates * max(1, n_normals)))
    for first in range(1, n_steps, block):
        normals = generator.standard_normal((min(block, n_steps - first), n_replicates, n_normals))
        _time_loop(step, len(values))(paths, first, states, normals, table)


@cache
def _time_loop(equation: Callable[..., None], n_values: int) -> Callable[..., None]:
    step = formula(equation)

    def advance(
        paths: np.ndarray, first: int, states: np.ndarray, normals: np.ndarray, table: np.ndarray
    ) -> None:
        for path in range(len(paths)):
            state = states[path]
            for t in range(len(normals)):
                values = to_fixed_tuple(table[min(first + t, len(table)) - 1], n_values)
                step(state, normals[t, path], *values)
                for column in range(paths.shape[2]):
                    paths[path, first + t, column] = state[column]

    # numba's disk cache would miss an edit to an equation in a user's own file.
    if not equation.__module__.startswith("rctorch."):
        return numba.njit(advance, nogil=True, **COMPILER_OPTIONS)
    advance.__qualname__ = f"advance_{equation.__name__}"  # a cache file for each system
    return kernel(advance)
