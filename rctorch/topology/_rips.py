"""A Vietoris-Rips filtration and its persistent Laplacians."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from rctorch._backend import in_threads, to_host
from rctorch._checks import check_choice, check_number
from rctorch.embedding import read_distances
from rctorch.topology._complex import (
    boundary_matrix,
    list_faces,
    list_simplices,
    persistence_pairs,
    rips_edges,
    rips_tree,
)
from rctorch.topology._lanczos import smallest_nonzero
from rctorch.topology._spectra import nonzero_spectrum, up_laplacian

# An edge whose length is a scale, up to rounding, is present at that scale.
_ROUNDING = 1 + 1e-12
_WORTH_THREADS = 10_000  # simplices


class RipsFiltration:
    r"""The Vietoris-Rips complexes of a cloud of points, and their persistent Laplacians.

    A :math:`q`-simplex is a set of :math:`q + 1` points, and the complex :math:`K_a` holds every
    simplex whose edges are at most :math:`a` long. The persistent Laplacian from scale :math:`a`
    to scale :math:`b` acts on the :math:`q`-simplices of :math:`K_a`:

    .. math:: L_q(a, b) = B_{q+1}(a, b) B_{q+1}(a, b)^T + B_q(a)^T B_q(a).

    Here :math:`B_q(a)` takes each simplex to its boundary, and :math:`B_{q+1}(a, b)` does so for
    those combinations of simplices of :math:`K_b` whose boundary lies in :math:`K_a`. The zero
    eigenvalues count the :math:`q`-dimensional holes of :math:`K_a` that are still open in
    :math:`K_b`. Everything is in float64, on the CPU.

    Parameters
    ----------
    points : array of shape (n, d)
        Or their distances, ``(n, n)``, with ``metric="precomputed"``.
    max_dim : int
        The highest Laplacian dimension wanted. Simplices are built to one dimension more.
    max_scale : float
        The longest edge. Scales are edge lengths, so twice the radius of the balls.
    metric : {"euclidean", "precomputed"}
        Whether ``points`` holds coordinates or distances.
    max_simplices : int
        A complex that would be larger is refused before it is built.

    References
    ----------
    Wang, Nguyen and Wei, "Persistent spectral graph", International Journal for Numerical Methods
    in Biomedical Engineering 36, e3376 (2020).

    Examples
    --------
    >>> square = RipsFiltration([[0, 0], [1, 0], [1, 1], [0, 1]], max_dim=1, max_scale=2)
    >>> square.betti(1, 1.0), square.betti(1, 1.0, 1.5)
    (1, 0)
    """

    def __init__(
        self,
        points: Any,
        max_dim: int = 1,
        max_scale: float = math.inf,
        *,
        metric: str = "euclidean",
        max_simplices: int = 2_000_000,
    ) -> None:
        check_number("max_dim", max_dim, 0, 10, integer=True)
        if max_scale != math.inf:
            check_number("max_scale", max_scale, 0)
        check_choice("metric", metric, ["euclidean", "precomputed"])
        check_number("max_simplices", max_simplices, 1, integer=True)
        if metric == "precomputed":
            data = read_distances(points, symmetric=True).astype(float, copy=False)
        else:
            data = check_array(to_host(points), dtype=np.float64, input_name="points")
        self.max_dim, self.max_scale = max_dim, max_scale
        edges = rips_edges(data, metric == "precomputed", max_scale * _ROUNDING, max_simplices)
        self._tree = rips_tree(len(data), *edges, max_dim + 1, (max_scale, max_simplices))
        self._simplices, self._births = zip(*list_simplices(self._tree, max_dim + 1), strict=True)
        self._faces = [np.empty((len(data), 0), np.intp)]
        self._faces += map(list_faces, self._simplices[1:], self._simplices)
        self._spectra: dict[tuple[int, int, int], np.ndarray] = {}
        self._minima: dict[tuple[int, int, int], float] = {}

    def simplices(self, dim: int, scale: float) -> np.ndarray:
        """The simplices of one dimension, in the order that the matrices use.

        Parameters
        ----------
        dim : int
            The dimension q, up to ``max_dim + 1``.
        scale : float
            The longest edge.

        Returns
        -------
        ndarray of shape (count, dim + 1)
            The ascending vertices of each.
        """
        self._check(dim, scale, None, self.max_dim + 1)
        return self._simplices[dim][: self._count(dim, scale)].copy()

    def boundary(self, dim: int, scale: float) -> scipy.sparse.csr_array:
        """The boundary matrix :math:`B_q`.

        Parameters
        ----------
        dim : int
            The dimension q, up to ``max_dim + 1``.
        scale : float
            The longest edge.

        Returns
        -------
        sparse array
            A row for each (q - 1)-simplex, and a column for each q-simplex.
        """
        self._check(dim, scale, None, self.max_dim + 1)
        faces = self._faces[dim][: self._count(dim, scale)]
        return boundary_matrix(faces, self._count(dim - 1, scale)).tocsr()

    def laplacian(self, dim: int, a: float, b: float | None = None) -> np.ndarray:
        """The persistent Laplacian :math:`L_q(a, b)`.

        Parameters
        ----------
        dim : int
            The dimension q.
        a, b : float
            The two scales. By default ``b`` equals ``a``.

        Returns
        -------
        ndarray
            Dense, with a row and a column for each q-simplex at scale ``a``.
        """
        b = self._check(dim, a, b, self.max_dim)
        down = self.boundary(dim, a)
        return up_laplacian(self.boundary(dim + 1, b), self._count(dim, a)) + down.T @ down

    def spectrum(self, dim: int, a: float, b: float | None = None) -> np.ndarray:
        """All eigenvalues of :math:`L_q(a, b)`. The time grows as the cube of their number.

        Parameters
        ----------
        dim : int
            The dimension q.
        a, b : float
            The two scales. By default ``b`` equals ``a``.

        Returns
        -------
        ndarray
            Ascending. Those of the holes are exactly zero.
        """
        b = self._check(dim, a, b, self.max_dim)
        # The two terms multiply to zero, so their nonzero eigenvalues can be found apart.
        nonzero = np.concatenate([self._nonzero(dim + 1, a, b), self._nonzero(dim, a, a)])
        return np.concatenate([np.zeros(self._count(dim, a) - len(nonzero)), np.sort(nonzero)])

    def betti(self, dim: int, a: float, b: float | None = None) -> int:
        """The persistent Betti number, counted from persistent homology with no eigenvalue.

        Parameters
        ----------
        dim : int
            The dimension q.
        a, b : float
            The two scales. By default ``b`` equals ``a``.

        Returns
        -------
        int
            The holes that exist at ``a`` and are still open at ``b``.
        """
        b = self._check(dim, a, b, self.max_dim)
        return self._count(dim, a) - self._rank(dim + 1, a, b) - self._rank(dim, a, a)

    def smallest_eigenvalue(self, dim: int, a: float, b: float | None = None) -> float:
        """The smallest nonzero eigenvalue of :math:`L_q(a, b)`, from a sparse solver.

        Parameters
        ----------
        dim : int
            The dimension q.
        a, b : float
            The two scales. By default ``b`` equals ``a``.

        Returns
        -------
        float
            NaN if every eigenvalue is zero.
        """
        b = self._check(dim, a, b, self.max_dim)
        return float(np.fmin(self._smallest(dim + 1, a, b), self._smallest(dim, a, a)))

    def curves(
        self, dim: int, scales: Any, persistence: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """``betti`` and ``smallest_eigenvalue`` over a range of scales.

        Parameters
        ----------
        dim : int
            The dimension q.
        scales : array of shape (m,)
            The values of ``a``.
        persistence : float
            Each ``b`` is ``a + persistence``.

        Returns
        -------
        betti, smallest : ndarray of shape (m,)
            The two curves.
        """
        check_number("persistence", persistence, 0)
        self._check(dim, 0, 0, self.max_dim)
        pairs = [(a, a + persistence) for a in np.ravel(to_host(scales)).tolist()]
        betti = [self.betti(dim, *pair) for pair in pairs]
        each = in_threads if len(self._faces[dim + 1]) > _WORTH_THREADS else map
        smallest = each(lambda pair: self.smallest_eigenvalue(dim, *pair), pairs)
        return np.array(betti), np.array(list(smallest))

    @cached_property
    def _pairs(self) -> list[np.ndarray]:
        return persistence_pairs(self._tree, self._simplices)

    def _pivots(self, dim: int, b: float) -> np.ndarray:
        """Rows of B_dim(b) such that those from any row on are a basis of all from there on."""
        opening, filling = self._pairs[dim]
        return opening[filling < self._count(dim, b)]

    def _rank(self, dim: int, a: float, b: float) -> int:
        return int(np.count_nonzero(self._pivots(dim, b) < self._count(dim - 1, a)))

    def _smallest(self, dim: int, a: float, b: float) -> float:
        """The least of ``_nonzero``, or NaN."""
        key = _, n_old, n_simplices = (dim, self._count(dim - 1, a), self._count(dim, b))
        if key not in self._minima and self._rank(dim, a, b):
            faces, pivots = self._faces[dim][:n_simplices], self._pivots(dim, b)
            self._minima[key] = smallest_nonzero(faces, n_old, pivots[pivots >= n_old])
        return self._minima.get(key, math.nan)

    def _nonzero(self, dim: int, a: float, b: float) -> np.ndarray:
        """The squared nonzero singular values of B_dim(a, b)."""
        key = (dim, self._count(dim - 1, a), self._count(dim, b))
        if key not in self._spectra:
            self._spectra[key] = nonzero_spectrum(self.boundary(dim, b), key[1])
        return self._spectra[key]

    def _count(self, dim: int, scale: float) -> int:
        return int(self._births[dim].searchsorted(scale * _ROUNDING, "right")) if dim >= 0 else 0

    def _check(self, dim: int, a: float, b: float | None, top_dim: int) -> float:
        check_number(f"dim, with max_dim={self.max_dim},", dim, 0, top_dim, integer=True)
        b = a if b is None else b
        if not 0 <= a <= b <= self.max_scale * _ROUNDING:
            raise ValueError(
                f"Scales must satisfy 0 <= a <= b <= max_scale={self.max_scale:g}; got a={a!r} and "
                f"b={b!r}. For larger scales, build the filtration with a larger max_scale."
            )
        return b

    def __repr__(self) -> str:
        counts = [len(births) for births in self._births]
        return f"RipsFiltration(max_scale={self.max_scale:g}, simplices by dimension {counts})"
