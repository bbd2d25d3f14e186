"""Two geometries of one table, their graphs, and one network of oscillators on both."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rctorch._backend import Stateful
from rctorch.embedding import _dynamics, _starts
from rctorch.embedding._projection import axis_signs
from rctorch.embedding._ranks import ColumnRanks
from rctorch.embedding._settings import Settings
from rctorch.embedding._space import Space
from rctorch.embedding._statistics import trajectory_statistics
from rctorch.embedding._wiring import Wiring
from rctorch.oscillators import Graph, get_oscillator

_WHITENING = (1.0, 0.0)  # of the columns as they are, and of their ranks
_N_PROBES = 256
_ONE_SIDED = 0.1  # what an edge counts for if only one of its ends chose it


class Seen(NamedTuple):
    """Rows as the views see them. The ``graphs`` lead to the training rows, with row sums of 1."""

    ranks: Any
    coordinates: Tensor
    graphs: list[Graph]
    features: Tensor


class Views(Stateful):
    """The whitened components of the columns, and the plain components of the columns' ranks.

    They fail on different tables: the first is blind to nothing but raises noise, and the second
    is steady under skew and outliers but follows whatever varies most.
    """

    plain = ("level",)
    resizable = ("start_map", "states", "feature_means")
    ranks: ColumnRanks
    wirings: Any
    start_map: Tensor
    states: Tensor  # (n_steps + 1, training rows, replicas, variables)
    feature_means: Tensor

    def fit(self, rows: Any, settings: Settings, device: torch.device) -> Seen:
        """Learn both geometries of the distinct ``rows``, and run the network."""
        _dynamics.check_states_fit(settings, rows.shape[0], device)
        self.ranks, self.wirings = ColumnRanks(rows).to(device), nn.ModuleList()
        ranks, coordinates, graphs = self.ranks(rows), [], []
        of_ranks = replace(settings, metric="euclidean", balance_columns=False)
        for table, own, whitening in zip(
            (rows, ranks), (settings, of_ranks), _WHITENING, strict=True
        ):
            space = Space(device)
            placed, left_out = space.fit(table, own, whitening, height=1.0)
            self.wirings.append(Wiring(own, space))
            graphs += self.wirings[-1].fit(placed.points, left_out, "cells", lambda n_rows: None)
            coordinates.append(placed.coordinates)
        joint, graphs = torch.cat(coordinates, dim=1), self._normalized(graphs)
        self.register_buffer("start_map", _leading_axes(joint, settings.n_replicas))
        coupled = _mean_graph(graphs)
        network = settings.network(coupled)
        _dynamics.check_work(settings, [network])
        states = network(self._starts(joint), settings.n_steps).transpose(1, 2)
        self.register_buffer("states", states.contiguous())
        self.level = _dynamics.describe_level(network)
        features = self._statistics(self.states[..., 0])
        # Driven by interpolated states, all responses lie a little off the network's own features.
        n_probes = min(len(joint), _N_PROBES)
        offset = self._respond(coupled.rows(0, n_probes), joint[:n_probes]) - features[:n_probes]
        self.register_buffer("feature_means", features.mean(0) + offset.mean(0))
        return Seen(ranks, joint, graphs, features - features.mean(0))

    def forward(self, rows: Any) -> Seen:
        """Join new ``rows`` to the training rows, and let those drive their oscillators."""
        ranks, coordinates, graphs = self.ranks(rows), [], []
        for table, wiring in zip((rows, ranks), self.wirings, strict=True):
            placed = wiring.space.place(table)
            graphs += wiring.graphs(placed.points)
            coordinates.append(placed.coordinates)
        joint, graphs = torch.cat(coordinates, dim=1), self._normalized(graphs)
        features = self._respond(_mean_graph(graphs), joint)
        return Seen(ranks, joint, graphs, features - self.feature_means)

    def _respond(self, graph: Graph, coordinates: Tensor) -> Tensor:
        starts = self._starts(coordinates)
        return self._statistics(
            _dynamics.respond(self.settings, self.level, self.states, graph, starts)
        )

    @property
    def settings(self) -> Settings:
        return self.wirings[0].settings

    def _normalized(self, graphs: list[Graph]) -> list[Graph]:
        return [_dynamics.couplings(self.settings, graph) for graph in graphs]

    def _starts(self, coordinates: Tensor) -> Tensor:
        oscillator = get_oscillator(self.settings.oscillator)
        return _starts.sample_start(oscillator, (coordinates @ self.start_map).T.float())

    def _statistics(self, paths: Tensor) -> Tensor:
        blocks = [
            trajectory_statistics(block.double(), self.settings.statistics).flatten(1)
            for block in paths.split(1024, dim=1)
        ]
        return torch.cat(blocks)


def mutual_graph(graph: Graph) -> Graph:
    """Symmetric weights that favour the pairs which chose each other, as few do across a border."""
    chosen = graph.to_scipy()
    back = chosen.T.tocsr()
    return _on_device(2 * (chosen * back).sqrt() + _ONE_SIDED * (chosen + back), graph)


def _mean_graph(graphs: list[Graph]) -> Graph:
    return _on_device(sum(graph.to_scipy() for graph in graphs) / len(graphs), graphs[0])


def _on_device(matrix: Any, like: Graph) -> Graph:
    parts = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
    row_starts, columns, values = (torch.tensor(part, device=like.values.device) for part in parts)
    return Graph(row_starts, columns, values.float(), like.n_columns)


def _leading_axes(coordinates: Tensor, n_axes: int) -> Tensor:
    """Principal axes, scaled so that the mean squared score is 1."""
    variances, vectors = torch.linalg.eigh(torch.cov(coordinates.T, correction=0))
    axes = vectors[:, -n_axes:]
    return (
        axes * axis_signs(coordinates[:_N_PROBES] @ axes, axes) / variances[-n_axes:].mean().sqrt()
    )
