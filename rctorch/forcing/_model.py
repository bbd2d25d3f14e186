"""A drift, and second reservoirs that forecast the forcing."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from rctorch._checks import check_memory, check_number
from rctorch.forcing._drift import Drift
from rctorch.forcing._free_runs import run_freely
from rctorch.forcing._regression import drive
from rctorch.forcing._sampling import lead_in, to_forcing, to_signal
from rctorch.reservoir import ClosedLoop

_DETERMINISTIC_ROWS = 20  # the horizon beyond which forcing is not just smoothed noise
_VALUES_AT_ONCE, _LEAST_BLOCK = 2**18, 64


class Settings(NamedTuple):
    """What the back-test chose and found."""

    stride: int  # steps between the rows that the reservoirs read
    washout: int  # rows that they need to forget their start
    signal_scale: float
    noise_scale: float  # multiplies the one-step errors that are fed back to spread the ensemble
    horizon: int


class Moments(NamedTuple):
    """``S`` moments spread over the training data, from which stationary paths start."""

    values: Tensor  # (S, d)
    tails: Tensor  # the signal's last three rows, (S, 3, d)
    states: Tensor  # of each reservoir, padded to the largest: (n_loops, S, N)


class ForcedModel(nn.Module):
    """``u' = f(u) + ζ(t)``, where the forcing ``ζ`` is forecast from its own past.

    Made by ``fit_forced_model``. All tensors are float64, and time is counted in steps.
    """

    recorded: Tensor
    start_values: Tensor
    start_tails: Tensor
    start_states: Tensor

    def __init__(
        self,
        drift: Drift,
        loops: Sequence[ClosedLoop],
        recorded: Tensor,
        moments: Moments,
        settings: Settings,
    ) -> None:
        super().__init__()
        self.drift, self.loops, self.settings = drift, nn.ModuleList(loops), settings
        self.register_buffer("recorded", recorded)
        for name, tensor in moments._asdict().items():
            self.register_buffer(f"start_{name}", tensor)

    @property
    def horizon(self) -> int:
        """Steps for which back-tested forecasts had under half the error of any plain guess."""
        return self.settings.horizon

    @property
    def is_deterministic(self) -> bool:
        """Whether the forcing is predictable for so long that free runs can stand in for it."""
        return self.horizon >= _DETERMINISTIC_ROWS * self.settings.stride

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
        stride, washout, signal_scale, _, horizon = self.settings
        history = history[-(self.min_history + stride * washout) :]
        steps = torch.arange(len(history) - 1, lead_in(stride) - 1, -stride).flip(0)
        signal = to_signal(self.separate(history), steps.to(history.device), stride) / signal_scale
        states = [
            drive(loop.reservoir, signal)[-2].expand(n_replicates, -1) for loop in self._loops
        ]
        values, tails = (
            history[-1].expand(n_replicates, -1),
            signal[-3:].expand(n_replicates, -1, -1),
        )
        n_free = min(n_steps, 2 * horizon + 20 * stride)
        return next(self._continue(values, tails, states, n_steps, n_free, seed))

    @torch.no_grad()
    def blocks(
        self, n_paths: int, n_steps: int, seed: int = 0, verbose: bool = False
    ) -> Iterator[Tensor]:
        """Stationary paths ``(n_paths, n_steps, d)``, a stretch of time at a time.

        They start from moments of the data. Three horizons are dropped, so that none is a copy.
        """
        chosen = np.random.default_rng([seed, 1]).integers(len(self.start_values), size=n_paths)
        index = torch.from_numpy(chosen).to(self.recorded.device)
        values, tails = self.start_values[index], self.start_tails[index]
        states = [
            padded[index, : loop.reservoir.n_units]
            for padded, loop in zip(self.start_states, self._loops, strict=True)
        ]
        n_dropped, stride = 3 * self.horizon, self.settings.stride
        size = min(n_dropped + n_steps, max(_LEAST_BLOCK, _VALUES_AT_ONCE // values.numel()))
        size += -size % stride
        blocks = self._continue(values, tails, states, size, size, seed)
        firsts = range(-n_dropped, n_steps, size)
        for first in tqdm(firsts, desc="paths", unit="block") if verbose else firsts:
            block = next(blocks)
            if first + size > 0:
                yield block[:, max(0, -first) : n_steps - first]

    def simulate(self, n_paths: int, n_steps: int, seed: int) -> np.ndarray:
        """Stationary paths ``(n_paths, n_steps, d)``, on the host."""
        return torch.cat(list(self.blocks(n_paths, n_steps, seed)), dim=1).numpy(force=True)

    @property
    def _loops(self) -> list[ClosedLoop]:
        return cast(list[ClosedLoop], list(self.loops))

    def _continue(
        self, values: Tensor, tails: Tensor, states: list[Tensor], size: int, n_free: int, seed: int
    ) -> Iterator[Tensor]:
        """Endless blocks of ``size`` steps. The reservoirs force the first ``n_free`` of each."""
        stride, _, signal_scale, noise_scale, _ = self.settings
        generator, runs = np.random.default_rng(seed), []
        for index, loop in enumerate(self._loops[: len(values)]):
            members = slice(index, None, len(self.loops))
            options = (n_free, stride, noise_scale, int(generator.integers(2**62)))
            run = run_freely(loop, tails[members], states[index][members], *options)
            runs.append(((members, slice(n_free)), run))
        while True:
            forcing, detail = self._replay(size, len(values), generator).unbind(2)
            for part, run in runs:
                predicted, trusted = next(run)
                predicted = predicted * signal_scale + detail[part]
                forcing[part] = torch.where(trusted, predicted, forcing[part])
            paths = self.drift.integrate(values, forcing)
            values = paths[:, -1]
            yield paths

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
                f"steps and no gap; got {len(history)} steps. Pass more of the past, or end the "
                "history before the gap."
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
            "moments": {name: getattr(self, f"start_{name}") for name in Moments._fields},
            "settings": self.settings._asdict(),
        }

    @classmethod
    def restore(cls, exported: dict[str, Any]) -> Self:
        """Undo ``export``."""
        loops = [ClosedLoop.from_state_dict(loop) for loop in exported["loops"]]
        drift = Drift.from_buffers(exported["drift"])
        moments, settings = Moments(**exported["moments"]), Settings(**exported["settings"])
        return cls(drift, loops, exported["recorded"], moments, settings)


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
