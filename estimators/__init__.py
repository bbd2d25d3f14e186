"""scikit-learn estimators over the PyTorch modules."""

from rctorch.estimators._bfactor import BFactorRegressor
from rctorch.estimators._noise_transition import NoiseTransitionRC
from rctorch.estimators._storage import load
from rctorch.estimators._tepc import TEPCTransformer
from rctorch.estimators._tepc_classifier import TEPCClassifier
from rctorch.estimators._tepc_input import labelled_rows
from rctorch.estimators._trajectory_classifier import TrajectoryClassifier

__all__ = [
    "BFactorRegressor",
    "NoiseTransitionRC",
    "TEPCClassifier",
    "TEPCTransformer",
    "TrajectoryClassifier",
    "load",
]
