"""A drift, and second reservoirs that forecast the forcing."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from rctorch._checks import check_memory, check_number
from rctorch.forcing._drift import Drift
from rctorch.forcing._regression import drive
from rctorch.forcing._sampling import lead_in, n_rows_for, to_forcing, to_signal
from rctorch.reservoir import ClosedLoop


class Settings(NamedTuple):
    """What the back-test chose and found."""

    stride: int  # steps between the rows that the reservoirs read
    washout: int  # rows that they need to forget their start
    signal_scale: float
    noise_scale: float  # multiplies the one-step errors that are fed back to spread the ensemble
    horizon: int


class ForcedModel(nn.Module):
    """``u' = f(u) + ζ(t)``, where the forcing ``ζ`` is forecast from its own past.

    Made by ``fit_forced_model``. All tensors are float64, and time is counted in steps.
    """

    recorded: Tensor

    def __init__(
        self, drift: Drift, loops: Sequence[ClosedLoop], recorded: Tensor, settings: Settings
    ) -> None:
        super().__init__()
        self.drift, self.loops, self.settings = drift, nn.ModuleList(loops), settings
        self.register_buffer("recorded", recorded)

    @property
    def horizon(self) -> int:
        """Steps for which back-tested forecasts had under half the error of any plain guess."""
        return self.settings.horizon

    @property
    def min_history(self) -> int:
        """The fewest gap-free steps that ``forecast`` can start from."""
        return lead_in(self.settings.stride) + self.settings.stride * self.settings.washout + 1

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in self.settings._asdict().items())

    def separate(self, segment: Tensor) -> Tensor:
        """The forcing ``(T, d)`` of a gap-free segment. Row t led to step t, and row 0 is zero."""
        return self.drift.separate(segment)

    @torch.no_grad()
    def forecast(
        self, history: Tensor, n_steps: int, n_replicates: int = 1, seed: int = 0
    ) -> Tensor:
        """An ensemble ``(n_replicates, n_steps, d)`` of the steps after ``history`` ``(T, d)``.

        Members take the reservoirs in turn. Well past the horizon, or once its reservoir leaves the
        forcing's range, a member goes on with a stretch of the recorded forcing.
        """
        self._check_request(history, n_steps, n_replicates)
        stride, washout, signal_scale, noise_scale, horizon = self.settings
        history = history[-(self.min_history + stride * washout) :]
        steps = torch.arange(len(history) - 1, lead_in(stride) - 1, -stride).flip(0)
        signal = to_signal(self.separate(history), steps.to(history.device), stride) / signal_scale
        generator = np.random.default_rng(seed)
        forcing, detail = self._replay(n_steps, n_replicates, generator).unbind(2)
        n_predicted = min(n_steps, 2 * horizon + 20 * stride)
        for index, loop in enumerate(cast(list[ClosedLoop], list(self.loops))[:n_replicates]):
            members = (slice(index, None, len(self.loops)), slice(n_predicted))
            tails = signal[-3:].expand(len(forcing[members]), -1, -1)
            states = drive(loop.reservoir, signal)[-2].expand(len(tails), -1)
            loop_seed = int(generator.integers(2**62))
            predicted, trusted = run_freely(
                loop, tails, states, n_predicted, stride, noise_scale, loop_seed
            )
            predicted = predicted * signal_scale + detail[members]
            forcing[members] = torch.where(trusted, predicted, forcing[members])
        return self.drift.integrate(history[-1].expand(n_replicates, -1), forcing)

    def _replay(self, n_steps: int, n_replicates: int, generator: np.random.Generator) -> Tensor:
        """Stretches of ``recorded``, each from a random start and at most a quarter of it."""
        length = min(n_steps, len(self.recorded) // 4)
        shape = (n_replicates, -(-n_steps // length), 1)
        starts = generator.integers(len(self.recorded) - length, size=shape)
        steps = torch.from_numpy((starts + np.arange(length)).reshape(n_replicates, -1))
        return self.recorded[steps[:, :n_steps].to(self.recorded.device)]

    def _check_request(self, history: Tensor, n_steps: int, n_replicates: int) -> None:
        check_number("n_steps", n_steps, 1, integer=True)
        check_number("n_replicates", n_replicates, 1, integer=True)
        d = self.recorded.shape[2]
        if history.ndim != 2 or history.shape[1] != d:
            raise ValueError(f"history must have shape (T, {d}); got {tuple(history.shape)}.")
        if len(history) < self.min_history or not history[-self.min_history :].isfinite().all():
            raise ValueError(
                f"A forecast of the forcing needs a history that ends with {self.min_history} "
                f"steps and no gap; got {len(history)} steps. Pass more of the past."
            )
        n_bytes = 8.0 * n_replicates * (n_steps * (2 + 3 * d) + 4000)
        what = f"{n_replicates:,} forecasts of {n_steps:,} steps"
        check_memory(n_bytes, what, "Ask for fewer paths or steps at a time.", history.device)

    def export(self) -> dict[str, Any]:
        """The whole model as tensors and plain values, which ``restore`` takes."""
        return {
            "drift": dict(self.drift.state_dict()),
            "loops": [dict(loop.state_dict()) for loop in self.loops],
            "recorded": self.recorded,
            "settings": self.settings._asdict(),
        }

    @classmethod
    def restore(cls, exported: dict[str, Any]) -> Self:
        """Undo ``export``."""
        loops = [ClosedLoop.from_state_dict(loop) for loop in exported["loops"]]
        drift = Drift.from_buffers(exported["drift"])
        return cls(drift, loops, exported["recorded"], Settings(**exported["settings"]))


def record_forcing(drift: Drift, segments: Sequence[Tensor], stride: int) -> Tensor:
    """``(T, 2, d)``: the forcing with which ``integrate`` retraces the data, and its fine detail.

    The detail is what even a perfect forecast of the signal would miss. Forecasts add a random
    stretch of it, so that their spread is never below that error.
    """
    parts = []
    for segment in segments:
        steps = torch.arange(0, len(segment), stride, device=segment.device)
        first, n_steps = 4 * stride, (len(steps) - 7) * stride
        if n_steps > 0:
            signal = to_signal(drift.separate(segment), steps, stride)
            coarse = to_forcing(signal[None, 2:], n_steps, stride)[0]
            before, after = (segment[at : at + n_steps] for at in (first, first + 1))
            forcing = coarse
            for _ in range(3):
                forcing = forcing + after - drift.integrate(before, forcing[:, None])[:, 0]
            parts.append(torch.stack([forcing, forcing - coarse], dim=1))
    return torch.cat(parts)


def run_freely(
    loop: ClosedLoop,
    tails: Tensor,
    states: Tensor,
    n_steps: int,
    stride: int,
    noise_scale: float,
    seed: int,
) -> tuple[Tensor, Tensor]:
    """Forecast the forcing ``(B, n_steps, d)``, in the signal's units, and say where to trust it.

    ``tails`` ``(B, 3, d)`` are the signal's last rows, and ``states`` precede the very last.
    """
    n_rows = n_rows_for(n_steps, stride)
    rows = loop(tails[:, -1], states, n_rows, noise_scale=noise_scale, seed=seed).paths
    inside = ((rows > loop.lower) & (rows < loop.upper)).all(2, keepdim=True).cummin(1).values
    trusted = inside.repeat_interleave(stride, dim=1)[:, :n_steps]
    return to_forcing(torch.cat([tails, rows], dim=1), n_steps, stride), trusted
