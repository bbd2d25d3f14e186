"""The forward-backward pass of a hidden chain, with one hidden state in each vector lane.

Each state carries what the last samples looked like if it is the true one: their noise, and the
jumps that came before. Histories that lead into one state are averaged, so the cost per sample does
not grow with the length of the memory. Time runs through a ring, so neither does the storage.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rctorch._backend import (
    WIDTH,
    Array,
    add_to,
    bare_kernel,
    formula,
    gather,
    limit,
    load,
    repeat,
    store,
    total,
)

START = WIDTH  # the row of the tables that leads into the first sample of a stretch
N_LAGS = 3
AVERAGING_RATES = (1 / 6, 1 / 30, 1 / 150, 1 / 750)
N_NOISE = N_LAGS + len(AVERAGING_RATES)
N_FEATURES = N_NOISE + 3  # also the level two and three samples ago, and its fastest average
BLOCK = 256  # samples that are scored together; the backward pass looks at least this far ahead

_ROWS, _RING = WIDTH + 1, 4 * BLOCK
_LAST, _SQUARE = _RING - 1, WIDTH * WIDTH
_HISTORY = N_FEATURES * WIDTH
_NEGLIGIBLE, _MINOR = 1e-8, 1e-3
_FARTHEST = 30.0
_BELL_FLOOR = 0.999 / sum((_FARTHEST / 32) ** n / math.factorial(n) for n in range(6)) ** 32
_FAST = AVERAGING_RATES[0]

# Sums over time, each a square with a row for the earlier state and a lane for the later.
COUNTS, INLIERS, OUTLIERS = range(3)
# And for each column: Σ r², Σ r / σ², the features' moments, and those of the levels' history.
N_SHARED, N_PER_COLUMN = 3, 4
SQUARES, PULLS, MOMENTS, TRAILS = range(N_PER_COLUMN)
# The rows of MOMENTS after those of the features and the jump.
FEATURE_PULLS, TRAIL_PULLS, MEANS = range(N_FEATURES + 1, N_FEATURES + 4)
_N_TRAILS = N_NOISE - 1


class Tables(NamedTuple):
    """A chain for the kernel, in float32. The first axis is the fold that it is used for."""

    transitions: Array  # (F, 17, 16)
    heights: Array  # (F, 17, 16): each transition's probability times the peak of its density
    floors: Array  # (F,): the density of outliers
    means: Array  # (F, d, 17, 16), before the history's part
    precisions: Array  # (F, d, 17, 16)
    levels: Array  # (F, d, 16)
    weights: Array  # (F, d, N_FEATURES)
    settling: Array  # (d,): samples' worth of belief that a stretch starts with no offset
    slopes: Array  # (d, 2 + _N_TRAILS): how a prediction moves with each level that it has met


class Results(NamedTuple):
    """What a pass adds to. Those of the last four that are empty are left out."""

    scores: Array  # (n_blocks,) log-likelihoods
    sums: Array  # (n_folds, (N_SHARED + d N_PER_COLUMN) 16 16)
    members: Array  # (n_levels, 16): one where a hidden state belongs to a level
    labels: Array  # (T,)
    probabilities: Array  # (T, n_levels)
    tallies: Array  # (n_owners, K, K): the expected steps from state to state


class Ring(NamedTuple):
    joint: Array  # P(earlier, later | the past), for the earlier states that are possible
    inliers: Array
    sources: Array
    n_sources: Array
    arrivals: Array  # its sum over the earlier states
    filtered: Array
    smoothed: Array
    histories: Array
    residuals: Array  # the sample less the history's part, for each earlier state
    scales: Array  # below one after a missing sample, and zero at one
    sums: Array
    trails: Array
    merged: Array
    owners: Array
    strides: Array

    @classmethod
    def make(cls, n_columns: int) -> "Ring":
        def floats(*shape: int) -> Array:
            return np.empty(shape, np.float32)

        return cls(
            floats(_RING, _SQUARE),
            floats(_RING, _SQUARE),
            np.empty((_RING, WIDTH), np.int64),
            np.empty(_RING, np.int64),
            floats(_RING, WIDTH),
            floats(_RING, WIDTH),
            floats(_RING, WIDTH),
            np.zeros((_RING, n_columns, _HISTORY), np.float32),
            floats(_RING, n_columns, _ROWS),
            floats(_RING),
            np.zeros((N_SHARED + n_columns * N_PER_COLUMN) * _SQUARE, np.float32),
            np.zeros((1 + _N_TRAILS) * WIDTH, np.float32),
            np.zeros(_HISTORY, np.float32),
            np.empty(_RING, np.int64),
            (np.arange(WIDTH, dtype=np.uint32) % N_FEATURES) * np.uint32(WIDTH),
        )


@formula
def _bell(half_square: Any) -> Any:
    """``exp(-u)``, by a quintic at u / 32 and five squarings; nothing from ``_FARTHEST`` on."""
    v = limit(half_square, _FARTHEST) * (1 / 32)
    root = 1.0 / (1.0 + v * (1.0 + v * (0.5 + v * (1 / 6 + v * (1 / 24 + v * (1 / 120))))))
    for _ in range(5):
        root = root * root
    return root - _BELL_FLOOR


@formula
def _weigh(values: Array, t: int, fold: int, tables: Tables, work: Ring) -> float:
    """Fill in the joint probabilities at ``t``, and return the density of the sample."""
    slot, before, n_columns = t & _LAST, (t - 1) & _LAST, values.shape[1]
    scale = work.scales[slot]
    shrunk = np.float32(1)
    for column in range(n_columns):
        left, past = (
            repeat(values, t * n_columns + column),
            (before * n_columns + column) * _HISTORY,
        )
        for feature in range(N_FEATURES):
            weight = tables.weights[fold, column, feature]
            left = left - load(work.histories, past + feature * WIDTH) * weight
        store(work.residuals, (slot * n_columns + column) * _ROWS, left)
        work.residuals[slot, column, START] = values[t, column]
        shrunk *= scale
    zero = repeat(tables.floors, 0) * 0.0
    arrivals = zero
    for rank in range(work.n_sources[slot]):
        source = work.sources[slot, rank]
        prior = np.float32(1) if source == START else work.filtered[before, source]
        row, at = (fold * _ROWS + source) * WIDTH, slot * _SQUARE + rank * WIDTH
        joint = load(tables.transitions, row) * prior
        if scale > 0:
            square = zero
            for column in range(n_columns):
                cell = ((fold * n_columns + column) * _ROWS + source) * WIDTH
                residual = work.residuals[slot, column, source] - load(tables.means, cell)
                square = square + residual * residual * load(tables.precisions, cell)
            bell = _bell(square * (np.float32(0.5) * scale * scale))
            inlier = load(tables.heights, row) * (prior * shrunk) * bell
            store(work.inliers, at, inlier)
            joint = joint * tables.floors[fold] + inlier
        store(work.joint, at, joint)
        arrivals = arrivals + joint
    density = total(arrivals)
    store(work.arrivals, slot * WIDTH, arrivals + 1e-30)
    store(work.filtered, slot * WIDTH, arrivals * (np.float32(1) / density))
    return density


@formula
def _remember(values: Array, t: int, fold: int, age: int, tables: Tables, work: Ring) -> None:
    """Average the histories that lead into each state, and add the sample at ``t`` to them."""
    slot, before, n_columns = t & _LAST, (t - 1) & _LAST, values.shape[1]
    histories, share = work.histories, 1.0 / load(work.arrivals, slot * WIDTH)
    zero = share * 0.0
    for column in range(n_columns):
        now, past = (slot * n_columns + column) * _HISTORY, (before * n_columns + column) * _HISTORY
        levels = load(tables.levels, (fold * n_columns + column) * WIDTH)
        noise = values[t, column] - levels
        quickest = 1 / (age + 1 + tables.settling[column])
        if age == 0:
            for feature in range(N_FEATURES):
                kept = 1.0 if feature < N_LAGS else quickest if feature < N_NOISE else 0.0
                store(histories, now + feature * WIDTH, noise * kept)
            continue
        n1 = n2 = n3 = m1 = m2 = m3 = m4 = e1 = e2 = e3 = zero
        for rank in range(work.n_sources[slot]):
            source = work.sources[slot, rank]
            weight, at = load(work.joint, slot * _SQUARE + rank * WIDTH) * share, past + source
            n1 = n1 + weight * repeat(histories, at)
            n2 = n2 + weight * repeat(histories, at + WIDTH)
            n3 = n3 + weight * repeat(histories, at + 2 * WIDTH)
            m1 = m1 + weight * repeat(histories, at + 3 * WIDTH)
            m2 = m2 + weight * repeat(histories, at + 4 * WIDTH)
            m3 = m3 + weight * repeat(histories, at + 5 * WIDTH)
            m4 = m4 + weight * repeat(histories, at + 6 * WIDTH)
            e1 = e1 + weight * (tables.levels[fold, column, source] - levels)
            e2 = e2 + weight * repeat(histories, at + 7 * WIDTH)
            e3 = e3 + weight * repeat(histories, at + 9 * WIDTH)
        if work.scales[slot] == 0:
            noise = zero
            for feature, part in enumerate((n1, n2, n3, m1, m2, m3, m4)):
                noise = noise + part * tables.weights[fold, column, feature]
        store(histories, now, noise)
        store(histories, now + WIDTH, n1)
        store(histories, now + 2 * WIDTH, n2)
        store(histories, now + 3 * WIDTH, m1 + (noise - m1) * max(quickest, _FAST))
        store(histories, now + 4 * WIDTH, m2 + (noise - m2) * max(quickest, AVERAGING_RATES[1]))
        store(histories, now + 5 * WIDTH, m3 + (noise - m3) * max(quickest, AVERAGING_RATES[2]))
        store(histories, now + 6 * WIDTH, m4 + (noise - m4) * max(quickest, AVERAGING_RATES[3]))
        store(histories, now + 7 * WIDTH, e1)
        store(histories, now + 8 * WIDTH, e1 + e2)
        # The offset keeps a decayed jump from becoming a subnormal number, which is slow.
        store(histories, now + 9 * WIDTH, (e1 + e3) * (1 - _FAST) + 1e-12)


@formula
def _smooth(first: int, last: int, work: Ring) -> None:
    """The probabilities of the states from ``first`` to ``last``, given the samples so far."""
    store(work.smoothed, (last & _LAST) * WIDTH, load(work.filtered, (last & _LAST) * WIDTH))
    for t in range(last, first, -1):
        slot, before = t & _LAST, (t - 1) & _LAST
        filtered = load(work.filtered, before * WIDTH)
        if work.sources[slot, 0] == START:
            store(work.smoothed, before * WIDTH, filtered)
            continue
        ratio = load(work.smoothed, slot * WIDTH) / load(work.arrivals, slot * WIDTH)
        store(work.smoothed, before * WIDTH, filtered * 0.0)
        for rank in range(work.n_sources[slot]):
            pairs = load(work.joint, slot * _SQUARE + rank * WIDTH) * ratio
            work.smoothed[before, work.sources[slot, rank]] = total(pairs)


@formula
def _add(sums: Array, square: int, row: int, lanes: Any) -> None:
    add_to(sums, square * _SQUARE + row * WIDTH, lanes)


@formula
def _gather_moments(t: int, fold: int, n_states: int, tables: Tables, work: Ring) -> None:
    """Add the step into ``t`` to the sums from which the chain is estimated anew."""
    slot, before, n_columns = t & _LAST, (t - 1) & _LAST, tables.means.shape[1]
    sums, trails, scale = work.sums, work.trails, work.scales[slot]
    now, earlier = load(work.smoothed, slot * WIDTH), load(work.smoothed, before * WIDTH)
    if work.sources[slot, 0] == START:
        for trail in range(1 + _N_TRAILS):
            store(trails, trail * WIDTH, now if trail <= N_LAGS else now * 0.0)
        return
    ratio = now / load(work.arrivals, slot * WIDTH)
    for column in range(n_columns):
        squares = N_SHARED + column * N_PER_COLUMN
        pull = precision = np.float32(0)
        for rank in range(work.n_sources[slot]):
            source, at = work.sources[slot, rank], slot * _SQUARE + rank * WIDTH
            if column == 0:
                _add(sums, COUNTS, source, load(work.joint, at) * ratio)
            if scale == 0 or work.smoothed[before, source] < _MINOR:
                continue
            weight = load(work.inliers, at) * ratio
            if column == 0:
                _add(sums, INLIERS, source, weight)
                _add(sums, OUTLIERS, source, load(work.joint, at) * ratio - weight)
            cell = ((fold * n_columns + column) * _ROWS + source) * WIDTH
            residual = work.residuals[slot, column, source] - load(tables.means, cell)
            weight = weight * (scale * scale)
            _add(sums, squares + SQUARES, source, weight * residual * residual)
            weight = weight * load(tables.precisions, cell)
            _add(sums, squares + PULLS, source, weight * residual)
            levels = load(tables.levels, (fold * n_columns + column) * WIDTH)
            jump = total(weight * (tables.levels[fold, column, source] - levels))
            own_pull, own_precision = total(weight * residual), total(weight)
            past = (before * n_columns + column) * _HISTORY + source
            features = gather(work.histories[before, column, source:], work.strides, 0)
            weighted = features * own_precision
            for feature in range(N_FEATURES):
                value = repeat(work.histories, past + feature * WIDTH)
                _add(sums, squares + MOMENTS, feature, weighted * value)
            _add(sums, squares + MOMENTS, N_FEATURES, features * jump)
            _add(sums, squares + MOMENTS, MEANS, weighted)
            _add(sums, squares + MOMENTS, FEATURE_PULLS, features * own_pull)
            pull, precision = pull + own_pull, precision + own_precision
        # A level also acts through the history, which is followed here on average only.
        trail = now * 0.0
        for index in range(1, 1 + _N_TRAILS):
            seen = load(trails, index * WIDTH)
            trail = (
                trail
                + (seen - earlier if index <= N_LAGS else seen) * tables.slopes[column, 1 + index]
            )
        mixed = now * tables.slopes[column, 0] + earlier * tables.slopes[column, 1] + trail * 0.5
        store(work.merged, 0, trail * precision)
        for state in range(n_states):
            _add(sums, squares + TRAILS, state, mixed * work.merged[state])
        _add(sums, squares + MOMENTS, TRAIL_PULLS, trail * pull)
    store(trails, 2 * WIDTH, load(trails, WIDTH))
    store(trails, WIDTH, earlier)
    for index in range(len(AVERAGING_RATES)):
        average = load(trails, (N_LAGS + index) * WIDTH)
        store(
            trails,
            (N_LAGS + index) * WIDTH,
            average + (now - average + 1e-12) * AVERAGING_RATES[index],
        )


@formula
def _describe(t: int, results: Results, work: Ring) -> None:
    """Write the likeliest level at ``t``, the levels' probabilities, and the expected steps."""
    slot, highest = t & _LAST, np.float32(-1)
    now = load(work.smoothed, slot * WIDTH)
    for level in range(len(results.members)):
        probability = total(now * load(results.members, level * WIDTH))
        if len(results.probabilities):
            results.probabilities[t, level] = probability
        if probability > highest:
            highest, results.labels[t] = probability, level
    if work.sources[slot, 0] != START:
        ratio = now / load(work.arrivals, slot * WIDTH)
        for rank in range(work.n_sources[slot]):
            store(work.merged, 0, load(work.joint, slot * _SQUARE + rank * WIDTH) * ratio)
            for state in range(results.tallies.shape[2]):
                results.tallies[work.owners[slot], work.sources[slot, rank], state] += work.merged[
                    state
                ]


@bare_kernel
def run(
    values: Array, starts: Array, owners: Array, tables: Tables, results: Results, work: Ring
) -> None:
    """Pass over ``values`` ``(T, d)``, in which NaN is a missing sample.

    A stretch begins at each row in ``starts``, which ends with ``T``, and belongs to the recording
    in ``owners``. Blocks take the folds of ``tables``, and of the sums, in turn.
    """
    n_states, stretch, done = results.tallies.shape[2], -1, 0
    product, spread = 1.0, 1.0
    for t in range(len(values)):
        slot, before, fold = t & _LAST, (t - 1) & _LAST, 0
        if len(tables.floors) > 1:
            fold = (t // BLOCK) % len(tables.floors)
        n_sources = 0
        if t == starts[stretch + 1]:
            stretch, n_sources, spread, work.sources[slot, 0] = stretch + 1, 1, 1.0, START
        else:
            for state in range(n_states):
                work.sources[slot, n_sources] = state
                n_sources += work.filtered[before, state] > _NEGLIGIBLE
        work.n_sources[slot], work.owners[slot] = n_sources, owners[stretch]
        if math.isnan(values[t, 0]):
            work.scales[slot], spread = 0, 1 + min(1.0, tables.weights[fold, 0, 0] ** 2) * spread
        else:
            work.scales[slot], spread = 1.0 if spread == 1 else 1 / math.sqrt(spread), 1.0
        product *= _weigh(values, t, fold, tables, work)
        _remember(values, t, fold, t - starts[stretch], tables, work)
        is_last = t + 1 == len(values)
        if t % 8 == 7 or is_last:
            results.scores[t // BLOCK] += math.log(product)
            product = 1.0
        if t + 2 - done < _RING - 1 and not is_last:
            continue
        stop = t + 1 if is_last else done + _RING - BLOCK
        if len(results.sums) or len(results.labels):
            _smooth(done, t, work)
        for row in range(done, stop if len(results.labels) else done):
            _describe(row, results, work)
        for first in range(done, stop if len(results.sums) else done, BLOCK):
            for row in range(first, min(stop, first + BLOCK)):
                _gather_moments(row, (first // BLOCK) % len(tables.floors), n_states, tables, work)
            sums = results.sums[(first // BLOCK) % len(results.sums)]
            for index in range(len(work.sums)):
                sums[index] += work.sums[index]
                work.sums[index] = 0
        done = stop
