"""Protein structures: C-alpha atoms from files, their features, and flexibility baselines."""

from rctorch.proteins._baselines import flexibility_index, gnm_fluctuations
from rctorch.proteins._descriptors import residue_descriptors
from rctorch.proteins._features import as_structures, describe_structures, oscillator_features
from rctorch.proteins._files import CAlphas, read_calpha, write_bfactors
from rctorch.proteins._profiles import match_profile, mean_correlation, observed_profiles

__all__ = [
    "CAlphas",
    "describe_structures",
    "flexibility_index",
    "gnm_fluctuations",
    "mean_correlation",
    "oscillator_features",
    "read_calpha",
    "write_bfactors",
]
