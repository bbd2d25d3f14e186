"""The scanpy recipe of the manual, and AnnData as input."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from matplotlib import pyplot
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from rctorch.estimators import TEPCClassifier, TEPCTransformer

PAGE = Path(__file__).parents[2] / "docs" / "recipes" / "scanpy.md"


def test_labels_from_one_batch_reach_the_other():
    for package in ("scanpy", "igraph"):
        pytest.importorskip(package)
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    found = {}
    exec("\n".join(blocks), found)
    pyplot.close("all")
    cells = found["adata"].obs
    assert found["agrees"][cells["batch"] == "second"].mean() > 0.6
    assert adjusted_rand_score(cells["leiden"], cells["bulk_labels"]) > 0.4
    assert adjusted_rand_score(cells["leiden"], cells["batch"]) < 0.02


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_an_anndata_stands_for_its_matrix(form, tmp_path):
    anndata = pytest.importorskip("anndata")
    X, y = make_blobs(60, 40, random_state=0)
    data, expected = anndata.AnnData(form(X)), TEPCTransformer().fit_transform(X[:50])
    np.testing.assert_allclose(TEPCTransformer().fit_transform(data[:50]), expected, atol=1e-3)
    assert TEPCClassifier().fit(data[:50], y[:50]).score(data[50:], y[50:]) == 1
    data.write_h5ad(tmp_path / "cells.h5ad")
    with pytest.raises(ValueError, match=r"to_memory\(\)"):
        TEPCTransformer().fit(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"))
