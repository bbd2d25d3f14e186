"""How rows are joined to the training rows: the lengths that ``fit`` learns, and the graphs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rctorch._backend import Stateful
from rctorch._checks import check_memory
from rctorch.embedding import _filtrations, _weights
from rctorch.embedding._approximate import NeighborIndex
from rctorch.embedding._cells import neighbors_by_cells
from rctorch.embedding._search import nearest_neighbors
from rctorch.embedding._settings import Settings
from rctorch.embedding._space import Space
from rctorch.oscillators import Graph

_BYTES_PER_EDGE = 64  # while a graph is built
_SAMPLED_ROWS = 256
_EXACT_UP_TO = 8192  # rows, under neighbors="cells"
_LOOSER = 1.25  # a third of a chain, drawn at random, is looser than this beside the rest

Progress = Callable[[int], Any]


class Wiring(Stateful):
    """Turns points into one graph per scale, whose columns are the training rows.

    ``spacing`` is the median distance between nearest training rows, ``reaches`` the longest
    edge at each scale, and ``sparseness`` what ``correct_for_hubs`` takes.
    """

    plain = ("settings", "sigma", "spacing", "reaches")
    resizable = ("sparseness",)
    sparseness: Tensor
    index: NeighborIndex | None = None  # a user's own search, which is no part of the state

    def __init__(self, settings: Settings, space: Space) -> None:
        super().__init__()
        self.settings, self.space, self.sigma, self.spacing = settings, space, 1.0, 1.0
        self.reaches: Sequence[float] = ()
        self.register_buffer("sparseness", space.center.new_zeros(0))

    def _plain_state(self) -> dict[str, Any]:
        values = vars(self.settings)
        if not isinstance(self.settings.oscillator, str):  # a user's field is code, never state
            values = values | {"oscillator": None}
        return super()._plain_state() | {"settings": values}

    def _set_plain_state(self, values: dict[str, Any]) -> None:
        own = getattr(self, "settings", Settings()).oscillator
        if values["settings"]["oscillator"] is None and isinstance(own, str):
            raise ValueError("it has a user's oscillator. Load it into a module built with that.")
        settings = values["settings"] | {"oscillator": values["settings"]["oscillator"] or own}
        super()._set_plain_state(values | {"settings": Settings(**settings)})
        self.index = None

    def fit(
        self, points: Tensor, left_out: Tensor, neighbors: Any, progress: Progress
    ) -> list[Graph]:
        """Learn the lengths from the training ``points``, and return their own graphs."""
        if self.settings.filtration == "neighbors":
            return self._fit_neighbors(points, left_out, neighbors, progress)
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
        if self.reaches:
            pairs = self.space.within(points, max(self.reaches))
            return _filtrations.radius_filtration(pairs, self.reaches, self._weigh_pair)
        if self.index is None:
            distances, indices = self.space.nearest(points, self._n_candidates)
        else:
            chords, indices = self.index.nearest(points, self.space.points())
            distances = self.space.from_chords(chords)
        return self._neighbor_graphs(distances, indices)

    def own_copies(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For each point, its nearest training row and how far it counts as that row, 0 to 1."""
        distances, indices = self.space.nearest(points, 1)
        return indices[:, 0], 1 - _weights.presence(distances[:, 0], self._copy_length)

    def is_another_structure(self, rows: Any) -> bool:
        """Whether ``rows`` stand alone, and are not just further points among the training ones.

        They do if they are packed as closely as those, or lie nearer to each other than to those.
        """
        space = self.space
        if rows.shape[0] < 2 or not space.has_dense_points:
            return False
        points = space.place(rows).points
        to_training = space.nearest(points, 1)[0][:, 0]
        if to_training.max() < self._copy_length:
            return False
        own = space.from_chords(nearest_neighbors(points, points, 2)[0][:, 1])
        sample = space.points()[:: space.n_rows // _SAMPLED_ROWS + 1]
        packing = space.nearest(sample, 2)[0][:, 1].quantile(0.9)
        as_packed = own.quantile(0.9) <= _LOOSER * packing
        return bool(own.any() and (as_packed or own.median() < to_training.median()))

    @property
    def _copy_length(self) -> float:
        return _filtrations.COPY_RANGE * self.spacing

    @property
    def _n_candidates(self) -> int:
        return min(self.space.n_rows, max(16, 2 * max(self.settings.scales)))

    def _fit_neighbors(
        self, points: Tensor, left_out: Tensor, neighbors: Any, progress: Progress
    ) -> list[Graph]:
        k = self._n_candidates
        self._check_size(len(points) * k)
        if neighbors == "cells" and points.is_cpu and len(points) > _EXACT_UP_TO:
            distances, indices = neighbors_by_cells(points, k)
        elif neighbors in (None, "cells") or k == len(points):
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
        self.sparseness, self.spacing = _filtrations.fit_sparseness(distances, left_out)
        self._choose_sigma(distances)
        return self._neighbor_graphs(distances, indices)

    def _neighbor_graphs(self, distances: Tensor, indices: Tensor) -> list[Graph]:
        corrected = _filtrations.correct_for_hubs(distances, indices, self.sparseness)
        return _filtrations.neighbor_filtration(
            *corrected, len(self.sparseness), self.settings.scales, self._weigh
        )

    def _weigh(self, distances: Tensor, reach: Any) -> Tensor:
        if self.settings.kernel != "auto":
            weights = self._chosen_weights(distances)
        elif self.settings.filtration == "neighbors":
            weights = _weights.shifted_exponential_kernel(distances, reach)
        else:
            weights = _weights.biweight_kernel(distances, reach)
        if self.settings.edges == "weighted":
            return weights
        # Only the cutoff kernel forbids an edge; the others are zero by underflow alone.
        return weights if self.settings.kernel == "cutoff" else torch.ones_like(weights)

    def _weigh_pair(self, distances: Tensor, reach: float) -> Tensor:
        weights = self._weigh(distances, reach)
        if self.settings.keeps_own_point:
            return weights
        return weights * _weights.presence(distances, self._copy_length)

    def _chosen_weights(self, distances: Tensor) -> Tensor:
        match self.settings.kernel:
            case "cutoff":
                return _weights.cutoff_kernel(distances, self.sigma)
            case "exponential":
                return _weights.exponential_kernel(distances, self.sigma, self.settings.exponent)
        apart = distances.clamp(min=self._copy_length)
        return _weights.power_kernel(apart, self.sigma, self.settings.exponent)

    def _choose_sigma(self, distances: Tensor) -> None:
        if self.settings.sigma != "auto":
            self.sigma = float(self.settings.sigma)
        elif self.settings.kernel != "auto":
            apart = distances[distances > self._copy_length]
            self.sigma = float(apart.median()) if len(apart) else self.spacing

    def _equal_width_reaches(self, nearest: float, farthest: float) -> list[float]:
        """The distances at which the kernel, which only falls, crosses each threshold."""
        ends = torch.tensor([nearest, farthest], dtype=torch.float64, device="cpu")
        highest, lowest = self._chosen_weights(ends).tolist()
        if highest == 0:
            raise ValueError(
                f"sigma={self.sigma:g} gives no weight even to the nearest rows, which lie "
                f"{nearest:g} apart. Raise sigma, or use sigma='auto'."
            )
        cuts = _filtrations.equal_width_thresholds(lowest, highest, self.settings.n_scales)
        power = self.settings.exponent
        if self.settings.kernel == "power":
            reaches = [self.sigma * cut ** (-1 / power) for cut in cuts[:-1]]
        else:
            reaches = [self.sigma * (-power * math.log(cut)) ** (1 / power) for cut in cuts[:-1]]
        # Eq. 11 leaves out the pairs on a threshold, and rounding must not let some of them in.
        return [reach * (1 - 1e-6) for reach in (*reaches, nearest)]

    def _estimate_pairs(self, points: Tensor, radius: float) -> float:
        if len(points) <= 4096:
            return len(points) ** 2
        chosen = torch.linspace(0, len(points) - 1, _SAMPLED_ROWS, device=points.device).long()
        blocks = self.space.distance_blocks(points.index_select(0, chosen))
        return sum(int((block <= radius).sum()) for block in blocks) * len(points) / _SAMPLED_ROWS

    def _check_size(self, n_edges: float) -> None:
        check_memory(
            n_edges * (_BYTES_PER_EDGE + 12 * self.settings.n_scales),
            f"filtration={self.settings.filtration!r} on {self.space.n_rows:,} rows, with "
            f"about {n_edges:,.0f} pairs,",
            "Use filtration='neighbors' with small scales, smaller radii, or fewer rows.",
            self.space.device,
        )
        if n_edges >= 2**31:
            raise MemoryError(
                f"A graph holds under 2**31 edges, not {n_edges:,.0f}. Use fewer rows."
            )
