"""Running a closed loop: the problem, its torch loop and its CPU schedule."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import (
    WIDTH,
    CardSchedule,
    Loop,
    Outputs,
    Schedule,
    as_array,
    check_indices,
    check_tensors,
    exact_matmul,
    in_threads,
    on_cpu,
    random_word,
    scan,
    spread,
    transforming,
)
from rctorch._checks import check_number, check_paths_fit
from rctorch.reservoir import _card, _kernels
from rctorch.reservoir._formulas import onto_circle, plausible_step
from rctorch.reservoir._noise import Table
from rctorch.reservoir._weights import Weights, check_input, pad_units

_FEWEST_IN_GROUP = 4
_LEAST_BLOCK = 256
_DRAWS_AT_ONCE = 2**24
_LEAST_WORK_FOR_THREADS = 2**22


class Roll(NamedTuple):
    """Schedules get ``noise_scale`` ``(B, T, 1)`` and ``forcing`` ``(B, T, d)``.

    In those two, an axis along which the values only repeat has length one.
    """

    value: Tensor
    state: Tensor
    noise_scale: Tensor
    forcing: Tensor | None
    n_steps: int
    seed: int
    first_step: int
    row_starts: Tensor
    sources: Tensor
    edge_weights: Tensor
    input_weights: Tensor
    bias: Tensor
    leak_rate: Tensor
    split_keys: Tensor
    thresholds: Tensor
    leaf_starts: Tensor
    leaf_sizes: Tensor
    residuals: Tensor
    readout_weight: Tensor
    readout_bias: Tensor
    longest_step: Tensor
    lower: Tensor
    upper: Tensor
    circles: Tensor

    @property
    def weights(self) -> Weights:
        return Weights(*self[7:13])

    @property
    def table(self) -> Table:
        return Table(*self[13:18])

    def streams(self) -> np.ndarray:
        """The stream of random words of each path."""
        origin = random_word(np.array([self.seed], np.int64), np.ones(1, np.int64))
        return random_word(origin, np.arange(len(self.value), dtype=np.int64))


def check_size(
    like: Tensor, n_paths: int, n_steps: int, bytes_per_value: int | None = None
) -> None:
    """Refuse a rollout that cannot fit in memory. ``like`` is the reservoir's ``W``."""
    size, (n_units, n_columns) = like.element_size(), like.shape
    row_bytes = n_columns * (bytes_per_value or size) + 4 * n_units * size / max(1, n_steps)
    check_paths_fit(n_paths, n_steps, row_bytes, like.device)


def prepare(problem: Roll) -> tuple[Roll, Callable[[Outputs], Outputs]]:
    value, state, noise_scale, forcing, n_steps, *_ = problem
    weights = problem.weights.per_unit()
    n_units, n_columns = weights.input_weights.shape
    check_input("value", value, n_columns, weights.input_weights)
    check_input("state", state, n_units, weights.input_weights)
    if value.ndim != 2 or state.shape[:-1] != value.shape[:-1] or not value.shape[0]:
        raise ValueError(
            "value and state must have shapes (B, d) and (B, N), with one row per path; "
            f"got {tuple(value.shape)} and {tuple(state.shape)}."
        )
    shape = (value.shape[0], n_steps, n_columns)
    names = ("readout_bias", "longest_step", "lower", "upper")
    per_column: dict = {name: spread(getattr(problem, name), n_columns) for name in names}
    return problem._replace(
        noise_scale=_compact("noise_scale", noise_scale, shape[:2]).to(value)[..., None],
        forcing=None if forcing is None else _compact("forcing", forcing, shape).to(value),
        bias=weights.bias,
        leak_rate=weights.leak_rate,
        **per_column,
    ), list


def _compact(name: str, series: Tensor, shape: tuple[int, ...]) -> Tensor:
    """``series`` with as many axes as ``shape``, of length one wherever it only repeats."""
    if not series.ndim:
        return series.reshape([1] * len(shape))
    try:
        strides = series.expand(shape).stride()
    except RuntimeError as error:
        raise ValueError(
            f"{name} must broadcast to (paths, steps{', columns' * (len(shape) - 2)}) = {shape}; "
            f"got {tuple(series.shape)}."
        ) from error
    series = series[(None,) * (len(shape) - series.ndim)]
    if series.requires_grad or transforming():  # each entry is owed its own derivative
        return series
    return series[tuple(slice(None if stride else 1) for stride in strides)]


def check(problem: Roll, with_values: bool) -> None:
    problem.weights.check(with_values)
    like, circles = problem.input_weights, problem.circles
    (n_units, d), n_paths, n_steps = like.shape, problem.value.shape[0], problem.n_steps
    problem.table.check(like, d, with_values)
    check_tensors(
        like,
        value=(problem.value, n_paths, d),
        state=(problem.state, n_paths, n_units),
        noise_scale=(problem.noise_scale, (1, n_paths), (1, n_steps), 1),
        forcing=(problem.forcing, (1, n_paths), (1, n_steps), (1, d)),
        longest_step=(problem.longest_step, d),
        lower=(problem.lower, d),
        upper=(problem.upper, d),
        **{
            "readout.weight": (problem.readout_weight, d, d + n_units),
            "readout.bias": (problem.readout_bias, d),
        },
    )
    check_tensors(like, torch.int64, circles=(circles, circles.numel()))
    if with_values:
        check_indices("circles", circles.numpy(force=True), d - 1)
    if isinstance(n_paths * n_steps, int):  # and not a compiler's symbol
        check_number("n_steps", n_steps, 1, integer=True)
        check_size(like, n_paths, n_steps)


def _empty(problem: Roll) -> list[Tensor]:
    value, state = problem[:2]
    shape = (value.shape[0], problem.n_steps, value.shape[1])
    return [value.new_empty(shape), state.new_empty(state.shape)]


def _in_torch(problem: Roll) -> list[Tensor]:
    value, state, noise_scale, forcing, n_steps, *_ = problem
    weights, table, circles = problem.weights, problem.table, problem.circles
    leak_rate = problem.leak_rate[:, None]
    of_value, of_units = problem.readout_weight.T.split([value.shape[1], state.shape[1]])

    def advance(now: Tensor, units: Tensor, words: Tensor, scale: Tensor, *push: Tensor) -> Outputs:
        units = weights.step(now.T, units, leak_rate)
        linear = problem.readout_bias + exact_matmul(now, of_value)
        step = plausible_step(linear + exact_matmul(units.T, of_units) - now, problem.longest_step)
        step = step + push[0] if push else step
        predicted = now + step
        noise = table.draw(torch.cat([predicted, step], dim=1), words)
        new = torch.addcmul(predicted, scale, noise).clamp(problem.lower, problem.upper)
        if circles.numel():
            cosines, sines = onto_circle(new[:, circles], new[:, circles + 1])
            columns = torch.cat([circles, circles + 1]).expand(len(new), -1)
            new = new.scatter(1, columns, torch.cat([cosines, sines], dim=1))
        return new, units

    streams = torch.as_tensor(problem.streams(), device=value.device)
    given = [
        p.expand(-1, n_steps, -1).transpose(0, 1) for p in (noise_scale, forcing) if p is not None
    ]
    carried: Outputs = (value, state.T.contiguous())
    block, stretches = max(_LEAST_BLOCK, _DRAWS_AT_ONCE // len(value)), []
    for start in range(0, n_steps, block):
        steps = torch.arange(start, min(n_steps, start + block), device=value.device)
        words = random_word(streams, problem.first_step + steps[:, None])
        values, carried = scan(advance, carried, words, *(p[start : start + block] for p in given))
        stretches.append(values.transpose(0, 1))
    return [torch.cat(stretches, dim=1), carried[1].T]


def _run_fused(problem: Roll) -> list[Tensor]:
    units, leaves, feedback = problem.weights.packed(), problem.table.packed(), _feedback(problem)
    values, states = (part.numpy(force=True).copy() for part in problem[:2])
    forcing = problem.noise_scale[:0] if problem.forcing is None else problem.forcing
    series = [as_array(part) for part in (problem.noise_scale, forcing)]
    (n_paths, n_columns), n, streams = values.shape, problem.n_steps, problem.streams()
    paths = np.empty((n_paths, n, n_columns), values.dtype)
    width = WIDTH if n_paths >= _FEWEST_IN_GROUP else 1
    work, n_groups = units.work_per_step * min(width, 4), -(-n_paths // width)
    n_threads = torch.get_num_threads() if work * n * n_groups >= _LEAST_WORK_FOR_THREADS else 1
    most_groups = _kernels.WORK_PER_CALL // (work * min(n, _LEAST_BLOCK))
    groups_per_call = max(1, min(-(-n_groups // n_threads), most_groups))
    block = max(1, _kernels.WORK_PER_CALL // (work * groups_per_call))
    share = groups_per_call * width
    for start in range(0, n, block):
        steps = (start, min(n, start + block), problem.first_step)

        def run(at: int, steps: tuple[int, int, int] = steps) -> None:
            scratch = _kernels.Scratch.make(n_columns, states.shape[1], width, values.dtype)
            own = (part[at : at + share] for part in (streams, values, states, paths))
            given = _kernels.Given(*(s[at : at + share] if len(s) > 1 else s for s in series))
            _kernels.roll(units, feedback, leaves, scratch, given, steps, *own)

        in_threads(run, range(0, n_paths, share))
    return [torch.from_numpy(paths), torch.from_numpy(states)]


def _feedback(problem: Roll) -> _kernels.Feedback:
    weight, *rest = (as_array(part) for part in problem[18:])
    linear, of_units = weight[:, : len(weight)].copy(), weight[:, len(weight) :]
    return _kernels.Feedback(pad_units(of_units), linear, *rest)


roll = Loop(
    "roll",
    Roll,
    in_torch=_in_torch,
    empty=_empty,
    check=check,
    prepare=prepare,
    schedules=[Schedule(on_cpu, _run_fused)],
)
card = CardSchedule(roll, _card.roll_pace, _card.ROLL_KERNEL)
