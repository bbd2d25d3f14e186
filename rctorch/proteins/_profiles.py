"""Measured B-factors: checking them, and scoring predictions against them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from rctorch._backend import to_host
from rctorch.proteins._features import coordinates_of
from rctorch.proteins._files import CAlphas

# In the benchmark's 364 crystals, no correlation of B-factors with burial exceeds 0.06.
_UPSIDE_DOWN, _FEWEST_TO_TELL = 0.3, 50
_BURIAL_RADIUS = 12.0  # Å


def observed_profiles(proteins: Sequence[Any], y: Any = None) -> list[np.ndarray]:
    """Measured B-factors, checked to be fit for training and scoring.

    Parameters
    ----------
    proteins : list
        ``CAlphas``, or coordinates of shape ``(n, 3)``.
    y : list of arrays, optional
        The B-factors of each protein. The default is those that its file held.

    Returns
    -------
    list of ndarray
        For each protein, one finite value per residue.

    Raises
    ------
    ValueError
        If values are missing, all equal, or a predictor's confidence (pLDDT).

    Examples
    --------
    >>> observed_profiles([[[0, 0, 0], [3.8, 0, 0]]], [[10, 20]])
    [array([10., 20.])]
    """
    sizes = [len(coordinates_of(protein)) for protein in proteins]
    if y is None and not all(isinstance(protein, CAlphas) for protein in proteins):
        raise ValueError("Bare coordinates hold no B-factors. Pass y, with one array per protein.")
    given = [protein.b for protein in proteins] if y is None else y
    profiles = [np.array(to_host(b), dtype=float) for b in given]
    if len(profiles) != len(sizes):
        raise ValueError(
            f"y needs one array of B-factors per protein: X has {len(sizes)} proteins, and y has "
            f"{len(profiles)} entries."
        )
    for index, (protein, profile, size) in enumerate(zip(proteins, profiles, sizes, strict=True)):
        if profile.shape != (size,):
            raise ValueError(
                f"Protein {index} has {size} residues, but B-factors of shape {profile.shape}."
            )
        if n_missing := np.sum(~np.isfinite(profile)):
            raise ValueError(
                f"Protein {index} has {n_missing} of {size} B-factors missing (NaN) or infinite. "
                "Leave it out."
            )
        if getattr(protein, "is_predicted", False) and np.array_equal(profile, protein.b):
            raise ValueError(
                f"Protein {index} is a predicted model, so its B-factor column holds a confidence "
                "such as pLDDT, which is high where B-factors are low. Train and score on measured "
                "structures. Predicting from this one is fine."
            )
        if np.ptp(profile) == 0:
            raise ValueError(
                f"All B-factors of protein {index} are {profile[0]:g}, as in many NMR and computed "
                "models, so they say nothing of its flexibility. Leave it out."
            )
        if y is None and _looks_like_confidence(protein):
            raise ValueError(
                f"The B-factor column of protein {index} is highest in its core, so it most likely "
                "holds a predictor's confidence (pLDDT). Leave it out or, if these are the values "
                "to learn, pass them as y."
            )
    return profiles


def mean_correlation(predicted: Sequence[Any], observed: Sequence[Any]) -> float:
    """Pearson's correlation within each protein, averaged. A flat profile counts as 0.

    Parameters
    ----------
    predicted, observed : list of arrays
        One profile per protein.

    Returns
    -------
    float
        From -1 to 1.

    Examples
    --------
    >>> round(mean_correlation([[1, 2, 3], [1, 1]], [[2, 4, 6], [0, 1]]), 3)
    0.5
    """
    pairs = zip(predicted, observed, strict=True)
    return float(
        np.mean([np.corrcoef(a, b)[0, 1] if np.ptp(a) * np.ptp(b) else 0 for a, b in pairs])
    )


def match_profile(predicted: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, float | None]:
    """A profile moved and stretched to the observed mean and deviation, and their correlation.

    NaN in ``observed`` has no say. If either is flat, nothing moves and the correlation is None.
    """
    own, other = predicted[np.isfinite(observed)], observed[np.isfinite(observed)]
    if not (len(own) and np.ptp(own) and np.ptp(other)):
        return predicted, None
    standard = (predicted - own.mean()) / own.std()
    return standard * other.std() + other.mean(), mean_correlation([own], [other])


def _looks_like_confidence(protein: CAlphas) -> bool:
    """Many predictors write no header. Their scores reach 100 at most, and rise with burial."""
    if len(protein) < _FEWEST_TO_TELL or protein.b.max() > 100:
        return False
    burial = KDTree(protein.xyz).query_ball_point(protein.xyz, _BURIAL_RADIUS, return_length=True)
    return mean_correlation([burial], [protein.b]) > _UPSIDE_DOWN
