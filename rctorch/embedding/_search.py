"""Exact Euclidean neighbour search, in blocks, so that no n x n matrix is ever held."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from rctorch._checks import check_number
from rctorch.embedding._rows import dense_rows, squared_norms
from rctorch.oscillators import Graph

_FEW_COLUMNS = 8  # up to here a k-d tree beats a matrix product
_GROUP = 16


def block_entries(device: torch.device) -> int:
    """Numbers in a block of work: it stays in the cache on a CPU, and fills a card."""
    return 2**26 if device.type == "cuda" else 2**21


def block_rows(n_columns: int, device: torch.device) -> int:
    return max(16, block_entries(device) // n_columns)


def nearest_neighbors(
    queries: Any, points: Any, k: int, progress: Callable[[int], Any] = lambda n_rows: None
) -> tuple[Tensor, Tensor]:
    """Distances to and indices of the ``k`` nearest ``points``, nearest first: ``(n_queries, k)``.

    A query that is one of the points finds itself. ``progress`` is told of each block of rows.

    Parameters
    ----------
    queries, points : arrays or tensors of shape (n_queries, d) and (n, d)
    k : int
    progress : callable

    Returns
    -------
    distances, indices : tensors of shape (n_queries, k)

    Examples
    --------
    >>> nearest_neighbors([[2.5]], [[0], [1], [3]], 2)[1]
    tensor([[2, 1]])
    """
    queries, points = torch.as_tensor(queries).double(), torch.as_tensor(points).double()
    check_number("k", k, 1, len(points), integer=True)
    use_tree = _suits_a_tree(queries, points)
    search = _tree_search(points, k) if use_tree else _product_search(points, k)
    size = 2048 if use_tree else _search_rows(points)
    # Made ahead: small results kept between large scratch blocks would fragment the heap.
    distances = points.new_empty((len(queries), k))
    indices = torch.empty_like(distances, dtype=torch.int64)
    for start in range(0, len(queries), size):
        rows = slice(start, start + size)
        block = queries[rows]
        distances[rows], indices[rows] = rank_candidates(block, points, search(block))
        progress(len(block))
    return distances, indices


def _search_rows(points: Tensor) -> int:
    """With fewer than 96, the product would wait for the points to come from memory."""
    return max(96, block_rows(len(points), points.device))


def rank_candidates(queries: Tensor, points: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Sort candidates by their distance, taken by subtraction so that it is exact near zero."""
    size = max(1, block_entries(points.device) // (indices.shape[1] * points.shape[1]))
    distances = points.new_empty(indices.shape)
    for block, chosen, out in zip(
        *(t.split(size) for t in (queries, indices, distances)), strict=True
    ):
        gaps = points.index_select(0, chosen.flatten()).unflatten(0, chosen.shape)
        out.copy_(gaps.sub_(block[:, None]).norm(dim=2))
    distances, order = distances.sort(dim=1)
    return distances, indices.gather(1, order)


def _suits_a_tree(queries: Tensor, points: Tensor) -> bool:
    many = len(queries) >= 64 and len(points) >= 1024
    return many and points.is_cpu and points.shape[1] <= _FEW_COLUMNS


def _tree_search(points: Tensor, k: int) -> Callable[[Tensor], Tensor]:
    tree, workers = KDTree(points.numpy()), torch.get_num_threads()
    return lambda block: torch.from_numpy(
        tree.query(block.numpy(), k, workers=workers)[1].reshape(len(block), k)
    )


def _product_search(points: Tensor, k: int) -> Callable[[Tensor], Tensor]:
    """Rank by |p|² - 2 q·p in float32, and again in float64 where that cannot tell them apart."""
    sample = points[:: len(points) // 64 + 1]
    center = sample.sort(dim=0).values[len(sample) // 2]
    unit = (sample - center).norm(dim=1).median().clamp(min=1e-12 * sample.abs().max() + 1e-300)
    points = (points - center) / unit
    precise = torch.cat([points, points.square().sum(1, keepdim=True)], dim=1)
    # Rows that no query can choose fill up the last group.
    filler = precise.new_zeros((-len(points) % _GROUP, precise.shape[1]))
    filler[:, -1] = 1e38
    rough = torch.cat([precise.clamp(-1e30, 1e30), filler]).to(_rough_dtype(points.device))
    scratch = rough.new_empty((_search_rows(points), len(rough)))

    def search(block: Tensor) -> Tensor:
        block = (block - center) / unit
        extended = torch.nn.functional.pad(-2 * block, (0, 1), value=1)
        # With out=, autocast leaves a product alone.
        product = torch.mm(extended.to(rough.dtype), rough.T, out=scratch[: len(block)])
        scores, indices = _smallest(product, k)
        squared_norms = block.square().sum(1)
        clear = scores.amax(1) + squared_norms > 1e-3 * squared_norms
        blurred = (~(clear & (squared_norms < 1e4) & (scores.amax(1) < 1e8))).nonzero()[:, 0]
        if len(blurred):
            indices[blurred] = (extended[blurred] @ precise.T).topk(k, largest=False).indices
        return indices

    return search


def _rough_dtype(device: torch.device) -> torch.dtype:
    """float32, unless torch has been told to cut its products to TF32 or bfloat16."""
    backend: Any = torch.backends.mkldnn if device.type == "cpu" else torch.backends.cuda
    return torch.float32 if backend.matmul.fp32_precision in ("none", "ieee") else torch.float64


def _smallest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``topk``, several times faster: the k smallest lie in the k groups with the least minima."""
    if scores.shape[1] < 4 * _GROUP * k:
        return _topk(scores, k)
    grouped = scores.unflatten(1, (_GROUP, -1))
    groups = _topk(grouped.amin(1), k)[1]
    members = grouped.gather(2, groups[:, None].expand(-1, _GROUP, -1)).flatten(1)
    values, places = _topk(members, k)
    return values, groups.gather(1, places % k) + places // k * grouped.shape[2]


def _topk(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if scores.is_cpu:  # NumPy's selection uses vector instructions
        indices = torch.from_numpy(np.argpartition(scores.numpy(), k - 1)[:, :k].copy())
        return scores.gather(1, indices), indices
    return scores.topk(k, largest=False, sorted=False)


def distance_blocks(queries: Tensor, points: Tensor, center_rows: bool = False) -> Iterator[Tensor]:
    """The Euclidean distances from successive blocks of ``queries`` to all ``points``.

    Parameters
    ----------
    queries, points : tensors of shape (m, d) and (n, d)
        Both dense, or both sparse.
    center_rows : bool
        For sparse rows scaled for correlation, which cannot hold their own centring.

    Returns
    -------
    iterator of tensors of shape (rows in a block, n)

    Examples
    --------
    >>> next(distance_blocks(torch.zeros(1, 2), torch.tensor([[3.0, 4.0]])))
    tensor([[5.]])
    """
    if not points.is_sparse:
        by_product = points.shape[1] > _FEW_COLUMNS
        mode = "use_mm_for_euclid_dist" if by_product else "donot_use_mm_for_euclid_dist"
        for block in queries.split(block_rows(len(points), points.device)):
            yield torch.cdist(block, points, compute_mode=mode)
        return
    norms = (squared_norms(points) > 0).double() if center_rows else squared_norms(points)
    size = block_rows(max(points.shape), points.device)
    for first in range(0, len(queries), size):
        block = queries.narrow_copy(0, first, min(size, len(queries) - first))
        block = dense_rows(block, center_rows)
        squares = block.square().sum(1, keepdim=True) + norms - 2 * (points @ block.T).T
        yield squares.clamp(min=0).sqrt().contiguous()


def pairs_within(queries: Any, points: Any, radius: float) -> Graph:
    """The distances from each query to the ``points`` within ``radius``, zeros included.

    Parameters
    ----------
    queries, points : arrays or tensors of shape (n_queries, d) and (n, d)
    radius : float

    Returns
    -------
    Graph of shape (n_queries, n)

    Examples
    --------
    >>> pairs_within([[2.5]], [[0], [1], [3]], 2).values.tolist()
    [1.5, 0.5]
    """
    queries, points = torch.as_tensor(queries).double(), torch.as_tensor(points).double()
    if not _suits_a_tree(queries, points) or len(points) < 8192:
        return pairs_in_blocks(distance_blocks(queries, points), radius)
    tree, parts = KDTree(points.numpy()), []
    for block in queries.split(2048):
        found = KDTree(block.numpy()).sparse_distance_matrix(tree, radius, output_type="ndarray")
        found = found[np.argsort(found["i"] * len(points) + found["j"])]
        counts = np.bincount(found["i"], minlength=len(block))
        parts.append(tuple(map(torch.tensor, (counts, found["j"].astype("i4"), found["v"].copy()))))
    return _join(parts, len(points))


def pairs_in_blocks(blocks: Iterable[Tensor], radius: float) -> Graph:
    """The entries up to ``radius`` of a distance matrix that comes in blocks of rows."""
    parts = []
    for block in blocks:
        rows, columns = (block <= radius).nonzero().unbind(1)
        counts = torch.bincount(rows, minlength=len(block))
        parts.append((counts, columns.int(), block.take(rows * block.shape[1] + columns)))
    return _join(parts, block.shape[1])


def _join(parts: list[Any], n_columns: int) -> Graph:
    counts, columns, distances = map(torch.cat, zip(*parts, strict=True))
    row_starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    return Graph(row_starts, columns, distances, n_columns)
