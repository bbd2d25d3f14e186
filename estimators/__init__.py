"""scikit-learn estimators over the PyTorch modules."""

from rctorch.estimators._storage import load

__all__ = ["load"]
