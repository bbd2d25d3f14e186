"""The fused loops of the reservoir, open and closed.

One path keeps ``WIDTH`` units in a vector. A group of paths keeps one unit of ``WIDTH`` paths in
a vector, which turns the sparse product's gathers into plain loads.
"""

from typing import Any, NamedTuple

import numpy as np

from rctorch._backend import (
    WIDTH,
    Array,
    bare_kernel,
    formula,
    gather,
    load,
    pick,
    random_word,
    repeat,
    store,
    total,
)
from rctorch.reservoir._formulas import child_node, leaky_update, onto_circle, plausible_step
from rctorch.reservoir._noise import Table
from rctorch.reservoir._weights import Units, aligned_zeros

Four = tuple[Any, Any, Any, Any]

# Multiply-adds per kernel call: about a tenth of a second, so that Ctrl-C is answered.
WORK_PER_CALL = 2**28


class Feedback(NamedTuple):
    """The readout and the limits on what is fed back."""

    unit_weights: Array  # (d, N)
    input_weights: Array  # (d, d)
    bias: Array
    longest_step: Array
    lower: Array
    upper: Array
    circles: Array


class Given(NamedTuple):
    """What a rollout is told for each path and step. An axis of length one serves them all."""

    noise_scale: Array  # (B, T, 1)
    forcing: Array  # (B, T, d), or empty


@formula
def add_edges(units: Units, base: Array, state: Array, out: Array) -> None:
    """``out = base + A state``, for one path."""
    block_starts, sources, edge_weights = units[:3]
    for block in range(len(base) // WIDTH):
        drive = load(base, block * WIDTH)
        slot, stop = block_starts[block], block_starts[block + 1]
        while slot < stop:
            drive = drive + load(edge_weights, slot) * gather(state, sources, slot)
            slot += WIDTH
        store(out, block * WIDTH, drive)


@formula
def add_inputs(units: Units, drive: Any, inputs: Array, at: int, first: int) -> Any:
    """``drive + W u`` for the units from ``first``, with ``u`` at the flat offset ``at``."""
    n_inputs, n_units = units.input_weights.shape
    for column in range(n_inputs):
        weights = load(units.input_weights, column * n_units + first)
        drive = drive + weights * repeat(inputs, at + column)
    return drive


@formula
def _advance_path(units: Units, inputs: Array, at: int, old: Array, new: Array) -> None:
    """Eq. 2 for one path."""
    # Two passes: the processor overlaps more of the long tanh chains without the gathers between.
    add_edges(units, units.bias, old, new)
    for first in range(0, len(units.bias), WIDTH):
        drive = add_inputs(units, load(new, first), inputs, at, first)
        store(new, first, leaky_update(load(old, first), drive, load(units.leak_rate, first)))


@formula
def _plus(sums: Four, weights: Array, at: int, a: Any, b: Any, c: Any, d: Any) -> Four:
    """Add four vectors, times the weights from ``at`` on, to four sums."""
    return (
        sums[0] + repeat(weights, at) * a,
        sums[1] + repeat(weights, at + 1) * b,
        sums[2] + repeat(weights, at + 2) * c,
        sums[3] + repeat(weights, at + 3) * d,
    )


@formula
def _source(state: Array, sources: Array, slot: int) -> Any:
    return load(state, np.int64(sources[np.uint64(slot)]) * WIDTH)


@formula
def _advance_group(units: Units, inputs: Array, old: Array, new: Array) -> None:
    """Eq. 2 for ``WIDTH`` paths. Four units at a time share the cost of the short inner loops."""
    block_starts, sources, edge_weights, input_weights, bias, leak_rate = units
    n_inputs, n_padded = input_weights.shape
    for block in range(n_padded // WIDTH):
        first, last = block * WIDTH, min(len(old), (block + 1) * WIDTH)
        start, stop = block_starts[block], block_starts[block + 1]
        unit = first
        while unit < last:
            sums = (
                repeat(bias, unit),
                repeat(bias, unit + 1),
                repeat(bias, unit + 2),
                repeat(bias, unit + 3),
            )
            for column in range(n_inputs):
                u = load(inputs, column * WIDTH)
                sums = _plus(sums, input_weights, column * n_padded + unit, u, u, u, u)
            slot = start + unit - first
            while slot < stop:
                a, b = _source(old, sources, slot), _source(old, sources, slot + 1)
                c, d = _source(old, sources, slot + 2), _source(old, sources, slot + 3)
                sums = _plus(sums, edge_weights, slot, a, b, c, d)
                slot += WIDTH
            for i in range(4):
                store(new, (unit + i) * WIDTH, sums[i])
            unit += 4
    for unit in range(len(old)):
        at = unit * WIDTH
        store(new, at, leaky_update(load(old, at), load(new, at), repeat(leak_rate, unit)))


@formula
def _read_path(feedback: Feedback, inputs: Array, state: Array, predicted: Array) -> None:
    unit_weights, input_weights, bias = feedback[:3]
    n_columns, n_units = unit_weights.shape
    for column in range(n_columns):
        terms = load(unit_weights, column * n_units) * load(state, 0)
        for first in range(WIDTH, n_units, WIDTH):
            terms = terms + load(unit_weights, column * n_units + first) * load(state, first)
        value = bias[column]
        for other in range(n_columns):
            value += input_weights[column, other] * inputs[other, 0]
        predicted[column, 0] = value + total(terms)


@formula
def _read_group(feedback: Feedback, inputs: Array, state: Array, predicted: Array) -> None:
    unit_weights, input_weights, bias = feedback[:3]
    n_columns, n_units = unit_weights.shape
    for column in range(n_columns):
        zero = repeat(bias, column) * 0.0
        sums = (repeat(bias, column), zero, zero, zero)  # four, so that none waits for another
        for four in range(len(state) // 4):
            at = 4 * four * WIDTH
            a, b = load(state, at), load(state, at + WIDTH)
            c, d = load(state, at + 2 * WIDTH), load(state, at + 3 * WIDTH)
            sums = _plus(sums, unit_weights, column * n_units + 4 * four, a, b, c, d)
        value = (sums[0] + sums[1]) + (sums[2] + sums[3])
        for other in range(n_columns):
            weight = repeat(input_weights, column * n_columns + other)
            value = value + weight * load(inputs, other * WIDTH)
        store(predicted, column * WIDTH, value)


@bare_kernel
def drive(
    units: Units,
    settled: Units,
    steps: tuple[int, int],
    pair: Array,
    inputs: Array,
    before: Array,
    restarts: Array,
    states: Array,
) -> None:
    """Write a range of steps of ``states``. The last four arrays have a row per series.

    ``pair`` is working space for two states.
    """
    (start, stop), (n_steps, n_inputs) = steps, inputs.shape[1:]
    old, new = pair[0], pair[1]
    for series in range(len(inputs)):
        previous = states[series, start - 1] if start else before[series]
        for unit in range(len(old)):
            old[unit] = previous[unit] if unit < len(previous) else 0
        for t in range(start, stop):
            fresh, row = restarts[series, t], states[series, t]
            if fresh:
                for unit in range(len(old)):
                    old[unit] = 0
            at = (series * n_steps + t) * n_inputs
            _advance_path(settled if fresh else units, inputs, at, old, new)
            for unit in range(len(row)):
                old[unit] = row[unit] = new[unit]


@formula
def _take_steps(feedback: Feedback, value: Array, keys: Array, n_paths: int) -> None:
    """Turn the predictions, the first ``d`` of the keys, into plausible ones and their steps."""
    n_columns = len(value)
    for column in range(n_columns):
        longest = feedback.longest_step[column]
        for path in range(n_paths):
            step = plausible_step(keys[column, path] - value[column, path], longest)
            keys[column, path], keys[n_columns + column, path] = value[column, path] + step, step


@formula
def _given_at(series: Array, path: int, t: int, column: int) -> Any:
    n_paths, n_steps, n_columns = series.shape
    path, t, column = path * (n_paths > 1), t * (n_steps > 1), column * (n_columns > 1)
    return series[np.uint64(path), np.uint64(t), np.uint64(column)]


@formula
def _add_forcing(forcing: Array, keys: Array, first: int, n_paths: int, t: int) -> None:
    n_columns = len(keys) // 2
    for column in range(n_columns):
        for path in range(n_paths):
            push = _given_at(forcing, first + path, t, column)
            keys[column, path] += push
            keys[n_columns + column, path] += push


@formula
def _choose_rows(leaves: Table, scratch: "Scratch", streams: Array, counter: int) -> None:
    """Leave in ``scratch.nodes`` the row of the residuals that each path draws."""
    split_keys, thresholds, leaf_starts, leaf_sizes, _ = leaves
    keys, nodes = scratch[1:3]
    n_paths, n_splits = len(streams), len(thresholds)
    for path in range(n_paths):
        nodes[path] = 0
    # Level by level, so that the paths' descents overlap.
    while n_splits:
        for path in range(n_paths):
            node = nodes[path]
            key = keys[np.uint64(split_keys[node]), path]
            nodes[path] = child_node(node, key, thresholds[node])
        n_splits //= 2
    for path in range(n_paths):
        leaf = np.uint64(nodes[path] - len(thresholds))
        word = random_word(streams[path], counter)
        nodes[path] = leaf_starts[leaf] + pick(word, leaf_sizes[leaf])


@formula
def _add_noise(
    residuals: Any, scratch: "Scratch", scales: Array, first: int, n_paths: int, t: int
) -> None:
    """Replace each path's value by its prediction, the first ``d`` of the keys, plus noise."""
    value, keys, rows = scratch[:3]
    if len(scales) == 1:
        scale = _given_at(scales, 0, t, 0)
        for column in range(len(value)):
            for path in range(n_paths):
                value[column, path] = keys[column, path] + scale * residuals[rows[path], column]
        return
    for column in range(len(value)):
        for path in range(n_paths):
            scale = _given_at(scales, first + path, t, 0)
            value[column, path] = keys[column, path] + scale * residuals[rows[path], column]


@formula
def _confine(feedback: Feedback, value: Array, n_paths: int) -> None:
    lower, upper, circles = feedback[4:]
    for column in range(len(value)):
        low, high = lower[column], upper[column]
        for path in range(n_paths):
            now = value[column, path]
            value[column, path] = low if now < low else (high if now > high else now)
    for circle in range(len(circles)):
        at = circles[circle]
        for path in range(n_paths):
            value[at, path], value[at + 1, path] = onto_circle(value[at, path], value[at + 1, path])


class Scratch(NamedTuple):
    """Working space for ``w`` paths, where ``w`` is 1 or ``WIDTH``."""

    value: Array  # (d, w)
    keys: Array  # (2 d, w)
    nodes: Array  # (w,)
    old: Array  # (N, w)
    new: Array

    @classmethod
    def make(cls, n_columns: int, n_units: int, width: int, dtype: Any) -> "Scratch":
        n_padded = n_units + -n_units % (WIDTH if width == 1 else 4)
        space = aligned_zeros((2 * n_padded + 3 * n_columns, width), dtype)
        old, new, rest = space[:n_padded], space[n_padded : 2 * n_padded], space[2 * n_padded :]
        return cls(rest[:n_columns], rest[n_columns:], np.zeros(width, np.uint32), old, new)


@bare_kernel
def roll(
    units: Units,
    feedback: Feedback,
    leaves: Table,
    scratch: Scratch,
    given: Given,
    steps: tuple[int, int, int],
    streams: Array,
    values: Array,
    states: Array,
    paths: Array,
) -> None:
    """Write ``paths[:, start:stop]``, and move ``values`` and ``states`` on to the last step.

    ``steps`` is ``(start, stop, first_counter)``. The last four arrays have a row per path.
    """
    start, stop, first_counter = steps
    value, keys, _, old, new = scratch
    (n_columns, width), n_units = value.shape, states.shape[1]
    for first in range(0, len(paths), width):
        own_streams = streams[first : first + width]
        n_paths = len(own_streams)
        for path in range(n_paths):
            for column in range(n_columns):
                value[column, path] = values[first + path, column]
            for unit in range(n_units):
                old[unit, path] = states[first + path, unit]
        for t in range(start, stop):
            if width == 1:
                _advance_path(units, value, 0, old, new)
                _read_path(feedback, value, new, keys)
            else:
                _advance_group(units, value, old, new)
                _read_group(feedback, value, new, keys)
            old, new = new, old
            _take_steps(feedback, value, keys, n_paths)
            if len(given.forcing):
                _add_forcing(given.forcing, keys, first, n_paths, t)
            _choose_rows(leaves, scratch, own_streams, first_counter + t)
            _add_noise(leaves.residuals, scratch, given.noise_scale, first, n_paths, t)
            _confine(feedback, value, n_paths)
            for column in range(n_columns):
                for path in range(n_paths):
                    paths[np.uint64(first + path), np.uint64(t), column] = value[column, path]
        for path in range(n_paths):
            for column in range(n_columns):
                values[first + path, column] = value[column, path]
            for unit in range(n_units):
                states[first + path, unit] = old[unit, path]
