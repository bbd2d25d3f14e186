"""Tables and labels as users hold them, turned into the arrays that chaotic learning takes."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from rctorch._backend import to_host
from rctorch._checks import check_number
from rctorch.embedding import read_distances
from rctorch.oscillators import as_graph
from rctorch.proteins import CAlphas

_NONE = ("-1", "-1.0", "<NA>", "", "nan")


def read_table(estimator: Any, X: Any, metric: str, reset: bool) -> Any:
    """X as a finite 2-D array or CSR matrix, with the columns that ``estimator`` was fitted on."""
    X = _unwrap(X)
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        raise ValueError("X has masked entries. Fill them first, for instance with SimpleImputer.")
    if hasattr(X, "select_dtypes"):  # scikit-learn would not name the column
        dates = X.select_dtypes(["datetime", "datetimetz", "timedelta"]).columns.tolist()
        if dates:
            raise ValueError(f"The columns {dates} hold times. Drop them, or make them numbers.")
    if metric == "precomputed":
        rows = read_distances(X, square=reset)
        named = X if hasattr(X, "columns") else rows
        validate_data(estimator, named, reset=reset, skip_check_array=True)
    else:
        dtypes = [np.float64, np.float32]
        rows = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=dtypes)
    if reset and (largest := max(rows.max(), -rows.min())):
        check_number("The largest magnitude in X", float(largest), 1e-100, 1e100)
    return rows


def labelled_rows(y: Any, classes: Any = None) -> np.ndarray:
    """Which rows of ``y`` have a label, by the rule of ``TEPCClassifier``.

    Parameters
    ----------
    y : array of shape (n,)
        ``-1``, ``"-1"``, ``""``, None and NaN mean no label. If -1 and 1 are all that it holds,
        they are two classes, since one class alone could not be told from anything.
    classes : array, optional
        The classes of a fitted model, which then say whether -1 is one.

    Returns
    -------
    ndarray of bool, of shape (n,)

    Examples
    --------
    >>> labelled_rows(["T cell", -1, None, "B cell"])
    array([ True, False, False,  True])
    """
    values = as_labels(y).reshape(-1).tolist()
    seen = set(values if classes is None else classes.tolist())
    if seen == {-1, 1}:
        return np.ones(len(values), bool)
    # NaN differs from itself.
    known = {
        v for v in set(values) if v is not None and (v == v) is not False and str(v) not in _NONE
    }
    return np.array([value in known for value in values], bool)


def as_labels(y: Any) -> np.ndarray:
    has_text = isinstance(y, list | tuple) and any(isinstance(label, str) for label in y)
    return np.asarray(to_host(y), dtype=object if has_text else None)  # or NaN would become text


def read_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's place among them, or -1 if it has no label."""
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    y = column_or_1d(as_labels(y), warn=True)
    known = labelled_rows(y)
    labels = np.array(y[known].tolist()) if y.dtype == object else y[known]
    with warnings.catch_warnings():  # one label per class is no sign of a regression here
        warnings.filterwarnings("ignore", "The number of unique classes")
        check_classification_targets(labels)
    classes, found = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y has labels of {len(classes)} class{'es' * (len(classes) != 1)}, and at least 2 are "
            "needed. -1 marks a row without a label; label at least one row of every class."
        )
    places = np.full(len(y), -1)
    places[known] = found
    return classes, places


def _unwrap(X: Any) -> Any:
    if isinstance(X, CAlphas):
        return X.xyz
    if hasattr(X, "obsm") and hasattr(X, "var_names"):
        return _matrix_of_anndata(X)
    if isinstance(X, torch.Tensor) and X.layout != torch.strided:
        return as_graph(X).to_scipy()
    if isinstance(X, list | tuple) and X and np.ndim(X[0]) > 1:
        X = np.stack([to_host(image) for image in X])
    X = to_host(X)
    return X.reshape(len(X), -1) if isinstance(X, np.ndarray) and X.ndim > 2 and X.size else X


def _matrix_of_anndata(data: Any) -> Any:
    if data.isbacked or data.X is None:
        raise ValueError(
            "This AnnData holds no X in memory. Pass adata.to_memory(), a layer such as "
            "adata.layers['lognorm'], or coordinates such as adata.obsm['X_pca']."
        )
    return scipy.sparse.csr_array(data.X) if scipy.sparse.issparse(data.X) else np.asarray(data.X)
