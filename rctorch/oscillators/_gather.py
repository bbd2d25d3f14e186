"""The inner loop of the fused schedule: weighted sums of rows, held in vector registers.

numba vectorises only long loops, and a row here has 3 to 30 numbers. So the sum over one node's
edges is spelled out in vector lanes, which is several times faster.
"""

from typing import Any

import numpy as np

from rctorch._backend import formula, load_like, store, zeros

WIDEST = 32  # numbers that one sum holds in registers


@formula
def sum_neighbours(arrays: tuple, row_starts: np.ndarray, width: int, padded: bool) -> None:
    """out = W table, for ``arrays = (out, table, offsets, weights)``.

    ``out`` and ``table`` are flat, with rows of ``width``; ``offsets`` are W's columns times
    ``width``. If ``padded``, both have ``WIDEST`` spare numbers at their ends, so a sum may run
    past its row. Otherwise the last two runs of a row overlap.
    """
    lanes = WIDEST
    while lanes > 1 and (lanes >= 2 * width if padded else lanes > width):
        lanes //= 2
    if lanes == 2:
        lanes = 4 if padded else 1
    for run in range(0, width, lanes):
        lane = max(0, min(run, width - lanes))
        if lanes == 32:
            _sum_rows(zeros(arrays[0], 32), arrays, row_starts, width, lane)
        elif lanes == 16:
            _sum_rows(zeros(arrays[0], 16), arrays, row_starts, width, lane)
        elif lanes == 8:
            _sum_rows(zeros(arrays[0], 8), arrays, row_starts, width, lane)
        elif lanes == 4:
            _sum_rows(zeros(arrays[0], 4), arrays, row_starts, width, lane)
        else:
            _sum_rows(zeros(arrays[0], 1), arrays, row_starts, width, lane)


@formula
def _sum_rows(zero: Any, arrays: tuple, row_starts: np.ndarray, width: int, lane: int) -> None:
    """One run of lanes of every row."""
    out, table, offsets, weights = arrays
    for row in range(len(row_starts) - 1):
        total = zero
        edge, stop = np.uintp(row_starts[row]), np.uintp(row_starts[row + 1])
        while edge < stop:
            total = total + weights[edge] * load_like(table, lane + np.intp(offsets[edge]), zero)
            edge += np.uintp(1)
        store(out, row * width + lane, total)
