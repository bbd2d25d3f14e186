"""The machinery under every formula: dispatch, the schedules, vector lanes and threads."""

from rctorch._backend._arrays import Array, Floats, Integers, Mask, as_array, like_input, to_host
from rctorch._backend._atomic import increment, raise_to, read_counter
from rctorch._backend._card import CardSchedule, Kernel, Pace, device_for, host_copy, on_card
from rctorch._backend._fused import (
    COMPILER_OPTIONS,
    bare_kernel,
    callback,
    can_fuse,
    formula,
    in_kernels,
    kernel,
    read_only,
    routine,
    torch_loops,
)
from rctorch._backend._lanes import (
    WIDTH,
    Lanes,
    add_to,
    gather,
    limit,
    load,
    load_like,
    repeat,
    store,
    total,
    zeros,
)
from rctorch._backend._loop import Loop, Outputs, Schedule, gradients, on_cpu
from rctorch._backend._modes import (
    exact_matmul,
    is_plain,
    largest,
    recording,
    transforming,
    under_autocast,
    widened,
)
from rctorch._backend._random import pick, random_word, scramble
from rctorch._backend._scan import scan
from rctorch._backend._shapes import check_csr, check_indices, check_tensors, spread
from rctorch._backend._sparse import csr_matmul, transposed_csr
from rctorch._backend._state import Stateful
from rctorch._backend._threads import in_threads, serial_blas, serial_tasks, streamed
from rctorch._backend._trainable import FRACTION, NON_NEGATIVE, Trainable
from rctorch._backend._triton import Constant, dense, launch, power_of_two
