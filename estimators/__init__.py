"""scikit-learn estimators over the PyTorch modules."""

from rctorch.estimators._noise_transition import NoiseTransitionRC
from rctorch.estimators._storage import load
from rctorch.estimators._tepc import TEPCTransformer

__all__ = ["NoiseTransitionRC", "TEPCTransformer", "load"]
