"""One scale of the embedding: the training network's states, and how other rows respond."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rctorch._checks import check_memory
from rctorch.embedding._filtrations import normalize_rows
from rctorch.embedding._settings import Settings
from rctorch.embedding._starts import perturbative_trajectories
from rctorch.oscillators import Graph, OscillatorNetwork, get_oscillator

# Edges x replicas x substeps, over all scales. One core does about 1e9 of them a second.
_MOST_WORK = {"cpu": 3e12, "cuda": 1e14}

Level = tuple[float, int | str]  # the largest degree at one scale, and the substeps taken there


def couplings(settings: Settings, graph: Graph) -> Graph:
    """The weights that the oscillators feel."""
    graph = normalize_rows(graph) if settings.normalize else graph
    return graph._replace(values=graph.values.float())


def check_states_fit(settings: Settings, n_rows: int, device: torch.device) -> None:
    n_variables = len(get_oscillator(settings.oscillator).start)
    n_series = settings.n_scales * settings.n_replicas * n_variables
    check_memory(
        4 * (settings.n_steps + 1) * n_rows * n_series,
        f"Keeping the trajectories of {n_rows:,} training rows",
        "Fit on a sample of the rows and transform the rest, or lower n_replicas or n_steps.",
        device,
    )


def check_work(settings: Settings, networks: Sequence[OscillatorNetwork]) -> None:
    """Refuse an integration that would take the better part of an hour or more."""
    n_nodes = networks[0].n_nodes
    n_runs = n_nodes if settings.start == "perturbative" else settings.n_replicas
    updates = sum((len(n.weights) + 8 * n_nodes) * n.choose_substeps() for n in networks)
    work = updates * settings.n_steps * n_runs
    limit = _MOST_WORK.get(networks[0].weights.device.type, _MOST_WORK["cpu"])
    if work > limit:
        raise ValueError(
            f"start={settings.start!r} and filtration={settings.filtration!r} on {n_nodes:,} rows "
            f"need {work:.1e} edge updates, and the limit is {limit:.0e}. Use start='data', "
            "filtration='neighbors', normalize=True, a weaker coupling or fewer rows."
        )


def integrate_level(
    settings: Settings, network: OscillatorNetwork, start: Tensor, progress: Callable[[int], Any]
) -> Tensor:
    """The training network's states, ``(n_steps + 1, rows, replicas, variables)``."""
    if settings.start == "perturbative":
        return perturbative_trajectories(network, settings.n_steps, progress)[:, :, None]
    states = network(start, settings.n_steps).transpose(1, 2)
    progress(network.n_nodes)
    return states


def describe_level(network: OscillatorNetwork) -> Level:
    """What ``respond`` needs to know of a training network that has run."""
    return float(network.graph.row_sums().max()), network.substeps_taken or "auto"


def respond(
    settings: Settings, level: Level, states: Tensor, graph: Graph, start: Tensor
) -> Tensor:
    """The first variable of rows that the training network drives, ``(time, rows, replicas)``.

    The substeps are the training network's, so that no row's result depends on another's. They
    are stable up to twice its largest degree, to which a row's weights are therefore held.
    """
    largest_degree, substeps = level
    if not settings.normalize or largest_degree < 0.5:
        degrees = graph.row_sums().clamp(min=1e-30)
        graph = graph.scale_rows((2 * largest_degree / degrees).clamp(max=1))
    network = settings.network(graph, substeps)
    return network(start, settings.n_steps, states.transpose(1, 2))[..., 0].transpose(1, 2)
