"""Learn a generator of noise-induced transitions from a standardised series."""

from rctorch.transitions._comparison import Comparison, Reference
from rctorch.transitions._dynamics import Dynamics
from rctorch.transitions._findings import FitWarning, findings
from rctorch.transitions._inference import model_kinetics, transition_probability
from rctorch.transitions._model import TransitionModel
from rctorch.transitions._paper import PAPER_SETTINGS
from rctorch.transitions._regression import on_grid
from rctorch.transitions._self_check import Learner
from rctorch.transitions._settings import Settings

__all__ = [
    "PAPER_SETTINGS",
    "Comparison",
    "Dynamics",
    "FitWarning",
    "Learner",
    "Reference",
    "Settings",
    "TransitionModel",
    "findings",
    "model_kinetics",
    "on_grid",
    "transition_probability",
]
