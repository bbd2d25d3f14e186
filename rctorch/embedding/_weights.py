"""From distances to weights. Equation numbers are those of the chaotic-learning paper."""

import math

import torch
from torch import Tensor


def cutoff_kernel(distances: Tensor, sigma: float) -> Tensor:
    """1 where d <= σ and 0 elsewhere (Eq. 1).

    Parameters
    ----------
    distances : tensor
    sigma : float
        σ, in the units of the distances.

    Returns
    -------
    Tensor
        The weights, in the shape of ``distances``.

    Examples
    --------
    >>> cutoff_kernel(torch.tensor([1.0, 3.0]), 2.0)
    tensor([1., 0.])
    """
    distances = torch.as_tensor(distances)
    return (distances <= sigma).to(torch.result_type(distances, 1.0))


def exponential_kernel(distances: Tensor, sigma: float, exponent: float = 1.0) -> Tensor:
    """exp(-d^κ / (κ σ^κ)), with κ the ``exponent`` (Eq. 2).

    Parameters
    ----------
    distances : tensor
    sigma : float
        σ, in the units of the distances.
    exponent : float

    Returns
    -------
    Tensor
        The weights, in the shape of ``distances``.

    Examples
    --------
    >>> exponential_kernel(torch.tensor([0.0, 2.0]), 2.0)
    tensor([1.0000, 0.3679])
    """
    return torch.exp((torch.as_tensor(distances) / sigma) ** exponent / -exponent)


def power_kernel(distances: Tensor, sigma: float, exponent: float = 2.0) -> Tensor:
    """(d / σ)^-υ, with υ the ``exponent`` (Eq. 3). It is infinite at d = 0.

    Parameters
    ----------
    distances : tensor
    sigma : float
        σ, in the units of the distances.
    exponent : float

    Returns
    -------
    Tensor
        The weights, in the shape of ``distances``.

    Examples
    --------
    >>> power_kernel(torch.tensor([2.0, 4.0]), 2.0)
    tensor([1.0000, 0.2500])
    """
    return (torch.as_tensor(distances) / sigma) ** -exponent


def biweight_kernel(distances: Tensor, reach: float | Tensor) -> Tensor:
    """(1 - (d / r)²)² within the ``reach`` r, and 0 beyond: it ends with no jump.

    Parameters
    ----------
    distances : tensor
    reach : float or tensor
        r, in the units of the distances.

    Returns
    -------
    Tensor
        The weights, in the shape of ``distances``.

    Examples
    --------
    >>> biweight_kernel(torch.tensor([0.0, 1.0, 2.0]), 2.0)
    tensor([1.0000, 0.5625, 0.0000])
    """
    return (1 - (torch.as_tensor(distances) / reach).square()).clamp(min=0).square()


def shifted_exponential_kernel(distances: Tensor, reach: float | Tensor) -> Tensor:
    """exp(-d / r) - 1/e within the ``reach`` r, and 0 beyond: it ends with no jump.

    Parameters
    ----------
    distances : tensor
    reach : float or tensor
        r, in the units of the distances.

    Returns
    -------
    Tensor
        The weights, in the shape of ``distances``.

    Examples
    --------
    >>> shifted_exponential_kernel(torch.tensor([0.0, 3.0]), 2.0)
    tensor([0.6321, 0.0000])
    """
    return (torch.exp(-torch.as_tensor(distances) / reach) - math.exp(-1)).clamp(min=0)


def presence(distances: Tensor, length: float | Tensor) -> Tensor:
    """Rises smoothly from 0 at d = 0 to 1 at d = ``length``.

    It fades out a row's own copy among the training rows, so that a training row and a new row
    are treated alike, and yet a tiny change to a row changes little.
    """
    ratio = (distances * (1.001 / length) - 0.001).clamp(0, 1)  # rounding stays at exactly 0
    return ratio.square() * (3 - 2 * ratio)
