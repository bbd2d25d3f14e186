"""Path models, and how one is learned from a standardised series and checked against it."""

from rctorch.transitions._comparison import Comparison, Reference
from rctorch.transitions._contract import PathModel, Starts, check_paths_fit
from rctorch.transitions._design import Design
from rctorch.transitions._findings import FitWarning, findings
from rctorch.transitions._inference import model_kinetics, transition_probability
from rctorch.transitions._model import TransitionModel
from rctorch.transitions._paper import PAPER_SETTINGS
from rctorch.transitions._regression import Regression, on_grid
from rctorch.transitions._self_check import Fit, Learner
from rctorch.transitions._settings import TransitionSettings, is_auto

__all__ = [
    "PAPER_SETTINGS",
    "Comparison",
    "Design",
    "Fit",
    "FitWarning",
    "Learner",
    "PathModel",
    "Reference",
    "Regression",
    "Starts",
    "TransitionModel",
    "TransitionSettings",
    "check_paths_fit",
    "findings",
    "is_auto",
    "model_kinetics",
    "on_grid",
    "transition_probability",
]
