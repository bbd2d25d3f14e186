"""Topology-enabled predictions from chaos, from rows to features."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from tqdm import tqdm

from rctorch._backend import Stateful, to_host
from rctorch._checks import check_memory
from rctorch.embedding import _dynamics, _starts
from rctorch.embedding._dynamics import Level
from rctorch.embedding._rows import canonical, distinct_rows, row_keys, uniform_draws
from rctorch.embedding._search import block_entries
from rctorch.embedding._settings import Settings
from rctorch.embedding._space import Space
from rctorch.embedding._statistics import trajectory_statistics
from rctorch.embedding._wiring import Wiring
from rctorch.oscillators import Graph, get_oscillator

_FITS_THE_CACHE = 4096  # rows
_STRUCTURE_OFFSET = 0.3


class ChaoticEmbedding(Stateful):
    """The module behind ``TEPCTransformer``, which validates for it and describes the method.

    Rows are a finite 2-D NumPy array or a SciPy CSR array. Results are float64 tensors on the
    module's device (float32 for trajectories). Calling the module is ``transform``. All that
    ``fit`` learns is in its ``state_dict``, which loads into any other ``ChaoticEmbedding``.

    Parameters
    ----------
    settings : Settings
    seed : int
        Chooses the directions of spare starts, and random starts.
    device : str or torch.device

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(50, 4))
    >>> fitted, other = ChaoticEmbedding(Settings()), ChaoticEmbedding(Settings())
    >>> features = fitted.fit(rows)()
    >>> _ = other.load_state_dict(fitted.state_dict())
    >>> torch.allclose(other(rows), features)
    True
    """

    plain = ("seed", "n_training_rows", "levels")
    resizable = ("kept_rows", "states", "start_map", "feature_means")
    kept_rows: Tensor  # the training rows that stand for their duplicates, in network order
    states: Tensor  # (scales, n_steps + 1, kept rows, replicas, variables)
    # From coordinates to offsets, (scales, coordinates, replicas); or, for a structure, the mean
    # and deviation of the looseness, (2, scales).
    start_map: Tensor
    feature_means: Tensor

    def __init__(self, settings: Settings, seed: int = 0, device: Any = "cpu") -> None:
        super().__init__()
        self.seed, self.n_training_rows = seed, 0
        self.levels: Sequence[Level] = ()
        self.wiring = Wiring(settings.resolve(), Space(device))
        dtypes = torch.int64, torch.float32, torch.float64, torch.float64
        for name, dtype in zip(self.resizable, dtypes, strict=True):
            self.register_buffer(name, torch.zeros(0, dtype=dtype, device=device))

    @property
    def settings(self) -> Settings:
        """The settings, with "auto" filled in."""
        return self.wiring.settings

    @property
    def device(self) -> torch.device:
        """Where the module computes."""
        return self.states.device

    @torch.no_grad()
    def fit(self, rows: Any, neighbors: Any = None, verbose: bool = False) -> Callable[[], Tensor]:
        """Integrate the training network at every scale.

        Returns a function that gives ``transform(rows)`` with no second neighbour search.
        """
        settings, precomputed = self.settings, self.settings.metric == "precomputed"
        rows = canonical(rows)
        kept, places = distinct_rows(rows, precomputed)
        self.n_training_rows, n_rows = len(places), len(kept)
        _dynamics.check_states_fit(settings, n_rows, self.device)
        self.kept_rows = torch.from_numpy(kept).to(self.device)
        rows = self._columns(rows[kept])
        with _bar("Fitting", n_rows * (1 + settings.n_scales), verbose) as bar:
            space = Space(self.device)
            placed, left_out = space.fit(rows, settings)
            if space.has_dense_points and n_rows > _FITS_THE_CACHE:
                placed, order = space.group_neighbors(placed)
                self.kept_rows, left_out = self.kept_rows[order], left_out[order]
                rows, places = rows[to_host(order)], np.argsort(to_host(order))[places]
            self.wiring = Wiring(settings, space)
            graphs = self.wiring.fit(placed.points, left_out, neighbors, bar.update)
            self.start_map = self._fit_starts(placed.coordinates, graphs)
            starts = self._starts(rows, placed.coordinates, graphs)
            graphs = [_dynamics.couplings(settings, graph) for graph in graphs]
            networks = [settings.network(graph) for graph in graphs]
            _dynamics.check_work(settings, networks)
            n_replicas, _, n_variables = starts[0].shape
            shape = (len(networks), settings.n_steps + 1, n_rows, n_replicas, n_variables)
            self.states = starts[0].new_empty(shape)
            for states, network, start in zip(self.states, networks, starts, strict=True):
                states.copy_(_dynamics.integrate_level(settings, network, start, bar.update))
            self.levels = [_dynamics.describe_level(network) for network in networks]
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
        """Each row's response to the training network, which no other row of ``rows`` affects.

        Under ``geometry="spatial"``, rows that form another structure get a network of their own.
        """
        rows = canonical(rows)
        if self.settings.geometry == "spatial" and self.wiring.is_another_structure(rows):
            own = ChaoticEmbedding(self.settings, self.seed, self.device)
            return own.fit(rows, verbose=verbose)()

        def blocks() -> Iterator[Tensor]:
            for first, last in self._spans(rows.shape[0]):
                block = self._columns(rows[first:last])
                placed = self.wiring.space.place(block)
                graphs = self.wiring.graphs(placed.points)
                starts = self._starts(block, placed.coordinates, graphs)
                graphs = [_dynamics.couplings(self.settings, graph) for graph in graphs]
                yield self._embed(placed.points, graphs, starts)

        return self._collect(blocks(), rows.shape[0], verbose)

    def forward(self, rows: Any) -> Tensor:
        """``transform``, for an array or a tensor of rows."""
        return self.transform(to_host(rows))

    def graphs(self, rows: Any) -> list[scipy.sparse.csr_array]:
        """The weights from ``rows`` to the training rows at each scale, before normalisation.

        Column j is training row j. Of duplicate training rows only the first has edges.
        """
        placed = self.wiring.space.place(self._columns(canonical(rows)))
        kept = self.kept_rows
        graphs = [graph.select(graph.values > 0) for graph in self.wiring.graphs(placed.points)]
        return [
            Graph(g.row_starts, kept[g.columns], g.values, self.n_training_rows).to_scipy()
            for g in graphs
        ]

    def connectivities(self, rows: Any) -> scipy.sparse.csr_array:
        """The widest graph of the training ``rows`` plus its transpose, for clustering."""
        space, known = self.wiring.space, to_host(self.kept_rows[:32])
        if rows.shape[0] == self.n_training_rows:
            found = space.nearest(space.place(self._columns(canonical(rows)[known])).points, 1)[1]
            if np.mean(to_host(found[:, 0]) == np.arange(len(known))) >= 0.5:  # some may coincide
                widest = max(self.graphs(rows), key=lambda graph: graph.nnz)
                return widest + widest.T
        raise ValueError(
            "connectivities needs the rows that were given to fit, in the same order. For other "
            "rows, fit on those, or call graphs."
        )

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
        precomputed = self.settings.metric == "precomputed"
        return rows.take(to_host(self.kept_rows), 1) if precomputed else rows

    def _spans(self, n_rows: int) -> list[tuple[int, int]]:
        """Blocks of rows that take well under a second, and little memory."""
        budget = block_entries(self.device)
        per_row = self.states[0, :, 0].numel()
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
        mixing = _starts.channel_mixing(coordinates.shape[1], n_channels, self.seed).to(coordinates)
        return mixing.unflatten(1, (-1, len(graphs))).permute(2, 0, 1).contiguous()

    def _starts(self, rows: Any, coordinates: Tensor, graphs: list[Graph]) -> list[Tensor]:
        """The start at each scale, ``(replicas, rows, variables)``."""
        oscillator = get_oscillator(self.settings.oscillator)
        n_variables = len(oscillator.start)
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
            starts = _starts.offset_start(oscillator, offsets).expand(shape)
        else:
            starts = _starts.sample_start(
                oscillator, (coordinates @ self.start_map).transpose(0, 1)
            )
        return list(starts.float().permute(1, 2, 0, 3))

    def _embed(self, points: Tensor, graphs: list[Graph], starts: list[Tensor]) -> Tensor:
        paths = [
            _dynamics.respond(self.settings, *parts)
            for parts in zip(self.levels, self.states, graphs, starts, strict=True)
        ]
        if (self.settings.geometry, self.settings.start) == ("spatial", "perturbative"):
            # A point of the structure itself has had its own experiment.
            nearest, share = self.wiring.own_copies(points)
            own = [states[:, nearest, :, 0] for states in self.states]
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
            self._features(list(self.states[:, :, first:last, :, 0]))
            for first, last in self._spans(len(self.kept_rows))
        ]
        return torch.cat(blocks).mean(0)

    def _check_state(self) -> None:
        rows = {len(self.kept_rows), self.wiring.space.n_rows, *self.states.shape[2:3]}
        if len(rows) > 1 or len(self.levels) != len(self.states):
            raise ValueError("its parts belong to different fits.")

    def state(self) -> dict[str, Tensor]:
        """All that ``fit`` learned: the ``state_dict``, as a plain dict."""
        return dict(self.state_dict())

    @classmethod
    def from_state(cls, state: dict[str, Tensor], device: Any = "cpu") -> "ChaoticEmbedding":
        """Undo ``state``, onto ``device``."""
        return cls.from_state_dict(state).to(device)


def _mean_and_deviation(columns: Tensor) -> Tensor:
    """The deviation has a floor, so that rounding in a constant column is not blown up."""
    mean = columns.mean(0)
    deviation = (columns - mean).square().mean(0).sqrt()
    return torch.stack([mean, deviation.maximum(1e-4 * mean.abs() + 1e-12)])


def _bar(task: str, total: int, verbose: bool) -> tqdm:
    return tqdm(desc=task, total=total, unit="row", disable=not verbose)
