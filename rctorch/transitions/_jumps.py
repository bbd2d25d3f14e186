"""The time loop of a Markov chain."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import (
    CardSchedule,
    Loop,
    Pace,
    Schedule,
    as_array,
    bare_kernel,
    check_indices,
    check_tensors,
    on_cpu,
    scan,
)


class Jumps(NamedTuple):
    """``ladders`` ``(B or 1, T or 1, H, H)`` sums each state's chances of a step along its row."""

    ladders: Tensor
    states: Tensor  # (B,)
    uniforms: Tensor  # (B, T)


def _check(problem: Jumps, with_values: bool) -> None:
    (n_paths, n_steps), n_states = problem.uniforms.shape, problem.ladders.shape[-1]
    ladders = (problem.ladders, (1, n_paths), (1, n_steps), n_states, n_states)
    check_tensors(problem.uniforms, ladders=ladders)
    check_tensors(problem.uniforms, torch.int64, states=(problem.states, n_paths))
    if with_values:
        check_indices("The hidden states", as_array(problem.states), n_states)


def _in_torch(problem: Jumps) -> list[Tensor]:
    ladders, states, uniforms = problem
    ladders, paths = ladders.expand(*uniforms.shape, -1, -1), torch.arange(len(states)).to(states)

    def advance(state: Tensor, ladder: Tensor, uniform: Tensor) -> list[Tensor]:
        return [(ladder[paths, state, :-1] <= uniform[:, None]).sum(1)]

    return [scan(advance, [states], ladders.transpose(0, 1), uniforms.T)[0].T]


@bare_kernel
def _climb(ladders: np.ndarray, states: np.ndarray, uniforms: np.ndarray, new: np.ndarray) -> None:
    for path in range(len(states)):
        state, own = states[path], min(path, ladders.shape[0] - 1)
        for t in range(uniforms.shape[1]):
            rung, now = 0, min(t, ladders.shape[1] - 1)
            while (
                rung < ladders.shape[3] - 1 and ladders[own, now, state, rung] <= uniforms[path, t]
            ):
                rung += 1
            new[path, t] = state = rung


def _run_fused(problem: Jumps) -> list[Tensor]:
    new = np.empty(problem.uniforms.shape, np.int64)
    _climb(*map(as_array, problem), new)
    return [torch.from_numpy(new)]


jump = Loop(
    "jump",
    Jumps,
    in_torch=_in_torch,
    empty=lambda problem: [problem.states.new_empty(problem.uniforms.shape)],
    check=_check,
    schedules=[Schedule(on_cpu, _run_fused)],
)
CardSchedule(jump, lambda p: Pace(len(p.states) * 1e-8, 4))
