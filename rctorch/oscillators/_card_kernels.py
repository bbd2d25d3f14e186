"""The network's Runge-Kutta stages in Triton, and their exact adjoint.

A lane is one oscillator, and a state is a tuple with a tile ``(lanes, 1)`` for each variable. Lanes
read each other's stages from a tape. A program that holds a whole graph, or driven nodes, runs many
stages and keeps its states on the chip. For a larger graph each stage is a launch of its own.

A row of ``table`` has a stage's node, its weight, the next stage's node times ``h``, and ``h``.
"""

from typing import TYPE_CHECKING, Any

from rctorch._backend import Constant
from rctorch.oscillators._problem import between, diffusion

if TYPE_CHECKING:
    import triton.language as tl


def _lanes(n_nodes: Any, n_replicas: Any, span: Any, group: Any, lanes: Constant) -> Any:
    """Each lane's node and replica, and whether it is real. A program has span x group of them."""
    lane, n_groups = tl.arange(0, lanes)[:, None], tl.cdiv(n_replicas, group)
    node = tl.program_id(0) // n_groups * span + lane // group
    replica = tl.program_id(0) % n_groups * group + lane % group
    return node, replica, (lane < span * group) & (node < n_nodes) & (replica < n_replicas)


def _load(at: Any, real: Any, n_variables: Constant) -> Any:
    state: Any = ()
    for v in tl.static_range(n_variables):
        state += (tl.load(at + v, real, 0),)
    return state


def _store(at: Any, state: Any, real: Any, n_variables: Constant) -> None:
    for v in tl.static_range(n_variables):
        tl.store(at + v, state[v], real)


def _sum(first: Any, factor: Any, second: Any, n_variables: Constant) -> Any:
    """``first + factor * second``."""
    state: Any = ()
    for v in tl.static_range(n_variables):
        state += (first[v] + factor * second[v],)
    return state


def _zeros(like: Any, n_variables: Constant) -> Any:
    state: Any = ()
    for _ in tl.static_range(n_variables):
        state += (tl.zeros_like(like),)
    return state


def _row(graph: Any, node: Any, real: Any) -> Any:
    """Where each lane's edges begin and end, and the most that any has."""
    begin, end = tl.load(graph[0] + node, real, 0), tl.load(graph[0] + node + 1, real, 0)
    return begin, end, tl.max(end - begin)


def _pull(
    states: Any, width: Any, graph: Any, row: Any, n_variables: Constant, breadth: Constant
) -> Any:
    """Σ_j w_ij v_j, ``breadth`` edges at a time. ``states`` point at each lane's replica."""
    begin, end, most = row
    edge = begin + tl.arange(0, breadth)[None, :]
    terms = _zeros(tl.zeros(edge.shape, graph[2].dtype.element_ty), n_variables)
    while most > 0:
        present = edge < end
        sources = _load(states + tl.load(graph[1] + edge, present, 0) * width, present, n_variables)
        terms = _sum(terms, tl.load(graph[2] + edge, present, 0), sources, n_variables)
        edge += breadth
        most -= breadth
    pull: Any = ()
    for v in tl.static_range(n_variables):
        pull += (tl.sum(terms[v], 1, keep_dims=True),)
    return pull


def _coupled(
    pull: Any, degree: Any, state: Any, mixing: Any, n_variables: Constant, mixed: Constant
) -> Any:
    """Γ Σ_j w_ij (v_j - u_i)."""
    coupled: Any = ()
    for v in tl.static_range(n_variables):
        if mixed:
            term = tl.zeros_like(degree)
            for w in tl.static_range(n_variables):
                term += tl.load(mixing + v * n_variables + w) * diffusion(pull[w], degree, state[w])
        else:
            term = diffusion(pull[v], degree, state[v])
        coupled += (term,)
    return coupled


def advance(
    tape: Any,
    carried: Any,
    out: Any,
    drivers: Any,
    graph: Any,
    degrees: Any,
    constants: Any,
    coupling: Any,
    mixing: Any,
    table: Any,
    n_nodes: int,
    n_replicas: int,
    span: int,
    group: int,
    n_stages: int,
    substeps: int,
    n_drivers: int,
    n_slots: int,
    first: int,
    last: int,
    field: Constant,
    n_variables: Constant,
    driven: Constant,
    mixed: Constant,
    lanes: Constant,
    breadth: Constant,
) -> None:
    """Take stages ``first`` up to ``last``, which for driven nodes are whole steps.

    Stage ``j`` has its state in ``tape[j % n_slots]``, and each whole step goes to ``out``. Between
    launches, ``carried`` holds the substep's origin and the sum of its slopes.
    """
    node, replica, real = _lanes(n_nodes, n_replicas, span, group, lanes)
    width, own = n_replicas * n_variables, replica * n_variables
    at, size, per_step = node * width + own, tl.cast(n_nodes, tl.int64) * width, n_stages * substeps
    degree, strength = tl.load(degrees + node, real, 0), tl.load(coupling)
    row = _row(graph, node, real)
    stage = _load(tape + first % n_slots * size + at, real, n_variables)
    origin = _load(carried + at, real, n_variables)
    total = _load(carried + size + at, real, n_variables)
    if driven:
        per_time = tl.cast(n_drivers, tl.int64) * width
        after = _pull(
            drivers + first // per_step * per_time + own, width, graph, row, n_variables, breadth
        )
        before = after
    j = first
    while j < last:
        s = j % n_stages
        if driven:
            if j % per_step == 0:
                before, later = after, drivers + (j // per_step + 1) * per_time
                after = _pull(later + own, width, graph, row, n_variables, breadth)
            fraction = (j % per_step // n_stages + tl.load(table + 4 * s)) / substeps
            pull: Any = ()
            for v in tl.static_range(n_variables):
                pull += (between(before[v], after[v], fraction),)
        else:
            pull = _pull(tape + j % n_slots * size + own, width, graph, row, n_variables, breadth)
        coupled = _coupled(pull, degree, stage, mixing, n_variables, mixed)
        slope = _sum(field(stage, constants), strength, coupled, n_variables)
        total = _sum(total, tl.load(table + 4 * s + 1), slope, n_variables)
        if s == n_stages - 1:
            origin = _sum(origin, tl.load(table + 3), total, n_variables)
            stage, total = origin, _zeros(degree, n_variables)
        else:
            stage = _sum(origin, tl.load(table + 4 * s + 2), slope, n_variables)
        j += 1
        _store(tape + j % n_slots * size + at, stage, real, n_variables)
        if j % per_step == 0:
            _store(out + j // per_step * size + at, stage, real, n_variables)
        tl.debug_barrier()
    _store(carried + at, origin, real, n_variables)
    _store(carried + size + at, total, real, n_variables)


def reverse(
    of_slopes: Any,
    carried: Any,
    stages: Any,
    grads: Any,
    transposed: Any,
    degrees: Any,
    constants: Any,
    coupling: Any,
    mixing: Any,
    table: Any,
    n_nodes: int,
    n_replicas: int,
    span: int,
    group: int,
    n_stages: int,
    substeps: int,
    first: int,
    last: int,
    field: Constant,
    n_variables: Constant,
    driven: Constant,
    mixed: Constant,
    lanes: Constant,
    breadth: Constant,
) -> None:
    """From the gradient of the slope at stage ``last - 1``, find those down to stage ``first - 1``.

    ``field`` is the field's pullback, and ``mixing`` is Γᵀ. Between launches, ``carried`` holds the
    gradients of the substep's origin and of its end. ``grads`` are those of the whole steps.
    """
    node, replica, real = _lanes(n_nodes, n_replicas, span, group, lanes)
    width, own = n_replicas * n_variables, replica * n_variables
    at, size, per_step = node * width + own, tl.cast(n_nodes, tl.int64) * width, n_stages * substeps
    degree, strength = tl.load(degrees + node, real, 0), tl.load(coupling)
    if not driven:
        row = _row(transposed, node, real)
    j = last - 1
    of_slope = _load(of_slopes + j * size + at, real, n_variables)
    of_origin = _load(carried + at, real, n_variables)
    of_end = _load(carried + size + at, real, n_variables)
    zeros = _zeros(degree, n_variables)
    while j >= first:
        if driven:
            pull = zeros
        else:
            pull = _pull(of_slopes + j * size + own, width, transposed, row, n_variables, breadth)
        coupled = _coupled(pull, degree, of_slope, mixing, n_variables, mixed)
        stage = _load(stages + j * size + at, real, n_variables)
        of_stage = _sum(field(stage, constants, of_slope), strength, coupled, n_variables)
        of_origin = _sum(of_origin, 1, of_stage, n_variables)
        if j % per_step == 0:
            grad = _load(grads + j // per_step * size + at, real, n_variables)
            of_origin = _sum(of_origin, 1, grad, n_variables)
        if j % n_stages == 0:
            of_end = of_origin
        j -= 1
        entries = table + 4 * ((j + n_stages) % n_stages)
        of_slope = _sum(zeros, tl.load(entries + 1) * tl.load(entries + 3), of_end, n_variables)
        of_slope = _sum(of_slope, tl.load(entries + 2), of_stage, n_variables)
        if j >= 0:
            _store(of_slopes + j * size + at, of_slope, real, n_variables)
        tl.debug_barrier()
    _store(carried + at, of_origin, real, n_variables)
    _store(carried + size + at, of_end, real, n_variables)
