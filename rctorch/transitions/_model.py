"""A fitted closed loop with the places from which to start it, in standardised columns."""

import warnings
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import can_fuse, serial_blas
from rctorch.reservoir import ClosedLoop, ResidualNoise, RidgeReadout, spectral_radius
from rctorch.series import Series
from rctorch.transitions._contract import PathModel, Starts, check_paths_fit
from rctorch.transitions._driving import DrivenSeries
from rctorch.transitions._findings import FitWarning

_VALUES_AT_ONCE = {"cpu": 2**21, "cuda": 2**26}
_LEAST_BLOCK = 256
_SETTLING_STEPS = 200
_FAR_OUTSIDE = 0.25  # of the training range


class TransitionModel(PathModel):
    """The slow model and its noise.

    ``start_values`` ``(S, d)`` and ``start_states`` ``(S, N)`` are moments spread over the training
    data, so that a path from a random one is stationary from its first step.
    """

    plain = ("noise_scale", "n_residuals")
    resizable = ("start_values", "start_states")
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

    def with_noise(self, noise: ResidualNoise, scale: float | None = None) -> "TransitionModel":
        """The same slow model, sharing its tensors, with other noise."""
        old = self.loop
        limits = {"lower": old.lower, "upper": old.upper, "longest_step": old.longest_step}
        loop = ClosedLoop(old.reservoir, old.readout, noise, circles=old.circles.tolist(), **limits)
        scale = self.noise_scale if scale is None else scale
        return TransitionModel(loop, self.start_values, self.start_states, scale, self.n_residuals)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        return self.loop.lower.numpy(force=True), self.loop.upper.numpy(force=True)

    def stationary_starts(self, n_paths: int, seed: int, controls: Tensor | None = None) -> Starts:
        self._check_paths(n_paths)
        chosen = np.random.default_rng(seed).integers(len(self.start_values), size=n_paths)
        return take_rows(self.start_values, chosen), take_rows(self.start_states, chosen)

    def starts_after(
        self, history: np.ndarray, n_paths: int, controls: np.ndarray | None = None
    ) -> Starts:
        self._check_paths(n_paths)
        low, high = self.limits()
        if (np.maximum(low - history[-1], history[-1] - high) > _FAR_OUTSIDE * (high - low)).any():
            warnings.warn(
                "X ends far outside the range of the training data, where the model knows nothing: "
                "its paths jump back into that range. Check the units, or fit data that covers it.",
                FitWarning,
                stacklevel=3,
            )
        if len(history) == 1:
            value, state = self.resting_starts(history)
        else:
            seen = Series.from_paths(history[None, -self._memory_span : -1])
            *_, state = DrivenSeries(self.loop.reservoir, seen).map(lambda _, r: r[-1:].clone())
            value = torch.tensor(history[-1:]).to(state)
        return value.expand(n_paths, -1), state.expand(n_paths, -1)

    def resting_starts(self, values: np.ndarray) -> Starts:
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

    def _check_paths(self, n_paths: int) -> None:
        check_paths_fit(n_paths, 1, 4 * self.start_states[0].nbytes, self.start_states.device)

    def stream(
        self, starts: Starts, n_steps: int, seed: int, controls: Tensor | None, noisy: bool
    ) -> Iterator[Tensor]:
        value, state = starts
        block = max(_LEAST_BLOCK, _VALUES_AT_ONCE.get(value.device.type, 0) // value.numel())
        scale = self.noise_scale if noisy else 0.0
        for first in range(0, n_steps, block):
            size = min(block, n_steps - first)
            paths, state = self.loop(
                value, state, size, noise_scale=scale, seed=seed, first_step=first
            )
            value = paths[:, -1]
            yield paths

    @torch.no_grad()
    def predict(self, series: Series) -> np.ndarray:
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
