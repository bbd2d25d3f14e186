"""The systems and recordings on which generators of transitions are scored, and the scores."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import signal

from rctorch import datasets, kinetics, systems

NINE = {
    "double well": 10_000,
    "tilted well": 10_000,
    "2D non-gradient": 20_000,
    "tristable": 50_000,
    "multiplicative noise": 30_000,
    "Lévy noise": 20_000,
    "inertial": 20_000,
    "measurement noise": 20_000,
    "Ornstein-Uhlenbeck forcing": 20_000,
}
OTHERS = {
    "2D gradient": 20_000,
    "2D tilted gradient": 20_000,
    "2D tilted non-gradient": 25_000,
    "limit cycle": 20_000,
}
TALIN_CORES = {"states": [12, 28], "reach": 0, "window": 1}


@dataclass
class Case:
    """``training(seed)`` gives what is learned from; ``unseen()`` the paths that are the truth."""

    name: str
    training: object
    unseen: object
    counting: dict = field(default_factory=dict)

    @cached_property
    def truth(self):
        return self.describe(self.unseen())

    def describe(self, paths):
        counted = kinetics.measure(paths, **self.counting)
        _, power = kinetics.spectrum(paths, block=2048)
        edges = np.unique(np.geomspace(1, len(power), 21).round().astype(int))
        values = paths.reshape(-1, paths.shape[-1])
        return {
            "rate": counted.rate,
            "dwell": counted.mean_dwell,
            "quantiles": np.quantile(values[::7], np.linspace(0.0025, 0.9975, 200), axis=0),
            "bands": 10 * np.log10(np.add.reduceat(power, edges[:-1]) + 1e-300),
            "step": np.diff(paths, axis=1).std(),
        }

    def errors(self, paths):
        """Rate %, dwell %, Wasserstein in deviations, spectrum dB, step %, diverged paths %."""
        truth = self.truth
        span = np.abs(truth["quantiles"]).max()
        kept = paths[np.abs(paths).max(axis=(1, 2)) < 100 * span]
        diverged = 100 * (1 - len(kept) / len(paths))
        if not len(kept):
            return np.array([np.nan] * 5 + [diverged])
        found = self.describe(kept)

        def percent(key):  # a state that is never left or entered counts as 1,000% off
            return np.nan_to_num(100 * np.abs(found[key] / truth[key] - 1), nan=1e3).clip(0, 1e3)

        distance = np.abs(found["quantiles"] - truth["quantiles"]) / truth["quantiles"].std(axis=0)
        spectrum = np.sqrt(np.mean((found["bands"] - truth["bands"]) ** 2))
        scores = [percent("rate"), percent("dwell").mean(), distance.mean(), spectrum]
        return np.array([*scores, percent("step"), diverged])


def simulated(name, system, n_steps, training=None, **counting):
    counting.setdefault("states", getattr(system, "stable_states", [-1, 1]))
    counting.setdefault("window", 1)
    return Case(
        name,
        training or (lambda seed: system(n_steps, 1, random_state=seed)[0]),
        lambda: system(10 * n_steps, 40, random_state=2**20),
        counting,
    )


def recorded(name, values, n_training, first_unseen=None, **counting):
    values = values.astype(np.float64)[:, None]
    rest = values[None, first_unseen or n_training :]
    return Case(name, lambda seed: values[:n_training], lambda: rest, counting)


def telegraph(rng, shape, low_dwell, high_dwell):
    """Paths of a two-state Markov chain on 0 and 1."""
    n_paths, n_steps = shape
    n_cycles = 3 * n_steps // (low_dwell + high_dwell) + 20
    dwells = rng.geometric([1 / low_dwell, 1 / high_dwell], (n_paths, n_cycles, 2))
    levels = np.tile([0.0, 1.0], n_cycles)
    burn_in = 3 * (low_dwell + high_dwell)
    return np.array([np.repeat(levels, d.ravel())[burn_in:][:n_steps] for d in dwells])[..., None]


def sub_states(n_steps, n_paths, random_state):
    """Slow states at ±1, each of which flickers between two levels 0.8 apart."""
    rng, shape = np.random.default_rng(random_state), (n_paths, n_steps)
    slow, fast = telegraph(rng, shape, 600, 600), telegraph(rng, shape, 8, 8)
    return 2 * slow - 1 + 0.8 * (fast - 0.5) + 0.1 * rng.standard_normal(slow.shape)


def bursts(n_steps, n_paths, random_state):
    """A slow closed state, and a slow open one that flickers shut."""
    rng, shape = np.random.default_rng(random_state), (n_paths, n_steps)
    is_open = telegraph(rng, shape, 500, 500) * telegraph(rng, shape, 5, 15)
    return is_open + 0.1 * rng.standard_normal(is_open.shape)


def noisy_telegraph(n_steps, n_paths, random_state):
    """Jumps between ±1 under white noise of 0.6."""
    rng = np.random.default_rng(random_state)
    levels = 2 * telegraph(rng, (n_paths, n_steps), 300, 600) - 1
    return levels + 0.6 * rng.standard_normal(levels.shape)


def filtered_telegraph(n_steps, n_paths, random_state, order=4, cutoff=0.15):
    """The same behind a Bessel filter, as in a patch-clamp amplifier."""
    raw = noisy_telegraph(n_steps + 200, n_paths, random_state)
    return signal.lfilter(*signal.bessel(order, cutoff), raw, axis=1)[:, 200:]


def fragments(system):
    """100 recordings of 200 steps from a long run, 1% of whose samples are missing."""

    def training(seed):
        pieces = system(100_000, 1, random_state=seed)[0].reshape(100, 1000, -1)[:, :200].copy()
        pieces[np.random.default_rng(seed).random(pieces.shape) < 0.01] = np.nan
        return pieces

    return training


def all_cases():
    catalogue = systems.CATALOGUE
    cases = [simulated(name, catalogue[name], size) for name, size in (NINE | OTHERS).items()]
    cases += [
        simulated("sub-states", sub_states, 30_000, window=32),
        simulated("bursts", bursts, 30_000, states=[0, 0.75], reach=0.2, window=64),
        simulated("noisy telegraph", noisy_telegraph, 20_000, window=16),
        simulated("filtered telegraph", filtered_telegraph, 20_000),
    ]
    for name in ("double well", "inertial", "measurement noise"):
        system = catalogue[name]
        cases.append(simulated(f"{name}, fragments", system, 20_000, fragments(system)))
    talin, channel = datasets.fetch_talin().data, datasets.fetch_ion_channel().data
    for size in (25_000, 7_500, 6_000):
        cases.append(recorded(f"talin {size:,}", talin, size, 25_000, **TALIN_CORES))
    cases.append(recorded("ion channel", channel, 5_000, states=[-0.8, 1.2], window=1))
    dot = Path(os.environ.get("RCTORCH_DATA", ""), "series", "quantum_dot.npz")
    if dot.is_file():
        x = np.load(dot)["x"]
        cases.append(recorded("quantum dot", x, 100_000, states=[-0.13, -0.097], window=32))
    return cases
