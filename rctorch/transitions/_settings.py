"""The settings of a transition model."""

from dataclasses import dataclass, replace
from typing import Any

from rctorch._checks import check_choice, check_number
from rctorch.reservoir import check_leak_range, check_moments_fit

AUTO = "auto"


@dataclass(frozen=True)
class TransitionSettings:
    """What ``NoiseTransitionRC`` documents, and what its self-check varies. "auto" is left open."""

    n_units: int = 200
    leak_rate: Any = AUTO
    input_scaling: Any = AUTO
    bias_scaling: Any = AUTO
    spectral_radius: float = 0.2
    degree: float = 3.0
    ridge: Any = AUTO
    noise: str = "conditional"
    noise_scale: Any = AUTO
    variant: str = "standard"
    memory: Any = AUTO  # the weight of the features of units with memory
    leaf_size: int = 100
    dither: float = 0.0  # white noise added for training, in deviations of a step

    def check(self) -> None:
        """Refuse invalid settings, by name."""
        check_number("n_units", self.n_units, 1, integer=True)
        if not is_auto(self.leak_rate):
            check_leak_range(self.leak_rate)
        check_number("input_scaling", self.input_scaling, 0, above=True, also=[AUTO])
        check_number("bias_scaling", self.bias_scaling, 0, also=[AUTO])
        check_number("spectral_radius", self.spectral_radius, 0)
        check_number("degree", self.degree, 0)
        check_number("ridge", self.ridge, 0, also=[AUTO])
        check_choice("noise", self.noise, ["conditional", "pooled", "reservoir"])
        check_number("noise_scale", self.noise_scale, 0, also=[AUTO])
        check_choice("variant", self.variant, ["standard", "paper"])
        if self.variant == "paper" and self.noise == "reservoir":
            raise ValueError(
                "variant='paper' cannot be combined with noise='reservoir'. The published forecast "
                "of coloured noise is rctorch.forcing.PublishedMethod."
            )
        check_moments_fit(self.n_units, n_copies=8)

    def filled(self, **values: Any) -> "TransitionSettings":
        """With ``values`` in place of those settings that are still "auto"."""
        return replace(self, **{k: v for k, v in values.items() if is_auto(getattr(self, k))})


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO
