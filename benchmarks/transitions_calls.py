"""Start-up, and every public call on series at a small and a large size.

python -m benchmarks.transitions_calls
"""

import io
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch
from matplotlib import pyplot

from benchmarks._report import best_time, print_header, print_row
from rctorch import Reservoir, kinetics, plots, systems
from rctorch.estimators import NoiseTransitionRC, load

STARTUP = """
import time; start = time.perf_counter()
import numpy, torch, sklearn.base; libraries = time.perf_counter()
from rctorch.estimators import *; imported = time.perf_counter()
x = numpy.random.default_rng(0).normal(size=(10_000, 20))
x[:, 0] = 0.2 * x[:, 0] + (x[:, 1] > 2.5).cumsum() % 2
begin = time.perf_counter(); {call}
print(libraries - start, imported - libraries, time.perf_counter() - begin)
"""


def startup():
    print_header("first call, s", "cache", "import torch, sklearn", "import ours", "the call")
    for call in (
        "NoiseTransitionRC().fit(x[:, 0]).sample(1000)",
        "TEPCTransformer().fit_transform(x[:1000])",
    ):
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "warm"):
                command = [sys.executable, "-W", "ignore", "-c", STARTUP.format(call=call)]
                output = subprocess.check_output(
                    command, env=os.environ | {"NUMBA_CACHE_DIR": cache}
                )
                print_row(f"`{call.partition('(')[0]}`", state, *map(float, output.split()))


def drawn(result):
    result.figure.savefig(io.BytesIO())
    pyplot.close("all")


def calls(n_steps, folder):
    x = systems.measured_well(n_steps, random_state=7)[0]
    model, path = NoiseTransitionRC(random_state=0).fit(x), Path(folder, "model.npz")
    counted, n_paths = kinetics.measure(x), max(1, n_steps // 5000)
    fan, reservoir = model.forecast(x, 200, 5 * n_paths), Reservoir(1, random_state=0)
    inputs = torch.randn(n_paths, 100, 1, requires_grad=True)
    value, state = model.module_.stationary_starts(n_paths, 0)
    value.requires_grad_()
    return {
        "`fit`": lambda: NoiseTransitionRC(random_state=0).fit(x),
        "`sample`": lambda: model.sample(n_steps),
        "`forecast`, 5 steps": lambda: model.forecast(x, 5),
        "`transition_probability`, 100 steps": lambda: model.transition_probability(x, 100),
        "`relax`, 100 steps": lambda: model.relax(x[: 5 * n_paths], 100),
        "`predict`": lambda: model.predict(x),
        "`transform`": lambda: model.transform(x),
        "`score`": lambda: model.score(x),
        "`kinetics`": model.kinetics,
        "`save` and `load`": lambda: (model.save(path), load(path)),
        "`kinetics.measure`, states found": lambda: kinetics.measure(x),
        "`kinetics.assign_states`": lambda: kinetics.assign_states(x),
        "`kinetics.drift`": lambda: kinetics.drift(x),
        "`kinetics.spectrum`": lambda: kinetics.spectrum(x),
        "`Reservoir`, 100 steps and backward": lambda: reservoir(inputs).sum().backward(),
        "`ClosedLoop`, the same": lambda: model.module_.loop(value, state, 100)[0].sum().backward(),
        "`plots.trace`": lambda: drawn(plots.trace(x)),
        "`plots.relaxation`": lambda: drawn(plots.relaxation(model)),
        "`plots.forecast`": lambda: drawn(plots.forecast(x, fan)),
        "`plots.dwell_histogram`": lambda: drawn(plots.dwell_histogram(counted)),
        "`plots.count_histogram`": lambda: drawn(plots.count_histogram(counted)),
        "`plots.spectra`": lambda: drawn(plots.spectra(x)),
        "`plots.landscape`": lambda: drawn(plots.landscape(x)),
        "`plots.separated_noise`": lambda: drawn(plots.separated_noise(model, x)),
        "`plots.drift`": lambda: drawn(plots.drift(model, x)),
        "`plots.report`": lambda: drawn(plots.report(model, x)),
    }


def main():
    warnings.simplefilter("ignore")
    startup()
    print_header("ms", "5,000 samples, or 1 path", "1,000,000 samples, or 200 paths")
    with tempfile.TemporaryDirectory() as folder:
        small, large = calls(5000, folder), calls(1_000_000, folder)
        for name in small:
            print_row(name, 1e3 * best_time(small[name]), 1e3 * best_time(large[name], 1))


if __name__ == "__main__":
    main()
