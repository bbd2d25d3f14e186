"""reservoirpy and resdag, each in its fastest forms, doing the work of ``sample`` and ``fit``.

The samplers run this library's own matrices in float32, and add pooled noise.
"""

import numpy as np
import torch

LEAK_RATE, RIDGE, DEGREE, RADIUS = 0.3, 1e-6, 4, 0.2


def _arrays(loop):
    reservoir = loop.reservoir
    parts = (reservoir.input_weights, reservoir.bias, loop.readout.weight, loop.noise.residuals)
    return reservoir.adjacency(), *(part.numpy(force=True) for part in parts)


def numpy_sampler(loop, n_paths, n_steps):
    from reservoirpy.nodes import Reservoir

    graph, w_in, bias, w_out, residuals = _arrays(loop)
    node, d = Reservoir(W=graph, Win=w_in, lr=LEAK_RATE, dtype=np.float32), w_in.shape[1]
    node.bias = bias[:, None]  # paths on the last axis

    def sample():
        paths = residuals[
            np.random.default_rng(0).integers(len(residuals), size=(n_steps, n_paths))
        ]
        state, value = {"out": np.zeros((len(bias), n_paths), np.float32)}, paths[0].T
        for row in paths:
            state = node._step(state, value)
            row += (w_out[:, :d] @ value + w_out[:, d:] @ state["out"]).T
            value = row.T
        return paths

    return sample


def jax_sampler(loop, n_paths, n_steps, *, dense, axis):
    import jax
    from jax import numpy as jnp
    from jax.experimental.sparse import BCOO
    from reservoirpy.jax.nodes import Reservoir

    graph, *rest = _arrays(loop)
    w_in, bias, w_out, residuals = map(jnp.asarray, rest)
    node, d = Reservoir(len(bias), lr=LEAK_RATE), w_in.shape[1]
    node.W = jnp.asarray(graph.toarray()) if dense else BCOO.from_scipy_sparse(graph)
    node.Win, node.bias = w_in, bias

    def one_path(state, value, noise):
        state = node._step({"out": state}, value)["out"]
        return state, w_out[:, :d] @ value + w_out[:, d:] @ state + noise

    def step(carried, noise):
        carried = jax.vmap(one_path, (axis, 0, 0), (axis, 0))(*carried, noise)
        return carried, carried[1]

    @jax.jit
    def run(rows):
        state = jnp.moveaxis(jnp.zeros((n_paths, len(bias))), 0, axis)
        return jax.lax.scan(step, (state, jnp.zeros((n_paths, d))), residuals[rows])[1]

    rng = np.random.default_rng(0)
    return lambda: np.asarray(run(rng.integers(len(residuals), size=(n_steps, n_paths))))


def resdag_sampler(loop, n_paths, n_steps, *, dense):
    from resdag import ESNCell

    graph, w_in = _arrays(loop)[:2]
    (n_units, d), residuals = w_in.shape, loop.noise.residuals
    cell = ESNCell(
        n_units,
        d,
        leak_rate=LEAK_RATE,
        sparse=not dense,
        topology=lambda n: torch.from_numpy(graph.toarray()),
    ).to(residuals.device)
    of_value, of_units = loop.readout.weight.T.split([d, n_units])

    @torch.inference_mode()
    def sample():
        paths = residuals[
            torch.randint(len(residuals), (n_steps, n_paths), device=residuals.device)
        ]
        state, value = paths.new_zeros(n_paths, n_units), paths[0]
        for row in paths:
            state = cell([value], state)[1]
            value = row.addmm_(state, of_units).add_(value @ of_value).clamp_(-9, 9)
        return paths.cpu()

    return sample


def samplers(loop, n_paths, n_steps):
    """``(peer, call)`` for every form that could be the fastest."""
    request = (loop, n_paths, n_steps)
    yield "reservoirpy NumPy", numpy_sampler(*request)
    for dense in (False, True) if loop.reservoir.n_units <= 400 else (False,):
        yield "resdag", resdag_sampler(*request, dense=dense)
        for axis in (0, 1) if n_paths > 1 else (0,):
            yield "reservoirpy JAX", jax_sampler(*request, dense=dense, axis=axis)


def reservoirpy_fit(x, n_units, on_jax=False):
    if on_jax:
        from reservoirpy.jax.nodes import Reservoir, Ridge
    else:
        from reservoirpy.nodes import Reservoir, Ridge
    graph = {"sr": RADIUS, "rc_connectivity": DEGREE / n_units, "input_connectivity": 1.0}
    dtype = np.float32 if on_jax else np.float64
    states = Reservoir(n_units, lr=LEAK_RATE, **graph, dtype=dtype, seed=0).run(x[:-1])
    return np.asarray(Ridge(RIDGE * len(x)).fit(states, x[1:]).Wout)


@torch.no_grad()
def resdag_fit(x, n_units):
    from resdag import CholeskyReadoutLayer, ESNLayer

    series, d = torch.tensor(x[None], dtype=torch.float32), x.shape[1]
    graph = {"topology": ("erdos_renyi", {"p": DEGREE / n_units}), "spectral_radius": RADIUS}
    layer = ESNLayer(n_units, d, leak_rate=LEAK_RATE, sparse=True, seed=0, **graph)
    CholeskyReadoutLayer(n_units, d, alpha=RIDGE * len(x)).fit(layer(series[:, :-1]), series[:, 1:])
