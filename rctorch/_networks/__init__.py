"""The small neural networks that read features, and their training loop."""

from rctorch._networks._flexibility import FlexibilityNetwork, fit_flexibility
from rctorch._networks._recurrent import CELLS, RecurrentClassifier, fit_classifier
