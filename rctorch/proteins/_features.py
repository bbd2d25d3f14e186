"""Oscillator features of a structure: per residue, and pooled into one row."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import to_host
from rctorch.embedding import ChaoticEmbedding, Settings, trajectory_statistics
from rctorch.proteins._files import CAlphas

_POOLING = ("mean", "std", "min", "median", "max")


def coordinates_of(structure: Any) -> np.ndarray:
    """A checked ``(n, 3)`` copy of the coordinates in ``CAlphas``, an array or a tensor."""
    if isinstance(structure, str | os.PathLike):
        raise TypeError(f"Got the path {structure} for a structure. Pass read_calpha(path).")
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
    """The 18 features of ``TEPCTransformer(geometry="spatial", center=False)``, per residue."""
    embedding = ChaoticEmbedding(Settings(geometry="spatial", center=False), device=device)
    return embedding.fit(coordinates_of(structure))()


def describe_structures(structures: Iterable[Any]) -> np.ndarray:
    """One row of 91 numbers per structure, for predicting a property of the whole.

    They are the mean, deviation, minimum, median and maximum over the residues of each of the 18
    oscillator features, and last the logarithm of the residue count. In a Pipeline, use
    ``FunctionTransformer(describe_structures)``.
    """
    rows = []
    for xyz in [coordinates_of(structure) for structure in as_structures(structures)]:
        pooled = trajectory_statistics(oscillator_features(xyz), _POOLING).flatten()
        rows.append(torch.cat([pooled, pooled.new_tensor([np.log(len(xyz))])]))
    return torch.stack(rows).numpy()


def as_structures(structures: Any) -> list[Any]:
    """``structures`` as a list, which must not be empty or a lone structure."""
    if isinstance(structures, CAlphas | str | os.PathLike):
        raise TypeError("Pass a list with one entry per protein, such as [read_calpha(path)].")
    if not (listed := list(structures)):
        raise ValueError("The list of proteins is empty.")
    return listed
