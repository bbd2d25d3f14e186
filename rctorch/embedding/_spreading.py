"""How labels spread: as sources that drive a graph, and as a mixture that they anchor.

``targets`` is ``(rows, runs, classes)``: a labelled row's share of each class, and zeros for a row
without a label. Runs differ in which labels are hidden, and are computed side by side.
"""

import torch
from torch import Tensor

from rctorch._backend import csr_matmul
from rctorch.oscillators import Graph

_LEAK = 0.15  # times the share of rows that have a label
_TOLERANCE, _MOST_STEPS = 0.02, 1000
_CLEAN_CUT = 0.05
_MIXTURE_ROUNDS = 5
_SHRINKAGE = 0.1
_TEMPERATURE = 3.0  # neighbours share their features, so a density counts them several times


def neighbor_mean(graph: Graph, values: Tensor) -> Tensor:
    """Σ_j w_ij values_j, for ``values`` of any shape ``(columns, ...)``."""
    product = csr_matmul(graph.row_starts, graph.columns, graph.values, values.flatten(1))
    return product.unflatten(1, values.shape[1:])


def displace(weights: Graph, targets: Tensor) -> Tensor:
    """Each node's displacement towards each class, when the labelled nodes push and pull.

    The network comes to rest at the u that solves (1 + a) D u - W u = b, a Poisson equation with
    a leak a, which lets each label reach about as far as its share of the rows. The force b on a
    labelled node is its class less the average class, and every class pulls equally hard in all.
    Conjugate gradients find u.
    """
    forces = targets / targets.sum(0).clamp(min=1e-30)
    residual = (forces - forces.mean(2, keepdim=True)).flatten(1)
    leak = _LEAK * targets[:, 0].sum() / len(targets)
    stiffness = ((1 + leak) * weights.row_sums() + 1e-4)[:, None]
    position, direction = torch.zeros_like(residual), residual / stiffness
    energy = initial = torch.linalg.vecdot(residual, direction, dim=0)
    for _ in range(_MOST_STEPS):
        response = neighbor_mean(weights, direction).neg_().addcmul_(stiffness, direction)
        step = energy / (torch.linalg.vecdot(direction, response, dim=0) + 1e-30)
        position.addcmul_(step, direction)
        scaled = residual.addcmul_(step, response, value=-1) / stiffness
        energy, before = torch.linalg.vecdot(residual, scaled, dim=0), energy
        if energy.sum() <= _TOLERANCE**2 * initial.sum():
            break
        direction = scaled.addcmul_(energy / (before + 1e-30), direction)
    return (position - position.mean(0)).view_as(targets)


def graph_trust(graphs: list[Graph], driven: Tensor) -> Tensor:
    """How far the ``driven`` classes outweigh the mixture, ``(runs, 1)``: once, or more.

    If they cut almost no edges, against the share that chance would cut, then the graph has found
    real gaps. Those may bend in ways that Gaussians cannot follow.
    """
    chosen = torch.zeros_like(driven, dtype=torch.float32).scatter(2, driven.argmax(2, True), 1)
    cut = torch.stack([(neighbor_mean(g, chosen) * (1 - chosen)).sum((0, 2)) for g in graphs])
    by_chance = len(chosen) * (1 - chosen.mean(0).square().sum(1))
    return (_CLEAN_CUT * by_chance / (cut.mean(0) + 1)).clamp(min=1).double()[:, None]


def fit_gaussians(features: Tensor, driven: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Gaussians with one shrunk covariance, by EM, with the labels held and ``driven`` as a prior.

    ``features`` are centred. Returns slopes ``(features, runs, classes)`` and intercepts, from
    which ``mixture_scores`` gives the log odds.
    """
    n_rows, n_features = features.shape
    scatter, labelled = features.T @ features / n_rows, targets.sum(2, keepdim=True) > 0
    identity = torch.eye(n_features, dtype=features.dtype, device=features.device)
    scores = _TEMPERATURE * driven
    for _ in range(_MIXTURE_ROUNDS):
        shares = torch.where(labelled, targets, scores.softmax(2))
        sizes = shares.sum(0).clamp(min=1e-30)
        means = (torch.tensordot(features.T, shares, 1) / sizes).transpose(0, 1)
        within = scatter - (means * sizes[:, None] / n_rows) @ means.mT
        # The last term is for classes that hold one row each, and so have no spread.
        floor = _SHRINKAGE * within.diagonal(dim1=1, dim2=2).mean(1) + 1e-6 * scatter.trace()
        slopes = torch.linalg.solve(
            (1 - _SHRINKAGE) * within + floor[:, None, None] * identity, means
        )
        mixture = slopes.transpose(0, 1), -(means * slopes).sum(1) / 2
        scores = mixture_scores(features, driven, *mixture)
    return mixture


def mixture_scores(features: Tensor, driven: Tensor, slopes: Tensor, intercepts: Tensor) -> Tensor:
    return (torch.tensordot(features, slopes, 1) + intercepts) / _TEMPERATURE + driven
