"""Matrices of distances, with the rounding that common ways of computing them leave."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import cosine_similarity

from rctorch.embedding import read_distances
from rctorch.estimators import TEPCTransformer

X = make_blobs(60, 12, cluster_std=4, random_state=0)[0]
X = X[np.r_[:60, 3, 7]]  # with duplicates
SHIFTED = torch.tensor(X + 50).float()
COMPUTED = {
    "corrcoef": (1 - np.corrcoef(X), "correlation"),
    "cosine cdist": (cdist(X, X, "cosine"), "cosine"),
    "cosine_similarity": (1 - cosine_similarity(X), "cosine"),
    "cosine_similarity in float32": (1 - cosine_similarity(X.astype("f")), "cosine"),
    "torch.cdist": (torch.cdist(SHIFTED, SHIFTED), "euclidean"),
}


@pytest.mark.parametrize(("matrix", "metric"), COMPUTED.values(), ids=COMPUTED)
def test_rounding_changes_no_feature(matrix, metric):
    exact = np.round(cdist(X, X, metric), 12)
    before = np.asarray(matrix).copy()
    cleaned = read_distances(matrix, symmetric=True)
    assert np.array_equal(cleaned == 0, exact == 0) and np.array_equal(cleaned, cleaned.T)
    expected = TEPCTransformer(metric="precomputed").fit_transform(exact)
    model = TEPCTransformer(metric="precomputed")
    # transform has no diagonal to go by, so it only fades a row's near copy out.
    for found, most in (model.fit_transform(matrix), 0.02), (model.transform(matrix), 0.1):
        assert (np.abs(np.asarray(found) - expected) / expected.std(axis=0)).max() < most
    assert np.array_equal(matrix, before)


def test_a_condensed_vector_is_its_matrix():
    np.testing.assert_allclose(read_distances(pdist(X)), cdist(X, X))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.exp(-cdist(X, X) / 20), "pass 1 - s"),
        (np.corrcoef(X), "pass 1 - s"),
        (cdist(X, X[:5]), "square"),
        (np.triu(cdist(X, X)), "one triangle"),
    ],
)
def test_what_is_no_matrix_of_distances_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        read_distances(matrix, symmetric=True)
