"""Fitting a forced model, with every open setting chosen by back-testing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from tqdm import tqdm

from rctorch._backend import can_fuse, serial_tasks
from rctorch.forcing._backtest import BackTest, Member
from rctorch.forcing._model import ForcedModel, record_forcing
from rctorch.forcing._regression import Style
from rctorch.forcing._sampling import MOST_ROWS, check_length, latest, lay_out, natural_strides
from rctorch.forcing._separation import fit_flow
from rctorch.series import Series
from rctorch.transitions import Fit, Reference, TransitionSettings, is_auto

_STYLES = (Style((0.1, 0.5), 0.3), Style((0.15, 0.3), 0.1))
_RIDGES = (1e-2, 1e-6, 1e-10, 1e-14, 1e-17, 1e-20, 1e-23, 1e-26)
_NOISE_SCALES = (0.01, 0.05, 0.2, 0.5, 1.0)
_SEARCH_SIZE, _MEMBER_SIZE = 1.25, 2.5  # times n_units
_N_MEMBERS = 4
_BACKTEST_ROWS = 400
_PREDICTABLE_ROWS = 10  # the horizon beyond which forcing is not just smoothed noise

Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


@torch.no_grad()
def learn_forcing(
    series: Series,
    settings: TransitionSettings,
    reference: Reference,
    seed: int,
    verbose: bool = False,
) -> Fit | None:
    """Learn ``u' = f(u) + ζ(t)`` from a standardised series, unless ``ζ`` proves unpredictable.

    At least 300 steps are needed. Only the latest 12,000 rows of the thinned forcing are used, so
    the cost stops growing there. Its loops are narrow, so it runs on the CPU.
    """
    segments = [torch.from_numpy(rows) for rows in series.stretches()]
    check_length(segments)
    seeds = np.random.default_rng(seed).integers(2**31, size=1 + _N_MEMBERS).tolist()
    with (
        tqdm(desc="Back-testing", unit=" rounds", disable=not verbose) as bar,
        serial_tasks(can_fuse(*segments)) as share,
    ):

        def run(task: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
            bar.update()
            return list(share(task, items))

        for stride in natural_strides(latest(segments, 8 * MOST_ROWS)):
            test, first = _search(segments, stride, settings, seeds[0], run)
            horizon = test.horizon(test.forecast(first.fold_loops, first.states))
            if horizon >= _PREDICTABLE_ROWS * stride:
                break
        else:
            return None
        members = _draw_members(test, first, settings, seeds[1:], run)
        noise_scale, horizon = _calibrate(test, members, settings, run)
        loops = run(test.final_loop, members)
        recorded = record_forcing(test.flow, latest(segments, 2 * MOST_ROWS), stride)
    widest = max(member.states.shape[-1] for member in members)
    states = [pad(member.states, (0, widest - member.states.shape[-1])) for member in members]
    model = ForcedModel(
        test.flow,
        loops,
        recorded,
        (test.start, test.tails.flatten(0, 1), torch.stack(states).flatten(1, 2)),
        stride=stride,
        washout=test.rows.washout,
        signal_scale=test.scale,
        noise_scale=noise_scale,
        horizon=horizon,
    )
    chosen = replace(settings, ridge=members[0].ridge, noise_scale=noise_scale)
    return Fit(model, replace(chosen, **first.style._asdict()), reference.check(model, seed))


def _search(
    segments: list[Tensor], stride: int, settings: TransitionSettings, seed: int, run: Map
) -> tuple[BackTest, Member]:
    """Choose the flow and the reservoir's style."""
    given = {name: getattr(settings, name) for name in Style._fields}
    given = {name: value for name, value in given.items() if not is_auto(value)}
    styles = [style._replace(**given) for style in _STYLES]
    styles = [style for index, style in enumerate(styles) if style not in styles[:index]]
    n_units, ridges = round(_SEARCH_SIZE * settings.n_units), _tried(settings.ridge, _RIDGES)

    def attempt(candidate: tuple[BackTest, Style]) -> tuple[BackTest, Member]:
        test, style = candidate
        return test, test.train(style, n_units, ridges, seed)

    segments = latest(segments, stride * MOST_ROWS)
    values, lengths = torch.cat(segments), [len(segment) for segment in segments]
    layouts = {
        each: lay_out(lengths, each, values.device) for each in (max(1, stride // 8), stride)
    }
    # In a short recording, the flow shows best in fine detail that the stride averages away.
    flows = [fit_flow(values, rows, seed) for rows in layouts.values()]
    tests = [BackTest(values, flow, layouts[stride], _BACKTEST_ROWS * stride) for flow in flows]
    return max(run(attempt, product(tests, styles)), key=lambda found: found[1].score)


def _draw_members(
    test: BackTest, first: Member, settings: TransitionSettings, seeds: list[int], run: Map
) -> list[Member]:
    """Larger reservoirs of the winning style, and the first: the best few of them, best first."""
    ridges = _tried(settings.ridge, [first.ridge * factor for factor in (1e4, 1e2, 1, 1e-2)])
    n_units = round(_MEMBER_SIZE * settings.n_units)
    members = [first, *run(lambda seed: test.train(first.style, n_units, ridges, seed), seeds)]
    return sorted(members, key=lambda member: -member.score)[:_N_MEMBERS]


def _calibrate(
    test: BackTest, members: list[Member], settings: TransitionSettings, run: Map
) -> tuple[float, int]:
    """The most noise that costs the ensemble little of its skill, and the horizon with it."""
    n_draws, scales = 8 // _N_MEMBERS, _tried(settings.noise_scale, _NOISE_SCALES)

    def judge(noise_scale: float) -> tuple[float, int]:
        ensemble = torch.cat(
            [
                test.forecast(member.fold_loops, member.states, noise_scale, n_draws, seed)
                for seed, member in enumerate(members)
            ]
        )
        return test.ranked_probability_score(ensemble), test.horizon(ensemble)

    scores, horizons = zip(*run(judge, scales), strict=True)
    chosen = max(index for index, score in enumerate(scores) if score <= 1.1 * abs(min(scores)))
    return scales[chosen], horizons[chosen]


def _tried(setting: Any, candidates: Sequence[float]) -> Sequence[float]:
    return candidates if is_auto(setting) else [float(setting)]
