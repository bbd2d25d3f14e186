"""The coordinates of samples: principal components, partly whitened and lifted onto a sphere."""

import math

import numpy as np
import torch
from torch import Tensor

from rctorch.embedding._columns import distances_from, varying_columns

_EXACT_UP_TO = 128  # columns; beyond, subspace iteration
_ITERATIONS = 5


def lift(scores: Tensor, height: float) -> Tensor:
    """z -> √(1 + h²) (z, h) / |(z, h)| - (0, h): one to one, and rows of length 1 stay in place.

    Long rows are compared by their direction, as if scaled to unit length, and yet no row loses
    its length, which the last coordinate holds. That is lost as the ``height`` h nears 0.
    """
    raised = torch.nn.functional.pad(scores, (0, 1), value=height)
    raised *= math.hypot(1, height) / raised.norm(dim=1, keepdim=True)
    raised[:, -1] -= height
    return raised


def fit_axes(
    blocks: list[Tensor],
    center: Tensor,
    weights: list[Tensor],
    n_components: int,
    center_rows: bool,
    whitening: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Axes that give the rows a length of about 1, each row's squared length outside them, and
    the factors by which an unseen row's scores fall short of a training row's.

    They are the principal axes, each divided by its deviation to the power ``whitening`` as far as
    it stands above the noise. If all are kept, they are turned back onto the columns. Constant
    columns have no say, and rows have the ``weights`` of ``robust_center``. ``center_rows`` takes
    each row's own mean out, for sparse rows, which cannot hold that themselves.
    """
    everywhere = torch.ones_like(center, dtype=torch.bool)
    columns = (everywhere if center_rows else varying_columns(blocks, center)).nonzero()[:, 0]
    iterate = len(columns) > max(n_components, _EXACT_UP_TO)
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

    shares = torch.cat(weights) / torch.cat(weights).sum()
    covariance = center.new_zeros((axes.shape[1],) * 2)
    for block, share in zip(blocks, shares.split([len(block) for block in blocks]), strict=True):
        scores = centered_product(block, center, axes).mul_(share.sqrt()[:, None])
        covariance.addmm_(scores.T, scores)
    variances, vectors = torch.linalg.eigh(covariance)
    rank = max(1, int((variances > 1e-10 * variances[-1]).sum()))  # the others hold only rounding
    variances, vectors = variances.flip(0)[:rank].clamp(min=1e-300), vectors.flip(1)[:, :rank]
    squares = torch.cat([distances_from(block, center, center_rows) for block in blocks]).square()
    exhausted = rank < min(len(covariance), len(shares) - 1)
    shape = len(shares), rank if exhausted else max(len(columns), 1)
    noise = _noise_edge(variances[: min(n_components, 3 * rank // 4)], shares @ squares, *shape)

    variances, vectors = variances[:n_components], vectors[:, :n_components]
    signal = (1 - noise / variances).clamp(0, 1)
    gains = 1 + signal * ((variances[0] / variances) ** (whitening / 2) - 1)
    length = (variances * gains.square()).sum().sqrt()
    scores = torch.cat([centered_product(block, center, axes @ vectors) for block in blocks])
    if len(columns) <= n_components:
        rotation = (vectors * gains) @ vectors.T
    else:
        rotation = vectors * gains * axis_signs(scores * shares[:, None] ** (1 / 3), axes @ vectors)
    left_out = (squares - scores.square().sum(1)).clamp(min=0)
    # Each training row has bent the axes towards its own noise, which adds this to each variance.
    own_noise = shares @ left_out / max(len(shares) - 1 - len(variances), 1)
    shortfall = 1 / (1 - own_noise / variances).clamp(min=0.2)
    return axes @ rotation / length, left_out / length.square(), shortfall


def centered_product(block: Tensor, center: Tensor, matrix: Tensor) -> Tensor:
    if block.is_sparse:  # its product runs along the matrix's rows
        return block @ matrix.contiguous() - center @ matrix
    return (block - center) @ matrix


def _noise_edge(leading: Tensor, total: Tensor, n_rows: int, n_columns: int) -> Tensor:
    """The largest variance that a component of noise would have, by Marchenko and Pastur's law.

    The noise is what the ``leading`` variances leave of the ``total``.
    """
    freedom = (n_columns - len(leading)) * max(n_rows - 1 - len(leading), 1) / n_rows
    return (total - leading.sum()) / freedom * (1 + math.sqrt(n_columns / n_rows)) ** 2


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


def axis_signs(scores: Tensor, axes: Tensor) -> Tensor:
    """Each axis points the way of its skew, so that rounding cannot turn it round."""
    skews = (scores / scores.norm(dim=0).clamp(min=1e-300)).pow(3).sum(0)
    arbitrary = torch.arange(len(axes), dtype=axes.dtype, device=axes.device).cos()
    return (skews + 1e-5 * axes.T @ arbitrary).sign()  # the second term breaks ties
