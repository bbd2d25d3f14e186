"""Topology-enabled predictions from chaos, from rows to features."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from tqdm import tqdm

from rctorch._checks import check_memory
from rctorch.embedding import _dynamics, _starts
from rctorch.embedding._dynamics import Level
from rctorch.embedding._rows import distinct_rows, row_keys, uniform_draws
from rctorch.embedding._settings import Settings
from rctorch.embedding._space import Space
from rctorch.embedding._statistics import trajectory_statistics
from rctorch.embedding._wiring import Wiring
from rctorch.oscillators import Graph, get_oscillator

_FITS_THE_CACHE = 4096  # rows
_SAMPLE_OFFSET = 0.5
_STRUCTURE_OFFSET = 0.3


class ChaoticEmbedding:
    """The method behind ``TEPCTransformer``, which validates for it and describes it.

    Rows are a finite 2-D NumPy array or a SciPy CSR array. Results are float64 tensors on
    ``device`` (float32 for trajectories).
    """

    wiring: Wiring
    levels: list[Level]
    n_training_rows: int
    kept_rows: np.ndarray  # the training rows that stand for their duplicates, in network order
    # From coordinates to offsets, (scales, coordinates, replicas); or, for a structure, the mean
    # and deviation of the looseness, (2, scales).
    start_map: Tensor
    feature_means: Tensor

    def __init__(self, settings: Settings, seed: int = 0, device: Any = "cpu") -> None:
        self.settings, self.seed, self.device = settings.resolve(), seed, torch.device(device)
        self.oscillator = get_oscillator(settings.oscillator, settings.constants)

    @torch.no_grad()
    def fit(self, rows: Any, neighbors: Any = None, verbose: bool = False) -> Callable[[], Tensor]:
        """Integrate the training network at every scale.

        Returns a function that gives ``transform(rows)`` with no second neighbour search.
        """
        settings, precomputed = self.settings, self.settings.metric == "precomputed"
        rows = _canonical(rows)
        self.kept_rows, places = distinct_rows(rows, precomputed)
        self.n_training_rows, n_rows = len(places), len(self.kept_rows)
        if n_rows < 2:
            raise ValueError(
                "At least 2 different rows are needed to build a graph, but there is only "
                "1 sample, or all rows are the same."
            )
        _dynamics.check_states_fit(settings, n_rows, self.device)
        rows = self._columns(rows[self.kept_rows])
        with _bar("Fitting", n_rows * (1 + settings.n_scales), verbose) as bar:
            space, placed = Space.fit(rows, settings, self.device)
            if space.has_dense_points and n_rows > _FITS_THE_CACHE:
                placed, order = space.group_neighbors(placed)
                rows, self.kept_rows = rows[order], self.kept_rows[order]
                places = np.argsort(order)[places]
            self.wiring = Wiring(settings, space)
            graphs = self.wiring.fit(placed.points, neighbors, bar.update)
            self.start_map = self._fit_starts(placed.coordinates, graphs)
            starts = self._starts(rows, placed.coordinates, graphs)
            graphs = [_dynamics.couplings(settings, graph) for graph in graphs]
            networks = [settings.network(graph) for graph in graphs]
            _dynamics.check_work(settings, networks)
            self.levels = [
                _dynamics.integrate_level(settings, network, start, bar.update)
                for network, start in zip(networks, starts, strict=True)
            ]
        self.feature_means = self._fit_means()

        def transform_training_rows() -> Tensor:
            def blocks() -> Iterator[Tensor]:
                for first, last in self._spans(n_rows):
                    yield self._embed(
                        placed.points.narrow_copy(0, first, last - first),
                        [graph.rows(first, last) for graph in graphs],
                        [start[:, first:last] for start in starts],
                    )

            embedded = self._collect(blocks(), n_rows, verbose)
            return embedded[torch.from_numpy(places).to(self.device)]

        return transform_training_rows

    @torch.no_grad()
    def transform(self, rows: Any, verbose: bool = False) -> Tensor:
        """Each row's response to the training network, which no other row of ``rows`` affects."""
        rows = _canonical(rows)

        def blocks() -> Iterator[Tensor]:
            for first, last in self._spans(rows.shape[0]):
                block = self._columns(rows[first:last])
                placed = self.wiring.space.place(block)
                graphs = self.wiring.graphs(placed.points)
                starts = self._starts(block, placed.coordinates, graphs)
                graphs = [_dynamics.couplings(self.settings, graph) for graph in graphs]
                yield self._embed(placed.points, graphs, starts)

        return self._collect(blocks(), rows.shape[0], verbose)

    def graphs(self, rows: Any) -> list[scipy.sparse.csr_array]:
        """The weights from ``rows`` to the training rows at each scale, before normalisation.

        Column j is training row j. Of duplicate training rows only the first has edges.
        """
        placed = self.wiring.space.place(self._columns(_canonical(rows)))
        kept = torch.from_numpy(self.kept_rows).to(self.device)
        graphs = [graph.select(graph.values > 0) for graph in self.wiring.graphs(placed.points)]
        return [
            Graph(g.row_starts, kept[g.columns], g.values, self.n_training_rows).to_scipy()
            for g in graphs
        ]

    def feature_names(self) -> list[str]:
        """The name of each feature or, for trajectories, of each channel."""
        settings = self.settings
        channels = [
            f"scale{scale}_replica{replica}"
            for scale in range(settings.n_scales)
            for replica in range(settings.n_replicas)
        ]
        if settings.output == "trajectories":
            return channels
        return [f"{channel}_{name}" for channel in channels for name in settings.statistics]

    def _columns(self, rows: Any) -> Any:
        return rows.take(self.kept_rows, 1) if self.settings.metric == "precomputed" else rows

    def _spans(self, n_rows: int) -> list[tuple[int, int]]:
        """Blocks of rows that take well under a second, and little memory."""
        budget = 2**21 * (32 if self.device.type == "cuda" else 1)
        per_row = self.levels[0].states[:, 0].numel()
        if self.settings.filtration != "neighbors":
            per_row = max(per_row, min(len(self.kept_rows), 2**14) // 2)
        size = max(1, budget // per_row)
        return [(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]

    def _collect(self, blocks: Iterator[Tensor], n_rows: int, verbose: bool) -> Tensor:
        result, done = None, 0
        with _bar("Transforming", n_rows, verbose) as bar:
            for block in blocks:
                if result is None:
                    n_bytes = n_rows * block[0].nbytes
                    check_memory(n_bytes, "The result", "Transform it in parts.", self.device)
                    result = block.new_empty((n_rows, *block.shape[1:]))
                result[done : done + len(block)] = block
                done += len(block)
                bar.update(len(block))
        assert result is not None
        return result

    def _looseness(self, graphs: list[Graph]) -> Tensor:
        degrees = torch.stack([graph.row_sums() for graph in graphs], dim=1)
        return _starts.looseness(degrees + (0 if self.settings.keeps_own_point else 1))

    def _fit_starts(self, coordinates: Tensor, graphs: list[Graph]) -> Tensor:
        if self.settings.starts_from_degrees:
            return _mean_and_deviation(self._looseness(graphs))
        n_channels = self.settings.n_replicas * len(graphs)
        principal = self.wiring.space.projection.reduced
        mixing = _starts.channel_mixing(coordinates, principal, n_channels, self.seed)
        return mixing.unflatten(1, (-1, len(graphs))).permute(2, 0, 1).contiguous()

    def _starts(self, rows: Any, coordinates: Tensor, graphs: list[Graph]) -> list[Tensor]:
        """The start at each scale, ``(replicas, rows, variables)``."""
        n_variables = len(self.oscillator.start)
        shape = (len(coordinates), len(graphs), self.settings.n_replicas, n_variables)
        if self.settings.start == "perturbative":
            starts = coordinates.new_ones(shape)
        elif self.settings.start == "random":
            keys = row_keys(rows, self.settings.metric != "precomputed", np.float32)
            draws = uniform_draws(keys, self.seed, math.prod(shape[1:]))
            starts = torch.from_numpy(draws).to(coordinates).view(shape)
        elif self.settings.starts_from_degrees:
            scores = (self._looseness(graphs) - self.start_map[0]) / self.start_map[1]
            offsets = _STRUCTURE_OFFSET * scores[:, None, :, None]
            starts = _starts.offset_start(self.oscillator, offsets).expand(shape)
        else:  # only the first variable is moved
            offsets = (_SAMPLE_OFFSET * coordinates @ self.start_map).transpose(0, 1)
            offsets = torch.nn.functional.pad(offsets[..., None], (0, n_variables - 1))
            starts = _starts.offset_start(self.oscillator, offsets)
        return list(starts.float().permute(1, 2, 0, 3))

    def _embed(self, points: Tensor, graphs: list[Graph], starts: list[Tensor]) -> Tensor:
        paths = [
            _dynamics.respond(self.settings, *parts)
            for parts in zip(self.levels, graphs, starts, strict=True)
        ]
        if (self.settings.geometry, self.settings.start) == ("spatial", "perturbative"):
            # A point of the structure itself has had its own experiment.
            nearest, share = self.wiring.own_copies(points)
            own = [level.states[:, nearest, :, 0] for level in self.levels]
            paths = [a.lerp(b, share.float()[:, None]) for a, b in zip(paths, own, strict=True)]
        if self.settings.output == "trajectories":
            return torch.cat(paths, dim=2).transpose(0, 1)
        return self._features(paths) - self.feature_means

    def _features(self, paths: list[Tensor]) -> Tensor:
        statistics = self.settings.statistics
        columns = [trajectory_statistics(path.double(), statistics) for path in paths]
        return torch.cat(columns, dim=1).flatten(1)

    def _fit_means(self) -> Tensor:
        """From the network's own states, which the training rows' responses follow closely."""
        if not self.settings.center or self.settings.output == "trajectories":
            return self.start_map.new_zeros(1)
        blocks = [
            self._features([level.states[:, first:last, :, 0] for level in self.levels])
            for first, last in self._spans(len(self.kept_rows))
        ]
        return torch.cat(blocks).mean(0)

    def state(self) -> dict[str, Any]:
        """All that ``fit`` learned, as plain values, arrays and dense tensors."""
        return {
            "settings": vars(self.settings),
            "seed": self.seed,
            "space": self.wiring.space.state(),
            "wiring": self.wiring.state(),
            "levels": [level._asdict() for level in self.levels],
            "kept_rows": self.kept_rows,
            "n_training_rows": self.n_training_rows,
            "start_map": self.start_map,
            "feature_means": self.feature_means,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], device: Any = "cpu") -> "ChaoticEmbedding":
        """Undo ``state``, onto ``device``."""
        state = _moved(state, device)
        model = cls(Settings(**state["settings"]), state["seed"], device)
        model.wiring = Wiring(model.settings, Space.from_state(state["space"]), **state["wiring"])
        model.levels = [Level(**level) for level in state["levels"]]
        model.kept_rows, model.n_training_rows = state["kept_rows"], state["n_training_rows"]
        model.start_map, model.feature_means = state["start_map"], state["feature_means"]
        return model


def _canonical(rows: Any) -> Any:
    if not scipy.sparse.issparse(rows):
        return rows
    rows = scipy.sparse.csr_array(rows)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _mean_and_deviation(columns: Tensor) -> Tensor:
    """The deviation has a floor, so that rounding in a constant column is not blown up."""
    mean = columns.mean(0)
    deviation = (columns - mean).square().mean(0).sqrt()
    return torch.stack([mean, deviation.maximum(1e-4 * mean.abs() + 1e-12)])


def _bar(task: str, total: int, verbose: bool) -> tqdm:
    return tqdm(desc=task, total=total, unit="row", disable=not verbose)


def _moved(value: Any, device: Any) -> Any:
    if isinstance(value, dict):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_moved(item, device) for item in value)
    return value.to(device) if isinstance(value, Tensor) else value
