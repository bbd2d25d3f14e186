"""Coloured noise: forecasting one transition, with a second reservoir for the forcing."""

from rctorch.forcing._fit import fit_forced_model
from rctorch.forcing._model import ForcedModel
from rctorch.forcing._published import PUBLISHED_SETTINGS, PublishedMethod

__all__ = ["PUBLISHED_SETTINGS", "ForcedModel", "PublishedMethod", "fit_forced_model"]
