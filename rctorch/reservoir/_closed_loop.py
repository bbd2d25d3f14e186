"""The reservoir fed by its own prediction plus noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import WIDTH, State, Stateful, can_fuse, in_threads, random_word, scan
from rctorch._checks import check_memory, check_number
from rctorch.reservoir import _kernels
from rctorch.reservoir._formulas import onto_circle, plausible_step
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


class ClosedLoop(Stateful):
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

    reservoir: Reservoir
    readout: RidgeReadout
    noise: ResidualNoise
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

    def forward(
        self,
        value: Tensor,
        state: Tensor,
        n_steps: int,
        *,
        forcing: Tensor | None = None,
        noise_scale: float | Tensor = 1.0,
        seed: int = 0,
        first_step: int = 0,
    ) -> Rollout:
        """Generate the ``n_steps`` values after ``value`` ``(B, d)``.

        ``state``, ``(B, N)``, is the reservoir before it has seen ``value``. A draw depends only on
        ``seed``, the path's index and the step's number, which counts from ``first_step``. So
        ``loop(paths[:, -1], state, n, seed=seed, first_step=T)`` continues a rollout exactly.
        ``forcing``, broadcast to ``(B, T, d)``, is added to ``ũ`` before the noise is drawn.
        ``noise_scale`` is broadcast to ``(B, T)``.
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
        shape = (len(value), n_steps, reservoir.n_inputs)
        given = [_compact("noise_scale", noise_scale, shape[:2], value)[..., None]]
        if forcing is not None:
            given.append(_compact("forcing", forcing, shape, value))
        origin = random_word(np.array([seed], np.int64), np.ones(1, np.int64))
        streams = random_word(origin, np.arange(len(value), dtype=np.int64))
        fused = can_fuse(value, state, *given, *self.buffers(), *self.parameters())
        roll = self._roll_fused if fused else self._roll_torch
        return roll(value, state, int(n_steps), given, streams, int(first_step))

    def check_size(self, n_paths: int, n_steps: int, bytes_per_value: int | None = None) -> None:
        """Refuse a rollout that cannot fit in memory."""
        size = self.lower.element_size()
        per_path = n_steps * len(self.lower) * (bytes_per_value or size)
        n_bytes = float(n_paths) * (per_path + 4 * self.reservoir.n_units * size)
        what = f"{n_paths:,} paths of {n_steps:,} steps"
        check_memory(n_bytes, what, "Ask for fewer paths or steps at a time.", self.lower.device)

    def _roll_torch(
        self,
        value: Tensor,
        state: Tensor,
        n: int,
        given: list[Tensor],
        streams: np.ndarray,
        first: int,
    ) -> Rollout:
        leak_rate = self.reservoir.leak_rate[:, None]
        sizes = [self.reservoir.n_inputs, self.reservoir.n_units]
        input_weights, unit_weights = self.readout.weight.split(sizes, dim=1)

        def advance(carried: State, inputs: State) -> tuple[State, Tensor]:
            (now, units), (words, scale, *forcing) = carried, inputs
            units = self.reservoir.step(now.T, units, leak_rate)
            linear = torch.addmm(self.readout.bias, now, input_weights.T)
            proposed = torch.addmm(linear, units.T, unit_weights.T) - now
            step = plausible_step(proposed, self.longest_step)
            step = step + forcing[0] if forcing else step
            predicted = now + step
            noise = self.noise(torch.cat([predicted, step], dim=1), words)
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
            series = (part.expand(-1, n, -1)[:, start : start + block] for part in given)
            inputs = [words, *(part.transpose(0, 1) for part in series)]
            carried, values = scan(advance, carried, len(counters), inputs)
            paths[:, start : start + block] = values.transpose(0, 1)
        return Rollout(paths, carried[1].T)

    def _roll_fused(
        self,
        value: Tensor,
        state: Tensor,
        n: int,
        given: list[Tensor],
        streams: np.ndarray,
        first: int,
    ) -> Rollout:
        units, leaves, feedback = self.reservoir.packed(), self.noise.packed(), self._packed()
        values, states = value.numpy(force=True).copy(), state.numpy(force=True).copy()
        n_paths, n_columns = values.shape
        series = [part.contiguous().numpy(force=True) for part in (*given, given[0][:0])][:2]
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
                told = _kernels.Given(*(s[at : at + share] if len(s) > 1 else s for s in series))
                _kernels.roll(units, feedback, leaves, scratch, told, steps, *own)

            in_threads(run, range(0, n_paths, share))
        return Rollout(torch.from_numpy(paths), torch.from_numpy(states))

    def _packed(self) -> _kernels.Feedback:
        weight = self.readout.weight.numpy(force=True)
        linear, of_units = weight[:, : len(weight)].copy(), weight[:, len(weight) :]
        rest = (self.readout.bias, self.longest_step, self.lower, self.upper, self.circles)
        arrays = (part.numpy(force=True) for part in rest)
        return _kernels.Feedback(_kernels.pad_units(of_units), linear, *arrays)


def _compact(name: str, series: float | Tensor, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """``series`` with as many axes as ``shape``, of length one wherever it only repeats."""
    series = series if isinstance(series, Tensor) else torch.as_tensor(series, dtype=like.dtype)
    try:
        spread = series.expand(shape)
    except RuntimeError as error:
        raise ValueError(
            f"{name} must broadcast to (paths, steps{', columns' * (len(shape) - 2)}) = {shape}; "
            f"got {tuple(series.shape)}."
        ) from error
    if series.requires_grad:  # each entry is owed its own gradient
        return series[(None,) * (len(shape) - series.ndim)].to(like)
    return spread[tuple(slice(None if stride else 1) for stride in spread.stride())].to(like)
