"""The fused loops of the reservoir, open and closed.

One path keeps ``WIDTH`` units in a vector. A group of paths keeps one unit of ``WIDTH`` paths in
a vector, which turns the sparse product's gathers into plain loads.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rctorch._fused import formula, kernel
from rctorch._lanes import WIDTH, gather, load, repeat, store, total
from rctorch.reservoir._formulas import child_node, leaky_update, onto_circle, pick, random_word

Array = NDArray[Any]

# Multiply-adds per kernel call: about a tenth of a second, so that Ctrl-C is answered.
WORK_PER_CALL = 2**28


class Units(NamedTuple):
    """A reservoir, padded to whole blocks of ``WIDTH`` units.

    Edge ``k`` of unit ``i`` lies at ``block_starts[i // WIDTH] + k * WIDTH + i % WIDTH``.
    """

    block_starts: Array
    sources: Array
    edge_weights: Array
    input_weights: Array  # (d, N)
    bias: Array
    leak_rate: Array

    @property
    def work_per_step(self) -> int:
        return self.sources.size + self.input_weights.size + 8 * self.bias.size


class Feedback(NamedTuple):
    """The readout and the limits on what is fed back."""

    unit_weights: Array  # (d, N)
    input_weights: Array  # (d, d)
    bias: Array
    lower: Array
    upper: Array
    circles: Array


class Leaves(NamedTuple):
    """The arrays of ``ResidualNoise``."""

    split_keys: Array
    thresholds: Array
    leaf_starts: Array
    leaf_sizes: Array
    residuals: Array


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size, itemsize = int(np.prod(shape)), np.dtype(dtype).itemsize
    spare = np.zeros(size + WIDTH, dtype)
    skip = -spare.ctypes.data % 64 // itemsize
    return spare[skip : skip + size].reshape(shape)


def pad_units(array: Array) -> Array:
    """Extend the last axis with zeros to whole blocks."""
    n_units = array.shape[-1]
    padded = aligned_zeros((*array.shape[:-1], n_units + -n_units % WIDTH), array.dtype)
    padded[..., :n_units] = array
    return padded


def pack_units(row_starts: Array, sources: Array, weights: Array, *per_unit: Array) -> Units:
    degrees = np.diff(row_starts)
    depths = pad_units(degrees).reshape(-1, WIDTH).max(axis=1)
    block_starts = np.concatenate([[0], np.cumsum(depths * WIDTH)])
    units = np.repeat(np.arange(len(degrees)), degrees)
    rank = np.arange(len(units)) - row_starts[units]
    slots = block_starts[units // WIDTH] + rank * WIDTH + units % WIDTH
    packed_sources = np.zeros(block_starts[-1], np.uint32)
    packed_weights = aligned_zeros((block_starts[-1],), weights.dtype)
    packed_sources[slots], packed_weights[slots] = sources, weights
    return Units(block_starts, packed_sources, packed_weights, *map(pad_units, per_unit))


@formula
def _advance_path(units: Units, inputs: Array, at: int, old: Array, new: Array) -> None:
    """Eq. 2 for one path, whose input starts at the flat offset ``at``."""
    block_starts, sources, edge_weights, input_weights, bias, leak_rate = units
    n_inputs, n_units = input_weights.shape
    # Two passes: the processor overlaps more of the long tanh chains without the gathers between.
    for block in range(n_units // WIDTH):
        first = block * WIDTH
        drive = load(bias, first)
        slot, stop = block_starts[block], block_starts[block + 1]
        while slot < stop:
            drive = drive + load(edge_weights, slot) * gather(old, sources, slot)
            slot += WIDTH
        store(new, first, drive)
    for first in range(0, n_units, WIDTH):
        drive = load(new, first)
        for column in range(n_inputs):
            weights = load(input_weights, column * n_units + first)
            drive = drive + weights * repeat(inputs, at + column)
        store(new, first, leaky_update(load(old, first), drive, load(leak_rate, first)))


@formula
def _advance_group(units: Units, inputs: Array, old: Array, new: Array) -> None:
    """Eq. 2 for ``WIDTH`` paths."""
    block_starts, sources, edge_weights, input_weights, bias, leak_rate = units
    n_inputs, n_units = input_weights.shape
    for block in range(n_units // WIDTH):
        first, start, stop = block * WIDTH, block_starts[block], block_starts[block + 1]
        for lane in range(WIDTH):
            drive = repeat(bias, first + lane)
            for column in range(n_inputs):
                weight = repeat(input_weights, column * n_units + first + lane)
                drive = drive + weight * load(inputs, column * WIDTH)
            slot = start + lane
            while slot < stop:
                source = np.int64(sources[np.uint64(slot)])
                drive = drive + repeat(edge_weights, slot) * load(old, source * WIDTH)
                slot += WIDTH
            store(new, (first + lane) * WIDTH, drive)
        for unit in range(first, first + WIDTH):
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
        even = repeat(bias, column)
        odd = even * 0.0  # two sums, so that one need not wait for the other
        for unit in range(0, n_units, 2):
            at = column * n_units + unit
            even = even + repeat(unit_weights, at) * load(state, unit * WIDTH)
            odd = odd + repeat(unit_weights, at + 1) * load(state, (unit + 1) * WIDTH)
        value = even + odd
        for other in range(n_columns):
            weight = repeat(input_weights, column * n_columns + other)
            value = value + weight * load(inputs, other * WIDTH)
        store(predicted, column * WIDTH, value)


@kernel
def drive(
    units: Units, settled: Units, inputs: Array, restarts: Array, pair: Array, states: Array
) -> None:
    """Write the ``(T, N)`` states for ``(T, d)`` inputs.

    ``pair`` is ``(2, N)``: its first row holds the state before, and afterwards the last one.
    ``settled`` is the same reservoir with every leak rate at one.
    """
    old, new = pair[0], pair[1]
    for t in range(len(inputs)):
        if restarts[t]:
            for unit in range(len(old)):
                old[unit] = 0
        _advance_path(settled if restarts[t] else units, inputs, t * inputs.shape[1], old, new)
        for unit in range(states.shape[1]):
            old[unit] = states[t, unit] = new[unit]


@kernel
def roll(
    units: Units,
    feedback: Feedback,
    leaves: Leaves,
    noise_scale: Array,
    streams: Array,
    steps: tuple[int, int, int],
    value: Array,
    pair: Array,
    keys: Array,
    nodes: Array,
    paths: Array,
) -> None:
    """Advance the closed loop of one path or one group, writing ``paths[:, start:stop]``.

    ``steps`` is ``(start, stop, first_counter)``. With ``w`` either 1 or ``WIDTH``, ``value`` is
    ``(d, w)``, ``pair`` is ``(2, N, w)`` with the state in row ``start % 2``, and ``keys``
    ``(2 d, w)`` and ``nodes`` ``(w,)`` are scratch space.
    """
    split_keys, thresholds, leaf_starts, leaf_sizes, residuals = leaves
    lower, upper, circles = feedback[3:]
    start, stop, first_counter = steps
    n_paths, _, n_columns = paths.shape
    n_splits = len(thresholds)
    old, new = pair[start % 2], pair[1 - start % 2]
    for t in range(start, stop):
        if value.shape[1] == 1:
            _advance_path(units, value, 0, old, new)
            _read_path(feedback, value, new, keys)
        else:
            _advance_group(units, value, old, new)
            _read_group(feedback, value, new, keys)
        old, new = new, old
        for path in range(n_paths):
            nodes[path] = 0
            for column in range(n_columns):
                keys[n_columns + column, path] = keys[column, path] - value[column, path]
        while nodes[0] < n_splits:
            for path in range(n_paths):
                node = nodes[path]
                nodes[path] = child_node(node, keys[split_keys[node], path], thresholds[node])
        for path in range(n_paths):
            leaf = nodes[path] - n_splits
            word = random_word(streams[path], first_counter + t)
            row = leaf_starts[leaf] + pick(word, leaf_sizes[leaf])
            for column in range(n_columns):
                noisy = keys[column, path] + noise_scale[0] * residuals[row, column]
                noisy = lower[column] if noisy < lower[column] else noisy
                value[column, path] = upper[column] if noisy > upper[column] else noisy
            for circle in range(len(circles)):
                at = circles[circle]
                cosine, sine = onto_circle(value[at, path], value[at + 1, path])
                value[at, path], value[at + 1, path] = cosine, sine
            for column in range(n_columns):
                paths[path, t, column] = value[column, path]
