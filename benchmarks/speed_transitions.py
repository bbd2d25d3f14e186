"""``sample``, ``fit`` and ``kinetics.measure`` beside the fastest peers, warm, on the same cores.

python -m benchmarks.speed_transitions [sample] [fit] [measure] [limit]
"""

import itertools
import operator
import sys
import warnings
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks import _reservoir_peers as peers
from benchmarks._report import best_time, print_header, print_row
from rctorch import kinetics, systems
from rctorch.estimators import NoiseTransitionRC


def fixed(n_units, **more):
    graph = {"degree": peers.DEGREE, "spectral_radius": peers.RADIUS}
    single = {"leak_rate": peers.LEAK_RATE, "ridge": peers.RIDGE, "noise_scale": 1.0}
    return NoiseTransitionRC(n_units, **graph, **single, self_check=False, random_state=0, **more)


def recording(n_steps, n_columns=1):
    return systems.double_well(n_steps, n_columns, random_state=0)[..., 0].T


def sample():
    print_header(
        "units", "paths", "columns", "steps", "ours, µs/step", "fastest peer", "µs", "ratio"
    )
    for n_units, n_columns in itertools.product((100, 800, 2000), (1, 3)):
        model = fixed(n_units).fit(recording(10_000, n_columns))
        for n_paths in (1, 10, 100, 1000):
            n_steps = int(np.clip(3e7 / (n_units * n_paths), 100, 10_000))
            ours = best_time(partial(model.sample, n_steps, n_paths), 5)
            forms = peers.samplers(model.module_.loop, n_paths, n_steps)
            theirs, name = min((best_time(call, 2), name) for name, call in forms)
            times = (1e6 * ours / n_steps, name, 1e6 * theirs / n_steps, theirs / ours)
            print_row(n_units, n_paths, n_columns, n_steps, *times)


def fit():
    names = ("reservoirpy NumPy", "reservoirpy JAX", "resdag")
    print_header("fit", "steps", "ours, s", *names, "ratio to the fastest")
    for n_steps in (10_000, 100_000):
        x = recording(n_steps)
        calls = (
            peers.reservoirpy_fit,
            partial(peers.reservoirpy_fit, on_jax=True),
            peers.resdag_fit,
        )
        theirs = [best_time(partial(call, x, 800), 2) for call in calls]
        ours = best_time(partial(fixed(800).fit, x))
        print_row("fixed, 800 units", n_steps, ours, *theirs, min(theirs) / ours)
        if n_steps == 10_000:
            for name in ("double well", "measurement noise", "inertial", "2D non-gradient"):
                series = systems.CATALOGUE[name](n_steps, 5, random_state=1)
                default = NoiseTransitionRC(random_state=0)
                ours = np.mean([best_time(partial(default.fit, one), 1) for one in series])
                print_row(f"default, {name}", n_steps, ours, *theirs, min(theirs) / ours)


def measure():
    from deeptime.clustering import ClusterModel
    from deeptime.markov import TransitionCountEstimator

    def with_deeptime(x, states):
        labels = ClusterModel(states).transform(x, n_jobs=torch.get_num_threads())
        return TransitionCountEstimator(1, "sliding").fit_fetch(labels)

    print_header("measure, 10 million samples", "ours, s", "deeptime, s", "ratio")
    for name in ("double well", "measurement noise", "tristable"):
        system = systems.CATALOGUE[name]
        x, states = system(10**7, random_state=0)[0], system.stable_states
        ours, theirs = (best_time(partial(f, x, states)) for f in (kinetics.measure, with_deeptime))
        print_row(name, ours, theirs, theirs / ours)


def limit():
    """A unit's step is 2 (degree + 2 columns + 1) + 23 operations, of which tanh takes 20."""
    n_threads, model = torch.get_num_threads(), fixed(800).fit(recording(10_000))
    square, operations = torch.rand(2000, 2000), 800 * (2 * (peers.DEGREE + 3) + 23)
    print_header("threads", "paths", "GFLOP/s", "float32 matrix product", "share")
    for threads in sorted({1, n_threads}):
        torch.set_num_threads(threads)
        with threadpool_limits(threads):
            fastest = min(
                best_time(partial(operator.matmul, a, a)) for a in (square, square.numpy())
            )
        peak = 2 * len(square) ** 3 / fastest / 1e9
        for n_paths, n_steps in ((1, 100_000), (256, 2000)):
            seconds = best_time(partial(model.sample, n_steps, n_paths))
            reached = operations * n_paths * n_steps / seconds / 1e9
            print_row(threads, n_paths, reached, peak, reached / peak)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (sample, fit, measure, limit):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
