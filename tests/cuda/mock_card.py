"""CPU tensors that pass for a card's where there is none, and the cases that the tests share."""

import copy
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch

from rctorch import ClosedLoop, OscillatorNetwork, Reservoir, ResidualNoise, RidgeReadout
from rctorch._backend import CardSchedule, _card
from rctorch.oscillators import _integration
from rctorch.reservoir import _drive, _roll

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SCHEDULES = (_drive.card, _roll.card, _integration.card)


@contextmanager
def on_card(place=None):
    """With no kernel tried yet, and all work sent to ``place`` if that is given."""
    with ExitStack() as stack:
        if DEVICE == "cpu":
            stack.enter_context(patch.object(_card, "on_card", lambda tensor: True))
        if place:
            stack.enter_context(patch.object(CardSchedule, "place", lambda *_: place))
        for schedule in SCHEDULES:
            stack.enter_context(patch.multiple(schedule, trusted=set(), failed=set()))
        yield


def to_card(value):
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).to(DEVICE)
    if isinstance(value, torch.Tensor):
        return value.detach().to(DEVICE).requires_grad_(value.requires_grad)
    return value


def results(module, *arguments, **options):
    """The outputs, and then the gradients of a weighted sum of them."""
    outputs = module(*arguments, **options)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    given = [part for part in (*arguments, *options.values()) if torch.is_tensor(part)]
    if leaves := [part for part in (*given, *module.parameters()) if part.requires_grad]:
        weights = uniform(*outputs[0].shape, seed=9).to(outputs[0])
        outputs += torch.autograd.grad((weights * outputs[0]).sum(), leaves)
    return [part.detach() for part in outputs]


def results_on_card(module, *arguments, **options):
    moved = {name: to_card(value) for name, value in options.items()}
    found = results(*map(to_card, (module, *arguments)), **moved)
    assert {part.device.type for part in found} == {DEVICE}
    return [part.cpu() for part in found]


def uniform(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).uniform(-1, 1, shape))


def closed_loop(n_columns=1, n_units=40, leaf_size=20, degree=3, **limits):
    """It contracts, so that two schedules do not drift apart."""
    reservoir = Reservoir(n_columns, n_units, degree=degree, random_state=0, dtype=torch.float64)
    readout = RidgeReadout(n_columns + n_units, n_columns, dtype=torch.float64)
    readout.assign(0.4 * uniform(1 + n_columns + n_units, n_columns).numpy() / n_units**0.5)
    residuals, keys = uniform(400, n_columns, seed=1), uniform(400, 2 * n_columns, seed=2)
    noise = ResidualNoise(0.5 * residuals, 0.4 * keys, leaf_size)
    return ClosedLoop(reservoir, readout, noise, **limits)


def loop_starts(loop, n_paths):
    sizes = (loop.reservoir.n_inputs, loop.reservoir.n_units)
    return [uniform(n_paths, size, seed=size).to(loop.lower) for size in sizes]


def graph(*shape, degree=3):
    """Random weights. Nothing pulls on the first node, and every node on the last."""
    weights = uniform(*shape, seed=3).abs() / degree
    weights[..., :-1, :] *= uniform(*shape, seed=4)[..., :-1, :].abs() < degree / shape[-1]
    weights[..., 0, :], weights[..., -1, 20:] = 0, 0
    return weights / weights.sum(-1, keepdim=True).clamp(min=1)


def network(weights, oscillator="lorenz", **options):
    return OscillatorNetwork(weights, oscillator, **{"dt": 0.01, "substeps": 1} | options)
