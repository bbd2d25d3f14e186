"""Driving a reservoir with given inputs: the problem, its torch loop and its CPU schedule."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import (
    CardSchedule,
    Loop,
    Outputs,
    Schedule,
    as_array,
    check_tensors,
    in_threads,
    on_cpu,
    scan,
)
from rctorch.reservoir import _card, _kernels, _reverse
from rctorch.reservoir._weights import Weights, aligned_zeros, check_input, pad_units

_WORK_PER_TASK = 2**23


class Drive(NamedTuple):
    """Schedules get ``inputs`` ``(B, T, d)``, ``state`` ``(B, N)`` and ``restarts`` ``(B, T)``."""

    inputs: Tensor
    state: Tensor | None
    restarts: Tensor | None
    row_starts: Tensor
    sources: Tensor
    edge_weights: Tensor
    input_weights: Tensor
    bias: Tensor
    leak_rate: Tensor

    @property
    def weights(self) -> Weights:
        return Weights(*self[3:])


def _prepare(problem: Drive) -> tuple[Drive, Callable[[Outputs], Outputs]]:
    (inputs, state, restarts), weights = problem[:3], problem.weights.per_unit()
    n_units, n_inputs = weights.input_weights.shape
    check_input("inputs", inputs, n_inputs, weights.input_weights, min_axes=2)
    *batch, n_steps, _ = inputs.shape
    n_series = inputs[..., :0, 0].unsqueeze(0).flatten(0, -2).shape[0]
    state = inputs.new_zeros(n_units) if state is None else state
    check_input("state", state, n_units, weights.input_weights)
    try:
        state = state.expand(*batch, n_units).reshape(n_series, n_units)
        if restarts is not None:
            restarts = restarts.expand(*batch, n_steps).reshape(n_series, n_steps).bool()
    except RuntimeError as error:
        raise ValueError(
            f"For inputs of shape {tuple(inputs.shape)}, state must broadcast to "
            f"{(*batch, n_units)} and restarts to {(*batch, n_steps)}."
        ) from error
    flat = Drive(inputs.reshape(n_series, n_steps, n_inputs), state, restarts, *weights)
    return flat, lambda outputs: [outputs[0].reshape(*batch, n_steps, n_units)]


def _check(problem: Drive, with_values: bool) -> None:
    problem.weights.check(with_values)
    (n_series, n_steps, _), like = problem.inputs.shape, problem.input_weights
    inputs, state = (problem.inputs, n_series, n_steps, like.shape[1]), problem.state
    check_tensors(like, inputs=inputs, state=(state, n_series, like.shape[0]))
    check_tensors(like, torch.bool, restarts=(problem.restarts, n_series, n_steps))


def _empty(problem: Drive) -> list[Tensor]:
    return [problem.inputs.new_empty((*problem.inputs.shape[:2], problem.bias.shape[0]))]


def _in_torch(problem: Drive) -> list[Tensor]:
    inputs, state, restarts, *_ = problem
    if state is None or not inputs.numel():
        return _empty(problem)
    weights, leak_rate = problem.weights, problem.leak_rate[:, None]

    def advance(old: Tensor, value: Tensor, fresh: Tensor | None = None) -> list[Tensor]:
        if fresh is None:
            return [weights.step(value, old, leak_rate)]
        return [weights.step(value, torch.where(fresh, 0, old), torch.where(fresh, 1, leak_rate))]

    series = [inputs.permute(1, 2, 0)] + ([] if restarts is None else [restarts.T])
    states, _ = scan(advance, [state.T.contiguous()], *series)
    return [states.permute(2, 0, 1)]


def _arrays(problem: Drive) -> list[np.ndarray]:
    inputs, state, restarts, *_ = problem
    restarts = torch.zeros(inputs.shape[:2], dtype=torch.bool) if restarts is None else restarts
    parts = (inputs, inputs.new_zeros(len(inputs), len(problem.bias)) if state is None else state)
    return [as_array(part) for part in (*parts, restarts)]


def _cut(problem: Drive, work_per_step: int) -> tuple[list[tuple[int, int]], list[slice]]:
    """Stretches of time, and groups of series. Neither depends on the number of threads."""
    n_series, n_steps, _ = problem.inputs.shape
    block = max(1, _kernels.WORK_PER_CALL // work_per_step)
    n_groups = min(n_series, 1 + n_series * min(block, n_steps) * work_per_step // _WORK_PER_TASK)
    return (
        [(start, min(start + block, n_steps)) for start in range(0, n_steps, block)],
        [slice(n_series * i // n_groups, n_series * (i + 1) // n_groups) for i in range(n_groups)],
    )


def _run_fused(problem: Drive) -> list[Tensor]:
    units, arrays = problem.weights.packed(), _arrays(problem)
    dtype, settled = units.bias.dtype, units.settled()
    states = np.empty((*problem.inputs.shape[:2], len(problem.bias)), dtype)
    stretches, groups = _cut(problem, units.work_per_step)
    for steps in stretches:

        def run(group: slice, steps: tuple[int, int] = steps) -> None:
            pair = aligned_zeros((2, len(units.bias)), dtype)
            _kernels.drive(units, settled, steps, pair, *(a[group] for a in (*arrays, states)))

        in_threads(run, groups)
    return [torch.from_numpy(states)]


def _reverse_fused(
    problem: Drive, outputs: Outputs, grads: Outputs, wanted: Collection[str]
) -> dict[str, Tensor]:
    units, transposed = problem.weights.packed(), problem.weights.transposed()
    arrays = [*_arrays(problem), as_array(outputs[0]), as_array(grads[0])]
    of_inputs, of_state = np.zeros_like(arrays[0]), pad_units(np.zeros_like(arrays[1]))
    dtype, settled, n_units = units.bias.dtype, units.settled(), len(problem.bias)
    flags = tuple(name in wanted for name in ("inputs", "input_weights", "edge_weights"))
    totals = [np.zeros(part.shape) for part in units[2:]]
    stretches, groups = _cut(problem, units.work_per_step)
    for steps in reversed(stretches):

        def run(group: slice, steps: tuple[int, int] = steps) -> list[np.ndarray]:
            sums = [aligned_zeros(part.shape, dtype) for part in units[2:]]
            space = (
                aligned_zeros((3, len(units.bias)), dtype),
                aligned_zeros(sums[0].shape, dtype),
            )
            own = (part[group] for part in (*arrays, of_inputs, of_state))
            forms = (units, settled, *transposed, type(units)(*units[:2], *sums))
            _reverse.reverse_drive(*forms, flags, steps, space, *own)
            return sums

        for sums in in_threads(run, groups):
            for total, part in zip(totals, sums, strict=True):
                total += part
    found = {
        "inputs": of_inputs,
        "state": of_state[:, :n_units],
        "edge_weights": totals[0][problem.weights.slots()[1]],
        "input_weights": totals[1][:, :n_units].T,
        "bias": totals[2][:n_units],
        "leak_rate": totals[3][:n_units],
    }
    return {name: torch.from_numpy(found[name]) for name in wanted}


drive = Loop(
    "drive",
    Drive,
    in_torch=_in_torch,
    empty=_empty,
    check=_check,
    prepare=_prepare,
    schedules=[Schedule(on_cpu, _run_fused, _reverse_fused)],
)
card = CardSchedule(drive, _card.drive_pace, _card.DRIVE_KERNEL)
