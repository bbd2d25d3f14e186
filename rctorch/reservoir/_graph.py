"""The reservoir's random graph, and its spectral radius."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from rctorch._backend import Floats, serial_blas

_LARGEST_DENSE = 64
_POWER = 32


def random_graph(
    n_units: int, degree: float, radius: float, signed: bool, rng: np.random.Generator
) -> sparse.csr_array:
    """A directed Erdős–Rényi graph of mean in-degree ``degree``, scaled to a spectral radius.

    Weights are uniform on ±1 if ``signed``, and all equal otherwise. A graph with no cycle has
    radius zero at any scale, so its weights are simply multiplied by ``radius``. Units come in
    order of in-degree, which keeps the fused loops' branches predictable.
    """
    if n_units == 0 or radius == 0:
        return sparse.csr_array((n_units, n_units))
    n_edges = rng.binomial(n_units**2, min(1.0, degree / n_units))
    rows, columns = np.divmod(rng.choice(n_units**2, n_edges, replace=False), n_units)
    weights = rng.uniform(-1, 1, n_edges) if signed else np.ones(n_edges)
    rank = np.bincount(rows, minlength=n_units).argsort(kind="stable").argsort()
    graph = sparse.csr_array((weights, (rank[rows], rank[columns])), shape=(n_units, n_units))
    return graph * (radius / (spectral_radius(graph) or 1.0))


def spectral_radius(matrix: sparse.sparray | Floats) -> float:
    """The largest modulus among the eigenvalues of a square matrix, sparse or dense.

    The spectrum is the union of those of the strongly connected components, so acyclic parts and
    plain rings, on which iterative solvers fail, are settled exactly.

    Parameters
    ----------
    matrix : array or SciPy sparse array of shape (n, n)

    Returns
    -------
    float

    Examples
    --------
    >>> import numpy as np
    >>> from rctorch.reservoir import spectral_radius
    >>> spectral_radius(np.array([[0.0, 4.0], [1.0, 0.0]]))
    2.0
    """
    graph = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    graph.eliminate_zeros()
    _, labels = connected_components(graph, connection="strong")
    sizes = np.bincount(labels)
    radii = [np.abs(graph.diagonal()[sizes[labels] == 1]).max(initial=0.0)]
    with serial_blas():
        for label in np.flatnonzero(sizes > 1):
            members = np.flatnonzero(labels == label)
            radii.append(_radius_of_component(graph[members][:, members]))
    return float(max(radii))


def _radius_of_component(graph: sparse.csr_array) -> float:
    size = graph.shape[0]
    if graph.nnz == size:  # a ring
        return float(np.exp(np.log(np.abs(graph.data)).mean()))
    # The outer eigenvalues of a random graph nearly tie. A power of the matrix parts them.
    scale = np.sqrt((graph.data**2).sum() / size)
    scaled = graph / scale

    def apply_power(vector: Floats) -> Floats:
        for _ in range(_POWER):
            vector = scaled @ vector
        return vector

    if size > _LARGEST_DENSE and graph.nnz > 1.2 * size:
        power = LinearOperator(graph.shape, apply_power, dtype=np.float64)
        start = np.random.default_rng(0).standard_normal(size)
        try:
            values = eigs(power, 2, v0=start, ncv=20, tol=1e-9, maxiter=30)[0]
            return float(scale * np.abs(values).max() ** (1 / _POWER))
        except ArpackError:
            pass  # nearly a ring, which the dense solver handles
    return float(np.abs(np.linalg.eigvals(graph.toarray())).max())
