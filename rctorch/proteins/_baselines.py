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
    """The Gaussian network model: the diagonal of the contact Laplacian's pseudo-inverse.

    ``structure`` is ``CAlphas`` or coordinates, and ``cutoff`` is in their units.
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
    """The flexibility-rigidity index 1 / Σ_j 1 / (1 + (d_ij / σ)^υ), with υ the ``exponent``."""
    check_number("sigma", sigma, 0, above=True)
    check_number("exponent", exponent, 0, above=True)
    xyz = torch.from_numpy(coordinates_of(structure))
    rigidity = [
        block.div_(sigma).pow_(exponent).add_(1).reciprocal_().sum(1)
        for block in distance_blocks(xyz, xyz)
    ]
    return 1 / torch.cat(rigidity).numpy()
