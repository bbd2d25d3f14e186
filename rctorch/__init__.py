"""Noise-induced transitions and chaotic-oscillator features, as PyTorch modules."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# In a checkout, estimators/ and tuning/ lie beside this package instead of inside it.
_root = Path(__file__).resolve().parent.parent
if (_root / "pyproject.toml").is_file() and (_root / "estimators").is_dir():
    __path__.append(str(_root))

if TYPE_CHECKING:
    from rctorch.oscillators import OscillatorNetwork
    from rctorch.reservoir import ClosedLoop, Reservoir, ResidualNoise, RidgeReadout

__all__ = ["ClosedLoop", "OscillatorNetwork", "Reservoir", "ResidualNoise", "RidgeReadout"]

_SUBPACKAGES = (
    "datasets",
    "embedding",
    "estimators",
    "forcing",
    "kinetics",
    "oscillators",
    "plots",
    "proteins",
    "reservoir",
    "series",
    "systems",
    "topology",
    "transitions",
    "tuning",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that a script pays only for the half that it calls."""
    if name in _SUBPACKAGES:
        return import_module(f"rctorch.{name}")
    if name in __all__:
        home = "oscillators" if name == "OscillatorNetwork" else "reservoir"
        return getattr(import_module(f"rctorch.{home}"), name)
    raise AttributeError(f"module 'rctorch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
