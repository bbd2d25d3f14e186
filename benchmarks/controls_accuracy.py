"""Rates at conditions that were never recorded, beside Bell's law fitted to the counts.

python -m benchmarks.controls_accuracy [CASE ...] [--seeds 20] [--intervals]
"""

import argparse
import os
import warnings
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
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


def hairpin_chances(force):
    """The chances of unfolding and of folding within a step, by Bell's law, at a force in pN."""
    return np.exp(np.multiply.outer(np.subtract(force, 14.5), [0.6, -0.5])) / 150


def hairpin_levels(force):
    """The folded and the unfolded extension in nm. Both grow with the force, the second faster."""
    return np.array([0, 15]) + np.multiply.outer(np.subtract(force, 14.5), [4.0, 4.5])


def hairpin(forces, rng):
    """A recording under a force for each sample, with the bead's coloured noise of 3 nm."""
    flips = (rng.random((len(forces), 1)) < hairpin_chances(forces)).tolist()
    states = list(accumulate(flips, lambda state, flip: state ^ flip[state], initial=0))[:-1]
    noise = lfilter([3 * 0.8], [1, -0.6], rng.standard_normal(len(forces)))
    return hairpin_levels(forces)[np.arange(len(forces)), states] + noise


def hairpin_errors(seed, forces=(13.0, 14.0, 15.0, 16.0), asked=17.5, n_steps=50_000):
    """Dwell error %, covered %, position error in nm, and the distance of the rupture forces."""
    rng = np.random.default_rng(seed)
    X = [hairpin(np.full(n_steps, force), rng) for force in forces]
    model = NoiseTransitionRC(random_state=seed).fit(X, controls=forces)
    found, truth = model.kinetics(controls=asked), 1 / hairpin_chances(asked)
    low, high = found.mean_dwell_interval.T
    ramp = np.linspace(8, 20, 2000)
    paths = model.sample(len(ramp), 500, controls=ramp)
    states = model.predict_states(paths, controls=[ramp] * len(paths))
    ruptures = np.sort((states[states[:, 0] == 0] == 1).argmax(axis=1))
    exact = 1 - np.cumprod(1 - hairpin_chances(ramp)[:, 0])
    return [
        100 * np.abs(found.mean_dwell / truth - 1).mean(),
        100 * np.mean((low <= truth) & (truth <= high)),
        np.abs(found.states[:, 0] - hairpin_levels(asked)).max(),
        np.abs(np.arange(len(ruptures)) / len(ruptures) - exact[ruptures]).max(),
    ]


def alanine_errors(angles, kelvin, chosen):
    """At the other temperatures: errors % in the α-β rate of ``kinetics``, and of paths."""
    model = NoiseTransitionRC(periodic=360, random_state=0)
    model.fit(angles[chosen].reshape(-1, 20, 2), controls=kelvin[chosen].repeat(angles.shape[1]))
    phi, psi = model.stable_states_.T
    basins = np.where(phi > 0, -1, (psi > -120) & (psi < 40))  # β is 0, and α is 1
    crosses = np.add.outer(basins, basins) == 1
    rule, ratios = {"states": [[-113, 145], [-109, -48]], "periodic": 360, "window": 1}, []
    for other in np.delete(np.arange(len(kelvin)), chosen):
        found = model.kinetics(controls=kelvin[other])
        labels = model.predict_states(angles[other], controls=kelvin[other])
        paths = model.sample(1000, 32, controls=kelvin[other]).reshape(-1, 20, 2)
        between_cores = [kinetics.measure(X, **rule).rate for X in (paths, angles[other])]
        rate = (found.occupancy[:, None] * found.rates)[crosses].sum()
        ratios.append(
            [rate / crosses[labels[:, :-1], labels[:, 1:]].mean(), np.divide(*between_cores)]
        )
    return [len(basins), *(100 * np.abs(np.subtract(ratios, 1)).mean(axis=0))]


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
    wanted = tuple(options.cases or [""])
    for case in all_cases():
        if case.name.startswith(wanted):
            means = np.mean([errors(case, seed, options.intervals) for seed in seeds], axis=0)
            for value, row in zip(case.asked, means.tolist(), strict=True):
                print_row(case.name, value, *row)
            long_run.cache_clear()
    if "hairpin".startswith(wanted):
        print_header(
            "dwells, %", "covered, %", "positions, nm", "rupture forces, Kolmogorov distance"
        )
        print_row(*np.mean([hairpin_errors(seed) for seed in seeds], axis=0).tolist())
    alanine = Path(os.environ.get("RCTORCH_DATA", ""), "series", "alanine.npz")
    if "alanine".startswith(wanted) and alanine.is_file():
        print_header("alanine, trained at K", "states", "kinetics, %", "generated paths, %")
        with np.load(alanine) as data:
            angles, kelvin = data["angles"], data["kelvin"]
        for chosen in ([0, 10, 20, 30, 39], [4, 12, 20, 28, 36]):
            print_row(kelvin[chosen].round().tolist(), *alanine_errors(angles, kelvin, chosen))


if __name__ == "__main__":
    main()
