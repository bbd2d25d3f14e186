"""The reservoir fed by its own prediction plus noise."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rctorch._backend import WIDTH, State, can_fuse, in_threads, scan
from rctorch._checks import check_memory, check_number
from rctorch.reservoir import _kernels
from rctorch.reservoir._formulas import onto_circle, plausible_step, random_word
from rctorch.reservoir._noise import ResidualNoise
from rctorch.reservoir._readout import RidgeReadout
from rctorch.reservoir._reservoir import Reservoir

_FEWEST_IN_GROUP = 4
_LEAST_BLOCK = 256
_DRAWS_AT_ONCE = 2**24
_LEAST_WORK_FOR_THREADS = 2**22


class Rollout(NamedTuple):
    """``paths`` ``(B, T, d)``, and the ``state`` ``(B, N)`` that goes with their last values."""

    paths: Tensor
    state: Tensor


class ClosedLoop(nn.Module):
    """The rolling prediction of Eq. 8.

    ``r[t+1] = reservoir(u[t], r[t])``, ``ũ[t+1] = readout([u[t], r[t+1]])``,
    ``u[t+1] = clip(ũ[t+1] + noise_scale η[t+1], lower, upper)``

    Parameters
    ----------
    reservoir : Reservoir
    readout : RidgeReadout
        From ``d + N`` features, the input first, to the ``d`` next values.
    noise : ResidualNoise, optional
        Draws ``η``. Without it the loop is deterministic.
    lower, upper : tensors of shape (d,), optional
        Limits on the values fed back.
    longest_step : tensor of shape (d,), optional
        A prediction further than this from ``u[t]`` is replaced by ``u[t]``. A reservoir that has
        left the states it was trained on then settles again, instead of ringing.
    circles : sequence of int
        Columns ``i`` that hold a cosine, with its sine in ``i + 1``; the pair stays on the circle.
    """

    lower: Tensor
    upper: Tensor
    longest_step: Tensor
    circles: Tensor

    def __init__(
        self,
        reservoir: Reservoir,
        readout: RidgeReadout,
        noise: ResidualNoise | None = None,
        *,
        lower: Tensor | None = None,
        upper: Tensor | None = None,
        longest_step: Tensor | None = None,
        circles: Sequence[int] = (),
    ) -> None:
        super().__init__()
        n_columns, like = reservoir.n_inputs, reservoir.bias
        wanted = (n_columns, n_columns + reservoir.n_units)
        if readout.weight.shape != wanted:
            raise ValueError(
                f"The readout must map the input and the units to the next input: use "
                f"RidgeReadout({wanted[1]}, {wanted[0]}), not {readout}."
            )
        if noise is None:
            noise = ResidualNoise(torch.zeros(1, n_columns, device="cpu")).to(like)
        reservoir.check_input("noise.residuals", noise.residuals, n_columns)
        reservoir.check_input("readout.bias", readout.bias, n_columns)
        for column in circles:
            check_number("circles", column, 0, n_columns - 2, integer=True)
        self.reservoir, self.readout, self.noise = reservoir, readout, noise
        for name, given, absent in (
            ("lower", lower, -torch.inf),
            ("upper", upper, torch.inf),
            ("longest_step", longest_step, torch.inf),
        ):
            bound = torch.as_tensor(absent if given is None else given, dtype=like.dtype)
            self.register_buffer(name, bound.to(like.device).expand(n_columns).clone())
        self.register_buffer("circles", torch.tensor(circles, dtype=torch.int64).to(like.device))

    @classmethod
    def from_state_dict(cls, tensors: Mapping[str, Tensor]) -> "ClosedLoop":
        """Rebuild a loop and its parts from ``state_dict()`` alone."""

        def part(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        return cls(
            Reservoir.from_buffers(part("reservoir.")),
            RidgeReadout.from_buffers(part("readout.")),
            ResidualNoise.from_buffers(part("noise.")),
            lower=tensors["lower"],
            upper=tensors["upper"],
            longest_step=tensors["longest_step"],
            circles=tensors["circles"].tolist(),
        )

    def forward(
        self,
        value: Tensor,
        state: Tensor,
        n_steps: int,
        *,
        noise_scale: float | Tensor = 1.0,
        seed: int = 0,
        first_step: int = 0,
    ) -> Rollout:
        """Generate the ``n_steps`` values after ``value`` ``(B, d)``.

        ``state``, ``(B, N)``, is the reservoir before it has seen ``value``. A draw depends only on
        ``seed``, the path's index and the step's number, which counts from ``first_step``. So
        ``loop(paths[:, -1], state, n, seed=seed, first_step=T)`` continues a rollout exactly.
        """
        reservoir = self.reservoir
        check_number("n_steps", n_steps, 1, integer=True)
        reservoir.check_input("value", value, reservoir.n_inputs)
        reservoir.check_input("state", state, reservoir.n_units)
        if value.ndim != 2 or state.shape[:-1] != value.shape[:-1] or not len(value):
            raise ValueError(
                "value and state must have shapes (B, d) and (B, N), with one row per path; "
                f"got {tuple(value.shape)} and {tuple(state.shape)}."
            )
        self.check_size(len(value), n_steps)
        scale = torch.as_tensor(noise_scale, dtype=value.dtype, device=value.device)
        origin = random_word(np.array([seed], np.int64), np.ones(1, np.int64))
        streams = random_word(origin, np.arange(len(value), dtype=np.int64))
        fused = can_fuse(value, state, scale, *self.buffers(), *self.parameters())
        roll = self._roll_fused if fused else self._roll_torch
        return roll(value, state, int(n_steps), scale, streams, int(first_step))

    def check_size(self, n_paths: int, n_steps: int, bytes_per_value: int | None = None) -> None:
        """Refuse a rollout that cannot fit in memory."""
        size = self.lower.element_size()
        per_path = n_steps * len(self.lower) * (bytes_per_value or size)
        n_bytes = float(n_paths) * (per_path + 4 * self.reservoir.n_units * size)
        what = f"{n_paths:,} paths of {n_steps:,} steps"
        check_memory(n_bytes, what, "Ask for fewer paths or steps at a time.", self.lower.device)

    def _roll_torch(
        self, value: Tensor, state: Tensor, n: int, scale: Tensor, streams: np.ndarray, first: int
    ) -> Rollout:
        leak_rate = self.reservoir.leak_rate[:, None]
        sizes = [self.reservoir.n_inputs, self.reservoir.n_units]
        input_weights, unit_weights = self.readout.weight.split(sizes, dim=1)

        def advance(carried: State, given: State) -> tuple[State, Tensor]:
            now, units = carried
            units = self.reservoir.step(now.T, units, leak_rate)
            linear = torch.addmm(self.readout.bias, now, input_weights.T)
            proposed = torch.addmm(linear, units.T, unit_weights.T) - now
            step = plausible_step(proposed, self.longest_step)
            predicted = now + step
            noise = self.noise(torch.cat([predicted, step], dim=1), given[0])
            new = torch.addcmul(predicted, scale, noise).clamp(self.lower, self.upper)
            if self.circles.numel():
                cosines, sines = onto_circle(new[:, self.circles], new[:, self.circles + 1])
                new = new.index_copy(1, self.circles, cosines)
                new = new.index_copy(1, self.circles + 1, sines)
            return (new, units), new

        stream = torch.from_numpy(streams).to(value.device)
        carried: State = (value, state.T.contiguous())
        paths = value.new_empty((len(value), n, value.shape[1]))
        block = max(_LEAST_BLOCK, _DRAWS_AT_ONCE // len(value))
        for start in range(0, n, block):
            counters = first + torch.arange(start, min(n, start + block), device=value.device)
            words = random_word(stream, counters[:, None])
            carried, values = scan(advance, carried, len(counters), [words])
            paths[:, start : start + block] = values.transpose(0, 1)
        return Rollout(paths, carried[1].T)

    def _roll_fused(
        self, value: Tensor, state: Tensor, n: int, scale: Tensor, streams: np.ndarray, first: int
    ) -> Rollout:
        units, leaves, feedback = self.reservoir.packed(), self.noise.packed(), self._packed()
        values, states = value.numpy(force=True).copy(), state.numpy(force=True).copy()
        (n_paths, n_columns), noise_scale = values.shape, scale.numpy(force=True).reshape(1)
        paths = np.empty((n_paths, n, n_columns), values.dtype)
        width = WIDTH if n_paths >= _FEWEST_IN_GROUP else 1
        work, n_groups = units.work_per_step * min(width, 4), -(-n_paths // width)
        n_threads = torch.get_num_threads() if work * n * n_groups >= _LEAST_WORK_FOR_THREADS else 1
        most_groups = _kernels.WORK_PER_CALL // (work * min(n, _LEAST_BLOCK))
        groups_per_call = max(1, min(-(-n_groups // n_threads), most_groups))
        block = max(1, _kernels.WORK_PER_CALL // (work * groups_per_call))
        share = groups_per_call * width
        for start in range(0, n, block):

            def run(
                at: int, steps: tuple[int, ...] = (start, min(n, start + block), first)
            ) -> None:
                scratch = _kernels.Scratch.make(n_columns, states.shape[1], width, values.dtype)
                own = (part[at : at + share] for part in (streams, values, states, paths))
                _kernels.roll(units, feedback, leaves, scratch, noise_scale, steps, *own)

            in_threads(run, range(0, n_paths, share))
        return Rollout(torch.from_numpy(paths), torch.from_numpy(states))

    def _packed(self) -> _kernels.Feedback:
        weight = self.readout.weight.numpy(force=True)
        linear, of_units = weight[:, : len(weight)].copy(), weight[:, len(weight) :]
        rest = (self.readout.bias, self.longest_step, self.lower, self.upper, self.circles)
        arrays = (part.numpy(force=True) for part in rest)
        return _kernels.Feedback(_kernels.pad_units(of_units), linear, *arrays)
