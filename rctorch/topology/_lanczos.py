"""The smallest nonzero eigenvalue of a persistent Laplacian, with no dense matrix.

ARPACK and LOBPCG would have to find the whole null space first, which has a dimension for each
cycle. The plain Lanczos recurrence sees it as one eigenvalue, and keeps only three vectors.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import splu

from rctorch._backend import kernel
from rctorch.topology._complex import boundary_matrix

_ZERO = 1e-11  # of the largest eigenvalue; rounding lies well below
_RESIDUAL = 1e-7  # relative. The eigenvalue's error is about its square
_FIRST_STEPS, _GROWTH = 48, 1.3
_MOST_STEPS_PER_FACE = 100


class _Operator(NamedTuple):
    """ð ðᵀ. With N the ``binding`` rows of ∂, in this order, N Nᵀ = L D Lᵀ."""

    faces: np.ndarray
    binding: np.ndarray
    starts: np.ndarray  # with the next two, the columns of L - I
    rows: np.ndarray
    entries: np.ndarray
    pivots: np.ndarray  # D
    scratch: np.ndarray  # two chains of all the faces


def smallest_nonzero(faces: np.ndarray, n_old: int, binding: np.ndarray) -> float:
    """For ð ðᵀ as in ``_spectra``, which must not be zero.

    ``faces`` lists the faces of each simplex, of which the first ``n_old`` are the earlier ones.
    ``binding`` lists later faces whose rows of ∂ are a basis of all the later rows.
    """
    operator = _prepare(faces, max(n_old, int(faces.max()) + 1), binding)
    vectors = np.zeros((3, n_old))
    # A start in the range holds none of the null space, until rounding brings it back.
    _apply(np.random.default_rng(0).normal(size=n_old), vectors[1], operator)
    vectors[1] /= np.linalg.norm(vectors[1])
    diagonal, beside = np.empty(0), np.zeros(1)
    for rounds in itertools.count():
        n_steps = int(_FIRST_STEPS * _GROWTH**rounds) - len(diagonal)
        more = _advance(vectors, beside[-1], n_steps, operator)
        diagonal, beside = np.r_[diagonal, more[0]], np.r_[beside, more[1]]
        value, residual = _lowest_ritz_pair(diagonal, beside[1:])
        if residual <= _RESIDUAL * value or not beside[-1]:
            return value
        if len(diagonal) > _MOST_STEPS_PER_FACE * (n_old + _FIRST_STEPS):
            break
    raise FloatingPointError("The smallest eigenvalue did not converge. Take it from spectrum().")


def _prepare(faces: np.ndarray, n_faces: int, binding: np.ndarray) -> _Operator:
    starts = rows = np.empty(0, np.int32)
    entries = pivots = np.empty(0)
    if len(binding):
        later = boundary_matrix(faces, n_faces)[binding]
        symmetric = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        factor = splu(later @ later.T, "MMD_AT_PLUS_A", **symmetric)
        lower = factor.L
        lower.data[lower.indices == np.arange(len(binding)).repeat(np.diff(lower.indptr))] = 0
        starts, rows, entries = lower.indptr, lower.indices, lower.data
        binding, pivots = binding[np.argsort(factor.perm_c)], factor.U.diagonal()
    return _Operator(faces, binding, starts, rows, entries, pivots, np.empty((2, n_faces)))


def _lowest_ritz_pair(diagonal: np.ndarray, beside: np.ndarray) -> tuple[float, float]:
    """The lowest estimate that is not zero, and a bound on its distance from an eigenvalue."""
    zero, matrix = _ZERO * diagonal.max(), (diagonal, beside[:-1])
    options = {"check_finite": False, "lapack_driver": "stebz"}
    n_zeros = len(eigh_tridiagonal(*matrix, True, "v", (-1, zero), tol=zero, **options))
    values, vectors = eigh_tridiagonal(*matrix, False, "i", (n_zeros, n_zeros), **options)
    return float(values[0]), float(beside[-1] * abs(vectors[-1, 0]))


@kernel
def _advance(vectors: np.ndarray, length: float, n_steps: int, operator: _Operator) -> np.ndarray:
    """The next entries of the tridiagonal matrix. They end with a zero if the space is spent."""
    previous, present, following = vectors[0], vectors[1], vectors[2]
    found = np.zeros((2, n_steps))
    for step in range(n_steps):
        _apply(present, following, operator)
        along = 0.0
        for i in range(len(present)):
            following[i] -= length * previous[i]
            along += following[i] * present[i]
        squares = 0.0
        for i in range(len(present)):
            following[i] -= along * present[i]
            squares += following[i] ** 2
        found[0, step] = along
        if squares < (_ZERO * (along + length)) ** 2:
            return found[:, : step + 1]
        length = found[1, step] = np.sqrt(squares)
        for i in range(len(present)):
            previous[i], present[i] = present[i], following[i] / length
    return found


@kernel
def _apply(vector: np.ndarray, result: np.ndarray, operator: _Operator) -> None:
    """ð ðᵀ is the Schur complement of ∂ ∂ᵀ: extend the vector so that later faces get nothing."""
    faces, binding, starts, rows, entries, pivots, scratch = operator
    chain, image = scratch[0], scratch[1]
    for i in range(len(chain)):
        chain[i] = vector[i] if i < len(vector) else 0.0
    _up(chain, image, faces)
    if len(binding):
        solved = image[binding]
        for j in range(len(binding)):
            for k in range(starts[j], starts[j + 1]):
                solved[rows[k]] -= entries[k] * solved[j]
        for j in range(len(binding) - 1, -1, -1):
            total = solved[j] / pivots[j]
            for k in range(starts[j], starts[j + 1]):
                total -= entries[k] * solved[rows[k]]
            solved[j], chain[binding[j]] = total, -total
        _up(chain, image, faces)
    for i in range(len(result)):
        result[i] = image[i]


@kernel
def _up(chain: np.ndarray, image: np.ndarray, faces: np.ndarray) -> None:
    """image = ∂ ∂ᵀ chain, where the signs of a simplex's faces alternate."""
    image[:] = 0.0
    for j in range(len(faces)):
        total = 0.0
        for i in range(faces.shape[1] - 1, -1, -1):
            total = chain[faces[j, i]] - total
        for i in range(faces.shape[1]):
            image[faces[j, i]] += total
            total = -total
