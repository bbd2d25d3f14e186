"""Coverage of the rate intervals, and calibration of the transition probability.

python -m benchmarks.transitions_uncertainty [--recordings 100]
"""

import argparse
import time
import warnings

import numpy as np

from benchmarks._report import print_header, print_row
from benchmarks._transition_cases import NINE
from rctorch import kinetics, systems
from rctorch.estimators import NoiseTransitionRC

SYSTEMS = ("double well", "inertial", "measurement noise")


def fitted(name, seed):
    x = systems.CATALOGUE[name](NINE[name], random_state=seed)[0]
    return NoiseTransitionRC(random_state=seed).fit(x)


def coverage(name, seeds):
    """The truth is the rate counted between the model's own states in a run 100 times as long."""
    long_run = systems.CATALOGUE[name](5 * NINE[name], 20, random_state=2**20)
    rows = []
    for seed in seeds:
        model = fitted(name, seed)
        truth = kinetics.measure(long_run, model.stable_states_, window=model.cores_.window).rate
        start = time.perf_counter()
        own, counted = model.kinetics().rate_interval, model.data_kinetics_.rate_interval
        covers = [low <= truth <= high for low, high in (own, counted)]
        rows.append([*covers, np.ptp(own) / np.ptp(counted), time.perf_counter() - start])
    own, counted, widths, seconds = np.transpose(rows)
    hits = [f"{int(found.sum())} of {len(seeds)}" for found in (own, counted)]
    print_row(name, *hits, widths.mean(), widths.max(), np.median(seconds))


def forecasts(name, seeds, horizon=100, n_origins=200, history=400):
    """Pairs of a stated probability and what then happened, on fresh paths."""
    for seed in seeds:
        model = fitted(name, seed)
        paths = systems.CATALOGUE[name](2000 + horizon, n_origins, random_state=seed + 2**20)
        for index, path in enumerate(paths[:, -history - horizon :]):
            stated = model.transition_probability(path[:history], horizon, 192, index)
            before, after = (
                kinetics.measure(part, model.stable_states_, window=model.cores_.window)
                for part in (path[:history], path)
            )
            yield stated, after.n_transitions > before.n_transitions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=2000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.recordings)
    print_header("system", "model covers", "counting covers", "mean width ratio", "largest", "s")
    for name in SYSTEMS:
        coverage(name, seeds)
    edges = [0.15, 0.3, 0.5, 0.75]
    names = [f"{low} to {high}" for low, high in zip([0, *edges], [*edges, 1], strict=True)]
    print_header("stated / happened (origins)", *names, "Brier score", "with a constant rate")
    for name in SYSTEMS:
        stated, happened = np.array(list(forecasts(name, seeds[:10]))).T
        bins = [np.digitize(stated, edges) == i for i in range(len(names))]
        cells = [
            f"{stated[b].mean():.2f} / {happened[b].mean():.2f} ({b.sum()})" if b.any() else "none"
            for b in bins
        ]
        print_row(name, *cells, np.mean((stated - happened) ** 2), happened.var())


if __name__ == "__main__":
    main()
