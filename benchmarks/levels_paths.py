"""The rate that hmmlearn finds in generated paths of level signals, over the true rate.

python -m benchmarks.levels_paths [channels] [family] [--samples 200000]
"""

import argparse
import logging
import os
import warnings
from pathlib import Path

import numpy as np
from hmmlearn.hmm import GaussianHMM

from benchmarks._report import print_header, print_row
from rctorch import systems
from rctorch.estimators import NoiseTransitionRC

ARTEFACTS = ("clean", "coloured", "filtered", "hum", "drift", "missing", "short")


def hmmlearn_rate(paths, levels):
    """Per step, from a Gaussian hidden Markov model that starts at the right levels.

    The levels share one width, or else a wide one would stand for a whole burst.
    """
    n_states, spacing = len(levels), np.diff(levels[:, 0]).mean()
    hmm = GaussianHMM(n_states, "tied", n_iter=12, init_params="", implementation="scaling")
    hmm.means_, hmm.covars_ = levels, [[(spacing / 3) ** 2]]
    hmm.startprob_ = np.full(n_states, 1 / n_states)
    hmm.transmat_ = 0.9 * np.eye(n_states) + 0.1 / n_states
    hmm.fit(paths.reshape(-1, 1), [paths.shape[1]] * len(paths))
    return hmm.get_stationary_distribution() @ (1 - hmm.transmat_.diagonal())


def report(name, x, truth, n_samples):
    model = NoiseTransitionRC(random_state=0).fit(x)
    paths, recorded = model.sample(n_samples // 16, 16), x[np.isfinite(x)][None]
    ratios = [hmmlearn_rate(each, model.stable_states_) / truth for each in (paths, recorded)]
    print_row(name, type(model.module_).__name__, *ratios, "; ".join(model.check_.misses))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["channels", "family"])
    parser.add_argument("--samples", type=int, default=200_000)
    parser.add_argument("--first-seed", type=int, default=4000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    print_header("signal", "path model", "in generated paths", "in the recording", "misses")
    channels = Path(os.environ.get("RCTORCH_DATA", ""), "series", "channels.npz")
    if "channels" in options.parts and channels.is_file():
        with np.load(channels) as data:
            for name in ("bursts", "three", "five", "hum", "drift"):
                truth = np.mean(np.diff(data[f"{name}_open"]) != 0)
                report(name, data[name], truth, options.samples)
    for seed, artefact in enumerate(
        2 * ARTEFACTS * ("family" in options.parts), options.first_seed
    ):
        made = systems.level_signal(artefact=artefact, random_state=seed)
        report(f"{artefact}, {len(made.levels)} levels", made.data, made.rate, options.samples)


if __name__ == "__main__":
    main()
