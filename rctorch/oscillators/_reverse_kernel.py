"""The compiled backward pass: the exact adjoint of the Runge-Kutta steps.

Each step is taken again from its stored state, and its stages go on a tape. Stage ``j`` of the step
has its state in ``stages[j]``, the states that pull on it in ``tables[j]`` (the same array, without
drivers), and on the way back the gradient of its diffusion term, over ε, in ``pushes[j]``.
"""

from typing import Any

import numpy as np

from rctorch._backend import WIDTH, Array, formula, kernel, load, total, zeros
from rctorch.oscillators._compiled_field import apply_field
from rctorch.oscillators._gather import sum_neighbours
from rctorch.oscillators._kernel import add_times_matrix
from rctorch.oscillators._problem import between, diffusion

# Rows of the workspace. The first carries the gradient of the state from step to step.
CARRIED, DEGREE, IN_ROW, PULL, SLOPE, SUM, N_ROWS = range(7)


@kernel
def reverse(
    equation: tuple,
    pullback: int,
    graphs: tuple,
    method: tuple,
    width: int,
    series: tuple,
    tape: tuple,
    workspace: Array,
    sums: tuple,
) -> None:
    """Carry ``workspace[CARRIED]`` back over all steps of ``series``, adding to ``sums``.

    ``series`` holds the states, their gradients, the drivers and theirs, each with a row per
    time. ``sums`` are the gradients of the constants, ε, Γ over ε and the edges over ε; the last
    two are skipped if empty. A tape with room for every step keeps them all.
    """
    _, constants, coupling, mixing, n_variables = equation
    (tableau, h, substeps), (edges, transposed) = method, graphs
    states, grads, drivers, of_drivers = series
    stages, tables, pushes = tape
    of_constants, of_coupling, of_mixing, of_edges = sums
    carried, degree, pull = workspace[CARRIED], workspace[DEGREE], workspace[PULL]
    of_stage, of_end = workspace[SLOPE], workspace[SUM]
    real, size, n_stages = workspace.dtype.type, states.shape[1], tableau.shape[1]
    per_step, n_constants, strength = substeps * n_stages, len(of_constants), coupling[0]
    for step in range(len(states) - 2, -1, -1):
        first = step * per_step if len(stages) > per_step else 0
        grad = grads[step + 1]
        for i in range(size):
            carried[i] += grad[i]
        own_tape = (stages[first:], tables[first:])
        _retrace(equation, edges, method, width, states[step], drivers[step:], own_tape, workspace)
        for j in range(per_step - 1, -1, -1):
            (substep, s), slot = divmod(j, n_stages), first + j
            stage, table, push = stages[slot], tables[slot], pushes[slot]
            if s == n_stages - 1:
                for i in range(size):
                    of_end[i] = carried[i]
            by_end = real(h * tableau[1, s])
            by_next = real(h * tableau[0, s + 1] if s < n_stages - 1 else 0)
            for i in range(size):
                push[i] = of_stage[i] = by_end * of_end[i] + by_next * of_stage[i]
            if len(of_mixing):
                _diffuse(pull, table, stage, degree, edges, width)
                _add_outer(of_mixing, of_stage, pull, size)
            if len(mixing):
                for i in range(size):
                    push[i] = 0
                add_times_matrix(push, real(1), mixing.T, of_stage, size)
            apply_field(pullback, stage, of_stage, size // n_variables, constants)
            for k in range(n_constants):
                of_constants[k] += constants[n_constants + k]
                constants[n_constants + k] = 0
            sum_neighbours(pull, push, transposed, 0, len(transposed[0]) - 1, width, True)
            if len(drivers):
                fraction = real((substep + tableau[0, s]) / substeps)
                of_coupling[0] += _hand_to_drivers(
                    of_drivers[step:], pull, table, strength, fraction
                )
                for i in range(size):
                    pull[i] = 0
            along = real(0)
            for i in range(size):
                back = diffusion(pull[i], degree[i], push[i])
                along += back * stage[i]
                of_stage[i] += strength * back
                carried[i] += of_stage[i]
            of_coupling[0] += along
        if len(of_edges):
            _add_edge_products(of_edges, edges, tape, workspace[IN_ROW], width)


@formula
def _retrace(
    equation: tuple,
    edges: tuple,
    method: tuple,
    width: int,
    state: Array,
    drivers: Array,
    tape: tuple,
    workspace: Array,
) -> None:
    """Fill the tape for the step from ``state``."""
    field, constants, coupling, mixing, n_variables = equation
    (tableau, h, substeps), (stages, tables) = method, tape
    degree, coupled = workspace[DEGREE], workspace[PULL]
    slope, summed = workspace[SLOPE], workspace[SUM]
    real, size, n_stages = workspace.dtype.type, len(state), tableau.shape[1]
    for i in range(size):
        stages[0, i] = state[i]
    for j in range(substeps * n_stages):
        substep, s = divmod(j, n_stages)
        stage, table, origin = stages[j], tables[j], stages[j - s]
        if len(drivers):
            fraction = real((substep + tableau[0, s]) / substeps)
            for i in range(drivers.shape[1]):
                table[i] = between(drivers[0, i], drivers[1, i], fraction)
        if j == substeps * n_stages - 1:  # its slope leads only to the next stored state
            break
        _diffuse(coupled, table, stage, degree, edges, width)
        apply_field(field, stage, slope, size // n_variables, constants)
        strength, following, last = coupling[0], stages[j + 1], s == n_stages - 1
        if len(mixing):
            add_times_matrix(slope, strength, mixing, coupled, size)
            strength = real(0)
        keep, weight = real(s > 0), real(tableau[1, s])
        by_slope, by_sum = real(0 if last else h * tableau[0, s + 1]), real(h if last else 0)
        for i in range(size):
            k = slope[i] + strength * coupled[i]
            summed[i] = keep * summed[i] + weight * k
            following[i] = origin[i] + (by_slope * k + by_sum * summed[i])


@formula
def _diffuse(
    out: Array, table: Array, stage: Array, degree: Array, edges: tuple, width: int
) -> None:
    n_nodes = len(edges[0]) - 1
    sum_neighbours(out, table, edges, 0, n_nodes, width, True)
    for i in range(n_nodes * width):
        out[i] = diffusion(out[i], degree[i], stage[i])


@formula
def _add_outer(matrix: Array, left: Array, right: Array, size: int) -> None:
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            product = 0.0
            for i in range(0, size, len(matrix)):
                product += left[np.uintp(i + a)] * right[np.uintp(i + b)]
            matrix[a, b] += product


@formula
def _hand_to_drivers(
    of_drivers: Array, pull: Array, table: Array, strength: float, fraction: float
) -> Any:
    """Share the gradient of ``table`` between the two times. Returns its part in ε's gradient."""
    along = pull.dtype.type(0)
    for i in range(of_drivers.shape[1]):
        along += pull[i] * table[i]
        of_drivers[0, i] += (strength - strength * fraction) * pull[i]
        of_drivers[1, i] += strength * fraction * pull[i]
    return along


@formula
def _add_edge_products(
    of_edges: Array, edges: tuple, tape: tuple, in_row: Array, width: int
) -> None:
    (row_starts, offsets, _, _), (stages, tables, pushes) = edges, tape
    for node in range(len(row_starts) - 1):
        at = node * width
        own = _product(pushes, at, stages, at, in_row, width)
        for edge in range(row_starts[node], row_starts[node + 1]):
            source: Any = np.intp(offsets[np.uintp(edge)])
            of_edges[np.uintp(edge)] += total(
                _product(pushes, at, tables, source, in_row, width) - own
            )


@formula
def _product(left: Array, at: int, right: Array, other: int, in_row: Array, width: int) -> Any:
    """Lanes that sum to the product of two nodes' rows over the tape. ``in_row`` masks the rest."""
    result, lane = zeros(left, WIDTH), 0
    while lane < width:
        terms, i, j = zeros(left, WIDTH), at + lane, other + lane
        while i < left.size:
            terms = terms + load(left, i) * load(right, j)
            i, j = i + left.shape[1], j + right.shape[1]
        result = result + terms * load(in_row, lane)
        lane += WIDTH
    return result
