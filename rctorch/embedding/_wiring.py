"""How rows are joined to the training rows: the lengths that ``fit`` learns, and the graphs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rctorch._checks import check_memory
from rctorch.embedding import _filtrations, _kernels
from rctorch.embedding._approximate import NeighborIndex
from rctorch.embedding._settings import Settings
from rctorch.embedding._space import Space
from rctorch.oscillators import Graph

_HUB_RANKS = range(1, 6)
_BYTES_PER_EDGE = 64  # while a graph is built
_SAMPLED_ROWS = 256

Progress = Callable[[int], Any]


@dataclass
class Wiring:
    """Turns points into one graph per scale, whose columns are the training rows.

    ``spacing`` is the median distance between nearest training rows, ``reaches`` the longest
    edge at each scale, and ``sparseness`` each training row's local spacing over the median.
    """

    settings: Settings
    space: Space
    sigma: float = 1.0
    spacing: float = 1.0
    reaches: list[float] | None = None
    sparseness: Tensor | None = None
    index: NeighborIndex | None = None

    def fit(self, points: Tensor, neighbors: Any, progress: Progress) -> list[Graph]:
        """Learn the lengths from the training ``points``, and return their own graphs."""
        if self.settings.filtration == "neighbors":
            return self._fit_neighbors(points, neighbors, progress)
        by_radius = self.settings.filtration == "radius"
        if not by_radius:
            self._check_size(len(points) ** 2)
        nearest = self.space.nearest(points, 2, progress)[0][:, 1]
        apart = nearest[nearest > 0]
        if not len(apart):
            raise ValueError("Every row lies on another under this metric. Choose another metric.")
        self.spacing = float(apart.median())
        reaches = [math.inf]
        if by_radius:
            reaches = [scale * self.spacing for scale in self.settings.scales]
            self._check_size(self._estimate_pairs(points, max(reaches)))
        pairs = self.space.within(points, max(reaches))
        self._choose_sigma(pairs.values)
        if self.settings.filtration == "equal_width":
            reaches = self._equal_width_reaches(float(apart.min()), float(pairs.values.max()))
        elif not by_radius and self.settings.kernel == "cutoff":
            reaches = [self.sigma]
        self.reaches = reaches
        return _filtrations.radius_filtration(pairs, reaches, self._weigh_pair)

    def graphs(self, points: Tensor) -> list[Graph]:
        """The weights from each of the ``points`` to the training rows, at each scale."""
        if self.reaches is not None:
            pairs = self.space.within(points, max(self.reaches))
            return _filtrations.radius_filtration(pairs, self.reaches, self._weigh_pair)
        if self.index is None:
            distances, indices = self.space.nearest(points, self._n_candidates)
        else:
            chords, indices = self.index.nearest(points)
            distances = self.space.from_chords(chords)
        return self._neighbor_graphs(distances, indices)

    def own_copies(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For each point, its nearest training row and how far it counts as that row, 0 to 1."""
        distances, indices = self.space.nearest(points, 1)
        return indices[:, 0], 1 - _kernels.presence(distances[:, 0], self._copy_length)

    @property
    def _copy_length(self) -> float:
        return _filtrations.COPY_RANGE * self.spacing

    @property
    def _n_candidates(self) -> int:
        return min(len(self.space.points), max(16, 2 * max(self.settings.scales)))

    def _fit_neighbors(self, points: Tensor, neighbors: Any, progress: Progress) -> list[Graph]:
        k = self._n_candidates
        self._check_size(len(points) * k)
        if neighbors is None or k == len(points):
            distances, indices = self.space.nearest(points, k, progress)
        elif self.space.has_dense_points:
            self.index = NeighborIndex(neighbors, k)
            chords, indices = self.index.fit(points)
            distances = self.space.from_chords(chords)
            progress(len(points))
        else:
            raise ValueError(
                "neighbors needs dense coordinates. Set n_components for sparse rows, and use "
                "neighbors=None with metric='precomputed'."
            )
        local = _filtrations.rank_distances(distances, _HUB_RANKS)[1]
        self.spacing = max(float(local[:, 0].median()), 1e-300)
        local = local.mean(1)
        self.sparseness = (local / local.median().clamp(min=1e-300)).clamp(min=1e-6)
        self._choose_sigma(distances)
        return self._neighbor_graphs(distances, indices)

    def _neighbor_graphs(self, distances: Tensor, indices: Tensor) -> list[Graph]:
        assert self.sparseness is not None
        corrected = _filtrations.correct_for_hubs(distances, indices, self.sparseness)
        return _filtrations.neighbor_filtration(
            *corrected, len(self.sparseness), self.settings.scales, self._weigh
        )

    def _weigh(self, distances: Tensor, reach: Any) -> Tensor:
        if self.settings.kernel != "auto":
            weights = self._kernel(distances)
        elif self.settings.filtration == "neighbors":
            weights = _kernels.shifted_exponential_kernel(distances, reach)
        else:
            weights = _kernels.biweight_kernel(distances, reach)
        if self.settings.edges == "weighted":
            return weights
        # Only the cutoff kernel forbids an edge; the others are zero by underflow alone.
        return weights if self.settings.kernel == "cutoff" else torch.ones_like(weights)

    def _weigh_pair(self, distances: Tensor, reach: float) -> Tensor:
        weights = self._weigh(distances, reach)
        if self.settings.keeps_own_point:
            return weights
        return weights * _kernels.presence(distances, self._copy_length)

    def _kernel(self, distances: Tensor) -> Tensor:
        match self.settings.kernel:
            case "cutoff":
                return _kernels.cutoff_kernel(distances, self.sigma)
            case "exponential":
                return _kernels.exponential_kernel(distances, self.sigma, self.settings.exponent)
        apart = distances.clamp(min=self._copy_length)
        return _kernels.power_kernel(apart, self.sigma, self.settings.exponent)

    def _choose_sigma(self, distances: Tensor) -> None:
        if self.settings.sigma != "auto":
            self.sigma = float(self.settings.sigma)
        elif self.settings.kernel != "auto":
            apart = distances[distances > self._copy_length]
            self.sigma = float(apart.median()) if len(apart) else self.spacing

    def _equal_width_reaches(self, nearest: float, farthest: float) -> list[float]:
        """The distances at which the kernel, which only falls, crosses each threshold."""
        low = torch.tensor(nearest, dtype=torch.float64, device="cpu")
        high = torch.full_like(low, farthest)
        highest, lowest = float(self._kernel(low)), float(self._kernel(high))
        if highest == 0:
            raise ValueError(
                f"sigma={self.sigma:g} gives no weight even to the nearest rows, which lie "
                f"{nearest:g} apart. Raise sigma, or use sigma='auto'."
            )
        cuts = _filtrations.equal_width_thresholds(lowest, highest, self.settings.n_scales)
        thresholds = low.new_tensor(cuts)
        for _ in range(60):
            middle = (low + high) / 2
            above = self._kernel(middle) > thresholds
            low, high = middle.where(above, low), high.where(above, middle)
        # Eq. 11 leaves out the pairs on a threshold, and rounding must not let some of them in.
        return (low * (1 - 1e-6)).tolist()

    def _estimate_pairs(self, points: Tensor, radius: float) -> float:
        if len(points) <= 4096:
            return len(points) ** 2
        chosen = torch.linspace(0, len(points) - 1, _SAMPLED_ROWS, device=points.device).long()
        blocks = self.space.distance_blocks(points.index_select(0, chosen))
        return sum(int((block <= radius).sum()) for block in blocks) * len(points) / _SAMPLED_ROWS

    def _check_size(self, n_edges: float) -> None:
        check_memory(
            n_edges * (_BYTES_PER_EDGE + 12 * self.settings.n_scales),
            f"filtration={self.settings.filtration!r} on {len(self.space.points):,} rows, with "
            f"about {n_edges:,.0f} pairs,",
            "Use filtration='neighbors' with small scales, smaller radii, or fewer rows.",
            self.space.points.device,
        )
        if n_edges >= 2**31:
            raise MemoryError(
                f"A graph holds under 2**31 edges, not {n_edges:,.0f}. Use fewer rows."
            )

    def state(self) -> dict[str, Any]:
        """What ``fit`` learned, as the keyword arguments of this class."""
        return {key: vars(self)[key] for key in ("sigma", "spacing", "reaches", "sparseness")}
