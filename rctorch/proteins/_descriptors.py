"""What a residue's flexibility is predicted from: its oscillators, its burial, and the chain."""

import math
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from rctorch.embedding import nearest_neighbors, pairs_within, radius_filtration
from rctorch.proteins._features import coordinates_of, oscillator_features
from rctorch.proteins._files import CAlphas
from rctorch.proteins._residues import standard_letters
from rctorch.proteins._structures import LONGEST_LINK

_RADII = (5.0, 7.5, 10.0, 14.0, 20.0)  # Å
_TYPICAL_CONTACTS = (1.4, 3, 5, 11, 25)  # weighted, at those radii
_LETTERS = "ACDEFGHIKLMNPQRSTVWY"
_FAMILIES = ("AILMV", "G", "P", "DEKR", "FWY", "C")
# Pairs of places along the chain, whose distances tell helix from strand from turn.
_SPANS = ((-1, 1), (-2, 0), (0, 2), (-1, 2), (-2, 1), (0, 3), (-3, 0), (-2, 2), (0, 4), (-4, 0))
_WINDOW = np.arange(-10, 11)


def standardize(values: np.ndarray) -> np.ndarray:
    """Zero mean and unit deviation down the first axis. A constant column becomes zero."""
    return (values - values.mean(0)) / (values.std(0) + 1e-4 * np.abs(values).mean(0) + 1e-9)


def residue_descriptors(structure: Any, with_sequence: bool, device: Any = "cpu") -> Tensor:
    """What ``BFactorRegressor`` sees of each residue.

    Parameters
    ----------
    structure : CAlphas or array of shape (n, 3)
        The protein, in Å.
    with_sequence : bool
        Add the position in the chain and the types of residue, which need ``CAlphas``. Without
        them, the order of the residues has no effect. The pose never has any.
    device : str
        Where the result goes.

    Returns
    -------
    Tensor of shape (n, n_descriptors)
        In float32, with columns of a size near 1.

    Examples
    --------
    >>> residue_descriptors(np.outer(range(10), [3.8, 0, 0]), with_sequence=False).shape
    torch.Size([10, 62])
    """
    xyz = coordinates_of(structure)
    _check_spacing(xyz)
    pairs = pairs_within(xyz, xyz, max(_RADII))
    weights = [graph.to_scipy() for graph in radius_filtration(pairs, _RADII)]
    contacts = np.stack([matrix.sum(axis=1) for matrix in weights], axis=1)
    averages = [matrix / total[:, None] for matrix, total in zip(weights, contacts.T, strict=True)]
    # A residue on the surface lies far from the centre of its neighbours.
    exposure = np.stack([np.linalg.norm(mean @ xyz - xyz, axis=1) for mean in averages], 1) / _RADII
    burial = standardize(np.hstack([1 / contacts, exposure]))
    columns = [
        standardize(oscillator_features(xyz, device).numpy(force=True)),
        burial,
        averages[1] @ burial,
        averages[3] @ burial,
        np.log(contacts / _TYPICAL_CONTACTS),
        8 * exposure - 1,
        standardize(_rocking(xyz)),
        np.full((len(xyz), 1), math.log(len(xyz)) - 5),
    ]
    if with_sequence:
        columns += _chain_columns(structure, burial, averages[2])
    return torch.from_numpy(np.hstack(columns).clip(-8, 8)).to(device, torch.float32)


def _check_spacing(xyz: np.ndarray) -> None:
    spacing = float(nearest_neighbors(xyz[:: len(xyz) // 64 + 1], xyz, 2)[0][:, 1].median())
    if not 1.7 < spacing < 8:  # all-atom coordinates lie 1.5 Å apart or less
        raise ValueError(
            f"Bonded C-alpha atoms lie 3.8 Å apart, but these points lie {spacing:.3g} apart. "
            "Pass one C-alpha atom per residue, in Å (10 times nanometres), as read_calpha does."
        )


def _rocking(xyz: np.ndarray) -> np.ndarray:
    """The distance from the centre, its square, and the motion when the whole molecule rocks."""
    centered = xyz - xyz.mean(0)
    squares = np.square(centered).sum(1)
    inertia = squares.sum() * np.eye(3) - centered.T @ centered
    freedom = np.linalg.pinv(inertia, rtol=1e-6)
    rocking = freedom.trace() * squares - (centered @ freedom * centered).sum(1)
    return np.c_[np.sqrt(squares), squares, rocking]


def _chain_columns(structure: CAlphas, burial: np.ndarray, nearby: Any) -> list[np.ndarray]:
    """Position, residue type and sequence neighbours. A break in a chain counts as its end."""
    xyz, here = np.asarray(structure.xyz, float), np.arange(len(structure))
    bonded = np.linalg.norm(np.diff(xyz, axis=0), axis=1) < LONGEST_LINK
    begins = np.r_[True, ~bonded | (structure.chains[1:] != structure.chains[:-1])]
    piece, firsts = begins.cumsum() - 1, np.flatnonzero(begins)
    first, last = firsts[piece], np.r_[firsts[1:] - 1, here[-1]][piece]

    def along(offset: int) -> np.ndarray:
        return xyz[np.clip(here + offset, first, last)]

    def window(width: float) -> scipy.sparse.csr_array:
        places = here[:, None] + _WINDOW
        weights = (
            np.exp(-0.5 * (_WINDOW / width) ** 2) * (first <= places.T).T * (last >= places.T).T
        )
        entries = (here.repeat(len(_WINDOW)), places.clip(0, here[-1]).ravel())
        return scipy.sparse.csr_array(((weights / weights.sum(1, keepdims=True)).ravel(), entries))

    types = 2.0 * (standard_letters(structure.residues)[:, None] == list(_LETTERS))
    families = types @ np.array([[letter in family for family in _FAMILIES] for letter in _LETTERS])
    stretch = [np.linalg.norm(along(a) - along(b), axis=1) / (b - a) - 2.4 for a, b in _SPANS]
    windows = [window(width) for width in (1, 2, 4)]
    return [
        *(2 * np.exp(-np.c_[here - first, last - here] / length) for length in (1, 3, 10)),
        np.transpose(stretch),
        types,
        families,
        *(average @ families for average in (*windows[:2], nearby)),
        *(average @ burial[:, 1::2] for average in windows),
    ]
