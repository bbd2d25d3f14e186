"""Fit a steered model to a series and its idealised trace."""

from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from rctorch._backend import Array, Floats, Integers, serial_blas
from rctorch.kinetics import Kinetics, Labeller, Levels
from rctorch.reservoir import ResidualNoise, second_moments, solve_ridge
from rctorch.series import Series
from rctorch.transitions._model import TransitionModel
from rctorch.transitions._rate_law import ChanceLaw
from rctorch.transitions._regression import GRID, is_smooth, on_grid, regress
from rctorch.transitions._response import ControlResponse, fit_warming
from rctorch.transitions._settings import TransitionSettings
from rctorch.transitions._steered import SteeredModel, kinds_of, level_labels, windows_of

_MOST_SAMPLES, _MOST_VALUES = 2**18, 2**23  # from which the noise is learned
_LEAD, _TRAIL, _WIDEST = 2, 3, 24  # an edge's steps, which grow with the stride up to a limit
# Units so weakly driven are linear, and cannot learn a second well from visits that were missed.
_WEAK_INPUT = 0.05
_DITHER, _BASELINE_STEPS = 0.05, 256
_FEWEST_OF_A_KIND, _SHAPE_RIDGE = 20, 0.1


def learn_steered(
    whole: Series,
    labeller: Labeller,
    counted: Kinetics,
    settings: TransitionSettings,
    circles: list[int],
    seed: int,
) -> tuple[SteeredModel, TransitionSettings]:
    """From a compact, standardised series without hum, and the kinetics ``counted`` in it."""
    n_levels = len(labeller.centres)
    stride = labeller.view.stride if isinstance(labeller, Levels) else 1
    lead, trail = (n * min(stride, _WIDEST) for n in (_LEAD, _TRAIL))
    width, rank = lead + trail + 1, min(whole.n_columns, n_levels - 1)
    series = whole.portion(min(_MOST_SAMPLES, _MOST_VALUES // (width * rank)))
    windows = windows_of(level_labels(series, labeller), series, trail, width)
    level = series.values
    if isinstance(labeller, Levels) and labeller.chain.wanders:
        # Or else a level that was visited while the baseline stood high would be placed too high.
        offsets = level - labeller.centres[windows[:, trail]]
        level = level - uniform_filter1d(offsets, _BASELINE_STEPS, axis=0)
    with serial_blas():
        positions, edges = _shapes(level, windows, trail, labeller.centres)
    ideal = sum(edges[lag][windows[:, lag]] for lag in range(width))
    noise = on_grid(Series(series.values - ideal, series.segments))
    settings = replace(settings, dither=_DITHER * is_smooth(noise))
    settings = settings.filled(input_scaling=_WEAK_INPUT, bias_scaling=0.0)
    regression, settings = regress(noise, settings, [], seed, torch.device("cpu"))
    model = TransitionModel(*regression.solve(replace(settings, noise="pooled")))
    # A linear loop needs no guard, and would ring if it struck a limit.
    loop, margin = model.loop, (model.loop.upper - model.loop.lower).abs() / 2
    loop.longest_step.fill_(torch.inf)
    loop.lower, loop.upper = loop.lower - margin, loop.upper + margin
    residuals, response = model.loop.noise.given_residuals(), None
    following = torch.from_numpy(windows[regression.rows + 1]).long()
    kinds = kinds_of(following, trail, width).numpy()[:, 0]
    if series.controls is not None:
        controls = series.controls[regression.rows].astype(np.float64)
        with serial_blas():
            warming, power = fit_warming(residuals.astype(np.float64), controls, kinds, True)
        no_push = torch.zeros(len(warming), 0).to(model.start_values)
        response = ControlResponse(no_push, torch.tensor(warming).to(no_push), power)
        residuals = residuals / response(torch.tensor(controls))[1].numpy(force=True)[:, None]
    model = model.with_noise(ResidualNoise(torch.zeros_like(model.start_values[:1])))
    law, groups, occupancy = _chain(whole, labeller, counted)
    arrays = {
        "positions": positions.astype(residuals.dtype),
        "edges": edges.astype(residuals.dtype),
        "extremes": (whole.extremes + GRID * np.c_[[1, -1]]).astype(residuals.dtype),
        "residuals": residuals[kinds.argsort(kind="stable")],
        "kinds": _ranges(kinds, n_levels, settings.noise == "pooled"),
    }
    arrays |= law._asdict() | {"groups": groups, "occupancy": occupancy}
    return SteeredModel(model, response, labeller, lead, circles, **arrays), settings


def _shapes(values: Floats, windows: Array, trail: int, centres: Floats) -> tuple[Floats, Floats]:
    """The levels ``(K, d)``, and what each adds to a sample from each place in its window.

    That is a filter of the idealised trace, fitted by least squares, which gives edges their shape.
    """
    n_levels, labels = len(centres), windows[:, trail]
    left, sizes, _ = np.linalg.svd(centres - centres.mean(axis=0), full_matrices=False)
    heights = (left * sizes)[:, : n_levels - 1]  # in the directions that jumps take
    jumps = np.diff(heights[windows], axis=1).reshape(len(windows), -1)
    parts = [np.eye(n_levels)[labels], jumps, values - centres[labels]]
    moments = second_moments([torch.from_numpy(part) for part in parts]).numpy()
    penalties = np.full(n_levels + jumps.shape[1], _SHAPE_RIDGE / len(values))
    _, offsets, responses = np.split(solve_ridge(moments, penalties, False), [1, 1 + n_levels])
    responses = responses.reshape(-1, heights.shape[1], values.shape[1])
    edges = heights @ -np.diff(np.pad(responses, ((1, 1), (0, 0), (0, 0))), axis=0)
    edges[trail] += centres + offsets
    return centres + offsets, edges


def _ranges(kinds: Integers, n_levels: int, pooled: bool) -> Integers:
    """Each kind's rows among the sorted residuals. A rare kind takes its level's, or else all."""
    counts = np.bincount(kinds, None, 2 * n_levels)
    own = np.stack([counts.cumsum() - counts, counts], axis=1)
    of_level = np.stack([own[::2, 0], counts[::2] + counts[1::2]], axis=1).repeat(2, axis=0)
    ranges = np.where(own[:, 1:] >= _FEWEST_OF_A_KIND, own, of_level)
    return np.where((ranges[:, 1:] >= _FEWEST_OF_A_KIND) & (not pooled), ranges, [0, len(kinds)])


def _chain(
    series: Series, labeller: Labeller, counted: Kinetics
) -> tuple[ChanceLaw, Integers, Floats]:
    """The chain's law, each hidden state's level, and its share of the time.

    Under controls a level has one hidden state, as more would only mimic the mix of conditions.
    """
    if series.controls is not None or not isinstance(labeller, Levels):
        groups = np.arange(len(labeller.centres))
        return ChanceLaw.fit(series, labeller, may_bend=True), groups, counted.occupancy
    groups, chances = labeller.groups, labeller.per_sample_transitions()
    members = groups[:, None] == np.arange(len(labeller.centres))
    within = members * labeller.chain.occupancy[:, None]
    within /= within.sum(axis=0) + 1e-300
    # The chain was fitted to a part of the series, and the count covers all of it.
    factors = counted.rates.clip(0) / (within.T @ chances @ members + 1e-300)
    np.fill_diagonal(factors, 1)
    chances = chances * factors[np.ix_(groups, groups)] * ~np.eye(len(groups), dtype=bool)
    with np.errstate(divide="ignore"):
        law = ChanceLaw(np.log(chances)[..., None], np.zeros((*chances.shape, 1, 1)), np.zeros(0))
    return law, groups, within @ counted.occupancy
