"""Classes for all rows, from labels on some of them."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from rctorch._backend import Stateful, to_host
from rctorch._checks import check_memory
from rctorch.embedding._blend import fit_blend
from rctorch.embedding._readouts import ForestReadout, KernelReadout
from rctorch.embedding._rows import canonical, distinct_rows, row_blocks, row_keys
from rctorch.embedding._search import block_rows
from rctorch.embedding._settings import Settings
from rctorch.embedding._spreading import (
    displace,
    fit_gaussians,
    graph_trust,
    mixture_scores,
    neighbor_mean,
)
from rctorch.embedding._views import Seen, Views, mutual_graph

_N_FOLDS = 5  # also the labels that a typical class needs before any are held out
_MOST_JUDGED = 2**14  # labelled rows that the regressions and the blend use
_FIRST_WEIGHT = 0.75  # of the mixture, before any held-out label has tested it
_LEARNED_PER_RUN = ("targets", "displacements", "trust", "slopes", "intercepts")
_SOURCES = (
    "mixture",
    "driven columns",
    "driven ranks",
    "neighbours by columns",
    "neighbours by ranks",
    "linear on columns",
    "Gaussian on columns",
    "Gaussian on coordinates",
    "forest",
)


class LabelledNetwork(Stateful):
    """The module behind ``TEPCClassifier``, which validates for it and describes the method.

    Calling it on a 2-D NumPy array or SciPy CSR array gives the probability of each class.

    Examples
    --------
    >>> rows = np.r_[np.linspace(0, 1, 30), np.linspace(5, 6, 30)][:, None]
    >>> classes = np.r_[0, np.full(58, -1), 1]
    >>> network = LabelledNetwork()
    >>> _ = network.fit(rows, classes, Settings(scales=(10,)))
    >>> network(np.array([[0.5], [5.5]])).argmax(1)
    tensor([0, 1])
    """

    plain = ("sparse",)
    resizable = (*_LEARNED_PER_RUN, "keys", "counts", "scaling", "weights")
    views: Views
    on_columns: KernelReadout
    on_coordinates: KernelReadout
    forest: ForestReadout
    targets: Tensor  # (distinct rows, 1, classes)
    displacements: Tensor  # (views, distinct rows, 1, classes)
    trust: Tensor
    slopes: Tensor
    intercepts: Tensor
    keys: Tensor  # the hash of each distinct row, in order
    counts: Tensor  # (distinct rows, classes): the labels that it came with
    scaling: Tensor  # the columns' means and deviations
    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.sparse = False
        for name in self.resizable:
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    @torch.no_grad()
    def fit(
        self, rows: Any, classes: np.ndarray, settings: Settings, seed: int = 0, device: Any = "cpu"
    ) -> Tensor:
        """Learn from ``classes`` 0, 1, ..., or -1 for none, and return each row's probabilities."""
        rows, device = canonical(rows), torch.device(device)
        kept, places = distinct_rows(rows, precomputed=False)
        rows, self.sparse, n_classes = rows[kept], scipy.sparse.issparse(rows), classes.max() + 1
        check_memory(
            100 * len(kept) * n_classes * (1 + _N_FOLDS),
            f"Scoring {len(kept):,} rows for {n_classes:,} classes",
            "Fit on fewer rows, or merge classes.",
            device,
        )
        counts = np.zeros((len(kept), n_classes))
        np.add.at(counts, (places[classes >= 0], classes[classes >= 0]), 1)
        shares, folds = counts / counts.sum(1, keepdims=True).clip(1), _deal_folds(counts)
        hidden = folds[:, None] == np.r_[-2, : folds.max() + 1]  # the first run hides nothing
        targets = torch.tensor(shares[:, None] * ~hidden[..., None], device=device)

        self.views = Views()
        seen = self.views.fit(rows, settings.resolve(), device)
        springs = map(mutual_graph, seen.graphs)
        displacements = torch.stack([displace(graph, targets.float()) for graph in springs])
        displacements /= displacements.sum(0).square().mean((0, 2), keepdim=True).sqrt() + 1e-30
        driven = _at_rows(seen, displacements).sum(0)
        trust = graph_trust(seen.graphs, driven)
        gaussians = fit_gaussians(seen.features, trust * driven, targets)
        state = targets, displacements, trust, *gaussians
        scores = _network_scores(seen, *state)
        for name, tensor in zip(_LEARNED_PER_RUN, state, strict=True):
            setattr(self, name, tensor[..., :1, :].clone())
        self.keys, self.counts = _on(row_keys(rows).view(np.int64), device), _on(counts, device)
        self.weights = scores.new_tensor([_FIRST_WEIGHT])
        if folds.max() >= 0:
            self._fit_blend(rows, seen, scores, folds, seed)

        probabilities = self.targets[:, 0].clone()
        if len(unlabelled := np.flatnonzero(~counts.any(1))):
            at = _on(unlabelled, device)
            probabilities[at] = self._probabilities(scores[:, at], rows, seen, unlabelled)
        return probabilities[_on(places, device)]

    @torch.no_grad()
    def forward(self, rows: Any) -> Tensor:
        """The probabilities, ``(rows, classes)``. No row's depend on another of ``rows``.

        For an exact copy of labelled training rows, the blend counts as one label more.
        """
        rows, blocks = canonical(to_host(rows)), []
        size = block_rows(self.views.states[:, 0].numel(), self.weights.device)
        for first in range(0, rows.shape[0], size):
            block = rows[first : first + size]
            seen = self.views(block)
            state = self.targets, self.displacements, self.trust, self.slopes, self.intercepts
            everyone = np.arange(block.shape[0])
            blended = self._probabilities(_network_scores(seen, *state), block, seen, everyone)
            counts = self._labels_of_copies(block)
            blocks.append((counts + blended) / (counts.sum(1, keepdim=True) + 1))
        return torch.cat(blocks)

    def blend(self) -> dict[str, float]:
        """The weight of each source of evidence, by name."""
        return dict(zip(_SOURCES, self.weights.tolist(), strict=False))

    def _fit_blend(
        self, rows: Any, seen: Seen, scores: Tensor, folds: np.ndarray, seed: int
    ) -> None:
        device, labelled = scores.device, np.flatnonzero(to_host(self.targets[:, 0].any(1)))
        scaler = StandardScaler(with_mean=False).fit(rows.astype(float))
        scaling = np.array([scaler.mean_ * (not self.sparse), scaler.scale_])
        self.scaling = _on(scaling, device)
        self.on_columns = KernelReadout(("linear", "gaussian"))
        self.on_coordinates, self.forest = KernelReadout(("gaussian",)), ForestReadout()
        votes = self.forest.fit(seen.ranks[labelled], self.targets[_on(labelled, device), 0], seed)
        every = (len(labelled) - 1) // _MOST_JUDGED + 1
        judged, at = labelled[::every], _on(labelled[::every], device)
        targets = self.targets[at, 0]
        held_out = torch.cat(
            [
                scores[:, at, _on(folds[judged] + 1, device)],
                self.on_columns.fit(self._standardized(rows[judged]), targets),
                self.on_coordinates.fit(seen.coordinates[at], targets),
                votes[None, ::every],
            ]
        )
        tested, prior = folds[judged] >= 0, _FIRST_WEIGHT * np.eye(len(_SOURCES))[0]
        weights = fit_blend(
            to_host(_as_evidence(held_out))[:, tested], to_host(targets)[tested], prior
        )
        self.weights = torch.tensor(weights, device=device)

    def _standardized(self, rows: Any) -> Tensor:
        mean, deviation = to_host(self.scaling)
        if self.sparse:
            rows = scipy.sparse.csr_array(scipy.sparse.csr_array(rows) / deviation)
        else:
            rows = ((rows.toarray() if scipy.sparse.issparse(rows) else rows) - mean) / deviation
        points = torch.cat(list(row_blocks(rows, "euclidean", self.scaling.device)))
        return points.coalesce() if self.sparse else points

    def _probabilities(self, scores: Tensor, rows: Any, seen: Seen, chosen: np.ndarray) -> Tensor:
        """Blend the network's ``scores`` of the ``chosen`` rows with those of the readouts."""
        sources = [scores[: len(self.weights), :, 0]]
        if len(self.weights) > 1:
            sources += [
                self.on_columns(self._standardized(rows[chosen])),
                self.on_coordinates(seen.coordinates[_on(chosen, scores.device)]),
                self.forest(seen.ranks[chosen])[None],
            ]
        return torch.tensordot(self.weights, _as_evidence(torch.cat(sources)), 1).softmax(1)

    def _labels_of_copies(self, rows: Any) -> Tensor:
        known, keys = to_host(self.keys).view(np.uint64), row_keys(rows)
        places, device = np.searchsorted(known, keys).clip(max=len(known) - 1), self.keys.device
        return self.counts[_on(places, device)] * _on(known[places] == keys, device)[:, None]


def _deal_folds(counts: np.ndarray) -> np.ndarray:
    """The fold in which each row's label is hidden, or -1: a class keeps its only label."""
    folds, classes = np.full(len(counts), -1), np.where(counts.any(1), counts.argmax(1), -1)
    sizes = np.bincount(classes[classes >= 0], minlength=counts.shape[1])
    if sizes.mean() >= _N_FOLDS:
        dealt = np.flatnonzero((classes >= 0) & (sizes[classes] > 1))
        folds[dealt[np.argsort(classes[dealt], kind="stable")]] = np.arange(len(dealt)) % _N_FOLDS
    return folds


def _at_rows(seen: Seen, values: Tensor) -> Tensor:
    """Each view's ``values`` at the training rows, averaged over each row's neighbours there."""
    return torch.stack(
        [neighbor_mean(*pair) for pair in zip(seen.graphs, values, strict=True)]
    ).double()


def _network_scores(
    seen: Seen,
    targets: Tensor,
    displacements: Tensor,
    trust: Tensor,
    slopes: Tensor,
    intercepts: Tensor,
) -> Tensor:
    """The first five sources, ``(5, rows, runs, classes)``."""
    driven = _at_rows(seen, displacements)
    mixture = mixture_scores(seen.features, trust * driven.sum(0), slopes, intercepts).softmax(2)
    # A row is not its own neighbour, so its vote needs no label hidden.
    votes = _at_rows(seen, targets[:, :1].float().expand(len(driven), -1, -1, -1))
    return torch.cat([(mixture + 0.003).log()[None], driven, votes.expand_as(driven)])


def _as_evidence(scores: Tensor) -> Tensor:
    """Votes and regressions run from 0 to 1, and are stretched to the size of log odds."""
    return torch.cat([scores[:3], 4 * scores[3:]])


def _on(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(array, device=device)
