"""Kinetics and probabilities, from the paths of any model."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rctorch.kinetics import Cores, Dwells, Kinetics
from rctorch.series import Series
from rctorch.transitions._contract import PathModel
from rctorch.transitions._design import Design
from rctorch.transitions._intervals import Bootstrap
from rctorch.transitions._settings import TransitionSettings

Floats = NDArray[np.floating]

_N_PATHS = 32
_BATCH_VALUES = 2**20
_WANTED_TRANSITIONS, _FEWEST_STEPS, _MOST_STEPS = 5000, 2**18, 2**23


def simulated_dwells(
    model: PathModel, cores: Cores, n_steps: int, seed: int, controls: Tensor | None = None
) -> Dwells:
    """The dwells in ``n_steps`` of generated time. Paths are dropped batch by batch."""
    n_batches = -(-n_steps * cores.centres.shape[1] // _BATCH_VALUES)
    length = max(n_steps // (n_batches * _N_PATHS), 8 * cores.window)
    seeds = np.random.default_rng(seed).integers(2**62, size=n_batches).tolist()
    batches = (model.simulate(_N_PATHS, length, seed, controls) for seed in seeds)
    return Dwells.join([cores.dwells(Series.from_paths(batch)) for batch in batches])


def model_kinetics(
    model: PathModel,
    settings: TransitionSettings,
    design: Design,
    cores: Cores,
    counted: Kinetics,
    seed: int,
    controls: Tensor | None = None,
    verbose: bool = False,
) -> Kinetics:
    """The kinetics of long generated paths at constant ``controls``, with intervals."""
    dwells = counted.dwells
    if controls is not None:  # the rate there may be quite another
        dwells = simulated_dwells(model, cores, _FEWEST_STEPS, seed, controls)
    n_seen = max(dwells.n_transitions, controls is not None)
    per_transition = int(dwells.length.sum()) / n_seen if n_seen else 0
    n_steps = int(np.clip(_WANTED_TRANSITIONS * per_transition, _FEWEST_STEPS, _MOST_STEPS))
    result = replace(counted, dwells=simulated_dwells(model, cores, n_steps, seed, controls))
    bootstrap = Bootstrap(
        model, settings, design, counted, lambda paths: replace(counted, dwells=cores.dwells(paths))
    )
    return replace(result, intervals=bootstrap.intervals(result, seed, controls, verbose))


def transition_probability(
    cores: Cores, history: Floats, blocks: Iterable[Tensor], n_paths: int
) -> float:
    """The share of paths, in ``blocks`` of time, that enter a new core after ``history``.

    A core is new if it is not the one that the history visited last. Where the history has visited
    none, the first one entered takes its place.
    """
    past = cores.dwells(Series.from_paths(history[None]))
    homes, moved = np.full(n_paths, past.state[-1] if len(past.state) else -1), np.zeros(n_paths)
    joined = np.broadcast_to(history, (n_paths, *history.shape))
    for block in blocks:
        # The end of what came before fills the moving average's first windows.
        tail = joined[:, max(0, joined.shape[1] - cores.window + 1) :]
        joined = np.concatenate([tail, block.numpy(force=True)], axis=1)
        dwells = cores.dwells(Series.from_paths(joined))
        path = dwells.start // joined.shape[1]
        is_first = ~dwells.entered & (homes[path] < 0)
        homes[path[is_first]] = dwells.state[is_first]
        moved[path[dwells.state != homes[path]]] = 1
        if moved.all():
            break
    return float(moved.mean())
