"""TEPCTransformer beside plain baselines: ``python -m benchmarks.chaotic_accuracy``.

Balanced accuracy in per cent, over a shuffled 5-fold split. Everything is fitted on the training
folds alone. Name sections to run only those: tables, clusters, options, integrators, sequences.
"""

import random
import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import adjusted_rand_score, balanced_accuracy_score, pairwise_distances_argmin
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks._chaotic_tables import load_table, no_oscillator, print_scores
from benchmarks._report import print_header, print_row
from rctorch import datasets
from rctorch.embedding import log_spectra
from rctorch.estimators import TEPCTransformer, TrajectoryClassifier

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
CLASSIFIERS = {
    "Random forest": RandomForestClassifier(random_state=0),
    "KNN": KNeighborsClassifier(),
}
FEW_LABELS = "Three labels per class"


def transformers(n_columns):
    return {
        "Raw": FunctionTransformer(),
        "PCA": PCA(min(30, n_columns), random_state=0),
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


def evaluate(transformer, X, y, classifiers=CLASSIFIERS):
    scores = defaultdict(list)
    for training, testing in FOLDS.split(X, y):
        fitted = clone(transformer)
        train, test = fitted.fit_transform(X[training]), fitted.transform(X[testing])
        for name, classifier in classifiers.items():
            guessed = clone(classifier).fit(train, y[training]).predict(test)
            scores[name].append(balanced_accuracy_score(y[testing], guessed))
        scores[FEW_LABELS].append(few_labels(train, y[training], test, y[testing]))
    return {name: 100 * np.mean(values) for name, values in scores.items()}


def tables():
    results = {}

    def scores_of(task, X, y):
        if X.shape not in results:
            results[X.shape] = {
                key: evaluate(t, X, y) for key, t in transformers(X.shape[1]).items()
            }
        return {key: scores[task] for key, scores in results[X.shape].items()}

    for task in [*CLASSIFIERS, FEW_LABELS]:
        print_scores(task, partial(scores_of, task), groups=["test"])


def clusters():
    """Leiden at its usual resolution of 1, on the graph that scanpy builds or on ours."""
    import igraph
    from umap.umap_ import fuzzy_simplicial_set

    def scanpys_graph(points):
        distances, indices = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(points)
        found = {"knn_indices": indices, "knn_dists": distances.astype("f")}
        return fuzzy_simplicial_set(points, 15, 0, "euclidean", **found)[0]

    def agreement(weights, y):
        upper = scipy.sparse.triu(weights).tocoo()
        graph = igraph.Graph(len(y), np.transpose(upper.coords).tolist())
        random.seed(0)  # igraph draws from Python's generator
        found = graph.community_leiden("modularity", upper.data.tolist())
        return 100 * adjusted_rand_score(y, found.membership)

    def scores_of(X, y):
        model = TEPCTransformer()
        graphs = {
            "PCA": scanpys_graph(PCA(30, random_state=0).fit_transform(X)),
            "Features": scanpys_graph(model.fit_transform(X)),
            "`connectivities`": model.connectivities(X),
        }
        return {name: agreement(graph, y) for name, graph in graphs.items()}

    print_scores("Adjusted Rand index", scores_of)


def options():
    """One change from the defaults at a time, towards the paper's method."""
    loaded = [load_table(name) for name in ("EEG", "Chu", "Yale faces", "TOX-171")]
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
        scores = [list(evaluate(model, X, y, knn).values()) for X, y in loaded]
        name = ", ".join(f"`{key}={value!r}`" for key, value in change.items()) or "None"
        print_row(name, *(f"{score:.1f}" for score in np.mean(scores, axis=0)))


def score(X, y, *steps):
    scores = cross_val_score(make_pipeline(*steps), X, y, cv=FOLDS, scoring="balanced_accuracy")
    return f"{100 * scores.mean():.1f}"


def integrators():
    """The paper's Fig. 3h, with the default settings and with the paper's own."""
    forest = CLASSIFIERS["Random forest"]
    print_header("Random forest", "RK4", "RK2", "Preset, RK4", "Preset, RK2")
    for name in ("Chu", "PBMC", "Buettner"):
        X, y = load_table(name)
        models = TEPCTransformer(), TEPCTransformer.from_preset("cells")
        steps = [clone(m).set_params(method=method) for m in models for method in ("rk4", "rk2")]
        print_row(name, *(score(X, y, step, forest) for step in steps))


def sequences():
    eeg = datasets.fetch_bonn_eeg("BDE")
    steps = FunctionTransformer(log_spectra), TEPCTransformer(output="trajectories")
    print_header("`TrajectoryClassifier`", "EEG B, D, E")
    for cell in ("lstm", "rnn"):
        print_row(cell, score(eeg.data, eeg.target, *steps, TrajectoryClassifier(cell=cell)))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="umap")
    for section in (tables, clusters, options, integrators, sequences):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
