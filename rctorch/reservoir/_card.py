"""The reservoir's loops on a card: what they cost, and how their kernels are laid out and fed."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from rctorch._backend import (
    Kernel,
    Pace,
    dense,
    exact_matmul,
    gradients,
    launch,
    power_of_two,
    transposed_csr,
)
from rctorch.reservoir import _card_kernels
from rctorch.reservoir._weights import Weights

if TYPE_CHECKING:
    from rctorch.reservoir._drive import Drive
    from rctorch.reservoir._roll import Roll

_TILE_BYTES = 2**14  # a tile passes through shared memory, and several copies fill the registers
_MOST_UNITS, _MOST_COLUMNS = 4096, 128
_WORK_PER_LAUNCH = 2**37  # multiply-adds, so that Ctrl-C and a display's watchdog get their turn
_TRIAL_PATHS, _TRIAL_STEPS = 32, 4
# Multiply-adds a second on two cores: for paths side by side in a vector, and for one series.
_HOST_ROLLS, _HOST_DRIVES = 4e10, 1e10


class DrivePlan(NamedTuple):
    units: int
    num_warps: int


class RollPlan(NamedTuple):
    n_columns: int
    columns: int
    paths: int
    units: int
    num_warps: int
    maxnreg: int  # left to itself, the assembler spills a few registers to fit more programs


def _work(weights: Weights) -> int:
    return len(weights.sources) + weights.input_weights.numel() + 8 * len(weights.bias)


def drive_pace(problem: "Drive") -> Pace:
    return Pace(len(problem.inputs) * _work(problem.weights) / _HOST_DRIVES, 10)


def roll_pace(problem: "Roll") -> Pace:
    n_levels = len(problem.thresholds).bit_length()
    return Pace(len(problem.value) * _work(problem.weights) / _HOST_ROLLS, 30 + 7 * n_levels)


def _padded_units(like: Tensor) -> int:
    """At least two warps' worth: within one warp, Triton gathers by far too many shuffles."""
    return max(64, power_of_two(len(like)))


def _plan_drive(problem: "Drive") -> DrivePlan | None:
    units = _padded_units(problem.input_weights)
    if units > _MOST_UNITS or not problem.inputs.numel():
        return None
    return DrivePlan(units, max(min(8, units // 32), units // 256))


def _plan_roll(problem: "Roll") -> RollPlan | None:
    """Few warps, because each of them repeats the draws of all the program's paths."""
    like = problem.input_weights
    units, n_columns = _padded_units(like), like.shape[1]
    if units > _MOST_UNITS or n_columns > _MOST_COLUMNS:
        return None
    paths = max(1, _TILE_BYTES // (max(units, 1024) * like.element_size()))
    num_warps = max(2, min(8, units // 128), units // 256)
    registers = min(255, 2048 // num_warps)
    return RollPlan(n_columns, power_of_two(n_columns), paths, units, num_warps, registers)


def _slots(
    row_starts: Tensor, sources: Tensor, weights: Tensor, units: int
) -> tuple[tuple[Tensor, ...], int]:
    """The ``edges`` of the kernels, and their depth."""
    degrees = row_starts.diff()
    depth, n_padding = int(degrees.max()), units - len(degrees)
    slot = torch.arange(depth, device=sources.device)[:, None]
    present = slot < pad(degrees, (0, n_padding))
    at = torch.where(present, slot + pad(row_starts[:-1], (0, n_padding)), 0)
    own = torch.arange(units, device=sources.device)
    parts = torch.where(present, sources[at], own).int(), torch.where(present, weights[at], 0)
    return dense(*parts), depth


def _input_drives(problem: "Drive") -> Tensor:
    return exact_matmul(problem.inputs, problem.input_weights.T).add_(problem.bias).contiguous()


def _restarts(problem: "Drive") -> Tensor:
    if problem.restarts is None:
        return problem.inputs.new_zeros(problem.inputs.shape[:2], dtype=torch.bool)
    return problem.restarts.contiguous()


def _drive(plan: DrivePlan, problem: "Drive") -> list[Tensor]:
    states, before = _input_drives(problem), problem.state
    assert before is not None
    (n_series, n_steps, n_units), (edges, depth) = states.shape, _slots(*problem[3:6], plan.units)
    tensors = dense(states, before, _restarts(problem).view(torch.int8), problem.leak_rate)
    counts = (depth, n_units, n_steps)
    launch(_card_kernels.drive, (n_series,), *tensors, edges, *counts, **plan._asdict())
    return [states]


def _reverse_drive(
    plan: DrivePlan,
    problem: "Drive",
    outputs: Sequence[Tensor],
    grads: Sequence[Tensor],
    wanted: Collection[str],
) -> dict[str, Tensor]:
    """The kernel finds each state's whole gradient. Then all steps are differentiated at once."""
    states, fresh = outputs[0], _restarts(problem)
    n_series, n_steps, n_units = states.shape

    def olds(own: Any) -> Tensor:
        return torch.cat([own.state[:, None], states.detach()[:, :-1]], 1).masked_fill(
            fresh[..., None], 0
        )

    def all_steps(own: "Drive") -> list[Tensor]:
        rate = torch.where(fresh.flatten(), 1, own.leak_rate[:, None])
        before = olds(own).flatten(0, 1).T.contiguous()
        return [own.weights.step(own.inputs.flatten(0, 1).T, before, rate).T]

    flipped = transposed_csr(problem[3:6], n_units)
    edges, depths = zip(*(_slots(*g, plan.units) for g in (problem[3:6], flipped)), strict=True)
    whole = grads[0].clone(memory_format=torch.contiguous_format)
    tensors = (whole, olds(problem), _input_drives(problem), fresh.view(torch.int8))
    arguments = (*dense(*tensors, problem.leak_rate), *edges, *depths, n_units, n_steps)
    launch(_card_kernels.reverse_drive, (n_series,), *arguments, **plan._asdict())
    return gradients(all_steps, problem, [whole.flatten(0, 1)], wanted)


def _roll(plan: RollPlan, problem: "Roll") -> list[Tensor]:
    values, states = (part.clone(memory_format=torch.contiguous_format) for part in problem[:2])
    (n_paths, d), n_units, n_steps = values.shape, states.shape[1], problem.n_steps
    out = values.new_empty((n_paths, n_steps, d))
    streams = torch.as_tensor(problem.streams(), device=values.device)
    forcing = values.new_zeros(()) if problem.forcing is None else problem.forcing
    scales, forcing = (part.detach().expand(out.shape) for part in (problem.noise_scale, forcing))
    of_value, of_units = problem.readout_weight.split([d, n_units], dim=1)
    per_unit = torch.vstack([problem.bias, problem.leak_rate, problem.input_weights.T, of_units])
    limits = (problem.longest_step, problem.lower, problem.upper)
    per_column = torch.vstack([problem.readout_bias, *limits, of_value.T])
    edges, depth = _slots(*problem.weights[:3], plan.units)
    arguments = (
        *(out, values, states, streams, scales, forcing, edges),
        *dense(pad(per_unit, (0, plan.units - n_units)), pad(per_column, (0, plan.columns - d))),
        *(dense(*problem.table), problem.circles.contiguous()),
        *(*scales.stride()[:2], *forcing.stride()),
        *(depth, len(problem.thresholds), len(problem.residuals), len(problem.circles)),
        *(n_paths, n_units, n_steps, problem.first_step),
    )
    grid = (-(-n_paths // plan.paths),)
    block = max(1, _WORK_PER_LAUNCH // (max(n_paths, 1024) * _work(problem.weights)))
    for start in range(0, n_steps, block):
        steps = (start, min(n_steps, start + block))
        launch(_card_kernels.roll, grid, *arguments, *steps, **plan._asdict())
    return [out, states]


def _first(series: Any) -> Any:
    return None if series is None else series[:_TRIAL_PATHS, :_TRIAL_STEPS]


def _drive_trial(problem: Any) -> "Drive":
    inputs = _first(problem.inputs).cos()  # a series may well begin with zeros
    state, restarts = problem.state[:_TRIAL_PATHS], _first(problem.restarts)
    return problem._replace(inputs=inputs, state=state, restarts=restarts)


def _roll_trial(problem: "Roll") -> "Roll":
    """With a readout that cannot amplify rounding errors, as one fitted with little ridge does."""
    weight, n_steps = problem.readout_weight, min(problem.n_steps, _TRIAL_STEPS)
    return problem._replace(
        value=problem.value[:_TRIAL_PATHS],
        state=problem.state[:_TRIAL_PATHS],
        noise_scale=_first(problem.noise_scale),
        forcing=_first(problem.forcing),
        n_steps=n_steps,
        readout_weight=weight / weight.abs().sum(1, keepdim=True).clamp(min=1),
        readout_bias=problem.readout_bias.clamp(-1, 1),
    )


DRIVE_KERNEL = Kernel(_plan_drive, _drive_trial, _drive, _reverse_drive)
ROLL_KERNEL = Kernel(_plan_roll, _roll_trial, _roll, draws=True)
