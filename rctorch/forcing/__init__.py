"""Coloured noise: forecasting one transition, with a second reservoir for the forcing."""

from rctorch.forcing._fit import fit_forced_model
from rctorch.forcing._model import ForcedModel

__all__ = ["ForcedModel", "fit_forced_model"]
