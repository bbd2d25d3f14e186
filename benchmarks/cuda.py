"""The CUDA tests, then the card beside this library's CPU speed and beside resdag on the card.

python -m benchmarks.cuda        --rehearse runs the same code at small sizes on the CPU

It needs torch, numpy, scipy, numba, scikit-learn, torchdiffeq, tqdm and pytest. resdag is optional.
"""

import argparse
import importlib.util
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import torch

from benchmarks._report import best_time, print_header, print_row
from benchmarks._reservoir_peers import resdag_sampler
from benchmarks.speed_transitions import fixed, recording
from rctorch.estimators import TEPCTransformer


def timed(call):
    def finished():
        call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    return best_time(finished, 2)


def sampling(card, sizes, n_steps):
    x = torch.tensor(recording(10_000), dtype=torch.float32)
    on_cpu, on_card = (fixed(800, device=device).fit(x.to(device)) for device in ("cpu", card))
    print_header("paths", "CPU, µs/step", "card", "CPU / card", "resdag on the card", "/ card")
    for n_paths in sizes:
        cpu, ours = (timed(partial(model.sample, n_steps, n_paths)) for model in (on_cpu, on_card))
        peer = float("nan")
        if importlib.util.find_spec("resdag"):
            request = (on_card.module_.loop, n_paths, n_steps)
            peer = min(timed(resdag_sampler(*request, dense=dense)) for dense in (False, True))
        unit = 1e6 / n_steps
        print_row(n_paths, unit * cpu, unit * ours, cpu / ours, unit * peer, peer / ours)


def fitting(card, sizes):
    print_header("work", "rows", "CPU, s", "card, s", "CPU / card")
    for n_rows in sizes:
        x = torch.tensor(recording(10 * n_rows), dtype=torch.float32)
        table = torch.randn(n_rows, 100, generator=torch.Generator().manual_seed(0))
        for name, data, call in (
            ("`fit`, 800 units", x, lambda device: fixed(800, device=device).fit),
            ("`fit_transform`", table, lambda device: TEPCTransformer(device=device).fit_transform),
        ):
            cpu, ours = (timed(partial(call(device), data.to(device))) for device in ("cpu", card))
            print_row(name, len(data), cpu, ours, cpu / ours)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearsing = parser.parse_args().rehearse
    if not (rehearsing or torch.cuda.is_available()):
        sys.exit("PyTorch finds no CUDA card. With --rehearse, the same code runs on the CPU.")
    tests = [sys.executable, "-m", "pytest", "-q", "tests/modules"]
    status = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode
    warnings.simplefilter("ignore")
    card, name = ("cpu", "none") if rehearsing else ("cuda", torch.cuda.get_device_name())
    print(f"Card: {name}. torch {torch.__version__}, {torch.get_num_threads()} CPU threads.")
    sampling(card, (1, 10) if rehearsing else (1, 100, 1000, 10_000), 200 if rehearsing else 2000)
    fitting(card, (200,) if rehearsing else (2000, 20_000))
    sys.exit(status)


if __name__ == "__main__":
    main()
