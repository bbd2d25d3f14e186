"""The one compiled time loop, for every oscillator and fixed-step method."""

import numpy as np

from rctorch._backend import Array, formula, increment, kernel, raise_to, read_counter
from rctorch.oscillators._compiled_field import apply_field
from rctorch.oscillators._gather import WIDEST, sum_neighbours
from rctorch.oscillators._problem import between, diffusion

BLOCK = 1024  # numbers that pass through a stage together, within the first-level cache
# Rows of the workspace: 0 to 2 take turns as the step's origin, this stage and the next.
TOTAL, DEGREE, BEFORE, AFTER, N_ROWS = 3, 4, 5, 6, 7
LINE = 16  # counters lie this far apart, so that no two share a cache line
FINISHED, LEFT, CLAIMS = 0, LINE, 2 * LINE
_PATIENCE = 3_000_000  # reads of a counter: about a millisecond
_MOST_LONG_WAITS = 12  # a page fault or a late start causes a few


@kernel
def prepare(workspace: Array, row_starts: Array, weights: Array, width: int) -> None:
    """Give every number its node's degree, and clear what is read before it is written."""
    for node in range(len(row_starts) - 1):
        degree = 0.0
        for edge in range(row_starts[node], row_starts[node + 1]):
            degree += weights[np.uintp(edge)]
        for lane in range(width):
            workspace[DEGREE, np.uintp(node * width + lane)] = degree
    for i in range(workspace.shape[1]):
        workspace[TOTAL, i] = 0
    for row in range(3):
        for i in range(WIDEST):
            workspace[row, -1 - i] = 0


@kernel
def advance(
    equation: tuple,
    edges: tuple,
    method: tuple,
    ticks: tuple[int, int],
    workspace: Array,
    counters: Array,
    own_part: int,
    drivers: Array,
    out: Array,
    place: tuple[int, int, int],
) -> int:
    """Advance ``workspace[0]`` over a range of substeps, and return the row where it ends.

    Each whole step goes to ``out``. Several threads may run one undriven call together. The nodes
    are cut into a part per thread, each with a counter from ``CLAIMS`` on. In every stage a thread
    claims its own part, which stays in its cache, and then any that no other thread has come for.
    Many long waits mean that the cores are busy, so that thread leaves, with -1, unless it is the
    last: ``counters[LEFT]`` starts at one minus the number of threads.
    """
    field, constants, coupling, mixing, n_variables = equation
    tableau, h, substeps = method
    first_number, width, stride = place
    real = workspace.dtype.type
    n_nodes, n_stages, driven = len(edges[0]) - 1, tableau.shape[1], len(drivers) > 0
    block = max(1, BLOCK // width)
    total, degree = workspace[TOTAL], workspace[DEGREE]
    before, after = workspace[BEFORE], workspace[AFTER]
    pull = np.empty(block * width + WIDEST, workspace.dtype)
    slope = np.empty(block * width + WIDEST, workspace.dtype)
    if driven:
        sum_neighbours(after, drivers[ticks[0] // substeps], edges, 0, n_nodes, width, False)

    origin_row, stage_row, next_row = 0, 1, 2
    n_parts, n_done, long_waits = (len(counters) - CLAIMS) // LINE, 0, 0
    for tick in range(ticks[0], ticks[1]):
        step, substep = divmod(tick, substeps)
        if driven and (substep == 0 or tick == ticks[0]):
            before, after = after, before
            sum_neighbours(after, drivers[step + 1], edges, 0, n_nodes, width, False)
        for s in range(n_stages):
            origin, following = workspace[origin_row], workspace[next_row]
            stage = workspace[stage_row if s else origin_row]
            last = s == n_stages - 1
            fraction = real((substep + tableau[0, s]) / substeps)
            keep, weight = real(s > 0), real(tableau[1, s])
            by_slope, by_total = real(0 if last else h * tableau[0, s + 1]), real(h if last else 0)
            while not _reaches(counters, n_done * n_parts, _PATIENCE):
                long_waits += 1
                if long_waits > _MOST_LONG_WAITS and increment(counters, LEFT) < 0:
                    return -1
            n_done += 1
            for turn in range(n_parts):
                if turn and _reaches(counters, n_done * n_parts, _PATIENCE // 1000):
                    break
                part = (own_part + turn) % n_parts
                claim = CLAIMS + LINE * part
                if raise_to(counters, claim, n_done) >= n_done:
                    continue
                if n_parts > 1:
                    pull[0] = _fetch(stage)
                end = n_nodes * (part + 1) // n_parts
                for node in range(n_nodes * part // n_parts, end, block):
                    low, count = np.uintp(node * width), min(block, end - node) * width
                    if driven:
                        for i in range(np.uintp(count)):
                            pull[i] = between(before[low + i], after[low + i], fraction)
                    else:
                        sum_neighbours(
                            pull, stage, edges, node, min(node + block, end), width, True
                        )
                    apply_field(field, stage[low:], slope, count // n_variables, constants)
                    strength = coupling[0]
                    if len(mixing):
                        for i in range(np.uintp(count)):
                            pull[i] = diffusion(pull[i], degree[low + i], stage[low + i])
                        add_times_matrix(slope, strength, mixing, pull, count)
                        strength = real(0)
                    for i in range(np.uintp(count)):
                        coupled = diffusion(pull[i], degree[low + i], stage[low + i])
                        k = slope[i] + strength * coupled
                        summed = keep * total[low + i] + weight * k
                        total[low + i] = summed
                        following[low + i] = origin[low + i] + (by_slope * k + by_total * summed)
                    if last and substep == substeps - 1:
                        kept = out[step + 1, first_number + node * stride :]
                        _keep(following[low:], kept, count // width, width, stride)
                increment(counters, FINISHED)
            stage_row, next_row = next_row, stage_row
        origin_row, stage_row = stage_row, origin_row
    return origin_row


@formula
def _reaches(counters: Array, n_finished: int, n_reads: int) -> bool:
    """Wait for that many parts to be finished, but no longer than ``n_reads``."""
    while n_reads and read_counter(counters, FINISHED) < n_finished:
        n_reads -= 1
    return n_reads > 0


@formula
def _fetch(state: Array) -> float:
    """Read what other cores wrote in order, which is far quicker than edge by edge."""
    total = state[0]
    for line in range(len(state) // 16):
        total += state[np.uintp(16 * line)]
    return total


@formula
def _keep(state: Array, out: Array, n_nodes: int, width: int, stride: int) -> None:
    if width == stride:
        n_nodes, width = 1, n_nodes * width
    for node in range(n_nodes):
        for lane in range(width):
            out[np.uintp(node * stride + lane)] = state[np.uintp(node * width + lane)]


@formula
def add_times_matrix(out: Array, strength: float, matrix: Array, source: Array, size: int) -> None:
    """Add ``strength`` times the ``matrix`` applied to each oscillator's part of ``source``."""
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            share = strength * matrix[a, b]
            if share != 0:
                for i in range(0, size, len(matrix)):
                    out[np.uintp(i + a)] += share * source[np.uintp(i + b)]
