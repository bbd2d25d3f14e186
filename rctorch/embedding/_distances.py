"""Matrices of distances as people compute them, with their rounding."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import squareform
from sklearn.utils import check_array

from rctorch._backend import to_host

# Shares of the mean entry. A distance taken through its square, as torch.cdist does, keeps only
# half its digits near zero, so the diagonal needs far more room than the sign.
_DIAGONAL_ROUNDING = 0.05
_ROUNDING = 0.005


def read_distances(matrix: Any, *, square: bool = True, symmetric: bool = False) -> np.ndarray:
    """Check a matrix of distances, and return a copy without its rounding.

    ``1 - np.corrcoef``, ``1 - cosine_similarity`` and ``torch.cdist`` leave small numbers of either
    sign where the distance is zero. Negative ones become zero. The diagonal shows how large the
    positive ones get, and every entry up to that size becomes zero too, so that duplicate points
    are still known as such.

    Parameters
    ----------
    matrix : array, tensor or DataFrame of shape (n, n)
        Or the vector that ``scipy.spatial.distance.pdist`` returns.
    square : bool
        False for distances from one set of points to another, ``(m, n)``, which have no diagonal.
    symmetric : bool
        Require symmetry up to rounding, and make it exact.

    Returns
    -------
    ndarray of shape (n, n) or (m, n)
        In float32 if ``matrix`` is, and in float64 otherwise.

    Examples
    --------
    >>> read_distances([[2e-16, 1.0], [1.0, -2e-16]])
    array([[0., 1.],
           [1., 0.]])
    """
    if scipy.sparse.issparse(matrix):
        raise ValueError(
            "metric='precomputed' needs a dense matrix: a sparse one leaves distances out."
        )
    matrix = to_host(matrix)
    matrix = squareform(matrix) if square and np.ndim(matrix) == 1 else matrix
    distances = check_array(
        matrix, dtype=[np.float64, np.float32], copy=True, input_name="the matrix of distances"
    )
    typical = np.abs(distances).mean(dtype=float)
    wanted = "metric='precomputed' needs"
    # The second term is the rounding of 1 - s, which may be all that a lone entry holds.
    if (least := distances.min()) < -(_ROUNDING * typical + 1e-6 * (not square)):
        raise ValueError(
            f"Negative values in data: {wanted} distances, and the least here is {least:.3g}. "
            "For similarities s, pass 1 - s."
        )
    if not square:
        return distances.clip(min=0, out=distances)
    if distances.shape[0] != distances.shape[1]:
        raise ValueError(f"{wanted} a square matrix of distances; got shape {distances.shape}.")
    rounding = np.abs(distances.diagonal()).max()
    if rounding > _DIAGONAL_ROUNDING * typical:
        raise ValueError(
            f"{wanted} a square matrix of distances, with zeros on its diagonal, but the diagonal "
            f"reaches {rounding:.3g} where the mean entry is {typical:.3g}. For similarities s, "
            "pass 1 - s. If these are distances, compute them in float64."
        )
    if symmetric:
        if (gap := np.abs(distances - distances.T).max()) > rounding + _ROUNDING * typical:
            raise ValueError(
                f"{wanted} a symmetric matrix, but two mirrored entries differ by {gap:.3g}. If "
                "only one triangle is filled, pass D + D.T."
            )
        distances = (distances + distances.T) / 2
    distances[distances <= rounding] = 0
    return distances
