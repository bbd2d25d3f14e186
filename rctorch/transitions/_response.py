"""How known inputs move a well: each pushes the slow model, and scales the noise."""

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import Floats, Integers, Stateful, recording
from rctorch.reservoir import solve_ridge

# The control may be a temperature, an amplitude, a logarithm, or an inverse temperature.
_POWERS = (1.0, 0.5, 0.0, -1.0)
_EVIDENCE_AGAINST_TEMPERATURE = 3.0  # twice a log-likelihood ratio
_LEAST_BASE = 0.01
_MOST_ROWS, _MOST_ROUNDS = 200_000, 8


class ControlResponse(Stateful):
    """For standardised controls ``c``: the push ``c G``, and the noise's factor ``s``.

    ``s² = (1 + λ h·c)^(1/λ)``, which is ``exp(h·c)`` at ``λ = 0``. ``G`` is ``push`` ``(k, d)``,
    ``h`` is ``warming`` ``(k,)``, and ``λ`` is ``power``. The controls do not reach the units,
    because a few recorded values cannot pin a nonlinear map down. ``settling_steps`` is the time
    that paths need to forget the controls at which they started.
    """

    plain = ("power", "settling_steps")
    push: Tensor
    warming: Tensor

    def __init__(
        self, push: Tensor, warming: Tensor, power: float, settling_steps: int = 1
    ) -> None:
        super().__init__()
        self.power, self.settling_steps = power, settling_steps
        self.register_buffer("push", push)
        self.register_buffer("warming", warming)

    def forward(self, controls: Tensor) -> tuple[Tensor, Tensor]:
        """The push ``(..., d)`` and the factor ``(...)`` at ``controls`` ``(..., k)``."""
        if not recording() and controls.shape[-1] != len(self.push):
            raise ValueError(
                f"controls must have {len(self.push)} column(s); got {controls.shape[-1]}."
            )
        controls = controls.to(self.push)
        push = (controls[..., None] * self.push).sum(-2)
        return push, _log_variance((controls * self.warming).sum(-1), self.power).div(2).exp()


def _log_variance(warmth: Tensor, power: float) -> Tensor:
    return (1 + power * warmth).clamp_min(_LEAST_BASE).log() / power if power else warmth


def fit_push(moments: Floats, penalties: Floats, k: int, intercept: bool, shrink: bool) -> Floats:
    """``G``, from the moments of ``[1, features, controls, targets]``.

    It regresses what the features leave of the targets on what they leave of the controls.
    """
    stop = 1 + len(penalties)
    left = moments[stop:, stop:] - moments[stop:, :stop] @ solve_ridge(
        moments, penalties, intercept
    )
    inverse = np.linalg.pinv(left[:k, :k], hermitian=True)
    push = inverse @ left[:k, k:]
    noise = np.diag(left[k:, k:] - left[k:, :k] @ push) / moments[0, 0]
    return _shrunk(push, np.outer(np.diag(inverse), noise)) if shrink else push


def fit_warming(
    residuals: Floats, controls: Floats, situations: Integers, shrink: bool
) -> tuple[Floats, float]:
    """``h`` and ``λ``, from how the residuals' size varies with the controls.

    Only rows in the same one of the ``situations`` are compared, or else a force that fills a
    noisy well would pass for heat. Absolute values keep heavy tails from deciding.
    """
    thin = slice(None, None, -(-len(residuals) // _MOST_ROWS))
    sizes, controls, situations = np.abs(residuals[thin]), controls[thin], situations[thin]
    sizes = (sizes / (sizes.mean(axis=0) + 1e-30)).mean(axis=1) + 1e-9
    counts = np.bincount(situations).clip(1)

    def usual(values: Floats) -> Floats:
        return (np.bincount(situations, values) / counts)[situations]

    def fit(power: float) -> tuple[float, Floats, Floats, float]:
        warming = np.zeros(controls.shape[1])
        for _ in range(_MOST_ROUNDS):
            log_variance = _log_variance(torch.from_numpy(controls @ warming), power).numpy()
            scaled = sizes * np.exp(-log_variance / 2)
            excess = scaled / usual(scaled) - 1
            slopes = controls.T * np.exp(-power * log_variance) / 2
            slopes -= [usual(row) for row in slopes]
            inverse = np.linalg.pinv(slopes @ slopes.T, hermitian=True)
            step = inverse @ (slopes @ excess)
            while (power * controls @ (warming + step)).min() < _LEAST_BASE - 1:
                step /= 2
            warming, variances = warming + step, np.diag(inverse) * excess.var()
            if (step**2 <= 0.01 * variances).all():
                break
        deviance = (log_variance + 2 * np.log(usual(scaled))).sum() / (excess.var() + 1e-12)
        return deviance + _EVIDENCE_AGAINST_TEMPERATURE * (power != 1), warming, variances, power

    fits = [fit(_POWERS[0])]
    if (fits[0][1] ** 2 > 9 * fits[0][2]).any():  # only a clear effect can show its curve
        fits += map(fit, _POWERS[1:])
    _, warming, variances, power = min(fits, key=lambda found: found[0])
    return (_shrunk(warming, variances) if shrink else warming), power


def _shrunk(estimates: Floats, variances: Floats) -> Floats:
    """The empirical-Bayes mean. It drops an effect that is mere chance, and keeps a clear one."""
    return estimates * (1 - variances / (estimates**2 + 1e-300)).clip(0)
