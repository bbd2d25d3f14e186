"""The machinery under every formula: dispatch, the schedules, vector lanes and threads."""

from rctorch._backend._arrays import to_host
from rctorch._backend._fused import (
    COMPILER_OPTIONS,
    bare_kernel,
    callback,
    can_fuse,
    formula,
    in_kernels,
    kernel,
    read_only,
    torch_loops,
)
from rctorch._backend._lanes import WIDTH, Lanes, gather, limit, load, repeat, store, total
from rctorch._backend._random import pick, random_word, scramble
from rctorch._backend._scan import BLOCK_STEPS, State, scan, scan_in_blocks
from rctorch._backend._sparse import csr_matmul
from rctorch._backend._state import Stateful
from rctorch._backend._threads import in_threads, serial_blas, serial_tasks, streamed

__all__ = [
    "BLOCK_STEPS",
    "COMPILER_OPTIONS",
    "WIDTH",
    "Lanes",
    "State",
    "Stateful",
    "bare_kernel",
    "callback",
    "can_fuse",
    "csr_matmul",
    "formula",
    "gather",
    "in_kernels",
    "in_threads",
    "kernel",
    "limit",
    "load",
    "pick",
    "random_word",
    "read_only",
    "repeat",
    "scan",
    "scan_in_blocks",
    "scramble",
    "serial_blas",
    "serial_tasks",
    "store",
    "streamed",
    "to_host",
    "torch_loops",
    "total",
]
