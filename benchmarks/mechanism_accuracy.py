"""Free energy, drift, passages and the committor against closed forms, and beside deeptime.

python -m benchmarks.mechanism_accuracy [profiles] [passages] [committor] [speed] [--seeds 10]
"""

import argparse
import warnings

import numpy as np
from deeptime.markov.msm import MaximumLikelihoodMSM
from deeptime.markov.tools.analysis import committor as chain_committor
from scipy.integrate import cumulative_trapezoid

from benchmarks import _closed_forms as exact
from benchmarks._report import best_time, print_header, print_row
from rctorch import kinetics, systems
from rctorch.estimators import NoiseTransitionRC

FIRST_SEED, EDGE, POINTS = 1000, 0.8, np.linspace(-0.7, 0.7, 15)
PEER_BINS = (8, 16, 32, 64)
WELLS = {
    "0.8 kT barrier": systems.double_well,
    "1.7 kT barrier": systems.double_well.variant(noise=0.15),
    "2.5 kT barrier": systems.double_well.variant(noise=0.1),
    "1.7 kT, measurement noise": systems.measured_well,
}
PLANE = systems.double_well_2d.variant(dt=0.01)
PLANE_POINTS = np.array([[x, y] for x in POINTS[::2] for y in (-0.5, 0, 0.5)])


def constants(system):
    """kT and D."""
    noise = system.parameters["noise"]
    return noise, noise * system.parameters.get("speed", 1)


def inside(truth, interval):
    return np.mean((interval[..., 0] <= truth) & (truth <= interval[..., 1]))


def profile_errors(system, n_steps, seed):
    noise, diffusion = constants(system)
    # Euler's steps have Boltzmann's density only when they are short.
    x = system(4 * n_steps, dt=system.dt / 4, random_state=seed)[0, ::4]
    profile = kinetics.free_energy(x)
    truth = exact.energy(profile.points[:, 0], noise) + np.sum(profile.points[:, 1:] ** 2, 1) / 0.6
    errors = (profile.values - truth)[truth < truth.min() + 3]
    barrier = profile.difference([0, 0][: x.shape[1]], [1, 0][: x.shape[1]])
    motion = kinetics.drift_diffusion(system(n_steps, random_state=seed), system.dt)
    u = motion.points[:, 0]
    return (
        errors.std(),
        inside(0.25 / noise, np.array(barrier[1:])),
        inside(diffusion / noise * (u - u**3), motion.drift_interval[:, 0]),
        np.median(np.abs(motion.diffusion[:, 0, 0] / diffusion - 1)),
        inside(diffusion, motion.diffusion_interval[:, 0, 0]),
    )


def profiles(seeds):
    print_header(
        *("system", "samples", "free energy, RMS error in kT", "barrier covered"),
        *("drift covered", "diffusion, median error", "diffusion covered"),
    )
    for name, system in [*list(WELLS.items())[:3], ("two columns", PLANE)]:
        for n_steps in (20_000, 200_000):
            rows = [profile_errors(system, n_steps, seed) for seed in seeds]
            print_row(name, n_steps, *np.mean(rows, axis=0))


def passages(seeds):
    print_header("system", "exact mean duration", "bias", "mean error", "covered")
    for name, system in WELLS.items():
        truth = exact.passage_time(*constants(system))
        recordings = (system(100_000, random_state=seed) for seed in seeds)
        found = np.array(
            [kinetics.passages(x, [-1, 1], system.dt).mean_duration for x in recordings]
        )
        errors = found[:, 0] / truth - 1
        print_row(name, truth, errors.mean(), np.abs(errors).mean(), inside(truth, found[:, 1:]))


def peer_committor(x, points, n_bins):
    """A reversible Markov model at a lag of one step, on bins that end exactly at the cores."""
    edges = np.linspace(-EDGE, EDGE, n_bins + 1)
    n_rows = 1 if x.shape[1] == 1 else 5
    sides = np.linspace(-1.25, 1.25, n_rows + 1)[1:-1]
    columns = np.digitize(x[:, 0], edges)
    cells = columns * n_rows + np.digitize(x[:, -1], sides)
    chain = MaximumLikelihoodMSM(lagtime=1).fit_fetch(cells)
    column, row = np.divmod(chain.count_model.state_symbols, n_rows)
    ends = (np.flatnonzero(column == end) for end in (0, n_bins + 1))
    chances = chain_committor(chain.transition_matrix, *ends)
    places = np.r_[-EDGE, (edges[1:] + edges[:-1]) / 2, EDGE][column]
    rows = np.digitize(points[:, -1], sides)
    pairs = zip(points[:, 0], rows, strict=True)
    return np.array([np.interp(u, places[row == own], chances[row == own]) for u, own in pairs])


def cubic_committor(x, points):
    """From a fit that is told the true form: a cubic drift and a constant diffusion."""
    steps, grid = np.diff(x), np.linspace(-EDGE, EDGE, 801)
    drift = np.polynomial.Polynomial.fit(x[:-1], steps, 3)
    weight = np.exp(-2 * drift.integ()(grid) / np.var(steps - drift(x[:-1])))
    integral = cumulative_trapezoid(weight, grid, initial=0)
    return np.interp(points, grid, integral / integral[-1])


def fitted(x, seed=0):
    states = np.outer([-1, 1], np.eye(x.shape[1])[0])
    return NoiseTransitionRC(states=states, random_state=seed).fit(x)


def committor(seeds):
    print_header(
        *("system", "mean error", "largest error", "covered", "deeptime, best bins"),
        *("ratio", "told the true form"),
    )
    for name, system in (WELLS | {"two columns": PLANE}).items():
        points = PLANE_POINTS if system is PLANE else POINTS[:, None]
        truth, errors, covered = exact.committor(points[:, 0], constants(system)[0]), [], []
        for seed in seeds:
            x = system(20_000, random_state=seed)[0]
            chances, interval = fitted(x, seed).committor(points, return_interval=True)
            peers = [peer_committor(x, points, n_bins) for n_bins in PEER_BINS]
            errors.append(
                np.abs([chances[:, 1], cubic_committor(x[:, 0], points[:, 0]), *peers] - truth)
            )
            covered.append(inside(truth, interval[:, 1]))
        ours, told, *peers = np.mean(errors, axis=(0, 2))
        largest = np.max(errors, axis=2)[:, 0].mean()
        print_row(name, ours, largest, np.mean(covered), min(peers), ours / min(peers), told)


def speed(_):
    print_header(
        *("samples", "fit, s", "committor, s", "with interval, s", "deeptime, s"),
        *("free energy, s", "drift and diffusion, s", "passages, s"),
    )
    for n_steps in (20_000, 1_000_000):
        x = systems.double_well(n_steps, random_state=FIRST_SEED)[0]
        model = fitted(x)
        calls = (
            lambda x=x: fitted(x),
            lambda model=model: model.committor(POINTS),
            lambda model=model: model.committor(POINTS, return_interval=True),
            lambda x=x: peer_committor(x, POINTS[:, None], 32),
            lambda x=x: kinetics.free_energy(x),
            lambda x=x: kinetics.drift_diffusion(x),
            lambda x=x: kinetics.passages(x),
        )
        print_row(n_steps, *map(best_time, calls))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (profiles, passages, committor, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.parts:
        parts[name](range(FIRST_SEED, FIRST_SEED + arguments.seeds))
