"""TEPCTransformer beside plain baselines: ``python -m benchmarks.chaotic_accuracy``.

Balanced accuracy in per cent, over shuffled 5-fold splits. Everything is fitted on the training
folds alone. Name sections to run only those: tables, options, integrators, sequences.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score, pairwise_distances_argmin
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from benchmarks._chaotic_tables import MIXED_TABLES, TABLES
from benchmarks._report import print_header, print_row
from rctorch import datasets
from rctorch.embedding import log_spectra
from rctorch.estimators import TEPCTransformer, TrajectoryClassifier

FOLDS = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
ONE_SHUFFLE = RepeatedStratifiedKFold(n_splits=5, n_repeats=1, random_state=0)
CLASSIFIERS = {
    "Random forest": RandomForestClassifier(random_state=0),
    # Fewer, smaller trees than the default, which takes hours on the raw columns.
    "Gradient boosting": HistGradientBoostingClassifier(
        max_iter=40, learning_rate=0.2, max_depth=3, max_bins=32, max_features=0.3, random_state=0
    ),
    "KNN": KNeighborsClassifier(),
    "SVM": SVC(),
}
FEW_LABELS = "Three labels per class"


def no_oscillator(x, y, z):
    return 0, 0, 0


def transformers(n_columns):
    from umap import UMAP

    return {
        "Raw": FunctionTransformer(),
        "PCA": PCA(min(30, n_columns), random_state=0),
        "UMAP": UMAP(n_components=10, random_state=0, n_jobs=1),
        "No oscillator": TEPCTransformer(oscillator=no_oscillator),
        "TEPC": TEPCTransformer(),
    }


def few_labels(train, known, test, truth, n_draws=20):
    """The nearest of three labelled training rows per class; the other rows were unlabelled."""
    rng, scores = np.random.default_rng(0), []
    for _ in range(n_draws):
        members = [np.flatnonzero(known == label) for label in np.unique(known)]
        chosen = np.concatenate([rng.choice(rows, 3, replace=False) for rows in members])
        guessed = known[chosen][pairwise_distances_argmin(test, train[chosen])]
        scores.append(balanced_accuracy_score(truth, guessed))
    return np.mean(scores)


def evaluate(transformer, X, y, classifiers=CLASSIFIERS, folds=FOLDS):
    scores = defaultdict(list)
    for fold, (training, testing) in enumerate(folds.split(X, y)):
        fitted = clone(transformer)
        train, test = fitted.fit_transform(X[training]), fitted.transform(X[testing])
        for name, classifier in classifiers.items():
            if name == "Gradient boosting" and fold >= 5:  # it is the slowest by far
                continue
            guessed = clone(classifier).fit(train, y[training]).predict(test)
            scores[name].append(balanced_accuracy_score(y[testing], guessed))
        scores[FEW_LABELS].append(few_labels(train, y[training], test, y[testing]))
    return {name: 100 * np.mean(values) for name, values in scores.items()}


def tables():
    results = {}
    for name, load in (TABLES | MIXED_TABLES).items():
        print(name, file=sys.stderr)
        X, y = load()
        results[name] = {key: evaluate(t, X, y) for key, t in transformers(X.shape[1]).items()}
    for task in [*CLASSIFIERS, FEW_LABELS]:
        print_header(task, *results["Digits"], "TEPC less the best of the first three")
        rows = {name: [scores[task] for scores in row.values()] for name, row in results.items()}
        rows["Mean of the first seven"] = np.mean([rows[name] for name in TABLES], axis=0)
        for name, row in rows.items():
            print_row(name, *(f"{score:.1f}" for score in row), f"{row[-1] - max(row[:3]):+.1f}")


def options():
    """One change from the defaults at a time, towards the paper's method."""
    loaded = [TABLES[name]() for name in ("EEG, five sets", "Chu", "PBMC", "Buettner")]
    print_header("Change", "KNN", FEW_LABELS)
    for change in [
        {},
        {"coupling": 0},
        {"n_components": None},
        {"filtration": "equal_width"},
        {"edges": "binary", "normalize": False},
        {"start": "random"},
        {"start": "perturbative"},
        {"n_steps": 400},
        {"statistics": ("mean", "std", "var", "min", "max", "median")},
        {"oscillator": "lorenz60"},
        {"oscillator": "rossler"},
        {"oscillator": "chen"},
    ]:
        model, knn = TEPCTransformer(**change), {"KNN": CLASSIFIERS["KNN"]}
        scores = [list(evaluate(model, X, y, knn, ONE_SHUFFLE).values()) for X, y in loaded]
        name = ", ".join(f"`{key}={value!r}`" for key, value in change.items()) or "None"
        print_row(name, *(f"{score:.1f}" for score in np.mean(scores, axis=0)))


def score(X, y, *steps, folds=FOLDS):
    scores = cross_val_score(make_pipeline(*steps), X, y, cv=folds, scoring="balanced_accuracy")
    return f"{100 * scores.mean():.1f}"


def integrators():
    """The paper's Fig. 3h, with the default settings and with the paper's own."""
    forest = CLASSIFIERS["Random forest"]
    print_header("Random forest", "RK4", "RK2", "Preset, RK4", "Preset, RK2")
    for name in ("Chu", "PBMC", "Buettner"):
        X, y = TABLES[name]()
        models = TEPCTransformer(), TEPCTransformer.from_preset("cells")
        steps = [clone(m).set_params(method=method) for m in models for method in ("rk4", "rk2")]
        print_row(name, *(score(X, y, step, forest, folds=ONE_SHUFFLE) for step in steps))


def sequences():
    eeg = datasets.fetch_bonn_eeg("BDE")
    steps = FunctionTransformer(log_spectra), TEPCTransformer(output="trajectories")
    print_header("`TrajectoryClassifier`", "EEG B, D, E")
    for cell in ("lstm", "rnn"):
        print_row(cell, score(eeg.data, eeg.target, *steps, TrajectoryClassifier(cell=cell)))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="umap")
    for section in (tables, options, integrators, sequences):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
