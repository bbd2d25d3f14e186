"""What tuning gains on data that it never saw.

    python -m benchmarks.tuning_gain [paper] [defaults] [tables] [--seed N] [--repeats N]

Generators are judged against 40 long paths of the true system, or the rest of a recording. Each
setting is refitted with several seeds, so that no single reservoir decides.
"""

import argparse
import time
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks._report import print_header, print_row
from benchmarks._transition_cases import all_cases
from rctorch.estimators import NoiseTransitionRC, TEPCTransformer
from rctorch.transitions import FitWarning
from rctorch.tuning import tune

POOR_LEAK_RATE, N_REFITS = 0.01, 4
DEFAULT_CASES = ("double well", "tilted well", "inertial", "measurement noise", "talin 25,000")
ERRORS = ("Rate error, %", "Dwell error, %", "Distribution", "Spectrum, dB", "Diverged paths, %")


def errors_of(model, case, X):
    """One row of errors for each refit."""
    fits = (clone(model).set_params(random_state=seed).fit(X) for seed in range(N_REFITS))
    return [case.errors(fit.sample(25_000, 20))[[0, 1, 2, 3, 5]] for fit in fits]


def print_errors(labels, rows):
    print_row(*labels, *np.nanmean(rows, axis=0).tolist())


def from_a_poor_leak_rate(cases, seeds):
    print_header("Data", "The paper's model", *ERRORS)
    for name, example in (("double well", "double well"), ("talin 25,000", "talin")):
        case, by_hand = cases[name], NoiseTransitionRC.from_paper(example)
        poor = clone(by_hand).set_params(leak_rate=POOR_LEAK_RATE)
        rows = {"leak rate 0.01": [], "hand-tuned": [], "50 trials from 0.01": []}
        for seed in seeds:
            X = case.training(seed)
            tuned = tune(poor, X, n_trials=50, random_state=seed)
            for label, model in zip(rows, (poor, by_hand, tuned.best_estimator_), strict=True):
                rows[label] += errors_of(model, case, X)
        for label, errors in rows.items():
            print_errors((name, label), errors)


def from_the_defaults(cases, seeds):
    print_header("Data", "Settings", "Seconds", *ERRORS)
    totals = {"default": [], "20 trials": []}
    for name in DEFAULT_CASES:
        case, default, rows, seconds = cases[name], NoiseTransitionRC(), ([], []), 0.0
        for seed in seeds:
            X, began = case.training(seed), time.process_time()
            tuned = tune(default, X, n_trials=20, random_state=seed)
            seconds += (time.process_time() - began) / len(seeds)
            rows[0].extend(errors_of(default, case, X))
            rows[1].extend(errors_of(tuned.best_estimator_, case, X))
        for label, cost, errors in zip(totals, ("", seconds), rows, strict=True):
            print_errors((name, label, cost), errors)
            totals[label] += errors
    for label, errors in totals.items():
        print_errors(("mean", label, ""), errors)


def on_tables(seeds):
    print_header("Table", "Default, balanced accuracy %", "20 trials")
    for load in (load_digits, load_wine, load_breast_cancer):
        X, y = load(return_X_y=True)
        scaling = [] if load is load_digits else [StandardScaler()]
        forest = RandomForestClassifier(50, random_state=0)
        default, scores = make_pipeline(*scaling, TEPCTransformer(), forest), []
        for seed in seeds:
            parts = train_test_split(X, y, test_size=0.5, stratify=y, random_state=seed)
            X_train, X_test, y_train, y_test = parts
            tuned = tune(default, X_train, y_train, n_trials=20, random_state=seed)
            models = (default.fit(X_train, y_train), tuned.best_estimator_)
            scores.append([balanced_accuracy_score(y_test, m.predict(X_test)) for m in models])
        print_row(load.__name__.removeprefix("load_"), *(100 * np.mean(scores, axis=0)).tolist())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["paper", "defaults", "tables"])
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FitWarning)
    seeds = range(arguments.seed, arguments.seed + arguments.repeats)
    cases = {case.name: case for case in all_cases()}
    if "paper" in arguments.parts:
        from_a_poor_leak_rate(cases, seeds)
    if "defaults" in arguments.parts:
        from_the_defaults(cases, seeds)
    if "tables" in arguments.parts:
        on_tables(seeds)


if __name__ == "__main__":
    main()
