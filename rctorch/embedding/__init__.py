"""Chaotic learning as plain functions: data to graphs, graphs to dynamics, dynamics to features."""

from rctorch.embedding._distances import read_distances
from rctorch.embedding._filtrations import (
    equal_width_filtration,
    laplacian,
    neighbor_filtration,
    normalize_rows,
    radius_filtration,
)
from rctorch.embedding._labelling import LabelledNetwork
from rctorch.embedding._migration import state_from_format_1
from rctorch.embedding._model import ChaoticEmbedding
from rctorch.embedding._scores import rs_scores
from rctorch.embedding._search import distance_blocks, nearest_neighbors, pairs_within
from rctorch.embedding._settings import PRESETS, Settings
from rctorch.embedding._signals import log_spectra
from rctorch.embedding._starts import perturbative_trajectories
from rctorch.embedding._statistics import trajectory_statistics
from rctorch.embedding._weights import (
    biweight_kernel,
    cutoff_kernel,
    exponential_kernel,
    power_kernel,
    shifted_exponential_kernel,
)

__all__ = [
    "PRESETS",
    "ChaoticEmbedding",
    "Settings",
    "biweight_kernel",
    "cutoff_kernel",
    "equal_width_filtration",
    "exponential_kernel",
    "laplacian",
    "log_spectra",
    "nearest_neighbors",
    "neighbor_filtration",
    "normalize_rows",
    "pairs_within",
    "perturbative_trajectories",
    "power_kernel",
    "radius_filtration",
    "rs_scores",
    "shifted_exponential_kernel",
    "trajectory_statistics",
]
