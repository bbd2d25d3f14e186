"""The fused schedule: serial numba kernels over the tensors' own memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import numba
import numpy as np
import torch
from numba.core.ccallback import CFunc
from numba.extending import overload, register_jitable

from rctorch._backend._cache import STAND_INS, disk_cache
from rctorch._backend._modes import HALVES, is_plain, recording, transforming

# Sums may be reordered so that they vectorise; NaN and infinity keep their meaning.
COMPILER_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
}
STAND_INS[None].append(COMPILER_OPTIONS)

_fusing: ContextVar[bool] = ContextVar("fusing", default=True)


def formula[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call a plain function, which stays callable on tensors and arrays."""
    return cast(Function, register_jitable(forceinline=True, **COMPILER_OPTIONS)(function))


def routine[Function: Callable[..., Any]](function: Function) -> Function:
    """A ``formula`` that allocates nothing, and is too long to be compiled into each caller."""
    return cast(Function, register_jitable(_nrt=False, **COMPILER_OPTIONS)(function))


def in_kernels[Function: Callable[..., Any]](
    function: Callable[..., Any],
) -> Callable[[Function], Function]:
    """Decorate what takes the place of ``function`` in kernels: numba's ``overload``."""

    def register(choose: Function) -> Function:
        STAND_INS[function].append(choose)
        return overload(function, jit_options=COMPILER_OPTIONS)(choose)

    return register


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a serial loop on first use, and keep it on disk where a folder is writable."""
    compiled = numba.njit(function, nogil=True, **options, **COMPILER_OPTIONS)
    compiled._cache = disk_cache(function)
    return compiled


def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C function, kept on disk like a ``kernel``, which kernels call by ``address``."""
    cache = disk_cache(function)
    compiled = CFunc(function, (signature.args, signature.return_type), {}, COMPILER_OPTIONS)
    compiled._cache = cache
    compiled.compile()
    return compiled


def bare_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A ``kernel`` that allocates nothing, and so need not count references to its arrays."""
    return kernel(function, _nrt=False)


def read_only(array: np.ndarray) -> np.ndarray:
    """A contiguous, read-only view or copy, so that one compiled kernel serves every layout."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def fusing() -> bool:
    """False inside ``torch_loops``."""
    return _fusing.get()


def can_fuse(*tensors: torch.Tensor) -> bool:
    """Whether these are plain CPU tensors, and nothing asks for a derivative or a record."""
    if recording() or transforming() or not fusing():
        return False
    tracking = torch.is_grad_enabled()
    return all(
        is_plain(tensor)
        and tensor.is_cpu
        and tensor.dtype not in HALVES
        and not (tracking and tensor.requires_grad)
        for tensor in tensors
    )


@contextmanager
def torch_loops() -> Iterator[None]:
    """Run all work through the torch loops, to compare the other schedules with them."""
    token = _fusing.set(False)
    try:
        yield
    finally:
        _fusing.reset(token)
