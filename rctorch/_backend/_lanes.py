"""Several floats, usually sixteen, as one value inside a kernel.

numba's vectoriser gives up on a sparse product, whose inner loop is short and indirect. This type
maps straight onto the processor's vector registers, and has the arithmetic operators, so a formula
written for tensors runs on it unchanged. The functions here exist only inside kernels. They take
C-contiguous arrays and flat offsets, and check no bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from rctorch._backend._cache import STAND_INS
from rctorch._backend._fused import formula

WIDTH = 16
_INT = ir.IntType(32)


class Lanes(types.Type):
    """The numba type of ``width`` values of one floating type."""

    def __init__(self, dtype: Any, width: int = WIDTH) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(name=f"Lanes({dtype} x {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _widen(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), None)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, lanes.width)(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _define_operator(function: Any, instruction: str) -> None:
    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda left, right: next((x for x in (left, right) if isinstance(x, Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (
            _widen(context, builder, value, kind, signature.return_type)
            for value, kind in zip(values, signature.args, strict=True)
        )
        return getattr(builder, instruction)(left, right, flags=("contract",))

    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lower)


_OPERATORS = {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}
for _function, _instruction in _OPERATORS.items():
    _define_operator(_function, _instruction)
STAND_INS[None] += [_OPERATORS, _define_operator, _LanesModel.__init__, Lanes.__init__]


def _loader(array: Any, lanes: Lanes) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, array, *values[:2])
        pointer = builder.bitcast(address, context.get_value_type(lanes).as_pointer())
        return builder.load(pointer, align=4)

    return lower


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """``array.flat[offset : offset + WIDTH]``."""
    lanes = Lanes(array.dtype)
    return lanes(array, types.intp), _loader(array, lanes)


@intrinsic
def load_like(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """``load``, of as many values as ``lanes`` has."""
    return lanes(array, types.intp, lanes), _loader(array, lanes)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, array: Any, width: Any) -> Any:
    """A literal number of zeros, of the type of ``array``'s values."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    lanes = Lanes(array.dtype, width.literal_value)
    return lanes(array, width), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def repeat(typing: Any, array: Any, offset: Any) -> Any:
    """``array.flat[offset]`` in every lane."""
    lanes = Lanes(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_address(context, builder, array, *values))
        return _widen(context, builder, value, array.dtype, lanes)

    return lanes(array, types.intp), lower


@intrinsic
def gather(typing: Any, array: Any, indices: Any, offset: Any) -> Any:
    """``array.flat[indices[offset : offset + WIDTH]]``, for unsigned 32-bit indices."""
    lanes = Lanes(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = _address(context, builder, indices, values[1], values[2])
        result = ir.Constant(context.get_value_type(lanes), None)
        for lane in range(WIDTH):
            index = builder.zext(builder.load(builder.gep(first, [_INT(lane)])), ir.IntType(64))
            value = builder.load(_address(context, builder, array, values[0], index))
            result = builder.insert_element(result, value, _INT(lane))
        return result

    return lanes(array, indices, types.intp), lower


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Write ``lanes`` to ``array.flat``, from ``offset`` on."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1])
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return types.void(array, types.intp, Lanes(array.dtype, lanes.width)), lower


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    """The sum over the lanes, taken pairwise."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, half = values[0], lanes.width // 2
        while half:
            order = ir.VectorType(_INT, lanes.width)([i ^ half for i in range(lanes.width)])
            swapped = builder.shuffle_vector(value, value, order)
            value, half = builder.fadd(value, swapped, flags=("contract",)), half // 2
        return builder.extract_element(value, _INT(0))

    return lanes.dtype(lanes), lower


@intrinsic
def limit(typing: Any, lanes: Any, bound: Any) -> Any:
    """Clip every lane to ``[-bound, bound]``; NaN stays NaN."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        high = _widen(context, builder, values[1], signature.args[1], lanes)
        low = builder.fneg(high)
        value = builder.select(builder.fcmp_ordered("<", high, values[0]), high, values[0])
        return builder.select(builder.fcmp_ordered(">", low, value), low, value)

    return lanes(lanes, types.float64), lower


@formula
def add_to(array: Any, offset: int, lanes: Any) -> None:
    """Add ``lanes`` to ``array.flat``, from ``offset`` on."""
    store(array, offset, load(array, offset) + lanes)
