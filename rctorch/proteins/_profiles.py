"""Measured B-factors: checking them, and scoring predictions against them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rctorch._backend import to_host
from rctorch.proteins._features import coordinates_of
from rctorch.proteins._files import CAlphas


def observed_profiles(proteins: Sequence[Any], y: Any = None) -> list[np.ndarray]:
    """The B-factors in ``y`` or else in ``proteins``: for each, one finite value per residue."""
    sizes = [len(coordinates_of(protein)) for protein in proteins]
    if y is None and not all(isinstance(protein, CAlphas) for protein in proteins):
        raise ValueError("Bare coordinates hold no B-factors. Pass y, with one array per protein.")
    profiles = [protein.b for protein in proteins] if y is None else [to_host(b) for b in y]
    if len(profiles) != len(sizes):
        raise ValueError(
            f"y needs one array of B-factors per protein: X has {len(sizes)} proteins, and y has "
            f"{len(profiles)} entries."
        )
    checked = [np.array(profile, dtype=float) for profile in profiles]
    for index, (profile, size) in enumerate(zip(checked, sizes, strict=True)):
        if profile.shape != (size,):
            raise ValueError(
                f"Protein {index} has {size} residues, but B-factors of shape {profile.shape}."
            )
        if not np.isfinite(profile).all():
            raise ValueError(
                f"The B-factors of protein {index} hold NaN or infinity. Leave it out."
            )
        if np.ptp(profile) == 0:
            raise ValueError(
                f"All B-factors of protein {index} are {profile[0]:g}, as in many NMR and computed "
                "models, so they say nothing of its flexibility. Leave it out."
            )
    return checked


def mean_correlation(predicted: Sequence[Any], observed: Sequence[Any]) -> float:
    """Pearson's correlation within each protein, averaged. A flat profile counts as 0."""
    pairs = zip(predicted, observed, strict=True)
    return float(
        np.mean([np.corrcoef(a, b)[0, 1] if np.ptp(a) * np.ptp(b) else 0 for a, b in pairs])
    )
