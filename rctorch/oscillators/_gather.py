"""The inner loop of the fused schedule: weighted sums of rows, held in vector registers.

numba vectorises only long loops, and a row here has 3 to 30 numbers. So the sum over one node's
edges is spelled out in vector lanes, which is several times faster.
"""

from typing import Any

import numpy as np
import torch

from rctorch._backend import WIDTH, formula, load_like, routine, store, zeros

WIDEST = 32  # numbers that one sum holds in registers
# Eight sums must fit in the registers together, or the loop takes over twice as long.
_REGISTER = WIDTH if torch.backends.cpu.get_cpu_capability() == "AVX512" else WIDTH // 2


@routine
def sum_neighbours(
    out: np.ndarray,
    table: np.ndarray,
    edges: tuple,
    first: int,
    last: int,
    width: int,
    padded: bool,
) -> None:
    """out = W[first:last] table, for ``edges = (row_starts, offsets, weights, full)``.

    ``out`` and ``table`` are flat, with rows of ``width``; ``offsets`` are W's columns times
    ``width``. If ``padded``, both have ``WIDEST`` spare numbers at their ends, so a sum may run
    past its row. Otherwise the last two runs of a row overlap. ``full`` says that W is made of
    dense blocks of one size.
    """
    arrays, rows = (out, table, edges[1], edges[2]), edges[0][first : last + 1]
    at = 0
    if edges[3] and (padded or width >= _REGISTER):
        while len(rows) > 8:
            if edges[1][rows[0]] == edges[1][rows[7]]:
                for run in range(0, width, _REGISTER):
                    _sum_eight_rows(arrays, rows, at, width, max(0, min(run, width - _REGISTER)))
                rows, at = rows[8:], at + 8 * width
            else:  # the last rows of a block
                _sum_sparse(arrays, rows[:2], at, width, padded)
                rows, at = rows[1:], at + width
    _sum_sparse(arrays, rows, at, width, padded)


@routine
def _sum_sparse(arrays: tuple, rows: np.ndarray, at: int, width: int, padded: bool) -> None:
    out, lanes = arrays[0], WIDEST
    while lanes > 1 and (lanes >= 2 * width if padded else lanes > width):
        lanes //= 2
    if lanes == 2:
        lanes = 4 if padded else 1
    for run in range(0, width, lanes):
        lane = max(0, min(run, width - lanes))
        if lanes == 32:
            _sum_rows(zeros(out, 32), arrays, rows, at, width, lane)
        elif lanes == 16:
            _sum_rows(zeros(out, 16), arrays, rows, at, width, lane)
        elif lanes == 8:
            _sum_rows(zeros(out, 8), arrays, rows, at, width, lane)
        elif lanes == 4:
            _sum_rows(zeros(out, 4), arrays, rows, at, width, lane)
        else:
            _sum_rows(zeros(out, 1), arrays, rows, at, width, lane)


@formula
def _sum_rows(zero: Any, arrays: tuple, rows: np.ndarray, at: int, width: int, lane: int) -> None:
    """One run of lanes of every row."""
    out, table, offsets, weights = arrays
    lanes = table[lane:]
    for row in range(len(rows) - 1):
        total = zero
        for edge in range(np.uintp(rows[row]), np.uintp(rows[row + 1])):
            total = total + weights[edge] * load_like(lanes, offsets[edge], zero)
        store(out, at + row * width + lane, total)


@formula
def _sum_eight_rows(arrays: tuple, rows: np.ndarray, at: int, width: int, lane: int) -> None:
    """Rows with the same columns share each load, and none of their sums waits for another."""
    out, table, offsets, weights = arrays
    a = b = c = d = e = f = g = h = zeros(out, _REGISTER)
    edge, stop = np.uintp(rows[0]), np.uintp(rows[1])
    n, far = stop - edge, np.uintp(4) * (stop - edge)
    while edge < stop:
        x, i, j = load_like(table, lane + np.intp(offsets[edge]), a), edge, edge + n + n
        a, b, c = a + weights[i] * x, b + weights[i + n] * x, c + weights[j] * x
        d, e, f = d + weights[j + n] * x, e + weights[far + i] * x, f + weights[far + i + n] * x
        g, h = g + weights[far + j] * x, h + weights[far + j + n] * x
        edge += np.uintp(1)
    sums = (a, b, c, d, e, f, g, h)
    for row in range(8):
        store(out, at + row * width + lane, sums[row])
