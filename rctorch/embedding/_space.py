"""The training rows under a metric: where new rows lie, and how far from each of them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import Stateful
from rctorch.embedding import _search
from rctorch.embedding._columns import balancing_factors, robust_center
from rctorch.embedding._projection import centered_product, fit_axes, lift
from rctorch.embedding._rows import ANGULAR_METRICS, HeldRows, dense_rows, row_blocks
from rctorch.embedding._settings import Settings
from rctorch.embedding._weights import presence
from rctorch.oscillators import Graph

# Coordinates that the starts use when distances are taken between the rows as they are.
_START_COMPONENTS = 30
_NOTABLE_SHORTFALL = 1.2
_UNSEEN_FROM = 0.1  # the distance from every training row at which a row counts as wholly new


class Placed(NamedTuple):
    """Rows as ``points``, between which distances are taken, and as start ``coordinates``."""

    points: Tensor
    coordinates: Tensor


class Space(Stateful):
    """Distances to the training rows.

    If ``reduced``, they are Euclidean between the projection's coordinates. Otherwise they are
    the metric's own: for cosine and correlation, 1 - r, which is half the squared chord between
    unit rows. For "precomputed", a row's points are its distances, and ``points`` is empty.
    ``surface`` is "lifted", but for models saved in format 1, which keep "unit" or "flat".
    """

    plain = ("metric", "reduced", "surface", "height")
    resizable = ("column_factors", "center", "axes", "shortfall")
    column_factors: Tensor  # empty if the columns are left as they are
    center: Tensor
    axes: Tensor
    shortfall: Tensor  # empty unless there are few rows for the columns

    def __init__(self, device: Any) -> None:
        super().__init__()
        self.metric, self.reduced, self.surface = "euclidean", False, "lifted"
        self.height = 0.0
        for name in self.resizable:
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64, device=device))
        self.points = HeldRows(self.axes.new_zeros((0, 0)))

    def fit(
        self, rows: Any, settings: Settings, whitening: float = 0.5, height: float = 0.7
    ) -> tuple[Placed, Tensor]:
        """Learn the space of the training ``rows``, and return their own places in it.

        Beside those comes the squared length of each row that the distances leave out.
        """
        self.metric, n_components, device = settings.metric, settings.n_components, self.device
        blocks = list(row_blocks(rows, self.metric, device))
        center, weights = robust_center(blocks)
        factors = balancing_factors(blocks, center, weights) if settings.may_balance else None
        if factors is not None:
            self.column_factors = factors.to(device)
            blocks = self._scaled(blocks)
            center, weights = robust_center(blocks)
        axes, left_out, shortfall = fit_axes(
            blocks, center, weights, n_components or _START_COMPONENTS, self._center_rows, whitening
        )
        self.center, self.axes = center.to(device), axes.to(device)
        self.reduced, self.height = settings.reduces(rows.shape[1]), height
        placed = self._place(blocks, blocks[0].is_sparse and rows.shape[1] > _START_COMPONENTS)
        if self.reduced and shortfall.max() > _NOTABLE_SHORTFALL:
            self.shortfall = shortfall.to(device)
        if (placed.coordinates == placed.coordinates[0]).all():
            raise ValueError(
                f"Under metric={self.metric!r}, all rows lie at one place. Choose another metric."
            )
        held = placed.points[:, :0].clone() if self.metric == "precomputed" else placed.points
        self.points = HeldRows(held).to(device)
        return placed, left_out.to(device) * self.reduced

    def group_neighbors(self, placed: Placed) -> tuple[Placed, Tensor]:
        """Reorder the training rows so that neighbours tend to lie together in memory."""
        leading = placed.coordinates[:, :16].numpy(force=True)
        n_bits = 16 // leading.shape[1]
        cells = np.clip((leading + 2) * 2 ** (n_bits - 2), 0, 2**n_bits - 1).astype(np.uint16)
        order = torch.from_numpy(np.lexsort(cells.T[::-1])).to(self.device)
        placed = Placed(*(part[order] for part in placed))
        self.points = HeldRows(placed.points)
        return placed, order

    def place(self, rows: Any) -> Placed:
        """Where new ``rows`` lie."""
        blocks = list(row_blocks(rows, self.metric, self.device))
        return self._place(self._scaled(blocks), self.points.is_sparse)

    def _scaled(self, blocks: list[Tensor]) -> list[Tensor]:
        factors = self.column_factors.to(blocks[0].device)
        return [block * factors for block in blocks] if len(factors) else blocks

    def _place(self, blocks: list[Tensor], sparse: bool) -> Placed:
        center, axes = self.center.to(blocks[0].device), self.axes.to(blocks[0].device)
        scores = torch.cat([centered_product(block, center, axes) for block in blocks])
        coordinates = scores.to(self.device)
        if len(self.shortfall):
            apart = self.nearest(lift(coordinates, self.height), 1)[0]
            coordinates = coordinates * (1 + presence(apart, _UNSEEN_FROM) * (self.shortfall - 1))
        if self.surface == "lifted":
            coordinates = lift(coordinates, self.height)
        elif self.surface == "unit":
            coordinates = coordinates / (coordinates.square().sum(1, keepdim=True) + 1e-4).sqrt()
        if self.reduced:
            return Placed(coordinates, coordinates)
        if sparse:
            return Placed(torch.cat([b.cpu().to_sparse() for b in blocks]).coalesce(), coordinates)
        points = dense_rows(torch.cat(blocks), self._center_rows).to(self.device)
        return Placed(points - self.center if self.metric == "euclidean" else points, coordinates)

    @property
    def device(self) -> torch.device:
        return self.center.device

    @property
    def n_rows(self) -> int:
        return self.points.shape[0]

    @property
    def has_dense_points(self) -> bool:
        return self.metric != "precomputed" and not self.points.is_sparse

    @property
    def _center_rows(self) -> bool:
        return self.metric == "correlation"

    @property
    def _angular(self) -> bool:
        return self.metric in ANGULAR_METRICS and not self.reduced

    def from_chords(self, chords: Tensor) -> Tensor:
        """The metric's distances, from Euclidean ones between points."""
        return chords.square() / 2 if self._angular else chords

    def distance_blocks(self, queries: Tensor) -> Iterator[Tensor]:
        """The distances from successive blocks of ``queries`` to all training rows."""
        if self.metric == "precomputed":
            return iter(queries.split(_search.block_rows(self.n_rows, self.device)))
        chords = _search.distance_blocks(queries, self.points(), self._center_rows)
        return (self.from_chords(block.to(self.device)) for block in chords)

    def nearest(
        self, queries: Tensor, k: int, progress: Callable[[int], Any] = lambda n_rows: None
    ) -> tuple[Tensor, Tensor]:
        """Distances to and indices of the ``k`` nearest training rows, nearest first."""
        if self.has_dense_points:
            chords, indices = _search.nearest_neighbors(queries, self.points(), k, progress)
            return self.from_chords(chords), indices
        found = []
        for block in self.distance_blocks(queries):
            found.append(block.topk(k, largest=False))
            progress(len(block))
        return torch.cat([f.values for f in found]), torch.cat([f.indices for f in found])

    def within(self, queries: Tensor, radius: float) -> Graph:
        """The distances up to ``radius``."""
        if self.has_dense_points and not self._angular:
            return _search.pairs_within(queries, self.points(), radius)
        return _search.pairs_in_blocks(self.distance_blocks(queries), radius)
