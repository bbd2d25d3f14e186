"""The reservoir's loops in Triton. A program keeps a tile of states, (paths, units), on the chip.

Units are padded to a power of two. ``edges`` are sources and weights, both ``(depth, units)``: row
``k`` holds every unit's edge ``k``, or an edge of weight zero from the unit itself.
"""

from typing import TYPE_CHECKING, Any

from rctorch._backend import Constant, pick, random_word
from rctorch.reservoir._formulas import (
    child_node,
    leaky_update,
    leaky_update_back,
    onto_circle,
    plausible_step,
)

if TYPE_CHECKING:
    import triton.language as tl


def _add_edges(
    base: Any, state: Any, edges: Any, depth: Any, paths: Constant, units: Constant
) -> Any:
    """``base + A state``. Gathered flat, the tile goes through shared memory, not shuffles."""
    flat, firsts = tl.reshape(state, (paths * units,)), tl.arange(0, paths)[:, None] * units
    slot = 0
    while slot < depth:
        at = slot * units + tl.arange(0, units)[None, :]
        sources = tl.reshape(firsts + tl.load(edges[0] + at), (paths * units,))
        base += tl.load(edges[1] + at) * tl.reshape(tl.gather(flat, sources, 0), (paths, units))
        slot += 1
    return base


def drive(
    states: Any,
    before: Any,
    restarts: Any,
    leak_rates: Any,
    edges: Any,
    depth: int,
    n_units: int,
    n_steps: int,
    units: Constant,
) -> None:
    """Turn ``states`` ``(B, T, N)`` from ``W u + b`` into the states. A program has one series."""
    series, unit = tl.program_id(0).to(tl.int64), tl.arange(0, units)[None, :]
    real = unit < n_units
    leak_rate = tl.load(leak_rates + unit, real, 0)
    state = tl.load(before + series * n_units + unit, real, 0)
    row = series * n_steps
    while row < (series + 1) * n_steps:
        fresh, at = tl.load(restarts + row) != 0, states + row * n_units + unit
        state = tl.where(fresh, 0, state)
        total = _add_edges(tl.load(at, real, 0), state, edges, depth, 1, units)
        state = leaky_update(state, total, tl.where(fresh, 1, leak_rate))
        tl.store(at, state, real)
        row += 1


def reverse_drive(
    grads: Any,
    olds: Any,
    drives: Any,
    restarts: Any,
    leak_rates: Any,
    edges: Any,
    transposed: Any,
    depth: int,
    transposed_depth: int,
    n_units: int,
    n_steps: int,
    units: Constant,
) -> None:
    """Add to each state's gradient in ``grads`` what the later states owe to it.

    ``olds`` are the states before each step, and ``drives`` are ``W u + b``.
    """
    series, unit = tl.program_id(0).to(tl.int64), tl.arange(0, units)[None, :]
    real = unit < n_units
    leak_rate = tl.load(leak_rates + unit, real, 0)
    carried = tl.zeros_like(leak_rate)
    row = (series + 1) * n_steps - 1
    while row >= series * n_steps:
        at = row * n_units + unit
        carried += tl.load(grads + at, real, 0)
        tl.store(grads + at, carried, real)
        old = tl.load(olds + at, real, 0)
        total = _add_edges(tl.load(drives + at, real, 0), old, edges, depth, 1, units)
        of_old, of_drive, _ = leaky_update_back(old, total, leak_rate, carried)
        carried = _add_edges(of_old, of_drive, transposed, transposed_depth, 1, units)
        carried = tl.where(tl.load(restarts + row) != 0, 0, carried)
        row -= 1


def _column(tile: Any, chosen: Any) -> Any:
    """Each path's one ``chosen`` entry, ``(paths, 1)``."""
    return tl.sum(tl.where(chosen, tile, 0), 1, keep_dims=True)


def _drawn_row(
    table: Any, predicted: Any, step: Any, word: Any, column: Any, n_columns: Any, n_splits: Any
) -> Any:
    """The row of the residuals that each path draws, from the leaf that its keys lead to."""
    split_keys, thresholds, leaf_starts, leaf_sizes, _ = table
    node, level = tl.zeros(word.shape, tl.int32), n_splits
    while level > 0:
        key = tl.load(split_keys + node).to(tl.int32)
        keys = tl.where(key < n_columns, predicted, step)
        own = _column(keys, column == tl.where(key < n_columns, key, key - n_columns))
        node = child_node(node, own, tl.load(thresholds + node))
        level //= 2
    leaf = node - n_splits
    return tl.load(leaf_starts + leaf) + pick(word, tl.load(leaf_sizes + leaf))


def _onto_circles(value: Any, circles: Any, n_circles: Any, column: Any) -> Any:
    circle = 0
    while circle < n_circles:
        at = tl.load(circles + circle).to(tl.int32)
        cosine, sine = onto_circle(_column(value, column == at), _column(value, column == at + 1))
        value = tl.where(column == at, cosine, tl.where(column == at + 1, sine, value))
        circle += 1
    return value


def roll(
    out: Any,
    values: Any,
    states: Any,
    streams: Any,
    scales: Any,
    forcing: Any,
    edges: Any,
    per_unit: Any,
    per_column: Any,
    table: Any,
    circles: Any,
    scale_by_path: int,
    scale_by_step: int,
    forcing_by_path: int,
    forcing_by_step: int,
    forcing_by_column: int,
    depth: int,
    n_splits: int,
    n_rows: int,
    n_circles: int,
    n_paths: int,
    n_units: int,
    n_steps: int,
    first_counter: int,
    start: int,
    stop: int,
    n_columns: Constant,
    columns: Constant,
    paths: Constant,
    units: Constant,
) -> None:
    """Write ``out[:, start:stop]``, and move ``values`` and ``states`` on to the last step.

    The rows of ``per_unit`` are ``b``, ``α``, and for each column ``W`` and the readout's weights.
    Those of ``per_column`` are the readout's bias, the three limits, and its weights on the value.
    """
    path = tl.program_id(0).to(tl.int64) * paths + tl.arange(0, paths)[:, None]
    unit, column = tl.arange(0, units)[None, :], tl.arange(0, columns)[None, :]
    alive = path < n_paths
    real_unit, real = alive & (unit < n_units), alive & (column < n_columns)
    state = tl.load(states + path * n_units + unit, real_unit, 0)
    value = tl.load(values + path * n_columns + column, real, 0)
    stream = tl.load(streams + path, alive, 0)
    bias, leak_rate = tl.load(per_unit + unit), tl.load(per_unit + units + unit)
    offset, longest = tl.load(per_column + column), tl.load(per_column + columns + column)
    lower = tl.load(per_column + 2 * columns + column)
    upper = tl.load(per_column + 3 * columns + column)
    tl.debug_barrier()  # every thread has read the start before any overwrites it
    t = tl.cast(start, tl.int64)
    while t < stop:
        total, predicted = bias + tl.zeros_like(state), offset + tl.zeros_like(value)
        for c in range(n_columns):
            given = _column(value, column == c)
            total += tl.load(per_unit + (2 + c) * units + unit) * given
            predicted += tl.load(per_column + (4 + c) * columns + column) * given
        state = leaky_update(state, _add_edges(total, state, edges, depth, paths, units), leak_rate)
        for c in range(n_columns):
            weights = tl.load(per_unit + (2 + n_columns + c) * units + unit)
            predicted += tl.where(column == c, tl.sum(weights * state, 1, keep_dims=True), 0)

        push = forcing + path * forcing_by_path + t * forcing_by_step + column * forcing_by_column
        step = plausible_step(predicted - value, longest) + tl.load(push, real, 0)
        predicted = value + step
        word = random_word(stream, first_counter + t)
        row = _drawn_row(table, predicted, step, word, column, n_columns, n_splits)
        noise = tl.load(table[4] + tl.minimum(row, n_rows - 1) * n_columns + column, real, 0)
        scale = tl.load(scales + path * scale_by_path + t * scale_by_step, alive, 0)
        value = predicted + scale * noise
        value = tl.where(value < lower, lower, tl.where(value > upper, upper, value))
        if n_columns > 1:
            value = _onto_circles(value, circles, n_circles, column)
        tl.store(out + (path * n_steps + t) * n_columns + column, value, real)
        t += 1
    tl.store(states + path * n_units + unit, state, real_unit)
    tl.store(values + path * n_columns + column, value, real)
