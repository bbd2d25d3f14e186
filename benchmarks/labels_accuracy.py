"""TEPCClassifier beside its peers: ``python -m benchmarks.labels_accuracy``.

Balanced accuracy in per cent. Name sections to run only those: few, every, speed.
"""

import sys
import warnings
from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC

from benchmarks._chaotic_tables import no_oscillator, print_scores
from benchmarks._report import best_time, print_header, print_row
from rctorch.estimators import TEPCClassifier

N_DRAWS = 10
OURS = {"No oscillator": TEPCClassifier(oscillator=no_oscillator), "TEPC": TEPCClassifier()}


def hide_labels(y, per_class, seed):
    rng, known = np.random.default_rng([per_class, seed]), np.full(len(y), -1)
    for label in np.unique(y):
        known[rng.choice(np.flatnonzero(y == label), per_class, replace=False)] = label
    return known


def from_graph(learner, known):
    return learner.fit_predict(np.flatnonzero(known >= 0), known[known >= 0])


def from_rows(model, X, known):
    return model.fit(X, known).transduction_


def few_label_scores(per_class, X, y):
    """The peers get half-whitened components of unit length, which suit them best on average."""
    import graphlearning

    scores = PCA(30, random_state=0).fit_transform(X)
    points = normalize(scores / np.sqrt(scores.std(axis=0)))
    distances, indices = NearestNeighbors(n_neighbors=11).fit(points).kneighbors(points)
    graph = graphlearning.weightmatrix.knn(None, 10, knn_data=(indices, distances + 1e-9))
    methods = {
        "Poisson": partial(from_graph, graphlearning.ssl.poisson(graph, solver="gradient_descent")),
        "Laplace": partial(from_graph, graphlearning.ssl.laplace(graph)),
        "LabelSpreading": partial(
            from_rows, LabelSpreading("knn", n_neighbors=10, alpha=0.9), points
        ),
    } | {name: partial(from_rows, model, X) for name, model in OURS.items()}
    draws = [hide_labels(y, per_class, seed) for seed in range(N_DRAWS)]
    return {
        name: 100 * np.mean([balanced_accuracy_score(y[k < 0], method(k)[k < 0]) for k in draws])
        for name, method in methods.items()
    }


def few():
    """Scored on the rows whose labels were hidden."""
    print_scores("One label per class", partial(few_label_scores, 1))
    print_scores("Three labels per class", partial(few_label_scores, 3))


def every():
    """Scored on unseen rows, over a shuffled 5-fold split."""
    models = {
        "Logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)),
        "SVM": SVC(),
        "SVM, standardised": make_pipeline(StandardScaler(), SVC()),
        "KNN": KNeighborsClassifier(),
        "Forest": RandomForestClassifier(random_state=0),
        "TEPC": TEPCClassifier(),
    }
    folds = StratifiedKFold(5, shuffle=True, random_state=0)

    def scores_of(X, y):
        scores = {
            name: 100 * balanced_accuracy_score(y, cross_val_predict(model, X, y, cv=folds))
            for name, model in models.items()
        }
        return scores | {"Less the best other": scores["TEPC"] - max(list(scores.values())[:-1])}

    print_scores("Every label", scores_of)


def speed():
    """Three labels per class. graphlearning searches with annoy, as it does by default."""
    import graphlearning

    def poisson(X, known):
        return from_graph(graphlearning.ssl.poisson(graphlearning.weightmatrix.knn(X, 10)), known)

    print_header("Rows x 100", "graphlearning, s", "TEPC, s", "Times faster", "Their %", "Our %")
    for n_rows in (2000, 20_000, 100_000):
        X, y = make_classification(
            n_rows,
            100,
            n_informative=20,
            n_classes=10,
            n_clusters_per_class=1,
            class_sep=2,
            random_state=1,
        )
        known = hide_labels(y, 3, seed=0)
        calls = partial(poisson, X, known), partial(from_rows, TEPCClassifier(), X, known)
        theirs, ours = (best_time(call, 1 if n_rows > 20_000 else 5) for call in calls)
        accuracies = (100 * np.mean(call() == y) for call in calls)
        print_row(f"{n_rows:,}", theirs, ours, theirs / ours, *accuracies)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn|graphlearning")
    for section in (few, every, speed):
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
