"""Start-up, and every public call on series at a small and a large size.

python -m benchmarks.transitions_calls [startup] [wells] [levels] [conditions]
"""

import io
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from matplotlib import pyplot

from benchmarks._report import best_time, print_header, print_row, run_sections, seconds
from benchmarks.speed_transitions import level_signal
from rctorch import kinetics, plots, systems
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


def shared_calls(x, folder):
    """What a user does with any recording."""
    model, path = NoiseTransitionRC(random_state=0).fit(x), Path(folder, "model.npz")
    counted, n_paths = kinetics.measure(x), max(1, len(x) // 5000)
    fan = model.forecast(x, 200, 5 * n_paths)
    return model, {
        "`fit`": lambda: NoiseTransitionRC(random_state=0).fit(x),
        "`sample`": lambda: model.sample(len(x)),
        "`forecast`, 5 steps": lambda: model.forecast(x, 5),
        "`transition_probability`, 100 steps": lambda: model.transition_probability(x, 100),
        "`relax`, 100 steps": lambda: model.relax(x[: 5 * n_paths], 100),
        "`predict`": lambda: model.predict(x),
        "`predict_states`": lambda: model.predict_states(x),
        "`transform`": lambda: model.transform(x),
        "`score`": lambda: model.score(x),
        "`kinetics`": model.kinetics,
        "`save` and `load`": lambda: (model.save(path), load(path)),
        "`kinetics.measure`": lambda: kinetics.measure(x),
        "`kinetics.assign_states`": lambda: kinetics.assign_states(x),
        "`kinetics.drift`": lambda: kinetics.drift(x),
        "`kinetics.spectrum`": lambda: kinetics.spectrum(x),
        "`kinetics.free_energy`": lambda: kinetics.free_energy(x),
        "`plots.trace`": lambda: drawn(plots.trace(x)),
        "`plots.forecast`": lambda: drawn(plots.forecast(x, fan)),
        "`plots.dwell_histogram`": lambda: drawn(plots.dwell_histogram(counted)),
        "`plots.dwell_mixture`": lambda: drawn(plots.dwell_mixture(counted, 0)),
        "`plots.resolution`": lambda: drawn(plots.resolution(counted)),
        "`plots.report`": lambda: drawn(plots.report(model, x)),
    }


def well_calls(n_steps, folder):
    x = systems.measured_well(n_steps, random_state=7)[0]
    model, calls = shared_calls(x, folder)
    return calls | {
        "`committor`, 20 points": lambda: model.committor(np.linspace(-1, 1, 20)),
        "`kinetics.passages`": lambda: kinetics.passages(x),
        "`kinetics.drift_diffusion`": lambda: kinetics.drift_diffusion(x),
        "`plots.committor`": lambda: drawn(plots.committor(model, x)),
        "`plots.relaxation`": lambda: drawn(plots.relaxation(model)),
    }


def level_calls(n_steps, folder):
    return shared_calls(level_signal(n_steps, 7), folder)[1]


def condition_calls(n_steps, folder):
    tilts, length = [-0.2, -0.1, 0.0, 0.1, 0.2], n_steps // 5
    X = [systems.double_well(length, tilt=c, random_state=i)[0] for i, c in enumerate(tilts)]
    model = NoiseTransitionRC(random_state=0).fit(X, controls=tilts)
    return {
        "`kinetics.by_condition`": lambda: kinetics.by_condition(X, tilts),
        "`fit`": lambda: NoiseTransitionRC(random_state=0).fit(X, controls=tilts),
        "`sample`, a ramp": lambda: model.sample(length, controls=np.linspace(-0.2, 0.2, length)),
        "`kinetics`": lambda: model.kinetics(controls=0.05),
    }


def time_calls(title, make_calls, sizes=(10_000, 1_000_000)):
    print_header(f"{title}, ms", *(f"{size:,} samples" for size in sizes))
    with tempfile.TemporaryDirectory() as folder:
        small, large = (make_calls(size, folder) for size in sizes)
        for name in small:  # the small input warms the large one up
            print_row(name, 1e3 * best_time(small[name], 2), 1e3 * seconds(large[name]))


def wells():
    time_calls("A well under measurement noise", well_calls)


def levels():
    time_calls("Three filtered levels", level_calls)


def conditions():
    time_calls("A well at five tilts", condition_calls, (50_000, 1_000_000))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_sections(startup, wells, levels, conditions)
