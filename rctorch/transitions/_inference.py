"""A model's kinetics, with the uncertainty that finite training data leaves in them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit
from torch import Tensor
from tqdm import tqdm

from rctorch.kinetics import Cores, Dwells, Kinetics
from rctorch.series import Series
from rctorch.transitions._contract import PathModel
from rctorch.transitions._model import TransitionModel

Floats = NDArray[np.floating]

_N_PATHS = 32
_BATCH_VALUES = 2**20
_WANTED_TRANSITIONS, _FEWEST_STEPS, _MOST_STEPS = 5000, 2**18, 2**23
_N_RESAMPLES, _MOST_RESAMPLE_STEPS = 48, 2**19
_FEWEST_TO_RESAMPLE, _MOST_TO_RESAMPLE = 10, 400


def simulated_dwells(model: PathModel, cores: Cores, n_steps: int, seed: int) -> Dwells:
    """The dwells in ``n_steps`` of generated time. Paths are dropped batch by batch."""
    n_batches = -(-n_steps * cores.centres.shape[1] // _BATCH_VALUES)
    length = max(n_steps // (n_batches * _N_PATHS), 8 * cores.window)
    seeds = np.random.default_rng(seed).integers(2**62, size=n_batches).tolist()
    batches = (Series.from_paths(model.simulate(_N_PATHS, length, seed)) for seed in seeds)
    return Dwells.join([cores.dwells(batch) for batch in batches])


def model_kinetics(
    model: PathModel, cores: Cores, counted: Kinetics, seed: int, verbose: bool = False
) -> Kinetics:
    """The kinetics of long generated paths, with intervals.

    The residuals are resampled within their leaves, which perturbs drift and noise everywhere as
    much as the data leaves them open, and each such model is simulated. Half the model's distance
    from the ``counted`` rate is added as a measure of what it gets wrong. Where that gives a wider
    interval than counting does, or cannot be done, the interval from counting stands.
    """
    n_counted, n_samples = counted.n_transitions, int(counted.dwells.length.sum())
    per_transition = n_samples / n_counted if n_counted else 0
    n_steps = int(np.clip(_WANTED_TRANSITIONS * per_transition, _FEWEST_STEPS, _MOST_STEPS))
    result = replace(counted, dwells=simulated_dwells(model, cores, n_steps, seed))
    estimate, count = _rate_vector(result), _rate_vector(counted)
    bounds = _bounds_vector(counted)

    # Pooled noise has one leaf, which says nothing about the drift. With very many transitions,
    # the model's own imperfection outweighs chance.
    if (
        isinstance(model, TransitionModel)
        and len(model.loop.noise.leaf_sizes) > 1
        and _FEWEST_TO_RESAMPLE <= n_counted <= _MOST_TO_RESAMPLE
    ):
        length = min(12 * n_samples, _MOST_RESAMPLE_STEPS)
        copies = _resampled_models(model, seed, verbose)
        draws = [
            _rate_vector(replace(counted, dwells=simulated_dwells(copy, cores, length, copy_seed)))
            for copy, copy_seed in copies
        ]
        # Resampling leaves the weights of memory as they are, so it misses their part.
        margin = 1.5 if model.has_memory else 1.1
        with np.errstate(divide="ignore", invalid="ignore"):
            error = np.hypot(
                margin * np.log(draws).std(axis=0, ddof=1), np.log(estimate / count) / 2
            )
            half_width = stdtrit(_N_RESAMPLES - 1, (1 + counted.level) / 2) * error
            own = estimate[:, None] * np.exp(half_width[:, None] * [-1, 1])
            narrower = (np.diff(own) < np.diff(bounds)) & (np.diff(np.log(own / bounds)) < 0)
        bounds = np.where(narrower, own, bounds)
    bounds = np.stack([np.fmin(bounds[:, 0], estimate), np.fmax(bounds[:, 1], estimate)], axis=1)

    n_states = len(cores.centres)
    rate, exits, pairs = np.split(bounds, [1, 1 + n_states])
    pairs = pairs.reshape(n_states, n_states, 2)
    pairs[np.diag_indices(n_states)] = np.nan
    with np.errstate(divide="ignore"):
        intervals = {"rate": rate[0], "mean_dwell": 1 / exits[:, ::-1], "rates": pairs}
    return replace(result, intervals=intervals)


def _resampled_models(
    model: TransitionModel, seed: int, verbose: bool
) -> Iterator[tuple[TransitionModel, int]]:
    rng = np.random.default_rng([seed, 1])
    for _ in tqdm(range(_N_RESAMPLES), desc="intervals", disable=not verbose):
        noise = model.loop.noise.resampled(model.n_residuals, rng)
        yield model.with_noise(noise), int(rng.integers(2**62))


def _rate_vector(kinetics: Kinetics) -> Floats:
    """The total rate, each state's exit rate, and each pair's rate."""
    rates = kinetics.rates
    return np.concatenate([[kinetics.rate], abs(rates.diagonal()), rates.clip(0).ravel()])


def _bounds_vector(kinetics: Kinetics) -> Floats:
    with np.errstate(divide="ignore"):
        exits = 1 / kinetics.mean_dwell_interval[:, ::-1]
    return np.vstack([kinetics.rate_interval, exits, kinetics.rates_interval.reshape(-1, 2)])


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
