"""Path models, and how one is learned from a standardised series and checked against it."""

from rctorch.kinetics import FitWarning
from rctorch.transitions._committor import Committor
from rctorch.transitions._comparison import Comparison, Reference
from rctorch.transitions._contract import PathModel, Starts
from rctorch.transitions._design import Design
from rctorch.transitions._frame import Frame, held, survey
from rctorch.transitions._inference import model_kinetics, transition_probability
from rctorch.transitions._model import TransitionModel
from rctorch.transitions._paper import PAPER_SETTINGS
from rctorch.transitions._regression import Regression, on_grid
from rctorch.transitions._self_check import Fit, Learner
from rctorch.transitions._settings import TransitionSettings, is_auto
from rctorch.transitions._steered import SteeredModel

__all__ = [
    "PAPER_SETTINGS",
    "Comparison",
    "FitWarning",
    "PathModel",
    "SteeredModel",
    "TransitionModel",
]
