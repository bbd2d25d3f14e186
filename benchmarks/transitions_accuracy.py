"""Errors of generated paths on unseen time, for every system and recording, beside baselines.

python -m benchmarks.transitions_accuracy                the default model, in a few minutes
python -m benchmarks.transitions_accuracy --baselines    baselines too, in half an hour
"""

import argparse
import warnings

import numpy as np

from benchmarks._report import print_header, print_row
from benchmarks._transition_cases import NINE, all_cases
from rctorch.estimators import NoiseTransitionRC
from rctorch.transitions import PAPER_SETTINGS

SHAPE, BASELINE_SHAPE = (64, 25_000), (96, 8_000)


def reservoir(case, x, seed, **settings):
    return NoiseTransitionRC(random_state=seed, **settings).fit(x).sample(*SHAPE[::-1])


def paper(case, x, seed):
    """The paper's settings for this case ("up" of a pair), else those of its first example."""
    known = [name for name in PAPER_SETTINGS if case.name.startswith(name.split(",")[0])]
    model = NoiseTransitionRC.from_paper([*known, "double well"][0], random_state=seed)
    return model.fit(x).sample(*BASELINE_SHAPE[::-1])


def baselines():
    from benchmarks import _transition_baselines as plain

    def on_one_recording(method):
        return lambda case, x, seed: method(x, BASELINE_SHAPE, seed) if x.ndim == 2 else None

    return {
        "paper": paper,
        "Langevin": on_one_recording(plain.polynomial_langevin),
        "Markov": on_one_recording(plain.markov_model),
        "hidden Markov": on_one_recording(lambda *given: plain.hidden_markov_model(*given, 2)),
        "GRU": on_one_recording(plain.gru),
    }


def mean_errors(case, method, seeds):
    paths = (method(case, case.training(seed), seed) for seed in seeds)
    errors = [case.errors(found) for found in paths if found is not None]
    return np.nanmean(errors, axis=0).tolist() if errors else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="run only cases whose names start with these")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--baselines", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    methods = {
        "default": reservoir,
    }
    if options.baselines:
        methods["no self-check"] = lambda *given: reservoir(*given, self_check=False)
        methods["training data"] = lambda case, x, seed: x[None] if x.ndim == 2 else None
        methods |= baselines()
    scores = ("rate %", "dwell %", "distribution", "spectrum dB", "step %", "diverged %")
    print_header("case", "method", *scores)
    nine = []
    for case in all_cases():
        if not case.name.startswith(tuple(options.cases or [""])):
            continue
        for name, method in methods.items():
            if errors := mean_errors(case, method, seeds):
                print_row(case.name, name, *errors)
            if name == "default" and case.name in NINE:
                nine.append(errors)
    if len(nine) == len(NINE):
        print_row("mean of the first nine", "default", *np.mean(nine, axis=0).tolist())


if __name__ == "__main__":
    main()
