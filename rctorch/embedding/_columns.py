"""The columns of a table: their centre, their spread, and whether their units can be compared."""

from collections.abc import Iterable

import torch
from torch import Tensor

from rctorch.embedding._rows import squared_norms

_MOST_CAPPED = 30
_DOMINANT = 4.0  # times the cap; pixels, spectra and log counts stay well below
_ALIKE = 1.3


def robust_center(blocks: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The mean, and each row's weight in it: rows fade out at 10 to 20 median distances."""
    weights = [torch.ones(len(block), dtype=block.dtype, device=block.device) for block in blocks]
    for _ in range(8):
        center = _weighted_mean(blocks, weights)
        distances = torch.cat([distances_from(block, center) for block in blocks])
        updated = (2 - distances / (10 * distances.median() + 1e-300)).clamp(0, 1)
        if updated.equal(torch.cat(weights)):
            break
        weights = list(updated.split([len(block) for block in blocks]))
    return center, weights


def varying_columns(blocks: list[Tensor], center: Tensor) -> Tensor:
    """Which columns are not constant."""
    if blocks[0].is_sparse:
        squares = _weighted_mean((b * b for b in blocks), [center.new_ones(len(b)) for b in blocks])
        return squares > (1 + 1e-12) * center.square()
    return torch.stack([(block != blocks[0][0]).any(0) for block in blocks]).any(0)


def balancing_factors(blocks: list[Tensor], center: Tensor, weights: list[Tensor]) -> Tensor | None:
    """Factors that stop a few columns in large units from deciding every distance, or None.

    The cap is the median deviation or, in a wide table, the 30th largest. If a column is over
    4 times that, all above the cap are scaled down to it. Not so if the columns below the cap are
    alike: they may then be a floor of noise, which the large ones rightly drown.
    """
    if blocks[0].is_sparse:
        variances = _weighted_mean((b * b for b in blocks), weights) - center.square()
    else:
        variances = _weighted_mean(((b - center).square_() for b in blocks), weights)
    deviations = variances.clamp(min=0).sqrt()
    floor = (1e-6 if blocks[0].is_sparse else 1e-12) * center.abs()  # rounding in a constant
    ordered = deviations[deviations > floor].sort(descending=True).values
    below = ordered[min(len(ordered) // 2, _MOST_CAPPED) :]
    if not len(below) or ordered[0] <= _DOMINANT * below[0]:
        return None
    if len(below) > 1 and below[len(below) // 4] < _ALIKE * below[3 * len(below) // 4]:
        return None
    return below[0] / deviations.maximum(below[0])


def _weighted_mean(blocks: Iterable[Tensor], weights: list[Tensor]) -> Tensor:
    sums = [(b.t() @ w[:, None])[:, 0] for b, w in zip(blocks, weights, strict=True)]
    return torch.stack(sums).sum(0) / torch.cat(weights).sum()


def distances_from(block: Tensor, center: Tensor, center_rows: bool = False) -> Tensor:
    if not block.is_sparse:
        return (block - center).norm(dim=1)
    cross, sums = (block @ torch.stack([center, torch.ones_like(center)], dim=1)).unbind(1)
    along_ones = center_rows * (sums - center.sum()).square() / len(center)
    return (squared_norms(block) - 2 * cross + center @ center - along_ones).clamp(min=0).sqrt()
