"""Coloured noise: forecasting one transition, with a second reservoir for the forcing."""

from rctorch.forcing._fit import learn_forcing
from rctorch.forcing._flow import Flow
from rctorch.forcing._model import ForcedModel, ForcedStarts
from rctorch.forcing._published import PUBLISHED_SETTINGS, PublishedMethod

__all__ = ["PublishedMethod"]
