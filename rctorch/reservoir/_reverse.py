"""The compiled backward pass of a driven reservoir. It keeps nothing but the states."""

from typing import Any

import numpy as np

from rctorch._backend import (
    WIDTH,
    Array,
    add_to,
    bare_kernel,
    formula,
    gather,
    load,
    repeat,
    store,
    total,
)
from rctorch.reservoir._formulas import leaky_update_back
from rctorch.reservoir._kernels import add_edges, add_inputs
from rctorch.reservoir._weights import Units


@bare_kernel
def reverse_drive(
    units: Units,
    settled: Units,
    transposed: Units,
    rows: Array,
    sums: Units,
    wanted: tuple[bool, bool, bool],
    steps: tuple[int, int],
    space: tuple[Array, Array],
    inputs: Array,
    before: Array,
    restarts: Array,
    states: Array,
    grads: Array,
    of_inputs: Array,
    of_state: Array,
) -> None:
    """Carry ``of_state``, the gradient of each series' state, back over a range of steps.

    The gradients of the weights are added to ``sums``. ``wanted`` says whether those of the inputs,
    the input weights and the edges are needed. From ``inputs`` on, arrays have a row per series.
    """
    old, drives, returned, sent = space[0][0], space[0][1], space[0][2], space[1]
    n_steps, n_inputs = inputs.shape[1:]
    # Fading gradients would turn subnormal, and slow, if adding this did not round them to zero.
    floor = np.finfo(old.dtype).tiny / np.finfo(old.dtype).eps ** 2
    for series in range(len(inputs)):
        carried = of_state[series]
        for t in range(steps[1] - 1, steps[0] - 1, -1):
            fresh, at = restarts[series, t], (series * n_steps + t) * n_inputs
            previous, grad = states[series, t - 1] if t else before[series], grads[series, t]
            for unit in range(len(grad)):
                old[unit] = 0 if fresh else previous[unit]
            for unit in range(len(grad)):
                carried[unit] += grad[unit]
            leak_rate = settled.leak_rate if fresh else units.leak_rate
            _add_edges_and_keep(units, old, drives, sent)
            for first in range(0, len(old), WIDTH):
                drive = add_inputs(units, load(drives, first), inputs, at, first)
                of_old, of_drive, of_leak = leaky_update_back(
                    load(old, first),
                    drive,
                    load(leak_rate, first),
                    (load(carried, first) + floor) - floor,
                )
                store(carried, first, of_old)
                store(drives, first, of_drive)
                add_to(sums.bias, first, of_drive)
                if not fresh:
                    add_to(sums.leak_rate, first, of_leak)
            for column in range(n_inputs):
                if wanted[0]:
                    of_inputs[series, t, column] = _dot(units.input_weights, column, drives)
                if wanted[1]:
                    for first in range(0, len(old), WIDTH):
                        term = load(drives, first) * repeat(inputs, at + column)
                        add_to(sums.input_weights, column * len(old) + first, term)
            if not fresh:
                add_edges(transposed, transposed.bias, drives, returned)
                for first in range(0, len(old), WIDTH):
                    add_to(carried, first, gather(returned, rows, first))
                if wanted[2]:
                    _add_edge_products(sums, drives, sent)


@formula
def _dot(matrix: Array, row: int, vector: Array) -> Any:
    at = row * len(vector)
    terms = load(matrix, at) * load(vector, 0)
    for first in range(WIDTH, len(vector), WIDTH):
        terms = terms + load(matrix, at + first) * load(vector, first)
    return total(terms)


@formula
def _add_edges_and_keep(units: Units, old: Array, drives: Array, sent: Array) -> None:
    """``drives = b + A old``. Each edge's source is left in ``sent``, to spare a second gather."""
    for block in range(len(old) // WIDTH):
        drive = load(units.bias, block * WIDTH)
        slot, stop = units.block_starts[block], units.block_starts[block + 1]
        while slot < stop:
            source = gather(old, units.sources, slot)
            store(sent, slot, source)
            drive = drive + load(units.edge_weights, slot) * source
            slot += WIDTH
        store(drives, block * WIDTH, drive)


@formula
def _add_edge_products(sums: Units, of_drives: Array, sent: Array) -> None:
    for block in range(len(of_drives) // WIDTH):
        of_drive = load(of_drives, block * WIDTH)
        slot, stop = sums.block_starts[block], sums.block_starts[block + 1]
        while slot < stop:
            add_to(sums.edge_weights, slot, of_drive * load(sent, slot))
            slot += WIDTH
