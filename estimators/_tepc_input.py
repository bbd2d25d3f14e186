"""Tables as users hold them, turned into the rows that chaotic learning takes."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.utils.validation import validate_data

from rctorch._backend import to_host
from rctorch._checks import check_number
from rctorch.embedding import read_distances
from rctorch.oscillators import as_graph
from rctorch.proteins import CAlphas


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
