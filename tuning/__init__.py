"""Optuna search over the estimators, with scorers and a splitter that also suit GridSearchCV."""

from rctorch.tuning._scorers import (
    convergence_score,
    generation_score,
    neighbor_score,
    spectrum_score,
    transition_score,
)
from rctorch.tuning._spaces import default_space
from rctorch.tuning._splits import SeriesSplit
from rctorch.tuning._tune import TuningResult, tune

__all__ = [
    "SeriesSplit",
    "TuningResult",
    "convergence_score",
    "default_space",
    "generation_score",
    "neighbor_score",
    "spectrum_score",
    "transition_score",
    "tune",
]
