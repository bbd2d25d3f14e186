"""Folds for tables in which only some rows have labels."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from rctorch.estimators import labelled_rows
from rctorch.tuning._splits import Split

_N_TREES = 50


class ForestOfLabelledRows(RandomForestClassifier):
    """A forest that passes over the rows marked -1."""

    def fit(self, X: Any, y: Any) -> Any:
        known = labelled_rows(y)
        return super().fit(X[known], labels_of(y, known))


def choose_probe(y: Any) -> Any:
    """The model by which a transformer's features are judged. Floats are never class labels."""
    if np.asarray(y).dtype.kind == "f" or np.shape(y)[1:] not in ((), (1,)):
        return RandomForestRegressor(_N_TREES, max_features="sqrt")
    # Beside a single other value, -1 is one of two classes.
    n_classes = len(np.unique(labels_of(y, labelled_rows(y))))
    return (ForestOfLabelledRows if n_classes > 1 else RandomForestClassifier)(_N_TREES)


def rows_to_hold_out(y: Any, cv: Any) -> tuple[np.ndarray, Any]:
    """The rows that can be scored, and ``cv`` with no more folds than any class can fill.

    A class must keep a label to learn from, so a class's only label is never held out.
    """
    known = np.flatnonzero(labelled_rows(y))
    _, classes, sizes = np.unique(labels_of(y, known), return_inverse=True, return_counts=True)
    if not (sizes > 1).any():
        raise ValueError(
            "Tuning holds some labels out, but no class has more than one (-1 is no label). "
            "Label more rows, or keep the default settings."
        )
    n_fillable = int(sizes[sizes > 1].min())
    return known[sizes[classes] > 1], min(int(cv), n_fillable) if isinstance(cv, Integral) else cv


def labels_of(y: Any, rows: np.ndarray) -> np.ndarray:
    """The labels of those rows, as numbers or text, where the marks of the rest needed objects."""
    return np.array(np.ravel(np.asarray(y, object))[rows].tolist())


def with_the_rest_in_training(
    splits: list[Split], scorable: np.ndarray, n_rows: int
) -> list[Split]:
    """Every row that cannot be scored trains in every fold."""
    rest = np.setdiff1d(np.arange(n_rows), scorable)
    return [(np.union1d(training, rest), np.setdiff1d(held, rest)) for training, held in splits]
