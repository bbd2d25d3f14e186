"""Building a Rips complex with gudhi, once it is known to be small enough."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree
from scipy.special import comb

from rctorch._checks import import_extra

_TRIALS = 400
_PRIME = 251  # ranks modulo a prime are the real ones, unless the complex has torsion of that order


def rips_edges(
    data: np.ndarray, precomputed: bool, max_scale: float, max_simplices: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs i < j no farther apart than ``max_scale``, ``(n_edges, 2)``, and their lengths."""
    if precomputed:
        near = np.triu(data <= max_scale, 1)
        _check_size(int(near.sum()), max_scale, max_simplices)
        return np.argwhere(near), data[near]
    tree = KDTree(data)
    sample = data[:: len(data) // _TRIALS + 1]
    degrees = tree.query_ball_point(sample, max_scale, return_length=True) - 1
    _check_size(degrees.mean() * len(data) / 2, max_scale, max_simplices)
    pairs = tree.query_pairs(max_scale, output_type="ndarray")
    squares = sum((column[pairs[:, 0]] - column[pairs[:, 1]]) ** 2 for column in data.T)
    return pairs, np.sqrt(squares)


def estimate_cliques(adjacency: scipy.sparse.csr_array, size: int) -> float:
    """An unbiased estimate of the number of cliques of ``size`` vertices, by Knuth's method.

    Each trial grows one clique at random and multiplies the choices that it had. Its first
    vertex is drawn by the most cliques that it could be in, so a small dense knot is not missed.
    """
    neighbors = np.split(adjacency.indices, adjacency.indptr[1:-1])
    ceilings = comb(np.diff(adjacency.indptr), size - 1)
    if not ceilings.any():
        return 0.0
    chances, generator = ceilings / ceilings.sum(), np.random.default_rng(0)
    total = 0.0
    for first in generator.choice(len(chances), _TRIALS, p=chances):
        candidates = neighbors[first]
        count = len(candidates) / chances[first] / 2
        for reached in range(3, size + 1):
            if len(candidates):
                others = neighbors[generator.choice(candidates)]
                candidates = np.intersect1d(candidates, others, assume_unique=True)
            count *= len(candidates) / reached
        total += count
    return total / _TRIALS


def rips_tree(
    n_points: int, pairs: np.ndarray, lengths: np.ndarray, top_dim: int, limits: tuple[float, int]
) -> Any:
    """gudhi's tree of all simplices up to ``top_dim``."""
    both_ways = np.concatenate([pairs, pairs[:, ::-1]]).T
    adjacency = scipy.sparse.csr_array(
        (np.ones(both_ways.shape[1], bool), tuple(both_ways)), shape=(n_points, n_points)
    )
    sizes, degrees = range(3, top_dim + 2), np.diff(adjacency.indptr)
    if len(pairs) + sum(comb(degrees, size - 1).sum() / size for size in sizes) > limits[1]:
        _check_size(len(pairs) + sum(estimate_cliques(adjacency, size) for size in sizes), *limits)

    tree = import_extra("gudhi", "A Rips complex").SimplexTree()
    tree.insert_batch(np.arange(n_points)[None], np.zeros(n_points))
    tree.insert_batch(pairs.T, lengths)
    tree.expansion(top_dim)
    return tree


def list_simplices(tree: Any, top_dim: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each dimension: sorted vertices and birth scales, in order of birth."""
    vertices: list[list[int]] = [[] for _ in range(top_dim + 1)]
    births: list[list[float]] = [[] for _ in range(top_dim + 1)]
    for simplex, birth in tree.get_filtration():
        vertices[len(simplex) - 1] += simplex
        births[len(simplex) - 1].append(birth)
    return [
        (np.array(flat, dtype=np.intp).reshape(-1, dim + 1), np.array(born, dtype=float))
        for dim, (flat, born) in enumerate(zip(vertices, births, strict=True))
    ]


def list_faces(simplices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """For each simplex, in column i, the row of ``faces`` that lacks its vertex i."""
    without = np.stack([np.delete(simplices, i, 1) for i in range(simplices.shape[1])], axis=1)
    return _locate(without, faces)


def boundary_matrix(faces: np.ndarray, n_faces: int) -> scipy.sparse.csc_array:
    """∂[v_0 ... v_q] = Σ_i (-1)^i [v_0 ... v_q without v_i] (Eq. 5), as (faces, simplices)."""
    n_simplices, size = faces.shape
    signs = np.tile((-1.0) ** np.arange(size), n_simplices)
    starts = size * np.arange(n_simplices + 1)
    return scipy.sparse.csc_array((signs, faces.flatten(), starts), shape=(n_faces, n_simplices))


def persistence_pairs(tree: Any, simplices: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each dimension, ``(2, n)``: the faces that open holes, and the simplices that fill them.

    These are the pivots of the reduced boundary matrix, so they give the rank of any of its
    lower left blocks.
    """
    tree.compute_persistence(_PRIME, min_persistence=-1)
    opening: list[list[int]] = [[] for _ in simplices]
    filling: list[list[int]] = [[] for _ in simplices]
    for face, simplex in tree.persistence_pairs():
        if simplex:
            opening[len(face)] += face
            filling[len(face)] += simplex

    def places(flat: list[int], dim: int) -> np.ndarray:
        return _locate(np.sort(np.reshape(flat, (-1, dim + 1))), simplices[dim])

    dims = range(1, len(simplices))
    pairs = [np.stack([places(opening[dim], dim - 1), places(filling[dim], dim)]) for dim in dims]
    return [np.empty((2, 0), np.intp), *pairs]


def _locate(wanted: np.ndarray, simplices: np.ndarray) -> np.ndarray:
    """The row of ``simplices`` that equals each row of ``wanted``."""

    def keys(rows: np.ndarray) -> np.ndarray:
        if size * n_bits < 64:  # numbers sort much faster than strings
            return rows.astype(np.int64, copy=False) @ (1 << n_bits * np.arange(size))
        return np.ascontiguousarray(rows, ">u4").view(f"S{4 * size}")[..., 0]

    size, n_bits = simplices.shape[1], int(simplices.max(initial=0)).bit_length()
    order = np.argsort(known := keys(simplices))
    return order[np.searchsorted(known[order], keys(wanted))]


def _check_size(n_simplices: float, max_scale: float, max_simplices: int) -> None:
    if n_simplices > max_simplices:
        raise MemoryError(
            f"The complex at max_scale={max_scale:g} would hold about {n_simplices:,.0f} simplices "
            f"or more, and max_simplices is {max_simplices:,}. Lower max_scale or max_dim, or take "
            "fewer points."
        )
