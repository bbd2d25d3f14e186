"""A fitted closed loop with the places from which to start it, in standardised columns."""

import warnings
from collections import deque
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rctorch._checks import check_paths_fit
from rctorch.kinetics import FitWarning
from rctorch.reservoir import ClosedLoop, ResidualNoise, Rollout, spectral_radius
from rctorch.series import Series
from rctorch.transitions._contract import PathModel, Starts, during
from rctorch.transitions._driving import DrivenSeries, read_out, take_rows
from rctorch.transitions._regression import Regression
from rctorch.transitions._response import ControlResponse
from rctorch.transitions._settings import TransitionSettings

_VALUES_AT_ONCE = {"cpu": 2**21, "cuda": 2**26}
_LEAST_BLOCK = 256
_SETTLING_STEPS = 200
_FAR_OUTSIDE = 0.25  # of the training range


class TransitionModel(PathModel):
    """The path model of wells: a slow model in a closed loop, and its noise.

    ``u[t+1] = ũ[t+1] + c G + noise_scale s(c) η[t+1]``, where the reservoir predicts ``ũ``, and
    ``η`` is a recorded residual. Without controls ``c``, there is no push ``c G``, and ``s`` is 1.
    Its starts are the values ``(B, d)`` and the reservoir's states ``(B, N)``.

    Parameters
    ----------
    loop : ClosedLoop
    start_values, start_states : tensors of shape (S, d) and (S, N)
        Moments spread over the training data. A path from a random one is stationary from its
        first step.
    noise_scale : float
    n_residuals : int
        The number of steps that it was learned from.
    response : ControlResponse, optional
        Gives ``c G`` and ``s(c)``.

    Examples
    --------
    >>> from rctorch import systems
    >>> from rctorch.estimators import NoiseTransitionRC
    >>> from rctorch.transitions import TransitionModel
    >>> x = systems.double_well(10_000, random_state=0)
    >>> module = NoiseTransitionRC(random_state=0).fit(x).module_
    >>> TransitionModel.from_state_dict(module.state_dict()).simulate(2, 50, seed=0).shape
    (2, 50, 1)
    """

    can_refit = True
    plain = ("noise_scale", "n_residuals")
    resizable = ("start_values", "start_states")
    start_values: Tensor
    start_states: Tensor
    response: ControlResponse | None

    def __init__(
        self,
        loop: ClosedLoop,
        start_values: Tensor,
        start_states: Tensor,
        noise_scale: float,
        n_residuals: int,
        response: ControlResponse | None = None,
    ) -> None:
        super().__init__()
        self.loop, self.noise_scale, self.n_residuals = loop, float(noise_scale), n_residuals
        self.register_buffer("start_values", start_values)
        self.register_buffer("start_states", start_states)
        self.register_module("response", response)

    def refit(self, series: Series, settings: TransitionSettings) -> "TransitionModel":
        regression = Regression(series, self.loop.reservoir, settings, self.loop.circles.tolist())
        # Weak effects of controls are kept, or the replicas would hide that they are uncertain.
        model = TransitionModel(*regression.solve(settings, shrink=False))
        if self.response and model.response:
            model.response.settling_steps = self.response.settling_steps
        return model

    def with_noise(self, noise: ResidualNoise, scale: float | None = None) -> "TransitionModel":
        """The same slow model, sharing its tensors, with other noise."""
        old = self.loop
        limits = {"lower": old.lower, "upper": old.upper, "longest_step": old.longest_step}
        loop = ClosedLoop(old.reservoir, old.readout, noise, circles=old.circles.tolist(), **limits)
        scale = self.noise_scale if scale is None else scale
        starts = (self.start_values, self.start_states)
        return TransitionModel(loop, *starts, scale, self.n_residuals, self.response)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        return self.loop.lower.numpy(force=True), self.loop.upper.numpy(force=True)

    def stationary_starts(self, n_paths: int, seed: int, controls: Tensor | None = None) -> Starts:
        self._check_paths(n_paths)
        rng = np.random.default_rng(seed)
        starts: Starts = (self.start_values, self.start_states)
        chosen = rng.integers(len(self.start_values), size=n_paths)
        if controls is None or self.response is None:
            return tuple(take_rows(part, chosen) for part in starts)
        # Paths settle at the controls first. Where these are alike, a few can stand for all.
        controls = controls.reshape(-1, 1, controls.shape[-1])
        n_settling = n_paths if len(controls) > 1 else min(n_paths, len(self.start_values))
        starts = tuple(take_rows(part, chosen[:n_settling]) for part in starts)
        with torch.no_grad():
            settling = (self.response.settling_steps, int(rng.integers(2**62)), controls, True)
            ((paths, state),) = deque(self._rollouts(starts, *settling), maxlen=1)
        return tuple(
            take_rows(part, np.arange(n_paths) % n_settling) for part in (paths[:, -1], state)
        )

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
        for rollout in self._rollouts(starts, n_steps, seed, controls, noisy):
            yield rollout.paths

    def _rollouts(
        self, starts: Starts, n_steps: int, seed: int, controls: Tensor | None, noisy: bool
    ) -> Iterator[Rollout]:
        value, state = starts
        block = max(_LEAST_BLOCK, _VALUES_AT_ONCE.get(value.device.type, 0) // int(value.numel()))
        for first in range(0, n_steps, block):
            size, forcing, scale = min(block, n_steps - first), None, self.noise_scale * noisy
            if self.response is not None:
                forcing, factor = self.response(during(controls, first, size))
                scale = scale * factor
            rollout = self.loop(
                value, state, size, forcing=forcing, noise_scale=scale, seed=seed, first_step=first
            )
            value, state = rollout.paths[:, -1], rollout.state
            yield rollout

    @torch.no_grad()
    def predict(self, series: Series) -> np.ndarray:
        driven = DrivenSeries(self.loop.reservoir, series)
        blocks = driven.map(lambda rows, r: read_out(self.loop.readout, driven.inputs[rows], r))
        predicted = np.concatenate([block.numpy(force=True) for block in blocks])
        if self.response is not None:
            predicted += self.response(torch.tensor(series.controls))[0].numpy(force=True)
        return predicted
