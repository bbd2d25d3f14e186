"""A fitted closed loop with the places from which to start it, in standardised columns."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from rctorch._backend import can_fuse, serial_blas
from rctorch.reservoir import ClosedLoop, ResidualNoise, RidgeReadout, spectral_radius
from rctorch.series import Series
from rctorch.transitions._driving import DrivenSeries

_VALUES_AT_ONCE = {"cpu": 2**21, "cuda": 2**26}
_LEAST_BLOCK = 256
_SETTLING_STEPS = 200


class PathSource(Protocol):
    """Whatever generates stationary paths ``(n_paths, n_steps, d)``."""

    def simulate(self, n_paths: int, n_steps: int, seed: int) -> np.ndarray: ...


class TransitionModel(nn.Module):
    """The slow model and its noise.

    ``start_values`` ``(S, d)`` and ``start_states`` ``(S, N)`` are moments spread over the training
    data, so that a path from a random one is stationary from its first step.
    """

    start_values: Tensor
    start_states: Tensor

    def __init__(
        self,
        loop: ClosedLoop,
        start_values: Tensor,
        start_states: Tensor,
        noise_scale: float,
        n_residuals: int,
    ) -> None:
        super().__init__()
        self.loop, self.noise_scale, self.n_residuals = loop, float(noise_scale), n_residuals
        self.register_buffer("start_values", start_values)
        self.register_buffer("start_states", start_states)

    def export(self) -> dict[str, Any]:
        """Tensors and plain values from which ``restore`` rebuilds the model."""
        names = ("start_values", "start_states", "noise_scale", "n_residuals")
        return {"loop": dict(self.loop.state_dict())} | {n: getattr(self, n) for n in names}

    @classmethod
    def restore(cls, exported: Mapping[str, Any]) -> "TransitionModel":
        return cls(**{**exported, "loop": ClosedLoop.from_state_dict(exported["loop"])})

    def with_noise(self, noise: ResidualNoise, scale: float | None = None) -> "TransitionModel":
        """The same slow model, sharing its tensors, with other noise."""
        old = self.loop
        limits = {"lower": old.lower, "upper": old.upper, "longest_step": old.longest_step}
        loop = ClosedLoop(old.reservoir, old.readout, noise, circles=old.circles.tolist(), **limits)
        scale = self.noise_scale if scale is None else scale
        return TransitionModel(loop, self.start_values, self.start_states, scale, self.n_residuals)

    def stationary_starts(self, n_paths: int, seed: int) -> tuple[Tensor, Tensor]:
        chosen = np.random.default_rng(seed).integers(len(self.start_values), size=n_paths)
        return take_rows(self.start_values, chosen), take_rows(self.start_states, chosen)

    def starts_after(self, history: np.ndarray, n_paths: int) -> tuple[Tensor, Tensor]:
        """The value and state from which to continue a gap-free ``history`` ``(T, d)``."""
        if len(history) == 1:
            value, state = self.resting_starts(history)
        else:
            seen = Series.from_paths(history[None, -self._memory_span : -1])
            *_, state = DrivenSeries(self.loop.reservoir, seen).map(lambda _, r: r[-1:].clone())
            value = torch.tensor(history[-1:]).to(state)
        return value.expand(n_paths, -1), state.expand(n_paths, -1)

    def resting_starts(self, values: np.ndarray) -> tuple[Tensor, Tensor]:
        """Starts that have stood still at ``values`` ``(B, d)``."""
        reservoir = self.loop.reservoir
        value = torch.tensor(values).to(self.start_values)
        state = value.new_zeros((reservoir.n_units, len(value)))
        for _ in range(_SETTLING_STEPS if reservoir.sources.numel() else 1):
            before, state = state, reservoir.step(value.T, state, value.new_ones(()))
            if (before - state).abs().max() <= 4 * torch.finfo(state.dtype).eps:
                break
        return value, state.T

    @property
    def has_memory(self) -> bool:
        reservoir = self.loop.reservoir
        return bool(reservoir.sources.numel() or reservoir.leak_rate.min() < 1)

    @cached_property
    def _memory_span(self) -> int:
        """Steps after which the reservoir has forgotten its state, to rounding."""
        reservoir = self.loop.reservoir
        # A ring of strong edges may hold a state for ever.
        loop_gain = spectral_radius(abs(reservoir.adjacency())) if self.has_memory else 0.0
        return int(20 / (float(reservoir.leak_rate.min()) * max(1 - loop_gain, 1e-9))) + 2

    @torch.no_grad()
    def blocks(
        self,
        starts: tuple[Tensor, Tensor],
        n_steps: int,
        seed: int = 0,
        noisy: bool = True,
        verbose: bool = False,
    ) -> Iterator[Tensor]:
        """The paths ``(B, n_steps, d)`` from ``starts``, a stretch of time at a time."""
        value, state = starts
        block = max(_LEAST_BLOCK, _VALUES_AT_ONCE.get(value.device.type, 0) // value.numel())
        scale = self.noise_scale if noisy else 0.0
        firsts = range(0, n_steps, block)
        for first in tqdm(firsts, desc="paths", unit="block") if verbose else firsts:
            size = min(block, n_steps - first)
            paths, state = self.loop(
                value, state, size, noise_scale=scale, seed=seed, first_step=first
            )
            value = paths[:, -1]
            yield paths

    def simulate(self, n_paths: int, n_steps: int, seed: int) -> np.ndarray:
        """Stationary paths ``(n_paths, n_steps, d)``, on the host."""
        blocks = self.blocks(self.stationary_starts(n_paths, seed), n_steps, seed)
        return torch.cat(list(blocks), dim=1).numpy(force=True)

    @torch.no_grad()
    def predict(self, series: Series) -> np.ndarray:
        """For each row of a compact series, the slow model's value for the next step."""
        driven = DrivenSeries(self.loop.reservoir, series)
        blocks = driven.map(lambda rows, r: read_out(self.loop.readout, driven.inputs[rows], r))
        return np.concatenate([block.numpy(force=True) for block in blocks])


def take_rows(table: Tensor, rows: np.ndarray) -> Tensor:
    """By NumPy on the CPU, as torch's threads would go on spinning on the cores that we need."""
    if can_fuse(table):
        return torch.from_numpy(table.numpy(force=True)[rows])
    return table[torch.from_numpy(rows).to(table.device)]


def read_out(readout: RidgeReadout, inputs: Tensor, states: Tensor) -> Tensor:
    """``readout([inputs, states])``, without joining the two, and the same on any thread count."""
    weight, n_columns = readout.weight.T, inputs.shape[1]
    parts = (inputs, weight[:n_columns], states, weight[n_columns:], readout.bias)
    fused = can_fuse(*parts)
    u, of_input, r, of_units, bias = (part.numpy(force=True) if fused else part for part in parts)
    with serial_blas():
        return torch.as_tensor(u @ of_input + r @ of_units + bias)
