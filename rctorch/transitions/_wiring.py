"""Draw the reservoir of a transition model."""

import numpy as np
import torch

from rctorch.reservoir import Reservoir
from rctorch.series import Series
from rctorch.transitions._settings import TransitionSettings, is_auto

_MEMORYLESS_SHARE = 0.3
_SLOWEST_LEAK, _SETTLING_TIMES = 0.05, 25
_LINEAR_SHARE = 0.25
_MOST_LINEAR_PER_COLUMN = 16
_AVERAGE_GAIN, _DELAY_GAIN = 0.25, 0.05  # small, so that tanh is nearly linear


def with_scalings(settings: TransitionSettings, n_columns: int) -> TransitionSettings:
    """Fill in the open scalings, so that many columns drive a unit no harder than two."""
    crowding = max(1.0, n_columns / 2) ** 0.5
    settings = settings.filled(input_scaling=1.5 / crowding)
    bias = 0.0 if settings.variant == "paper" else 1.5 * settings.input_scaling * crowding
    return settings.filled(bias_scaling=bias)


def draw_reservoir(
    series: Series, settings: TransitionSettings, seed: int, device: torch.device
) -> Reservoir:
    """A given leak rate applies to every unit. Otherwise the units are of mixed kinds."""
    mixed, n_columns = is_auto(settings.leak_rate), series.n_columns
    # A unit that cannot settle within a stretch is learned in states that no long path visits.
    least_leak = min(0.5, _SETTLING_TIMES / series.typical_length)
    n_memoryless = max(1, round(_MEMORYLESS_SHARE * settings.n_units)) if mixed else 0
    reservoir = Reservoir(
        n_columns,
        settings.n_units,
        leak_rate=(max(least_leak, _SLOWEST_LEAK), 1.0) if mixed else settings.leak_rate,
        n_memoryless=n_memoryless,
        input_scaling=settings.input_scaling,
        bias_scaling=settings.bias_scaling,
        spectral_radius=settings.spectral_radius,
        degree=settings.degree,
        signed=settings.variant != "paper",
        random_state=seed,
        dtype=torch.float64,
    )
    if mixed:
        _add_linear_memory(reservoir, n_memoryless, max(least_leak, _SLOWEST_LEAK / 5))
    return reservoir.to(device, torch.float64 if settings.variant == "paper" else torch.float32)


def _add_linear_memory(reservoir: Reservoir, first: int, slowest_leak: float) -> None:
    """Rewire some units that have no incoming edge as moving averages and delay lines.

    An instrument's filter leaves linear memory, which random saturating units mimic poorly. Each
    delay reads the one before, so the graph gains no cycle and keeps its spectral radius.
    """
    graph, n_columns = reservoir.adjacency().tolil(), reservoir.n_inputs
    budget = int(_LINEAR_SHARE * reservoir.n_units) // n_columns
    units = first + np.arange(n_columns * min(_MOST_LINEAR_PER_COLUMN, budget))
    if len(units) < 2 * n_columns:
        return
    weights, bias, leak_rate = (
        part.numpy() for part in (reservoir.input_weights, reservoir.bias, reservoir.leak_rate)
    )
    graph[units], weights[units], bias[units] = 0, 0, 0
    for column, own in enumerate(units.reshape(n_columns, -1)):
        averages, delays = np.split(own, [len(own) * 5 // 8])
        weights[averages, column] = _AVERAGE_GAIN
        leak_rate[averages] = np.geomspace(slowest_leak, 0.6, len(averages))
        weights[delays[0], column], leak_rate[delays] = _DELAY_GAIN, 1
        graph[delays[1:], delays[:-1]] = 1
    reservoir.set_adjacency(graph.tocsr())
