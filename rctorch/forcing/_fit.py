"""Fitting a forced model, with every setting chosen by back-testing."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from tqdm import tqdm

from rctorch._backend import can_fuse
from rctorch.forcing._backtest import BackTest, Member
from rctorch.forcing._model import ForcedModel, Moments, Settings, record_forcing
from rctorch.forcing._regression import Style
from rctorch.forcing._sampling import MOST_ROWS, check_length, latest, lay_out, natural_stride
from rctorch.forcing._separation import fit_drift

_STYLES = (
    Style((0.1, 0.5), 0.3),
    Style((0.15, 0.3), 0.1),
    Style((0.1, 0.3), 1.0),
    Style((0.3, 0.9), 0.5),
)
_RIDGES = (1e-2, 1e-6, 1e-10, 1e-14, 1e-17, 1e-20, 1e-23, 1e-26)
_NOISE_SCALES = (0.01, 0.05, 0.2, 0.5, 1.0)
_SEARCH_UNITS, _UNITS, _N_MEMBERS = 250, 500, 4
# The second is so weakly driven that it is a linear filter.
_DESIGNS_IF_RANDOM = ((_STYLES[-1], 60), (Style((0.7, 1.0), 1e-3), 40))
_RIDGES_IF_RANDOM = tuple(10.0**-power for power in range(2, 27, 2))
_BACKTEST_ROWS = 400

Map = Callable[..., list[Any]]


@torch.no_grad()
def fit_forced_model(
    segments: Sequence[Tensor], *, seed: int = 0, verbose: bool = False
) -> ForcedModel:
    """Learn ``u' = f(u) + ζ(t)`` from gap-free ``(T_i, d)`` segments, in time order.

    The segments must be float64, with columns of like scale. At least 300 steps are needed. Only
    the latest 12,000 rows of the thinned forcing are used, so the cost stops growing there.
    """
    check_length(segments)
    stride = natural_stride(latest(segments, 8 * MOST_ROWS))
    segments = latest(segments, stride * MOST_ROWS)
    seeds = np.random.default_rng(seed).integers(2**31, size=1 + _N_MEMBERS).tolist()
    with (
        tqdm(desc="Back-testing", unit=" fits", disable=not verbose) as bar,
        _serial_tasks(can_fuse(*segments), bar.update) as run,
    ):
        test, first = _search(segments, stride, seeds[0], run)
        members = _draw_members(test, first, seeds[1:], run)
        noise_scale, horizon = _calibrate(test, members, run)
        loops = run(test.final_loop, members)
        rows = test.rows
        recorded = record_forcing(test.drift, latest(segments, 2 * MOST_ROWS), rows.stride)
    settings = Settings(rows.stride, rows.washout, test.scale, noise_scale, horizon)
    return ForcedModel(test.drift, loops, recorded, _moments(test, members), settings)


def _search(segments: list[Tensor], stride: int, seed: int, run: Map) -> tuple[BackTest, Member]:
    """Choose the drift, and then the stride and the reservoir's style."""
    values, lengths = torch.cat(segments), [len(segment) for segment in segments]
    layouts = {
        each: lay_out(lengths, each, values.device)
        for each in (max(1, stride // 8), max(1, 2 * stride // 3), stride)
    }

    def attempt(candidate: tuple[BackTest, Style]) -> tuple[BackTest, Member]:
        test, style = candidate
        return test, test.train(style, _SEARCH_UNITS, _RIDGES, seed)

    def best_of(attempts: list[tuple[BackTest, Member]]) -> tuple[BackTest, Member]:
        return max(attempts, key=lambda attempt: attempt[1].score)

    # In a short recording, the drift shows best in the fine detail that the stride averages away.
    drifts = [fit_drift(values, layouts[each], seed) for each in sorted({min(layouts), stride})]
    n_steps = _BACKTEST_ROWS * stride
    tests = [BackTest(values, drift, layouts[stride], n_steps) for drift in drifts]
    best = best_of(run(attempt, product(tests, _STYLES[:2])))
    rest = list(product([best[0]], _STYLES[2:]))
    if stride > 1:
        finer = BackTest(values, best[0].drift, layouts[2 * stride // 3], best[0].n_steps)
        rest += product([finer], _STYLES)
    return best_of([best, *run(attempt, rest)])


def _draw_members(test: BackTest, first: Member, seeds: list[int], run: Map) -> list[Member]:
    """Larger reservoirs of the winning style, best first, less any that proved unstable."""
    if test.horizon(test.forecast(first.fold_loops, first.states)) < 10 * test.rows.stride:
        # The forcing looks random. Free runs then tell little, and what counts is that the
        # one-step errors, which are drawn again as noise, have no memory left.
        def train(design: tuple[Style, int]) -> Member:
            return test.train(*design, _RIDGES_IF_RANDOM, seeds[0], slack=1)

        return [min(run(train, _DESIGNS_IF_RANDOM), key=lambda member: member.one_step_error)]
    ridges = [first.ridge * factor for factor in (1e4, 1e2, 1, 1e-2)]
    members = [first, *run(lambda seed: test.train(first.style, _UNITS, ridges, seed), seeds)]
    members.sort(key=lambda member: -member.score)
    return [member for member in members if member.score >= 0.85 * members[0].score][:_N_MEMBERS]


def _calibrate(test: BackTest, members: list[Member], run: Map) -> tuple[float, int]:
    """The most noise that costs the ensemble little of its skill, and the horizon with it."""
    n_draws = 8 // len(members)

    def judge(noise_scale: float) -> tuple[float, int]:
        ensemble = torch.cat(
            [
                test.forecast(member.fold_loops, member.states, noise_scale, n_draws, seed)
                for seed, member in enumerate(members)
            ]
        )
        return test.ranked_probability_score(ensemble), test.horizon(ensemble)

    scores, horizons = zip(*run(judge, _NOISE_SCALES), strict=True)
    chosen = max(index for index, score in enumerate(scores) if score <= 1.1 * abs(min(scores)))
    return _NOISE_SCALES[chosen], horizons[chosen]


def _moments(test: BackTest, members: list[Member]) -> Moments:
    """The back-test's origins."""
    widest = max(member.states.shape[-1] for member in members)
    states = [pad(member.states, (0, widest - member.states.shape[-1])) for member in members]
    return Moments(test.start, test.tails.flatten(0, 1), torch.stack(states).flatten(1, 2))


@contextmanager
def _serial_tasks(on_cpu: bool, on_done: Callable[[], Any]) -> Iterator[Map]:
    """Give a ``map`` that shares whole tasks among the cores, while torch keeps to one thread.

    Threaded linear algebra rounds differently with the number of threads, and chaos would turn
    that into another forecast.
    """
    n_threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(n_threads)

    def run(task: Callable[[Any], Any], items: Any) -> list[Any]:
        results = []
        for result in (pool.map if on_cpu and n_threads > 1 else map)(task, items):
            results.append(result)
            on_done()
        return results

    torch.set_num_threads(1)
    try:
        yield run
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C need not wait for a regression
        torch.set_num_threads(n_threads)
