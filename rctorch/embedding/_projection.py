"""The coordinates of samples: centred, and reduced to principal components if there are many."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch.embedding._rows import squared_norms

_EXACT_UP_TO = 128  # columns; beyond, subspace iteration
_ITERATIONS = 5


class Projection(NamedTuple):
    """x -> (x - center) @ axes, and then to unit length if the rows were ``reduced``."""

    center: Tensor
    axes: Tensor
    reduced: bool

    def __call__(self, block: Tensor) -> Tensor:
        coordinates = _centered_product(block, self.center, self.axes)
        if not self.reduced:
            return coordinates
        # Typical rows have length 1 already. The floor keeps one at the very centre from jumping.
        return coordinates / (coordinates.square().sum(1, keepdim=True) + 1e-4).sqrt()


def fit_projection(blocks: list[Tensor], n_components: int, center_rows: bool) -> Projection:
    """Fit coordinates whose rows have a length of about 1.

    With more columns than ``n_components``, these are the principal components, each divided by
    the root of its deviation: halfway to whitening. Constant columns and far outliers have no
    say. ``center_rows`` takes each row's own mean out, for sparse rows, which cannot hold that
    themselves.
    """
    center, weights = _robust_center(blocks)
    everywhere = torch.ones_like(center, dtype=torch.bool)
    columns = (everywhere if center_rows else _varies(blocks, center)).nonzero()[:, 0]
    reduced = len(columns) > n_components
    iterate = reduced and len(columns) > _EXACT_UP_TO
    if iterate:
        size = min(len(columns), sum(map(len, blocks)), 2 * n_components + 4)
        basis = np.random.default_rng(0).standard_normal((len(columns), size))
    else:
        basis = np.eye(len(columns), max(len(columns), 1))
    axes = center.new_zeros((len(center), basis.shape[1]))
    axes[columns] = torch.from_numpy(basis).to(center)
    axes = axes - axes.mean(0) if center_rows else axes
    for _ in range(_ITERATIONS if iterate else 0):
        axes = _times_covariance(blocks, center, weights, axes)
        axes = torch.linalg.qr(axes - axes.mean(0) if center_rows else axes).Q
        axes = axes - axes.mean(0) if center_rows else axes
    scores = torch.cat([_centered_product(block, center, axes) for block in blocks])
    scores *= torch.cat(weights).sqrt()[:, None]
    if reduced:
        rotation = _principal_axes(scores, axes, n_components)
        axes, scores = axes @ rotation, scores @ rotation
    length = scores.norm() / torch.cat(weights).sum().sqrt()
    return Projection(center, axes / length.clamp(min=1e-300), reduced)


def _varies(blocks: list[Tensor], center: Tensor) -> Tensor:
    """Which columns are not constant."""
    if blocks[0].is_sparse:
        squares = sum(squared_norms(block.t()) for block in blocks) / sum(map(len, blocks))
        return squares > (1 + 1e-12) * center.square()
    return torch.stack([(block != blocks[0][0]).any(0) for block in blocks]).any(0)


def _centered_product(block: Tensor, center: Tensor, matrix: Tensor) -> Tensor:
    return block @ matrix - center @ matrix if block.is_sparse else (block - center) @ matrix


def _times_covariance(
    blocks: list[Tensor], center: Tensor, weights: list[Tensor], axes: Tensor
) -> Tensor:
    total = torch.zeros_like(axes)
    for block, weight in zip(blocks, weights, strict=True):
        scores = _centered_product(block, center, axes) * weight[:, None]
        if block.is_sparse:
            total += block.t() @ scores - center.outer(scores.sum(0))
        else:
            total += (block - center).T @ scores
    return total


def _principal_axes(scores: Tensor, basis: Tensor, n_components: int) -> Tensor:
    """Rotate ``scores`` onto their leading axes, signed by their skew, and scale those."""
    variances, vectors = torch.linalg.eigh(scores.T @ scores)
    variances, vectors = variances.flip(0)[:n_components], vectors.flip(1)[:, :n_components]
    # Directions that hold nothing but rounding are dropped.
    real = variances > 1e-10 * variances[0]
    deviations = variances.where(real, torch.inf).sqrt()
    skews = (scores @ vectors / deviations).pow(3).sum(0)
    arbitrary = torch.arange(len(basis), dtype=basis.dtype, device=basis.device).cos()
    signs = (skews + 1e-5 * arbitrary @ basis @ vectors).sign()  # the second term breaks ties
    return vectors * signs / deviations.sqrt()


def _robust_center(blocks: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The mean, with rows fading out between 10 and 20 times the median distance from it."""
    weights = [torch.ones(len(block), dtype=block.dtype, device=block.device) for block in blocks]
    for _ in range(8):
        sums = [(b.t() @ w[:, None])[:, 0] for b, w in zip(blocks, weights, strict=True)]
        center = torch.stack(sums).sum(0) / torch.cat(weights).sum()
        distances = torch.cat([_distances_from(block, center) for block in blocks])
        updated = (2 - distances / (10 * distances.median() + 1e-300)).clamp(0, 1)
        if updated.equal(torch.cat(weights)):
            break
        weights = list(updated.split([len(block) for block in blocks]))
    return center, weights


def _distances_from(block: Tensor, center: Tensor) -> Tensor:
    if not block.is_sparse:
        return (block - center).norm(dim=1)
    cross = (block @ center[:, None])[:, 0]
    return (squared_norms(block) - 2 * cross + center @ center).clamp(min=0).sqrt()
