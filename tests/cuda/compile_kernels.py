"""Compile the kernels for a card that is not there, and print what each would use, as JSON.

python -m tests.cuda.compile_kernels 90

The arguments are those of real calls, so Triton builds the very binaries that it would launch.
"""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

from rctorch import Reservoir
from rctorch._backend import CardSchedule, _card
from rctorch.oscillators import Oscillator
from tests.cuda.mock_card import closed_loop, graph, loop_starts, network, results, uniform


def rolling(n_columns, n_units, dtype=torch.float32):
    loop = closed_loop(n_columns, n_units).to(dtype)
    return loop, *loop_starts(loop, 2), 2


def driving(n_units, dtype=torch.float32):
    return Reservoir(1, n_units, dtype=dtype), uniform(2, 2, 1).to(dtype).requires_grad_()


def integrating(n_nodes, n_replicas, degree, driven=False, dtype=torch.float32, **options):
    start = uniform(n_replicas, n_nodes, 3).to(dtype).requires_grad_()
    module = network(graph(n_nodes, n_nodes, degree=degree).to(dtype), **options)
    return module, start, 1, torch.stack([start, start]).detach() if driven else None


def wavy(x, y, z):
    return torch.sin(y) * torch.tanh(z), torch.exp(-abs(x)) - 2**y, torch.log(x**-2).sqrt()


DEFAULTS = {
    "closed loop": lambda: rolling(1, 200),
    "closed loop, 2 columns": lambda: rolling(2, 200),
    "closed loop, 3 columns": lambda: rolling(3, 200),
    "closed loop, few units": lambda: rolling(1, 60),
    "closed loop, 800 units": lambda: rolling(1, 800),
    "closed loop of a forcing": lambda: rolling(2, 500, torch.float64),
    "reservoir": lambda: driving(200),
    "small network": lambda: integrating(40, 48, 6),
    "network of 500 nodes": lambda: integrating(500, 10, 6),
    "large network": lambda: integrating(1200, 60, 6),
    "large network, few replicas": lambda: integrating(1200, 4, 6),
    "driven network": lambda: integrating(600, 10, 6, driven=True),
}
EXTREMES = {
    "closed loop, largest": lambda: rolling(128, 4096, torch.float64),
    "reservoir, largest": lambda: driving(4096, torch.float64),
    "own field": lambda: integrating(
        9, 2, 3, dtype=torch.float64, oscillator=Oscillator(wavy), coupling_matrix=torch.eye(3)
    ),
}


def resources(kernel):
    import triton

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernel.cubin")).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file]
        usage = dict(
            re.findall(r"\b(REG|STACK|LOCAL):(\d+)", subprocess.check_output(command, text=True))
        )
    return {
        "threads": 32 * kernel.metadata.num_warps,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared": kernel.metadata.shared,
    }


def compile_all(capability, cases):
    """``{case: {kernel: compiled}}``. Nothing is launched, so the CPU supplies the results."""
    import triton
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    compiled, own = {}, {}

    def build(kernel, grid):
        return lambda *a, **k: own.update({kernel.__name__: kernel.warmup(*a, grid=grid, **k)})

    def build_and_decline(schedule, problem, tracked, call):
        with suppress(FloatingPointError):  # the outputs were never written
            call(schedule.kernel, schedule.kernel.plan(problem))

    with (
        patch.object(triton.JITFunction, "__getitem__", build),
        patch.object(_card, "on_card", lambda tensor: True),
        patch.multiple(CardSchedule, place=lambda *_: "kernel", _fused=build_and_decline),
    ):
        for name, make in cases.items():
            own = compiled[name] = {}
            results(*make())
    return compiled


if __name__ == "__main__":
    built = compile_all(int(sys.argv[1]), DEFAULTS | EXTREMES)
    print(json.dumps({c: {n: resources(k) for n, k in own.items()} for c, own in built.items()}))
