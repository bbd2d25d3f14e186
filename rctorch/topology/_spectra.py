"""The linear algebra of persistent Laplacians, on boundary matrices.

The persistent boundary ð (Eq. 6) is ∂ on those chains of the later complex whose boundary lies in
the earlier one. With ∂ split by rows into ``old`` and ``new`` faces, these chains are the null
space of ``new``, so ð ðᵀ = old P oldᵀ, where P projects onto that null space.
"""

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.linalg.blas import dsyrk, dtrsm
from scipy.linalg.lapack import dlauum, dpstrf
from scipy.sparse.csgraph import connected_components

from rctorch._checks import check_memory

type Sparse = scipy.sparse.csr_array

# Boundary matrices hold only 0 and ±1, so a true pivot is far above this and rounding far below.
_ZERO = 1e-9


def up_laplacian(boundary: Sparse, n_old: int) -> np.ndarray:
    """ð ðᵀ, dense, for a ``boundary`` whose first ``n_old`` rows are the earlier faces."""
    boundary = _collapse(boundary, n_old)
    needed = (np.diff(boundary.indptr) > 0) | (np.arange(boundary.shape[0]) < n_old)
    lower = np.tril(_on_faces(boundary[needed], n_old))
    return lower + np.tril(lower, -1).T


def nonzero_spectrum(boundary: Sparse, n_old: int) -> np.ndarray:
    """The nonzero eigenvalues of ``up_laplacian``, in no order.

    Each connected piece is solved alone, on its faces or on its simplices, whichever are fewer.
    """
    boundary = _collapse(boundary, n_old)
    if not boundary.nnz:
        return np.empty(0)
    row_batches, column_batches = _batches(boundary)
    used = np.diff(boundary.indptr) > 0
    found = []
    for batch in np.unique(row_batches[:n_old][used[:n_old]]):
        rows, columns = used & (row_batches == batch), column_batches == batch
        piece, n_faces = boundary[rows], rows[:n_old].sum()
        if n_faces <= columns.sum():
            found.append(_positive_eigenvalues(_on_faces(piece, n_faces)))
        else:
            found.append(_positive_eigenvalues(_on_simplices(piece[:, columns], n_faces)))
    return np.concatenate([[], *found])


def _batches(boundary: Sparse) -> list[np.ndarray]:
    """Label rows and columns by connected piece. Tiny pieces share labels, to save on calls."""
    n_rows, size = boundary.shape[0], sum(boundary.shape)
    row_starts = np.pad(boundary.indptr, (0, size - n_rows), mode="edge")
    links = scipy.sparse.csr_array(
        (boundary.data, boundary.indices + n_rows, row_starts), shape=(size, size)
    )
    pieces = connected_components(links, directed=False)[1]
    sizes = np.bincount(pieces)
    tiny = sizes <= 128
    labels = np.where(
        tiny, np.cumsum(sizes * (tiny & (sizes > 1))) // 256, -1 - np.arange(len(sizes))
    )
    return np.split(labels[pieces], [n_rows])


def _collapse(boundary: Sparse, n_old: int) -> Sparse:
    """Drop each simplex that alone has some new face: no allowed chain can hold it."""
    if n_old == boundary.shape[0]:
        return boundary
    new, kept = abs(boundary[n_old:]), np.ones(boundary.shape[1])
    transposed = new.T
    while (alone := new @ kept == 1).any():
        kept[transposed @ alone > 0] = 0
    return boundary[:, kept > 0]


def _products(left: Sparse, right: Sparse) -> np.ndarray:
    """left rightᵀ, dense and in Fortran order."""
    size = max(left.shape[0], right.shape[0])
    check_memory(32 * size**2, f"A Laplacian on {size:,} simplices", "Use smaller scales.")
    return (right @ left.T).toarray().T


def _factor(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pivoted Cholesky, in the lower triangle: a column per unit of rank, and the rows chosen."""
    factor, pivots, rank, _ = dpstrf(gram, tol=_ZERO, lower=True, overwrite_a=True)
    rank = rank if factor[0, 0] > _ZERO**0.5 else 0  # LAPACK takes any positive first pivot
    return factor[:, :rank], pivots[:rank] - 1


def _row_space(new: Sparse, vectors: Sparse) -> np.ndarray:
    """The rows of ``vectors``, as columns, in an orthonormal basis of the row space of ``new``."""
    factor, chosen = _factor(_products(new, new))
    products = _products(new[chosen], vectors)
    return dtrsm(1.0, factor[: len(chosen)], products, lower=True, overwrite_b=True)


def _on_faces(boundary: Sparse, n_old: int) -> np.ndarray:
    """The lower triangle of old P oldᵀ, which is a Schur complement."""
    if n_old == boundary.shape[0]:
        return _products(boundary, boundary)
    old, new = boundary[:n_old], boundary[n_old:]
    gram = _products(old, old)
    if not n_old:
        return gram
    return dsyrk(-1.0, _row_space(new, old), 1.0, gram, trans=True, lower=True, overwrite_c=True)


def _on_simplices(boundary: Sparse, n_old: int) -> np.ndarray:
    """P oldᵀ old P, which has the same nonzero eigenvalues."""
    old = boundary[:n_old].T
    gram = _products(old, old)
    if n_old < boundary.shape[0]:
        basis = _row_space(boundary[n_old:], scipy.sparse.eye_array(len(gram), format="csr"))
        gram -= basis.T @ (basis @ gram)
        gram -= (gram @ basis.T) @ basis
    return gram


def _positive_eigenvalues(gram: np.ndarray) -> np.ndarray:
    """From Lᵀ L, where gram = L Lᵀ: it is smaller, and leaves out the many zeros exactly."""
    factor, chosen = _factor(gram)
    if not (rank := len(chosen)):
        return np.empty(0)
    reduced = dlauum(factor[:rank], lower=True)[0]
    if rank < len(factor):
        reduced = dsyrk(1.0, factor[rank:], 1.0, reduced, trans=True, lower=True, overwrite_c=True)
    return scipy.linalg.eigvalsh(reduced, overwrite_a=True, check_finite=False, driver="evd")
