"""``sample``, ``fit`` and ``kinetics.measure`` beside the fastest peers, warm, on the same cores.

python -m benchmarks.speed_transitions [sample] [fit] [default] [measure] [limit]
"""

import operator
import warnings
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks import _reservoir_peers as peers
from benchmarks._report import best_time, print_header, print_row, race, run_sections
from rctorch import kinetics, systems
from rctorch.estimators import NoiseTransitionRC

FITTING_PEERS = ("reservoirpy NumPy", "reservoirpy JAX", "resdag")


def fixed(n_units, **more):
    graph = {"degree": peers.DEGREE, "spectral_radius": peers.RADIUS}
    single = {"leak_rate": peers.LEAK_RATE, "ridge": peers.RIDGE, "noise_scale": 1.0}
    return NoiseTransitionRC(n_units, **graph, **single, self_check=False, random_state=0, **more)


def recording(n_steps, n_columns=1):
    return systems.double_well(n_steps, n_columns, random_state=0)[..., 0].T


def level_signal(n_steps, seed=0):
    settings = {"n_levels": 3, "dwell": 50, "noise": 0.25, "artefact": "filtered"}
    return systems.level_signal(n_steps, **settings, random_state=seed).data


def sample():
    print_header("units", "columns", "paths", "ours, µs/step", "fastest peer", "µs/step", "ratio")
    for n_units, n_columns in ((100, 1), (800, 1), (800, 3), (2000, 1)):
        model = fixed(n_units).fit(recording(10_000, n_columns))
        for n_paths in (1, 10, 1000):
            n_steps = int(np.clip(1.5e7 / (n_units * n_paths), 100, 10_000))
            names, forms = zip(*peers.samplers(model.module_.loop, n_paths, n_steps), strict=True)
            calls = partial(model.sample, n_steps, n_paths), *forms
            ours, *others = race(*calls, repeats=2, in_a_row=1 if n_paths == 1000 else 3)
            theirs, name = min(zip(others, names, strict=True))
            times = (1e6 * ours / n_steps, name, 1e6 * theirs / n_steps, theirs / ours)
            print_row(n_units, n_columns, n_paths, *times)


def peer_fits(x):
    on_jax = partial(peers.reservoirpy_fit, on_jax=True)
    return [partial(call, x, 800) for call in (peers.reservoirpy_fit, on_jax, peers.resdag_fit)]


def fit():
    print_header("fixed fit, 800 units, steps", "ours, s", *FITTING_PEERS, "ratio to the fastest")
    for n_steps in (10_000, 100_000):
        x = recording(n_steps)
        ours, *theirs = race(partial(fixed(800).fit, x), *peer_fits(x))
        print_row(f"{n_steps:,}", ours, *theirs, min(theirs) / ours)


def default():
    """Each row is the mean of three recordings. The peers fit 800 units once, with no search."""
    print_header("default fit", "steps", "ours, s", *FITTING_PEERS[:2], "ratio to the fastest")
    wells = ("double well", "measurement noise", "inertial", "2D non-gradient")
    cases = {(name, 10_000): systems.CATALOGUE[name](10_000, 3, random_state=1) for name in wells}
    cases["double well", 100_000] = systems.double_well(100_000, 3, random_state=1)
    cases["three levels", 10_000] = [level_signal(10_000, seed)[:, None] for seed in range(3)]
    model = NoiseTransitionRC(random_state=0)
    for (name, n_steps), series in cases.items():
        times = [race(partial(model.fit, x), *peer_fits(x)[:2], repeats=2) for x in series]
        ours, *theirs = np.mean(times, axis=0)
        print_row(name, f"{n_steps:,}", ours, *theirs, min(theirs) / ours)


def measure():
    from deeptime.clustering import ClusterModel
    from deeptime.markov import TransitionCountEstimator

    def with_deeptime(x, states):
        labels = ClusterModel(states).transform(x, n_jobs=torch.get_num_threads())
        return TransitionCountEstimator(1, "sliding").fit_fetch(labels)

    names = 'method="wells", s', 'method="auto", s', "deeptime, s", "ratios"
    print_header("measure, 10 million samples, states given", *names)
    for name in ("double well", "measurement noise", "tristable"):
        system = systems.CATALOGUE[name]
        x, states = system(10**7, random_state=0)[0], system.stable_states
        calls = [partial(kinetics.measure, x, states, method=how) for how in ("wells", "auto")]
        *ours, theirs = race(*calls, partial(with_deeptime, x, states))
        print_row(name, *ours, theirs, " and ".join(f"{theirs / time:.2f}" for time in ours))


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
    run_sections(sample, fit, default, measure, limit)
