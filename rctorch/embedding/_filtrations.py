"""Families of graphs, one per scale, from the distances between pairs of points."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import scipy.sparse
import torch
from torch import Tensor

from rctorch._checks import check_number
from rctorch.embedding._weights import biweight_kernel, presence, shifted_exponential_kernel
from rctorch.oscillators import Graph, as_graph

# weigh(distances, reach): the weights of pairs that lie within reach
Weigh = Callable[[Tensor, Any], Tensor]

# A neighbour nearer than this share of the local scale begins to count as a copy.
COPY_RANGE = 0.05
_TINY, _ONE = 1e-300, 2.0**40


def neighbor_filtration(
    distances: Tensor,
    indices: Tensor,
    n_points: int,
    counts: Sequence[int],
    weigh: Weigh = shifted_exponential_kernel,
) -> list[Graph]:
    """Directed graphs that join each row to its k nearest points, for each k in ``counts``.

    ``distances`` and ``indices`` are ``(n_rows, n_candidates)``, nearest first, as
    ``nearest_neighbors`` gives them. The reach is the distance to neighbour k + 1, and points
    at that distance are left out, so ties do not depend on order. A row's copies do not count.

    Parameters
    ----------
    distances, indices : tensors of shape (n_rows, n_candidates)
    n_points : int
        The number of points that the indices choose from.
    counts : sequence of int
    weigh : callable
        ``weigh(distances, reach)`` gives the weights.

    Returns
    -------
    list of Graph
        One for each scale.

    Examples
    --------
    >>> from rctorch.embedding import nearest_neighbors
    >>> points = torch.tensor([[0.0], [1.0], [3.0]])
    >>> (graph,) = neighbor_filtration(*nearest_neighbors(points, points, 3), 3, [1])
    >>> graph.columns.tolist()
    [1, 0, 1]
    """
    present, reaches = rank_distances(distances, [count + 1 for count in counts])
    graphs = []
    for reach in reaches[:, :, None].unbind(1):
        inside = (distances < reach * (1 - 1e-6)) & (present > 0)
        rows, places = inside.nonzero().unbind(1)
        entries = rows * distances.shape[1] + places
        weights = weigh(distances.take(entries), reach.take(rows)) * present.take(entries)
        row_starts = torch.nn.functional.pad(inside.sum(1).cumsum(0), (1, 0)).int()
        graphs.append(Graph(row_starts, indices.take(entries).int(), weights, n_points))
    return graphs


def rank_distances(distances: Tensor, ranks: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Each neighbour's presence, and the distances at which the presences add up to ``ranks``.

    With no copies these are the distances to the neighbours of those ranks. As a neighbour fades
    into a copy they slide, with no jump, to the next neighbour out.
    """
    local_scale = distances[:, distances.shape[1] // 2, None]
    present = presence(distances, (COPY_RANGE * local_scale).clamp(min=_TINY))
    # Summed as whole numbers, which a card adds in the same way on every run.
    counted = (present * _ONE).long().cumsum(1).to(present.dtype) / _ONE
    wanted = distances.new_tensor(ranks).minimum(counted[:, -1:])
    outer = torch.searchsorted(counted, wanted)
    excess = (counted.gather(1, outer) - wanted) / present.gather(1, outer).clamp(min=_TINY)
    inner = (outer - 1).clamp(min=0)
    return present, distances.gather(1, outer).lerp(distances.gather(1, inner), excess)


def fit_sparseness(distances: Tensor, left_out: Tensor) -> tuple[Tensor, float]:
    """How welcome each point is as a neighbour, and the median distance between nearest points.

    It is the point's mean distance s to its five nearest, over median(s)² + ``left_out``, the
    squared length that its coordinates miss: a row that is mostly noise is a poor guide to others.
    """
    local = rank_distances(distances, range(1, 6))[1]
    spacing, local = max(float(local[:, 0].median()), _TINY), local.mean(1)
    sparseness = local / (local.median().square() + left_out).clamp(min=_TINY)
    return (sparseness / sparseness.median().clamp(min=_TINY)).clamp(min=1e-6), spacing


def correct_for_hubs(
    distances: Tensor, indices: Tensor, sparseness: Tensor
) -> tuple[Tensor, Tensor]:
    """Divide the distance to point j by the root of ``sparseness[j]``, and sort again.

    Points in crowded places would otherwise be everyone's neighbour. Unless every point is a
    candidate, the outer quarter is pushed away, so that none leaves the list with a jump.
    """
    corrected = distances * sparseness.rsqrt().take(indices)
    if distances.shape[1] < len(sparseness):
        last, inner = distances[:, -1:], distances[:, 3 * distances.shape[1] // 4, None]
        inward = (last - distances) / (last - inner + 1e-3 * last).clamp(min=_TINY)
        corrected = corrected / inward.clamp(1e-3, 1)
    corrected, order = corrected.sort(dim=1, stable=True)
    return corrected, indices.gather(1, order)


def radius_filtration(
    pairs: Graph, radii: Sequence[float], weigh: Weigh = biweight_kernel
) -> list[Graph]:
    """Graphs of the ``pairs`` no farther apart than each of the ``radii``.

    ``pairs`` holds distances, as ``pairs_within`` gives them.

    Parameters
    ----------
    pairs : Graph
    radii : sequence of float
    weigh : callable
        ``weigh(distances, reach)`` gives the weights.

    Returns
    -------
    list of Graph
        One for each scale.

    Examples
    --------
    >>> from rctorch.embedding import pairs_within
    >>> points = torch.tensor([[0.0], [1.0], [3.0]])
    >>> [len(g.values) for g in radius_filtration(pairs_within(points, points, 3), [1.5, 2.5])]
    [5, 7]
    """
    graphs = {}
    for radius in sorted(radii, reverse=True):
        inside = pairs.values <= radius
        pairs = pairs if inside.all() else pairs.select(inside)
        graphs[radius] = pairs._replace(values=weigh(pairs.values, radius))
    return [graphs[radius] for radius in radii]


def equal_width_thresholds(lowest: float, highest: float, n_levels: int) -> list[float]:
    """l_min + (k / p)(l_max - l_min) for k = 1 to p (Eq. 11)."""
    return [highest - (1 - k / n_levels) * (highest - lowest) for k in range(1, n_levels + 1)]


def equal_width_filtration(weights: Any, n_levels: int, binary: bool = True) -> list[Graph]:
    """The paper's Laplacian filtration (Eq. 10, 11) of a dense square matrix of kernel values.

    The range of the values off the diagonal is cut into ``n_levels`` equal widths, and level k
    keeps the pairs above the k-th cut. So the graphs shrink, and the last one is empty.

    Parameters
    ----------
    weights : matrix of shape (n, n)
    n_levels : int
    binary : bool
        Give the kept pairs a weight of 1, and not their own.

    Returns
    -------
    list of Graph
        One for each scale.

    Examples
    --------
    >>> weights = [[0, 1, 0.6], [1, 0, 0], [0.6, 0, 0]]
    >>> [len(level.values) for level in equal_width_filtration(weights, 3)]
    [4, 2, 0]
    """
    check_number("n_levels", n_levels, 1, integer=True)
    weights = torch.as_tensor(weights) * 1.0
    if weights.ndim != 2 or not 2 <= len(weights) == weights.shape[1]:
        raise ValueError(f"weights must be square, 2 x 2 or more; got {tuple(weights.shape)}.")
    apart = ~torch.eye(len(weights), dtype=torch.bool, device=weights.device)
    pairs = as_graph(apart)._replace(values=-weights[apart].double())  # the heavier, the nearer
    cuts = equal_width_thresholds(-float(pairs.values.max()), -float(pairs.values.min()), n_levels)
    return radius_filtration(
        pairs,
        [math.nextafter(-cut, -math.inf) for cut in cuts],
        lambda negated, _: (torch.ones_like(negated) if binary else -negated).to(weights.dtype),
    )


def normalize_rows(graph: Graph) -> Graph:
    """Divide each row by its sum plus 1e-4, so that a row with next to no weight stays so.

    Parameters
    ----------
    graph : Graph

    Returns
    -------
    Graph

    Examples
    --------
    >>> normalize_rows(as_graph([[1.0, 3.0]])).values
    tensor([0.2500, 0.7500], dtype=torch.float64)
    """
    return graph.scale_rows(1 / (graph.row_sums() + 1e-4))


def laplacian(weights: Any) -> scipy.sparse.csr_array:
    """Degrees minus weights, for a square matrix or ``Graph``: minus the paper's A (Eq. 1 to 3).

    Parameters
    ----------
    weights : matrix or Graph of shape (n, n)

    Returns
    -------
    scipy.sparse.csr_array of shape (n, n)

    Examples
    --------
    >>> laplacian([[0.0, 2.0], [2.0, 0.0]]).toarray()
    array([[ 2., -2.],
           [-2.,  2.]])
    """
    matrix = as_graph(weights).to_scipy()
    return (scipy.sparse.diags_array(matrix.sum(axis=1)) - matrix).tocsr()
