"""The inner loop of the fused schedule: weighted sums of rows, held in vector registers.

numba vectorises only long loops, and a row here has 3 to 30 numbers. So the sum over one node's
edges is spelled out with LLVM's portable vector type, which is several times faster.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rctorch._backend import formula

WIDEST = 32  # numbers that one sum holds in registers


@intrinsic(prefer_literal=True)
def _sum_rows(typing: Any, lanes: Any, arrays: Any, places: Any) -> Any:
    """out[at + l] = Σ_e weights[e] table[offsets[e] + lane + l], for l < ``lanes``."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, table, offsets, weights = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(arrays, cgutils.unpack_tuple(builder, arguments[1]), strict=True)
        )
        first_edge, last_edge, at, lane = cgutils.unpack_tuple(builder, arguments[2])
        vector = ir.VectorType(context.get_value_type(arrays[0].dtype), lanes.literal_value)
        everywhere = ir.VectorType(ir.IntType(32), lanes.literal_value)(None)
        table = builder.gep(table, [lane])

        def address(data: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, last_edge, start=first_edge) as loop:
            offset = builder.zext(builder.load(builder.gep(offsets, [loop.index])), at.type)
            weight = builder.load(builder.gep(weights, [loop.index]))
            weight = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
            weight = builder.shuffle_vector(weight, weight, everywhere)
            row = builder.load(address(table, offset), align=1)
            term = builder.fmul(weight, row, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), address(out, at), align=1)

    return types.void(lanes, arrays, places), generate


@formula
def gather(arrays: tuple, row_starts: np.ndarray, width: int, padded: bool) -> None:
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
        if lanes == 4:  # one replica: the rows are so short that choosing per row would show
            for row in range(len(row_starts) - 1):
                _sum_rows(4, arrays, _places(row_starts, row, width, lane))
            continue
        for row in range(len(row_starts) - 1):
            places = _places(row_starts, row, width, lane)
            if lanes == 32:
                _sum_rows(32, arrays, places)
            elif lanes == 16:
                _sum_rows(16, arrays, places)
            elif lanes == 8:
                _sum_rows(8, arrays, places)
            else:
                _sum_rows(1, arrays, places)


@formula
def _places(row_starts: np.ndarray, row: int, width: int, lane: int) -> tuple:
    return np.intp(row_starts[row]), np.intp(row_starts[row + 1]), row * width + lane, lane
