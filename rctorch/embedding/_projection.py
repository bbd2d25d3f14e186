"""The coordinates of samples: centred, and reduced to principal components if there are many."""

import numpy as np
import torch
from torch import Tensor

from rctorch.embedding._columns import varying_columns

_EXACT_UP_TO = 128  # columns; beyond, subspace iteration
_ITERATIONS = 5


def fit_projection(
    blocks: list[Tensor],
    center: Tensor,
    weights: list[Tensor],
    n_components: int,
    center_rows: bool,
) -> tuple[Tensor, bool]:
    """The axes of coordinates whose rows have a length of about 1, and whether they are reduced.

    With more columns than ``n_components``, these are the principal components, each divided by
    the root of its deviation: halfway to whitening. Constant columns have no say, and rows have
    the ``weights`` of ``robust_center``. ``center_rows`` takes each row's own mean out, for sparse
    rows, which cannot hold that themselves.
    """
    everywhere = torch.ones_like(center, dtype=torch.bool)
    columns = (everywhere if center_rows else varying_columns(blocks, center)).nonzero()[:, 0]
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
    scores = torch.cat([centered_product(block, center, axes) for block in blocks])
    scores *= torch.cat(weights).sqrt()[:, None]
    if reduced:
        rotation = _principal_axes(scores, axes, n_components)
        axes, scores = axes @ rotation, scores @ rotation
    length = scores.norm() / torch.cat(weights).sum().sqrt()
    return axes / length.clamp(min=1e-300), reduced


def centered_product(block: Tensor, center: Tensor, matrix: Tensor) -> Tensor:
    if block.is_sparse:  # its product runs along the matrix's rows
        return block @ matrix.contiguous() - center @ matrix
    return (block - center) @ matrix


def _times_covariance(
    blocks: list[Tensor], center: Tensor, weights: list[Tensor], axes: Tensor
) -> Tensor:
    total = torch.zeros_like(axes)
    for block, weight in zip(blocks, weights, strict=True):
        scores = centered_product(block, center, axes) * weight[:, None]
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
    signs = (skews + 1e-5 * (basis @ vectors).T @ arbitrary).sign()  # the second term breaks ties
    return vectors * signs / deviations.sqrt()
