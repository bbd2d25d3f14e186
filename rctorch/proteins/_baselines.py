"""The classic models of flexibility. Both give B-factors up to a scale and an offset."""

from typing import Any

import numpy as np
import scipy.linalg
import torch
from scipy.sparse.csgraph import connected_components

from rctorch._checks import check_memory, check_number
from rctorch.embedding import distance_blocks, laplacian, pairs_within
from rctorch.proteins._features import coordinates_of


def gnm_fluctuations(structure: Any, cutoff: float = 7.0) -> np.ndarray:
    r"""The fluctuations of the Gaussian network model, in which equal springs join near residues.

    With :math:`L` the graph Laplacian of the springs and :math:`L^+` its pseudo-inverse, the
    B-factor of residue :math:`i` is proportional to :math:`(L^+)_{ii}`.

    Parameters
    ----------
    structure : path-like, CAlphas or array of shape (n, 3)
        The protein.
    cutoff : float
        The longest spring, in Å.

    Returns
    -------
    ndarray of shape (n,)
        B-factors up to a scale.

    References
    ----------
    Bahar, Atilgan and Erman, Folding and Design 2, 173 (1997).

    Examples
    --------
    >>> gnm_fluctuations([[0, 0, 0], [3.8, 0, 0], [7.6, 0, 0]]).round(2)
    array([0.56, 0.22, 0.56])
    """
    check_number("cutoff", cutoff, 0, above=True)
    xyz = coordinates_of(structure)
    check_memory(32 * len(xyz) ** 2, f"A network of {len(xyz):,} residues", "Take fewer chains.")
    contacts = pairs_within(xyz, xyz, cutoff)
    kirchhoff = laplacian(contacts._replace(values=torch.ones_like(contacts.values)))
    parts = connected_components(kirchhoff, directed=False)[1]
    null_projector = (parts[:, None] == parts) / np.bincount(parts)[parts]
    # With K = Uᵀ U, the diagonal of K⁻¹ holds the squared lengths of the rows of U⁻¹.
    factor = scipy.linalg.cholesky((kirchhoff + null_projector).T, overwrite_a=True)
    inverse = scipy.linalg.lapack.dtrtri(factor, overwrite_c=True)[0]
    return np.square(inverse).sum(axis=1) - null_projector.diagonal()


def flexibility_index(structure: Any, sigma: float = 3.0, exponent: float = 3.0) -> np.ndarray:
    r"""The flexibility-rigidity index: the reciprocal of a weighted count of neighbours.

    .. math:: f_i = 1 \Big/ \sum_j \frac{1}{1 + (d_{ij} / \sigma)^\upsilon}

    Parameters
    ----------
    structure : path-like, CAlphas or array of shape (n, 3)
        The protein, whose residues lie :math:`d_{ij}` apart.
    sigma : float
        The distance :math:`\sigma`, in Å, at which a neighbour counts half.
    exponent : float
        The power :math:`\upsilon`.

    Returns
    -------
    ndarray of shape (n,)
        B-factors up to a scale and an offset.

    References
    ----------
    Opron, Xia and Wei, Journal of Chemical Physics 140, 234105 (2014).

    Examples
    --------
    >>> flexibility_index([[0, 0, 0], [3, 0, 0]]).round(3)
    array([0.667, 0.667])
    """
    check_number("sigma", sigma, 0, above=True)
    check_number("exponent", exponent, 0, above=True)
    xyz = torch.from_numpy(coordinates_of(structure))
    rigidity = [
        block.div_(sigma).pow_(exponent).add_(1).reciprocal_().sum(1)
        for block in distance_blocks(xyz, xyz)
    ]
    return 1 / torch.cat(rigidity).numpy()
