"""The training rows under a metric: where new rows lie, and how far from each of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch.embedding import _search
from rctorch.embedding._columns import balancing_factors, robust_center
from rctorch.embedding._projection import Projection, fit_projection
from rctorch.embedding._rows import ANGULAR_METRICS, row_blocks, sparse_tensor, squared_norms
from rctorch.embedding._settings import Settings
from rctorch.oscillators import Graph

# Coordinates that the starts use when distances are taken between the rows as they are.
_START_COMPONENTS = 30


class Placed(NamedTuple):
    """Rows as ``points``, between which distances are taken, and as start ``coordinates``."""

    points: Tensor
    coordinates: Tensor


@dataclass
class Space:
    """Distances to the training rows.

    If ``reduced``, they are Euclidean between the projection's coordinates. Otherwise they are
    the metric's own: for cosine and correlation, 1 - r, which is half the squared chord between
    unit rows. For "precomputed", a row's points are its distances, and ``points`` is empty.
    """

    metric: str
    column_factors: Tensor | None
    projection: Projection
    reduced: bool
    points: Tensor

    @classmethod
    def fit(cls, rows: Any, settings: Settings, device: torch.device) -> tuple["Space", Placed]:
        """The space of the training ``rows``, and their own places in it."""
        metric, n_components = settings.metric, settings.n_components
        blocks = list(row_blocks(rows, metric, device))
        center, weights = robust_center(blocks)
        factors = balancing_factors(blocks, center, weights) if settings.may_balance else None
        if factors is not None:
            blocks = _scaled(blocks, factors)
            center, weights = robust_center(blocks)
        projection = fit_projection(
            blocks, center, weights, n_components or _START_COMPONENTS, metric == "correlation"
        )
        reduced = projection.reduced and n_components is not None and metric != "precomputed"
        space = cls(metric, factors, projection, reduced, blocks[0])
        placed = space._place(blocks, blocks[0].is_sparse and rows.shape[1] > _START_COMPONENTS)
        if not placed.coordinates.any():
            raise ValueError(
                f"Under metric={metric!r}, all rows lie at one place. Choose another metric."
            )
        empty = projection.center.new_empty((rows.shape[0], 0))
        space.points = empty if metric == "precomputed" else placed.points
        return space, placed

    def group_neighbors(self, placed: Placed) -> tuple[Placed, np.ndarray]:
        """Reorder the training rows so that neighbours tend to lie together in memory."""
        leading = placed.coordinates[:, :16].numpy(force=True)
        n_bits = 16 // leading.shape[1]
        cells = np.clip((leading + 2) * 2 ** (n_bits - 2), 0, 2**n_bits - 1).astype(np.uint16)
        order = np.lexsort(cells.T[::-1])
        on_device = torch.from_numpy(order).to(self.points.device)
        self.points = placed.points[on_device]
        return Placed(self.points, placed.coordinates[on_device]), order

    def place(self, rows: Any) -> Placed:
        """Where new ``rows`` lie."""
        blocks = list(row_blocks(rows, self.metric, self.points.device))
        return self._place(_scaled(blocks, self.column_factors), self.points.is_sparse)

    def _place(self, blocks: list[Tensor], sparse: bool) -> Placed:
        coordinates = torch.cat([self.projection(block) for block in blocks])
        if self.reduced:
            return Placed(coordinates, coordinates)
        if sparse:
            return Placed(torch.cat([b.to_sparse() for b in blocks]).coalesce(), coordinates)
        points = self._dense(torch.cat(blocks))
        centered = points - self.projection.center if self.metric == "euclidean" else points
        return Placed(centered, coordinates)

    def _dense(self, block: Tensor) -> Tensor:
        block = block.to_dense()
        return block - block.mean(1, keepdim=True) if self.metric == "correlation" else block

    @property
    def has_dense_points(self) -> bool:
        return self.metric != "precomputed" and not self.points.is_sparse

    @property
    def _angular(self) -> bool:
        return self.metric in ANGULAR_METRICS and not self.reduced

    def from_chords(self, chords: Tensor) -> Tensor:
        """The metric's distances, from Euclidean ones between points."""
        return chords.square() / 2 if self._angular else chords

    def distance_blocks(self, queries: Tensor) -> Iterator[Tensor]:
        """The distances from successive blocks of ``queries`` to all training rows."""
        if self.metric == "precomputed":
            return iter(queries.split(_search.block_rows(len(self.points), queries.device)))
        blocks = _search.distance_blocks if self.has_dense_points else self._sparse_chords
        return map(self.from_chords, blocks(queries, self.points))

    def _sparse_chords(self, queries: Tensor, points: Tensor) -> Iterator[Tensor]:
        norms = squared_norms(points)
        norms = (norms > 0).double() if self.metric == "correlation" else norms
        size = _search.block_rows(max(points.shape), points.device)
        for first in range(0, len(queries), size):
            block = self._dense(queries.narrow_copy(0, first, min(size, len(queries) - first)))
            squares = block.square().sum(1, keepdim=True) + norms - 2 * (points @ block.T).T
            yield squares.clamp(min=0).sqrt().contiguous()

    def nearest(
        self, queries: Tensor, k: int, progress: Callable[[int], Any] = lambda n_rows: None
    ) -> tuple[Tensor, Tensor]:
        """Distances to and indices of the ``k`` nearest training rows, nearest first."""
        if self.has_dense_points:
            chords, indices = _search.nearest_neighbors(queries, self.points, k, progress)
            return self.from_chords(chords), indices
        found = []
        for block in self.distance_blocks(queries):
            found.append(block.topk(k, largest=False))
            progress(len(block))
        return torch.cat([f.values for f in found]), torch.cat([f.indices for f in found])

    def within(self, queries: Tensor, radius: float) -> Graph:
        """The distances up to ``radius``."""
        if self.has_dense_points and not self._angular:
            return _search.pairs_within(queries, self.points, radius)
        return _search.pairs_in_blocks(self.distance_blocks(queries), radius)

    def state(self) -> dict[str, Any]:
        """Plain values and dense tensors, from which ``from_state`` rebuilds the space."""
        points: Any = self.points
        if points.is_sparse:
            points = (points.indices(), points.values(), tuple(points.shape))
        projection = self.projection._asdict()
        return vars(self) | {"projection": projection, "points": points}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Space":
        points = state["points"]
        points = sparse_tensor(*points) if isinstance(points, tuple) else points
        projection = Projection(**state["projection"])
        return cls(state["metric"], state["column_factors"], projection, state["reduced"], points)


def _scaled(blocks: list[Tensor], factors: Tensor | None) -> list[Tensor]:
    return blocks if factors is None else [block * factors for block in blocks]
