"""A flow, and second reservoirs that forecast the forcing."""

from collections.abc import Iterator, Sequence
from operator import index
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from rctorch._backend import recording
from rctorch._checks import check_paths_fit
from rctorch.forcing._flow import Flow
from rctorch.forcing._free_runs import run_freely
from rctorch.forcing._regression import states_of
from rctorch.forcing._sampling import lead_in, to_forcing, to_signal
from rctorch.reservoir import ClosedLoop
from rctorch.series import Series
from rctorch.transitions import PathModel, Starts

_VALUES_AT_ONCE, _FORECAST_VALUES_AT_ONCE, _LEAST_BLOCK = 2**18, 2**22, 64


class ForcedStarts(NamedTuple):
    """Where paths stand, and what is known there of the forcing."""

    values: Tensor  # (B, d)
    tails: Tensor  # the signal's last three rows, (B, 3, d)
    states: Sequence[Tensor]  # of each reservoir, (B, N)
    n_free: int | None  # the steps that the reservoirs force, if not all
    n_dropped: int = 0  # the steps that pass before a path begins


class ForcedModel(PathModel):
    """``u' = f(u) + ζ(t)``, where second reservoirs forecast the forcing ``ζ`` from its own past.

    Paths take the reservoirs in turn. Once its reservoir leaves the forcing's range, and in a
    forecast also well past the horizon, a path goes on with stretches of the ``recorded`` forcing.
    All tensors are float64.
    """

    plain = ("stride", "washout", "signal_scale", "noise_scale", "horizon")
    resizable = ("recorded", "start_values", "start_tails", "start_states")
    recorded: Tensor
    start_values: Tensor  # of S moments that are spread over the training data, (S, d)
    start_tails: Tensor
    start_states: Tensor  # padded to the largest reservoir, (n_loops, S, N)

    def __init__(
        self,
        flow: Flow,
        loops: Sequence[ClosedLoop],
        recorded: Tensor,
        moments: Sequence[Tensor],
        *,
        stride: int,  # steps between the rows that the reservoirs read
        washout: int,  # rows that they need to forget their start
        signal_scale: float,
        noise_scale: float,  # multiplies the one-step errors that are fed back
        horizon: int,
    ) -> None:
        super().__init__()
        self.flow, self.loops = flow, nn.ModuleList(loops)
        self.stride, self.washout, self.horizon = stride, washout, horizon
        self.signal_scale, self.noise_scale = signal_scale, noise_scale
        for name, tensor in zip(self.resizable, (recorded, *moments), strict=True):
            self.register_buffer(name, tensor)

    @property
    def _loops(self) -> list[ClosedLoop]:
        return cast(list[ClosedLoop], list(self.loops))

    def stationary_starts(self, n_paths: int, seed: int, controls: Tensor | None = None) -> Starts:
        """Moments of the data. Three horizons are dropped after them, so that no path is a copy."""
        check_paths_fit(n_paths, 1, 4 * self.start_states[:, 0].nbytes, self.recorded.device)
        chosen = np.random.default_rng([seed, 1]).integers(len(self.start_values), size=n_paths)
        rows = torch.from_numpy(chosen).to(self.recorded.device)
        states = [
            padded[rows, : loop.reservoir.n_units]
            for padded, loop in zip(self.start_states, self._loops, strict=True)
        ]
        values, tails = self.start_values[rows], self.start_tails[rows]
        return ForcedStarts(values, tails, states, None, 3 * self.horizon)

    @torch.no_grad()
    def starts_after(
        self, history: np.ndarray, n_paths: int, controls: np.ndarray | None = None
    ) -> Starts:
        stride, n_free = self.stride, 2 * self.horizon + 20 * self.stride
        fewest = lead_in(stride) + stride * self.washout + 1
        if len(history) < fewest:
            raise ValueError(
                f"A forecast of the forcing needs a history that ends with {fewest} steps and no "
                f"gap; got {len(history)} steps. Pass more of the past, or end the history before "
                "the gap."
            )
        check_paths_fit(n_paths, 1, 4 * self.start_states[:, 0].nbytes, self.recorded.device)
        past = torch.tensor(history[-(fewest + stride * self.washout) :]).to(self.recorded)
        steps = torch.arange(len(past) - 1, lead_in(stride) - 1, -stride).flip(0).to(past.device)
        signal = to_signal(self.flow.separate(past), steps, stride) / self.signal_scale
        states = [states_of(loop.reservoir, signal)[-2].expand(n_paths, -1) for loop in self._loops]
        tails = signal[-3:].expand(n_paths, -1, -1)
        return ForcedStarts(past[-1].expand(n_paths, -1), tails, states, n_free)

    def resting_starts(self, values: np.ndarray) -> Starts:
        return ForcedStarts(torch.tensor(values).to(self.recorded), self.start_tails[:0], [], 0)

    def predict(self, series: Series) -> np.ndarray:
        (steps,) = self.blocks(self.resting_starts(series.values), 1, noisy=False)
        return steps[:, 0].numpy(force=True)

    def stream(
        self, starts: Starts, n_steps: int, seed: int, controls: Tensor | None, noisy: bool
    ) -> Iterator[Tensor]:
        values, tails, states, n_free, n_dropped = starts
        n_steps, endless = n_dropped + n_steps, n_free is None
        most = (_VALUES_AT_ONCE if endless else _FORECAST_VALUES_AT_ONCE) // int(values.numel())
        size = min(n_steps, max(_LEAST_BLOCK, most, n_free or 0))
        size += -size % self.stride if endless else 0  # so that the free runs' blocks join up
        n_free = size if endless else min(size, n_free)
        n_paths, n_loops = int(values.shape[0]), len(self.loops)
        n_runs, length = min(n_paths, n_loops) * bool(n_free and noisy), int(self.recorded.shape[0])
        request = (n_runs, n_paths, -(-n_steps // size), size, length, seed)
        # A compiler cannot follow NumPy's generator, so it is handed all draws as constants.
        draws = iter(_all_draws(*map(index, request))) if recording() else _draws(*request)
        runs = [
            run_freely(
                loop,
                tails[i::n_loops],
                states[i][i::n_loops],
                n_free,
                self.stride,
                self.noise_scale,
                own,
            )
            for i, (loop, own) in enumerate(zip(self._loops, next(draws), strict=False))
        ]
        for first in range(0, n_steps, size):
            stretch = torch.arange(min(size, length // 4), device=values.device)
            rows = (torch.tensor(next(draws), device=values.device) + stretch).flatten(1)[:, :size]
            forcing, detail = self.recorded[rows].unbind(2)
            if runs and (endless or not first):
                free = forcing[:, :n_free]
                for i, run in enumerate(runs):
                    predicted, trusted = next(run)
                    predicted = predicted * self.signal_scale + detail[i::n_loops, :n_free]
                    own = torch.where(trusted, predicted, free[i::n_loops])
                    free = free.slice_scatter(own, start=i, step=n_loops)
                forcing = torch.cat([free, forcing[:, n_free:]], dim=1)
            paths = self.flow.integrate(values, forcing if noisy else torch.zeros_like(forcing))
            values = paths[:, -1]
            if first + size > n_dropped:
                yield paths[:, max(0, n_dropped - first) : n_steps - first]


def _draws(
    n_runs: int, n_paths: int, n_blocks: int, size: int, n_recorded: int, seed: int
) -> Iterator[Any]:
    """Each free run's seed; then for each block, where its stretches of recorded forcing begin.

    A stretch is at most a quarter of the record.
    """
    generator, length = np.random.default_rng(seed), min(size, n_recorded // 4)
    yield [int(generator.integers(2**62)) for _ in range(n_runs)]
    for _ in range(n_blocks):
        yield generator.integers(n_recorded - length, size=(n_paths, -(-size // length), 1))


def _all_draws(*request: int) -> tuple[Any, ...]:
    return tuple(np.asarray(draw).tolist() for draw in _draws(*request))


# What torch.compiler.assume_constant_result does, without the seconds of importing the compiler.
_all_draws._dynamo_marked_constant = True  # type: ignore[attr-defined]


def record_forcing(flow: Flow, segments: Sequence[Tensor], stride: int) -> Tensor:
    """``(T, 2, d)``: the forcing with which ``integrate`` retraces the data, and its fine detail.

    The detail is what even a perfect forecast of the signal would miss. Forecasts add a random
    stretch of it, so that their spread is never below that error.
    """
    parts = []
    for segment in segments:
        steps = torch.arange(0, len(segment), stride, device=segment.device)
        first, n_steps = 4 * stride, (len(steps) - 7) * stride
        if n_steps > 0:
            signal = to_signal(flow.separate(segment), steps, stride)
            coarse = to_forcing(signal[None, 2:], n_steps, stride)[0]
            before, after = (segment[at : at + n_steps] for at in (first, first + 1))
            forcing = coarse
            for _ in range(3):
                forcing = forcing + after - flow.integrate(before, forcing[:, None])[:, 0]
            parts.append(torch.stack([forcing, forcing - coarse], dim=1))
    return torch.cat(parts)
