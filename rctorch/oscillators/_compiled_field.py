"""A vector field as a C function, so that one compiled time loop serves every oscillator."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numba.extending import intrinsic
from torch import Tensor

from rctorch._backend import COMPILER_OPTIONS, callback
from rctorch.oscillators._binding import as_program, own_field
from rctorch.oscillators._fields import slopes_at_start
from rctorch.oscillators._program import Program, define


def compile_field(key: str, constants: Tensor) -> tuple[Any, Tensor] | None:
    """A C function for ``apply_field`` that writes the slopes, and the constants that it takes."""
    if traced := as_program(key, constants):
        return _compile_program(traced[0], constants.dtype), traced[1]
    field = own_field(key)
    if field.tensors() or not hasattr(field.oscillator.field, "__code__"):
        return None
    # numba freezes the globals that a field reads; its value at one point tells of a change.
    probe = repr([float(slope) for slope in slopes_at_start(field.oscillator, shift=0.137)])
    blank = Program(len(field.oscillator.start), len(constants), (), ())
    compiled = _compile_function(field.oscillator.field, blank, constants.dtype, probe)
    return None if compiled is None else (compiled, constants)


@cache
def _compile_program(program: Program, dtype: torch.dtype) -> Any:
    lines = _over_rows(program, program.name, program.forward_lines(), program.results)
    return callback(define(lines, np), _signature(dtype))


@cache
def compile_pullback(program: Program, dtype: torch.dtype) -> Any:
    """A C function for ``apply_field`` that turns the slopes' gradients into the states'.

    It takes twice as many constants as the program, and adds their gradients to the second half.
    """
    n, (lines, grads) = program.n_variables, program.backward_lines()
    learned = [(i, name) for i, name in enumerate(program.constants) if name in grads]
    body = [f"g{j} = slopes[{n} * row + {j}]" for j in range(n)] + program.forward_lines() + lines
    body += [f"sum{i} += {grads[name]}" for i, name in learned]
    results = [grads.get(name, "0") for name in program.variables]
    head, *loop = _over_rows(program, f"{program.name}_pullback", body, results)
    before = [f"    sum{i} = constants[{program.n_constants + i}]" for i, _ in learned]
    after = [f"    constants[{program.n_constants + i}] = sum{i}" for i, _ in learned]
    return callback(define([head, *before, *loop, *after], np), _signature(dtype))


@lru_cache(maxsize=64)
def _compile_function(
    field: Callable[..., Any], blank: Program, dtype: torch.dtype, probe: str
) -> Any:
    """For a field that cannot be traced, such as one that branches. None if numba cannot either."""
    body = [f"result = field({', '.join(blank.variables + blank.constants)})"]
    lines = _over_rows(blank, "apply", body, [f"result[{j}]" for j in range(blank.n_variables)])
    try:
        function = define(lines, np, {"field": numba.njit(field, **COMPILER_OPTIONS)})
        return numba.cfunc(_signature(dtype), **COMPILER_OPTIONS)(function)
    except (NumbaError, UnsupportedBytecodeError, TypeError):
        return None


def _over_rows(program: Program, name: str, body: list[str], results: Sequence[str]) -> list[str]:
    """Pointers, because going through array views keeps the loop from vectorising."""
    n = program.n_variables
    reads = [
        f"{variable} = states[{n} * row + {j}]" for j, variable in enumerate(program.variables)
    ]
    writes = [f"slopes[{n} * row + {j}] = {result}" for j, result in enumerate(results)]
    return [
        f"def {name}(states, slopes, count, constants):",
        *(f"    {constant} = constants[{i}]" for i, constant in enumerate(program.constants)),
        "    for row in range(count):",
        *(f"        {line}" for line in reads + body + writes),
    ]


def _signature(dtype: torch.dtype) -> Any:
    pointer = types.CPointer(types.float32 if dtype == torch.float32 else types.float64)
    return types.void(pointer, pointer, types.intp, pointer)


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
