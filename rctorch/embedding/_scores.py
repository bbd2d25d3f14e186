"""How well features separate classes."""

from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_chunked
from sklearn.utils import check_X_y

from rctorch._backend import to_host


def rs_scores(features: Any, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's residue and similarity score, both from 0 to 1, where 1 is best.

    The residue is the sum of a sample's distances to all samples of other classes, over the
    largest such sum. The similarity is the mean of 1 - d / d_max over its own class, itself
    included, with d_max the largest distance in the data.

    Parameters
    ----------
    features : array of shape (n, d)
    labels : array of shape (n,)

    Returns
    -------
    residue, similarity : ndarrays of shape (n,)

    Examples
    --------
    >>> rs_scores([[0], [1], [4]], ["a", "a", "b"])[1].round(3)
    array([0.875, 0.875, 1.   ])
    """
    features, labels = check_X_y(to_host(features), to_host(labels), dtype=np.float64)
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise ValueError("R-S scores compare classes, but labels holds only one.")

    def summarize(block: np.ndarray, first: int) -> tuple[np.ndarray, ...]:
        by_class = np.add.reduceat(block, sizes.cumsum() - sizes, axis=1)
        to_own = by_class[np.arange(len(block)), classes[first : first + len(block)]]
        return by_class.sum(1) - to_own, to_own, block.max(1)

    centered = features - features.mean(axis=0)
    grouped = centered[np.argsort(classes)]
    parts = pairwise_distances_chunked(centered, grouped, reduce_func=summarize, working_memory=8)
    to_others, to_own, farthest = map(np.concatenate, zip(*parts, strict=True))
    if farthest.max() == 0:
        raise ValueError("All rows of features are the same, so there are no distances to score.")
    return to_others / to_others.max(), 1 - to_own / (sizes[classes] * farthest.max())
