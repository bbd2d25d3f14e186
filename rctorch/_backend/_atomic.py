"""Counters that the threads of one compiled loop share."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    counters = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(counters.data, [arguments[1]])


@intrinsic
def increment(typing: Any, counters: Any, index: Any) -> Any:
    """Add one to an int64 counter, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = context.get_constant(types.int64, 1)
        address = _address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", address, one, "acq_rel")

    return types.int64(counters, types.intp), generate


@intrinsic
def raise_to(typing: Any, counters: Any, index: Any, value: Any) -> Any:
    """Make an int64 counter at least ``value``, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.atomic_rmw("max", address, arguments[2], "acq_rel")

    return types.int64(counters, types.intp, types.int64), generate


@intrinsic
def read_counter(typing: Any, counters: Any, index: Any) -> Any:
    """Read a counter. All that was written before it was raised is then visible."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments), "acquire", 8)

    return types.int64(counters, types.intp), generate
