"""The torch schedule: one time loop for every module, replayed as CUDA graphs where it can be."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rctorch._backend._modes import is_plain, transforming

State = tuple[Tensor, ...]
Step = Callable[[State, State], tuple[State, Tensor]]

BLOCK_STEPS = 32
# Capturing costs about three eager blocks, so shorter loops stay eager.
_FEWEST_REPLAYS = 6


def scan(
    step: Step, state: State, n_steps: int, inputs: Sequence[Tensor] = ()
) -> tuple[State, Tensor]:
    """Repeat ``state, output = step(state, inputs_t)`` for ``n_steps >= 1`` steps.

    Each input has time as its first axis. Returns the last state and the outputs, stacked
    along a new first axis. ``step`` must not read a value back to the host. Call under
    ``torch.no_grad()`` to get CUDA graphs.
    """
    replayable = (
        state[0].is_cuda and is_plain(state[0]) and not (torch.is_grad_enabled() or transforming())
    )
    if replayable and n_steps >= _FEWEST_REPLAYS * BLOCK_STEPS:
        with torch.cuda.device(state[0].device):
            return scan_in_blocks(step, state, n_steps, inputs, _as_cuda_graph)
    return _scan_eagerly(step, state, n_steps, inputs)


def _scan_eagerly(
    step: Step, state: State, n_steps: int, inputs: Sequence[Tensor]
) -> tuple[State, Tensor]:
    # One unbind per input: indexing at every step would make the backward pass quadratic.
    rows = [series.unbind() for series in inputs]
    outputs = []
    for t in range(n_steps):
        state, output = step(state, tuple(row[t] for row in rows))
        outputs.append(output)
    return state, torch.stack(outputs)


def scan_in_blocks(
    step: Step,
    state: State,
    n_steps: int,
    inputs: Sequence[Tensor],
    record: Callable[[Callable[[], None]], Callable[[], None]],
) -> tuple[State, Tensor]:
    """``scan`` over fixed buffers: ``record`` turns one block of steps into a replayable call."""
    # The first block runs eagerly. It warms up the libraries and gives the output's shape.
    block_inputs = [series[:BLOCK_STEPS].clone() for series in inputs]
    state, block_outputs = _scan_eagerly(step, state, BLOCK_STEPS, block_inputs)
    state = tuple(part.clone() for part in state)
    outputs = block_outputs.new_empty((n_steps, *block_outputs.shape[1:]))
    outputs[:BLOCK_STEPS] = block_outputs

    def advance_block() -> None:
        new_state, new_outputs = _scan_eagerly(step, state, BLOCK_STEPS, block_inputs)
        block_outputs.copy_(new_outputs)
        for buffer, value in zip(state, new_state, strict=True):
            buffer.copy_(value)

    replay = record(advance_block)
    n_blocked = n_steps - n_steps % BLOCK_STEPS
    for start in range(BLOCK_STEPS, n_blocked, BLOCK_STEPS):
        for buffer, series in zip(block_inputs, inputs, strict=True):
            buffer.copy_(series[start : start + BLOCK_STEPS])
        replay()
        outputs[start : start + BLOCK_STEPS] = block_outputs
    if n_blocked == n_steps:
        return state, outputs
    rest = [series[n_blocked:] for series in inputs]
    last_state, outputs[n_blocked:] = _scan_eagerly(step, state, n_steps - n_blocked, rest)
    return last_state, outputs


def _as_cuda_graph(work: Callable[[], None]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        work()
    return graph.replay
