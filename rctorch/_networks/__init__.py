"""The small neural networks that read features, and their training loop."""

from rctorch._networks._recurrent import CELLS, RecurrentClassifier, fit_classifier
from rctorch._networks._training import initialized, restored, train

__all__ = ["CELLS", "RecurrentClassifier", "fit_classifier", "initialized", "restored", "train"]
