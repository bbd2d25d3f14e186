"""Kinetics and probabilities, from the paths of any model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rctorch.kinetics import Kinetics, Labeller, Tally
from rctorch.series import Series
from rctorch.transitions._contract import PathModel
from rctorch.transitions._design import Design
from rctorch.transitions._intervals import Bootstrap
from rctorch.transitions._rate_law import ChanceLaw
from rctorch.transitions._settings import TransitionSettings

_N_PATHS = 32
_BATCH_VALUES = 2**20
_WANTED_TRANSITIONS, _FEWEST_STEPS, _MOST_STEPS = 5000, 2**18, 2**23
_TOO_FEW = 20  # simulated transitions, below which a rate is carried on from milder controls
_CONTEXT = 32  # samples before a block, which tell a hidden chain where it stands


def model_kinetics(
    model: PathModel,
    labeller: Labeller,
    counted: Kinetics,
    settings: TransitionSettings,
    design: Design,
    seed: int,
    controls: Tensor | None = None,
    verbose: bool = False,
) -> Kinetics:
    """The model's kinetics at constant ``controls``, with intervals, in units of ``counted``."""
    if controls is not None:  # recordings at different conditions are meant to differ
        counted = replace(counted, tally=_pooled(counted))
    if exact := model.exact_kinetics(counted, seed, controls):
        return exact
    if counted.is_hidden and controls is None:  # no path model knows levels better than their chain
        return counted

    def measure(paths: Series) -> Kinetics:
        return counted.with_counts(labeller.count(paths))

    def simulate(n_steps: int) -> Kinetics:
        n_batches = -(-n_steps * labeller.centres.shape[1] // _BATCH_VALUES)
        length = max(n_steps // (n_batches * _N_PATHS), 8 * counted.window)
        seeds = np.random.default_rng(seed).integers(2**62, size=n_batches).tolist()
        batches = (model.simulate(_N_PATHS, length, own, controls) for own in seeds)
        return counted.with_counts(*(measure(Series.from_paths(batch)) for batch in batches))

    dwells = (counted if controls is None else simulate(_FEWEST_STEPS)).dwells
    n_seen = max(dwells.n_transitions, controls is not None)
    per_transition = int(dwells.length.sum()) / n_seen if n_seen else 0
    result = simulate(
        int(np.clip(_WANTED_TRANSITIONS * per_transition, _FEWEST_STEPS, _MOST_STEPS))
    )
    if controls is not None and result.n_transitions < _TOO_FEW and counted.n_transitions:
        return _carried_on(model, labeller, counted, result, design, seed, controls)
    intervals = Bootstrap(model, settings, design, counted, measure).intervals
    method = f"{counted.method}, in generated paths"
    return replace(result, intervals=intervals(result, seed, controls, verbose), method=method)


def _pooled(counted: Kinetics) -> Tally:
    steps = counted.time_in_state / counted.dt
    return Tally(counted.expected_counts[None], steps[None], counted.information)


def _carried_on(
    model: PathModel,
    labeller: Labeller,
    counted: Kinetics,
    generated: Kinetics,
    design: Design,
    seed: int,
    controls: Tensor,
) -> Kinetics:
    """Rates too small to simulate, from a law for the model's rates on the way to ``controls``.

    They are as uncertain as the same law would be if it were fitted to the data.
    """
    value, length = controls.numpy(force=True).ravel(), _MOST_STEPS // (4 * _N_PATHS)
    way = Design(np.full(8, length), np.linspace(0, value, 8).repeat(length, axis=0))
    law = ChanceLaw.fit(way.record(model, _N_PATHS, length, seed), labeller, may_bend=True)
    like_data = design.record(model, 1, int(design.lengths.sum()), seed)
    covariances = law.covariances + ChanceLaw.fit(like_data, labeller, may_bend=False).covariances
    result = law._replace(covariances=covariances).kinetics(counted, value, generated.dwells)
    method = "carrying on the model's rates from milder controls, as these are too rare to simulate"
    return replace(result, method=method)


def transition_probability(
    model: PathModel,
    labeller: Labeller,
    history: Series,
    n_paths: int,
    n_steps: int,
    seed: int,
    controls: Tensor | None = None,
    verbose: bool = False,
) -> float:
    """The share of paths that enter a new state within ``n_steps`` after a gap-free ``history``.

    A state is new if it is not the one that the history visited last. Where the history has visited
    none, the first one entered takes its place. Only a block of the paths is held at a time.
    """
    starts = model.starts_after(history.values, n_paths, history.controls)
    if (exact := model.exact_chance(starts, n_steps, controls)) is not None:
        return exact
    past = labeller.count(history)
    homes = np.full(n_paths, past.dwells.state[-1] if len(past.dwells.state) else -1)
    moved, n_before = np.zeros(n_paths, bool), _CONTEXT if past.is_hidden else past.window - 1
    joined = (
        torch.tensor(history.values[-1 - n_before :]).to(starts[0].device).expand(n_paths, -1, -1)
    )
    for block in model.blocks(starts, n_steps, seed, True, verbose, controls):
        tail = joined[:, max(0, joined.shape[1] - n_before) :]
        joined = torch.cat([tail, block], dim=1)
        dwells = labeller.dwells_in(joined)
        path, start = np.divmod(dwells.start, joined.shape[1])
        is_first = ~dwells.entered & (homes[path] < 0)
        homes[path[is_first]] = dwells.state[is_first]
        is_past = (
            past.is_hidden & (dwells.next_state >= 0) & (start + dwells.length <= tail.shape[1])
        )
        moved[path[(dwells.state != homes[path]) & ~is_past]] = True
        if moved.all():
            break
    return float(moved.mean())
