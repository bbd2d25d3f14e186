"""States and rates of signals that jump between levels, beside hmmlearn.

python -m benchmarks.levels_accuracy [family] [recordings] [intervals] [nothing] [speed]
"""

import argparse
import logging
import os
import warnings
from pathlib import Path

import numpy as np
from scipy import signal

from benchmarks._report import in_new_process, peak_gib, print_header, print_row, seconds
from rctorch import kinetics, systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.systems._levels import ARTEFACTS

DATA = Path(os.environ.get("RCTORCH_DATA", ""), "series")


def with_warnings(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return call(*arguments, **options), bool(caught)


def hmmlearn_sweep(data, n_iter=30, implementation="scaling", most=8):
    """The Gaussian model with the best BIC, started from evenly spaced, lasting states."""
    from hmmlearn.hmm import GaussianHMM

    traces = data.reshape(-1, data.shape[1] if data.ndim == 3 else len(data))
    lengths, x = np.isfinite(traces).sum(axis=1), data[np.isfinite(data)][:, None].astype(float)
    models = []
    for size in range(1, most + 1):
        model = GaussianHMM(size, n_iter=n_iter, implementation=implementation, init_params="s")
        model.means_ = np.linspace(*np.quantile(x, [0.02, 0.98]), size)[:, None]
        model.covars_, model.transmat_ = (
            np.full((size, 1), x.var() / size),
            0.9 * np.eye(size) + 0.1 / size,
        )
        models.append(model.fit(x, lengths))
    best = min(models, key=lambda model: model.bic(x, lengths))
    return best.n_components, 1 - best.predict_proba(x, lengths).mean(
        axis=0
    ) @ best.transmat_.diagonal()


def family(options):
    def table(call):
        k, warned = with_warnings(call)
        return len(k.states), k.rate, warned

    methods = {
        "measure": lambda x: table(lambda: kinetics.measure(x)),
        "model": lambda x: table(lambda: NoiseTransitionRC(random_state=0).fit(x).kinetics()),
        "hmmlearn": lambda x: (*hmmlearn_sweep(x), False),
    }
    print_header("method", "artefact", "right %", "median error %", "wrong in silence %")
    for name in options.methods:
        rows = []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            made = systems.level_signal(30_000, artefact=ARTEFACTS[seed % 7], random_state=seed)
            n_levels, rate, warned = methods[name](made.data)
            error = abs(rate / made.rate - 1)
            is_right = n_levels == len(np.unique(made.labels)) and error < 0.15
            rows.append([seed % 7, is_right, error, not (is_right or warned)])
        found = np.array(rows)
        for artefact, own in [
            *((a, found[found[:, 0] == i]) for i, a in enumerate(ARTEFACTS)),
            ("all", found),
        ]:
            print_row(
                name,
                artefact,
                100 * own[:, 1].mean(),
                100 * np.median(own[:, 2]),
                100 * own[:, 3].mean(),
            )


def recordings(options):
    channels = np.load(DATA / "channels.npz")
    print_header("channel", "levels", "true", "rate / truth", "accuracy %", "thresholds %")
    for name in ("bursts", "three", "five", "hum", "drift"):
        x, truth = channels[name], channels[f"{name}_open"]
        k, levels = kinetics.measure(x), np.array([x[truth == i].mean() for i in np.unique(truth)])
        guesses = kinetics.assign_states(x), np.abs(x[:, None] - levels).argmin(axis=1)
        accuracies = (f"{100 * np.mean(guess == truth):.2f}" for guess in guesses)
        print_row(
            name, len(k.states), len(levels), k.rate / np.mean(np.diff(truth) != 0), *accuracies
        )
    print_header("tweezers", "states", "rate /s", "after averaging pairs")
    for file, name, dt in (
        ("riboswitch", "a", 1e-4),
        ("riboswitch", "b", 1e-4),
        ("rnase_h", "x", 1e-3),
    ):
        x = np.load(DATA / f"{file}.npz")[name]
        raw, pairs = (
            kinetics.measure(x, dt=dt),
            kinetics.measure(x.reshape(-1, 2).mean(1), dt=2 * dt),
        )
        print_row(f"{file} {name}", raw.states[:, 0].round(1), raw.rate, pairs.rate)
    found = [
        kinetics.find_states(x, periodic=360).T for x in np.load(DATA / "alanine.npz")["angles"]
    ]
    both = sum(
        ((phi < 0) & (abs(psi + 50) < 40)).any() and ((phi < 0) & (psi > 110)).any()
        for phi, psi in found
    )
    sizes = [states.shape[1] for states in found]
    print(f"\nAlanine: α and β at {both} of 40 temperatures; {min(sizes)} to {max(sizes)} states")


def intervals(options):
    def flips(rng, rates, n_steps):
        return (rng.random((len(rates), n_steps)) < rates[:, None]).cumsum(axis=1)[..., None] % 2

    cases = {
        "dwell 50, noise 0.2": (lambda rng: flips(rng, np.array([0.02]), 20_000), 0.2, 0.02),
        "dwell 10, noise 0.6": (lambda rng: flips(rng, np.array([0.1]), 20_000), 0.6, 0.1),
        "50 molecules": (
            lambda rng: flips(rng, 0.02 * rng.lognormal(-0.18, 0.6, 50), 600),
            0.3,
            0.02,
        ),
    }
    print_header("case", "covered of 100", "mean rate / truth", "upper / lower bound")
    for name, (make, noise, truth) in cases.items():
        rows = []
        for rng in map(np.random.default_rng, range(options.first_seed, options.first_seed + 100)):
            labels = make(rng)
            k = kinetics.measure(labels + noise * rng.standard_normal(labels.shape))
            low, high = k.rate_interval
            rows.append([100 * (low < truth < high), k.rate / truth, high / low])
        print_row(name, *np.mean(rows, axis=0).tolist())


def nothing(options):
    n_steps, time = 20_000, np.arange(20_000)
    kinds = {
        "random walk": lambda rng: rng.standard_normal(n_steps).cumsum(),
        "slow wander": lambda rng: signal.lfilter([1], [1, -0.999], rng.standard_normal(n_steps)),
        "flat noise": lambda rng: rng.random(n_steps),
        "skewed noise": lambda rng: rng.exponential(size=n_steps),
        "sine": lambda rng: np.sin(time / rng.uniform(5, 500)) + 0.3 * rng.standard_normal(n_steps),
    }
    print_header("signal", "one state, of 20", "more, with a warning", "more, in silence")
    for name, make in kinds.items():
        seeds = range(options.first_seed + 1000, options.first_seed + 1020)
        results = [
            with_warnings(kinetics.measure, make(np.random.default_rng(seed))) for seed in seeds
        ]
        kind = [0 if len(k.states) == 1 else 2 - warned for k, warned in results]
        print_row(name, *np.bincount(kind, minlength=3))


def long_recording(n_steps):
    x = systems.level_signal(n_steps, n_levels=5, artefact="hum", random_state=0).data
    kinetics.measure(x[:5000])
    return seconds(kinetics.measure, x), peak_gib()


def speed(options):
    from hmmlearn.hmm import GaussianHMM

    def sweep(x, implementation):
        return [
            GaussianHMM(k, implementation=implementation, random_state=0).fit(x).bic(x)
            for k in range(1, 8)
        ]

    print_header("100,000 samples", "measure, s", "hmmlearn's default, s", "with scaling, s")
    for n_levels, dwell in ((2, 100), (4, 30), (7, 10)):
        x = systems.level_signal(
            100_000, n_levels=n_levels, dwell=dwell, artefact="clean", random_state=5
        ).data[:, None]
        theirs = (seconds(sweep, x, name) for name in ("log", "scaling"))
        kinetics.measure(x[:5000])
        print_row(f"{n_levels} levels", seconds(kinetics.measure, x), *theirs)
    print_header("samples, with hum", "seconds", "peak GiB")
    for n_steps in (10**6, 10**7):
        print_row(f"{n_steps:,}", *in_new_process(long_recording, n_steps))


def main():
    parts = {part.__name__: part for part in (family, recordings, intervals, nothing, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--methods", nargs="*", default=["measure", "model", "hmmlearn"])
    parser.add_argument("--seeds", type=int, default=210)
    parser.add_argument("--first-seed", type=int, default=7000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
