"""Times of the simulators, of tuning trials, and of noise="reservoir".

python -m benchmarks.speed_small_calls
"""

import time
import warnings
from functools import partial

from optuna.pruners import NopPruner
from sklearn.datasets import load_digits

from benchmarks._report import best_time, print_header, print_row, seconds
from rctorch import systems
from rctorch.estimators import NoiseTransitionRC, TEPCTransformer
from rctorch.transitions import FitWarning
from rctorch.tuning import tune

SIZES = ((100, 1), (10_000, 1), (10_000, 100))
N_TRIALS = 6


def time_simulators():
    print_header("Simulator, ms", *(f"{steps:,} steps x {paths}" for steps, paths in SIZES))
    seen = set()
    for name, system in systems.CATALOGUE.items():
        if system.equation not in seen:  # its variants cost the same
            seen.add(system.equation)
            times = [best_time(partial(system, *size, random_state=0), 1) for size in SIZES]
            print_row(name, *(1e3 * each for each in times))


def time_tuning():
    print_header("Tuning, three folds", "One trial, s", f"{N_TRIALS} trials, confirmed, s")
    X, y = load_digits(return_X_y=True)
    tasks = {
        "NoiseTransitionRC, 10,000 steps": (
            NoiseTransitionRC(),
            systems.double_well(10_000, random_state=0)[0],
            None,
        ),
        "TEPCTransformer and a forest, 600 x 64": (TEPCTransformer(), X[:600], y[:600]),
    }
    for name, (estimator, *data) in tasks.items():
        estimator.fit(data[0])
        began = time.perf_counter()
        trials = tune(estimator, *data, n_trials=N_TRIALS, pruner=NopPruner()).study_.trials
        whole = time.perf_counter() - began
        print_row(name, sum(t.duration.total_seconds() for t in trials) / N_TRIALS, whole)


def time_forcing():
    calls = ("forecast 5 steps", "forecast 300 steps x 50", "sample 10,000 steps x 100")
    print_header('noise="reservoir", steps', "fit, s", *(f"{call}, ms" for call in calls))
    forced = systems.lorenz63_well(30_000, random_state=0)[0]
    recordings = {
        "Lorenz-63 forcing, 2,000": forced[:2000],
        "Lorenz-63 forcing, 8,000": forced[:8000],
        "Lorenz-63 forcing, 30,000": forced,
        "white noise, 8,000": systems.double_well(8000, random_state=0)[0],
    }
    model = NoiseTransitionRC(noise="reservoir", random_state=0).fit(forced[:500])
    for name, X in recordings.items():
        fitting = seconds(model.fit, X)
        uses = (
            partial(model.forecast, X, 5),
            partial(model.forecast, X, 300, 50),
            partial(model.sample, 10_000, 100),
        )
        print_row(name, fitting, *(1e3 * best_time(use, 2) for use in uses))


if __name__ == "__main__":
    warnings.simplefilter("ignore", FitWarning)
    time_simulators()
    time_tuning()
    time_forcing()
