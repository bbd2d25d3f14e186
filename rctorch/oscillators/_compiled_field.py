"""A vector field as a C function, so that one compiled time loop serves every oscillator."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import intrinsic

from rctorch._backend import COMPILER_OPTIONS, callback
from rctorch.oscillators._fields import OSCILLATORS

Field = Callable[..., Sequence[Any]]

_BUILT_IN = [known.field for known in OSCILLATORS.values()]


def compile_field(field: Field, n_variables: int, constants: torch.Tensor) -> Any:
    """A C function whose ``address`` suits ``apply_field``, or None if numba cannot compile it."""
    fingerprint = None
    if field not in _BUILT_IN:
        # numba freezes the globals that a field reads; its value at one point tells of a change.
        probe = torch.linspace(0.3, 0.7, n_variables + len(constants), dtype=constants.dtype)
        with torch.no_grad():
            fingerprint = repr([float(slope) for slope in field(*probe)])
    precision = "float32" if constants.dtype == torch.float32 else "float64"
    return _compile(field, n_variables, len(constants), precision, fingerprint)


@lru_cache(maxsize=64)
def _compile(
    field: Field, n_variables: int, n_constants: int, precision: str, fingerprint: str | None
) -> Any:
    def apply(states: Any, slopes: Any, count: int, constants: Any) -> None:
        fixed = _read(constants, 0, n_constants)
        for row in range(count):
            first = row * n_variables
            _write(slopes, first, field(*(_read(states, first, n_variables) + fixed)))

    pointer = types.CPointer(numba.from_dtype(np.dtype(precision)))
    signature = types.void(pointer, pointer, types.intp, pointer)
    if fingerprint is None:
        return callback(apply, signature)
    try:
        field = numba.njit(field, **COMPILER_OPTIONS)
        return numba.cfunc(signature, **COMPILER_OPTIONS)(apply)
    except (NumbaError, UnsupportedBytecodeError, TypeError):
        return None


@intrinsic
def apply_field(
    typing: Any, field: Any, states: Any, slopes: Any, count: Any, constants: Any
) -> Any:
    """Call the compiled field at the address ``field`` on the first ``count`` states."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args[1:], arguments[1:], strict=True)
        ]
        function = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), values)

    return types.void(types.intp, states, slopes, types.intp, constants), generate


# Tuples straight from and to pointers: going through array views keeps the loop from vectorising.
@intrinsic(prefer_literal=True)
def _read(typing: Any, pointer: Any, first: Any, count: Any) -> Any:
    """``tuple(pointer[first : first + count])``."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    result = types.Tuple([pointer.dtype] * count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = builder.gep(arguments[0], [arguments[1]], inbounds=True)
        items = [builder.load(cgutils.gep_inbounds(builder, data, i)) for i in range(len(result))]
        return context.make_tuple(builder, result, items)

    return result(pointer, types.intp, count), generate


@intrinsic
def _write(typing: Any, pointer: Any, first: Any, items: Any) -> Any:
    """``pointer[first : first + len(items)] = items``, for a tuple of numbers of any types."""
    if not isinstance(items, types.BaseTuple) or not all(
        isinstance(k, types.Number) for k in items
    ):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = builder.gep(arguments[0], [arguments[1]], inbounds=True)
        for i, item in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            number = context.cast(builder, item, items[i], pointer.dtype)
            builder.store(number, cgutils.gep_inbounds(builder, data, i))

    return types.void(pointer, types.intp, items), generate
