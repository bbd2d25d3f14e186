"""Rates at conditions that were never recorded, beside Bell's law fitted to the counts.

python -m benchmarks.controls_accuracy [CASE ...] [--seeds 20] [--intervals]
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
from sklearn.linear_model import PoissonRegressor

from benchmarks._report import print_header, print_row
from rctorch import kinetics, systems
from rctorch.estimators import NoiseTransitionRC

N_STEPS, TILTS = 20_000, (-0.1, 0.0, 0.1)
WELLS = {
    "plain": systems.double_well.variant(speed=1.0, noise=0.15, dt=0.05),
    "measurement noise": systems.measured_well,
    "inertial": systems.inertial_well,
}


@dataclass(frozen=True)
class Case:
    """``recorded`` holds the values of ``parameter``; none means one recording of ramps."""

    name: str
    system: systems.System
    parameter: str
    recorded: tuple
    asked: tuple

    def training(self, seed):
        controls = list(self.recorded) or [ramps(3 * N_STEPS, 0.2)]
        rng, length = np.random.default_rng(seed), 3 * N_STEPS // len(controls)
        X = [self.system(length, random_state=rng, **{self.parameter: c})[0] for c in controls]
        return X, controls


def ramps(n_steps, height, period=10_000):
    return height * (np.abs(4 * (np.arange(n_steps) / period % 1) - 2) - 1)


@cache
def long_run(case, value):
    return case.system(150_000, 64, random_state=2**20, **{case.parameter: value})[:, 5000:]


def exit_rates(found):
    return found.rates[[0, 1], [1, 0]]


def bell(recorded, counted, value):
    """Both rates at ``value``, from a Poisson regression of the counts on the control."""
    x, rates = np.array([*recorded, value])[:, None] / np.std(recorded), []
    for state in (0, 1):
        times = np.array([each.time_in_state[state] for each in counted]) + 1e-9
        counts = np.array([each.counts[state, 1 - state] for each in counted])
        fit = PoissonRegressor(alpha=1e-9, tol=1e-8).fit(x[:-1], counts / times, times)
        rates.append(fit.predict(x[-1:])[0])
    return np.array(rates)


def errors(case, seed, with_intervals):
    """For each asked value: the model's error, that of Bell's law, and the intervals' merits."""
    X, controls = case.training(seed)
    model = NoiseTransitionRC(random_state=seed).fit(X, controls=controls)
    rule = {"states": model.stable_states_, "window": model.cores_.window}
    counted = [kinetics.measure(x, **rule) for x in X]
    rows = []
    for value in case.asked:
        truth = exit_rates(kinetics.measure(long_run(case, value), **rule))
        covered = width = np.nan
        if with_intervals:
            found = model.kinetics(controls=value)
            low, high = found.rates_interval[[0, 1], [1, 0]].T
            covered, width = np.mean((low <= truth) & (truth <= high)), np.log(high / low).mean()
        else:
            found = kinetics.measure(model.sample(60_000, 32, controls=value), **rule)
        plain = bell(case.recorded, counted, value) if case.recorded else np.nan
        misses = [np.abs(np.log(rates / truth)).mean() for rates in (exit_rates(found), plain)]
        rows.append([*(100 * np.array([*misses, covered])), np.exp(width)])
    return rows


def all_cases():
    cases = [Case(name, well, "tilt", TILTS, (0.05, 0.2)) for name, well in WELLS.items()]
    cases += [Case(f"ramps, {name}", well, "tilt", (), (0.05, 0.2)) for name, well in WELLS.items()]
    return [*cases, Case("heated", WELLS["plain"], "noise", (0.2, 0.25, 0.3), (0.225, 0.15))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="run only cases whose names start with these")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=3000)
    parser.add_argument("--intervals", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print_header("case", "asked at", "model, %", "Bell's law, %", "covered, %", "high over low")
    for case in all_cases():
        if case.name.startswith(tuple(options.cases or [""])):
            means = np.mean([errors(case, seed, options.intervals) for seed in seeds], axis=0)
            for value, row in zip(case.asked, means.tolist(), strict=True):
                print_row(case.name, value, *row)
            long_run.cache_clear()


if __name__ == "__main__":
    main()
