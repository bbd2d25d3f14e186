"""Neighbour search by a user's own index, which follows ``KNeighborsTransformer``."""

from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from rctorch.embedding._search import rank_candidates


class NeighborIndex:
    """A private copy of ``transformer``, asked for ``k`` neighbours.

    Only its indices are used. The distances are taken again, exactly.
    """

    def __init__(self, transformer: Any, k: int) -> None:
        self.transformer, self.k = clone(transformer).set_params(n_neighbors=k), k

    def fit(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Index the ``points``, and return their own neighbours as ``nearest_neighbors`` does."""
        return self._rank(points, points, self.transformer.fit_transform(points.numpy(force=True)))

    def nearest(self, queries: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        return self._rank(queries, points, self.transformer.transform(queries.numpy(force=True)))

    def _rank(self, queries: Tensor, points: Tensor, graph: Any) -> tuple[Tensor, Tensor]:
        graph = graph.tocsr()
        counts = np.diff(graph.indptr)
        if not self.k <= counts.min() == counts.max():
            raise ValueError(
                f"neighbors={type(self.transformer).__name__} found {counts.min()} to "
                f"{counts.max()} neighbours per row, where every row needs the same number, at "
                f"least {self.k}. Let it search harder, or use neighbors=None."
            )
        indices = graph.indices.reshape(len(counts), -1)
        candidates = torch.tensor(indices, dtype=torch.int64, device=queries.device)
        distances, nearest = rank_candidates(queries, points, candidates)
        return distances[:, : self.k].contiguous(), nearest[:, : self.k].contiguous()
