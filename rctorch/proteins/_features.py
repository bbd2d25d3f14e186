"""Oscillator features of a structure: per residue, and pooled into one row."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import to_host
from rctorch.embedding import ChaoticEmbedding, Settings, trajectory_statistics
from rctorch.proteins._files import CAlphas, read_calpha

_POOLING = ("mean", "std", "min", "median", "max")


def coordinates_of(structure: Any) -> np.ndarray:
    """A checked ``(n, 3)`` copy of the coordinates in a file, ``CAlphas``, an array or a tensor."""
    structure = _read(structure)
    xyz = structure.xyz if isinstance(structure, CAlphas) else structure
    xyz = np.array(to_host(xyz), float, order="C")
    if xyz.ndim != 2 or xyz.shape[1] != 3 or len(xyz) < 2:
        raise ValueError(
            f"A structure is CAlphas or coordinates of shape (n, 3) with n >= 2; got {xyz.shape}. "
            "Where a list of structures is wanted, pass one alone as [structure]."
        )
    if not np.isfinite(xyz).all():
        raise ValueError("The coordinates hold NaN or infinity. Leave out the missing residues.")
    return xyz


def oscillator_features(structure: Any, device: Any = "cpu") -> Tensor:
    """The features of ``TEPCTransformer(geometry="spatial", center=False)`` for each residue.

    Parameters
    ----------
    structure : path-like, CAlphas or array of shape (n, 3)
        The protein.
    device : str
        Where the oscillators run.

    Returns
    -------
    Tensor of shape (n, 18)
        The mean and the deviation over time of nine oscillators on each residue.

    Examples
    --------
    >>> oscillator_features(np.outer(range(10), [3.8, 0, 0])).shape
    torch.Size([10, 18])
    """
    embedding = ChaoticEmbedding(Settings(geometry="spatial", center=False), device=device)
    return embedding.fit(coordinates_of(structure))()


def describe_structures(structures: Iterable[Any]) -> np.ndarray:
    """One row of numbers per structure, for predicting a property of the whole.

    In a Pipeline, use ``FunctionTransformer(describe_structures)``.

    Parameters
    ----------
    structures : list
        For each protein a path, ``CAlphas``, or coordinates of shape ``(n, 3)``.

    Returns
    -------
    ndarray of shape (n_structures, 91)
        The mean, deviation, minimum, median and maximum over the residues of each of the 18
        oscillator features, and last the logarithm of the number of residues.

    Examples
    --------
    >>> describe_structures([np.outer(range(n), [3.8, 0, 0]) for n in (8, 12)]).shape
    (2, 91)
    """
    rows = []
    for xyz in [coordinates_of(structure) for structure in as_structures(structures)]:
        pooled = trajectory_statistics(oscillator_features(xyz), _POOLING).flatten()
        rows.append(torch.cat([pooled, pooled.new_tensor([np.log(len(xyz))])]))
    return torch.stack(rows).numpy()


def as_structures(structures: Any) -> list[Any]:
    """A list of proteins, in which each path has been read by ``read_calpha``.

    Parameters
    ----------
    structures : iterable
        Paths, ``CAlphas`` or coordinates. There must be at least one.

    Returns
    -------
    list
        ``CAlphas``, or the coordinates as they came.

    Examples
    --------
    >>> len(as_structures(np.zeros((2, 5, 3))))
    2
    """
    if isinstance(structures, CAlphas | str | os.PathLike):
        raise TypeError("Pass a list with one entry per protein, such as [path].")
    if not (listed := [_read(structure) for structure in structures]):
        raise ValueError("The list of proteins is empty.")
    return listed


def _read(structure: Any) -> Any:
    return read_calpha(structure) if isinstance(structure, str | os.PathLike) else structure
