"""A Vietoris-Rips filtration and its persistent Laplacians."""

import math
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from rctorch._backend import to_host
from rctorch._checks import check_choice, check_number
from rctorch.topology._complex import boundary_matrix, rips_edges, rips_simplices
from rctorch.topology._spectra import nonzero_spectrum, up_laplacian

# An edge whose length is a scale, up to rounding, is present at that scale.
_ROUNDING = 1 + 1e-12


class RipsFiltration:
    """The complexes K_a of all simplices whose edges are at most a long, and their Laplacians.

    The persistent q-Laplacian from scale a to scale b acts on the q-simplices of K_a (Eq. 8):

    .. code-block:: text

        L_q(a, b) = B_(q+1)(a, b) B_(q+1)(a, b)ᵀ + B_q(a)ᵀ B_q(a)

    Its zero eigenvalues count the q-dimensional holes of K_a that are still open in K_b (Eq. 9).
    Everything is in float64, on the CPU. Wherever ``b`` is left out, it equals ``a``.

    Parameters
    ----------
    points : array of shape (n, d), or (n, n) distances with ``metric="precomputed"``
    max_dim : int
        The highest Laplacian dimension wanted. Simplices are built to one dimension more.
    max_scale : float
        The longest edge. Scales are edge lengths, so twice the radius of the balls.
    metric : {"euclidean", "precomputed"}
    max_simplices : int
        A complex that would be larger is refused before it is built.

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
        data = check_array(to_host(points), dtype=np.float64, input_name="points")
        if metric == "precomputed":
            _check_distances(data)
        self.max_dim, self.max_scale = max_dim, max_scale
        edges = rips_edges(data, metric == "precomputed", max_scale * _ROUNDING, max_simplices)
        built = rips_simplices(len(data), *edges, max_dim + 1, (max_scale, max_simplices))
        self._simplices, self._births = zip(*built, strict=True)
        self._boundaries = [scipy.sparse.csc_array((0, len(data)))]
        self._boundaries += map(boundary_matrix, self._simplices[1:], self._simplices)
        self._spectra: dict[tuple[int, int, int], np.ndarray] = {}

    def simplices(self, dim: int, scale: float) -> np.ndarray:
        """The vertices of each simplex, ``(count, dim + 1)``, in the order that matrices use."""
        self._check(dim, scale, None, self.max_dim + 1)
        return self._simplices[dim][: self._count(dim, scale)].copy()

    def boundary(self, dim: int, scale: float) -> scipy.sparse.csr_array:
        """B_dim (Eq. 5): a row for each (dim - 1)-simplex and a column for each dim-simplex."""
        self._check(dim, scale, None, self.max_dim + 1)
        return self._boundaries[dim][:, : self._count(dim, scale)].tocsr()[
            : self._count(dim - 1, scale)
        ]

    def laplacian(self, dim: int, a: float, b: float | None = None) -> np.ndarray:
        """L_dim(a, b), dense."""
        b = self._check(dim, a, b, self.max_dim)
        up, down = (
            up_laplacian(self.boundary(dim + 1, b), self._count(dim, a)),
            self.boundary(dim, a),
        )
        return up + down.T @ down

    def spectrum(self, dim: int, a: float, b: float | None = None) -> np.ndarray:
        """All eigenvalues of L_dim(a, b), ascending. Those of the holes are exactly zero."""
        b = self._check(dim, a, b, self.max_dim)
        # The two terms multiply to zero, so their nonzero eigenvalues can be found apart.
        nonzero = np.concatenate([self._nonzero(dim + 1, a, b), self._nonzero(dim, a, a)])
        return np.concatenate([np.zeros(self._count(dim, a) - len(nonzero)), np.sort(nonzero)])

    def betti(self, dim: int, a: float, b: float | None = None) -> int:
        """The persistent Betti number: holes that exist at a and are still open at b."""
        return int(np.sum(self.spectrum(dim, a, b) == 0))

    def smallest_eigenvalue(self, dim: int, a: float, b: float | None = None) -> float:
        """The smallest nonzero eigenvalue of L_dim(a, b), or NaN if there is none."""
        spectrum = self.spectrum(dim, a, b)
        return float(spectrum[spectrum > 0][0]) if spectrum.any() else math.nan

    def curves(
        self, dim: int, scales: Any, persistence: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """``betti`` and ``smallest_eigenvalue`` from each scale a to a + ``persistence``."""
        check_number("persistence", persistence, 0)
        pairs = [(a, a + persistence) for a in np.ravel(scales).tolist()]
        for pair in pairs:
            self._check(dim, *pair, self.max_dim)
        betti = [self.betti(dim, *pair) for pair in pairs]
        return np.array(betti), np.array([self.smallest_eigenvalue(dim, *pair) for pair in pairs])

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


def _check_distances(matrix: np.ndarray) -> None:
    tolerance = 1e-6 * np.abs(matrix).max()
    if (
        matrix.shape[0] != matrix.shape[1]
        or matrix.min() < 0
        or matrix.diagonal().max() > tolerance
        or np.abs(matrix - matrix.T).max() > tolerance
    ):
        raise ValueError(
            "metric='precomputed' needs a square, symmetric matrix of distances, with zeros on its "
            f"diagonal and nothing negative; got one of shape {matrix.shape}."
        )
