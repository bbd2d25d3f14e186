"""Back-tests: forecasts within each third of the recording, by readouts fitted on the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rctorch.forcing._flow import Flow
from rctorch.forcing._free_runs import run_freely
from rctorch.forcing._regression import Style, draw_second, features_at, states_of
from rctorch.forcing._sampling import Rows, to_signal
from rctorch.reservoir import (
    ClosedLoop,
    Reservoir,
    ResidualNoise,
    RidgeReadout,
    ridge_path,
    triangle,
)

N_FOLDS = 3
_ORIGINS_PER_FOLD = 16
_MOST_RESIDUALS = 2000
_TOLERANCE = 0.15  # the error, in deviations of the data, at which a forecast is half lost


class Member(NamedTuple):
    """One reservoir at its best ridge."""

    score: float
    style: Style
    ridge: float
    fold_loops: list[ClosedLoop]  # each fitted without its fold
    states: Tensor  # before the origins, (N_FOLDS, n_origins, N)
    factor: Tensor  # of the regression on all rows


class BackTest:
    """The signal that one flow and stride leave of ``values``, and origins to forecast from."""

    def __init__(self, values: Tensor, flow: Flow, rows: Rows, n_steps: int) -> None:
        self.flow, self.rows = flow, rows
        signal = to_signal(flow.separate(values), rows.steps, rows.stride)
        self.scale = float(signal[rows.targets].square().mean().sqrt().clamp_min(1e-100))
        self.signal = signal / self.scale
        self.folds = rows.targets[rows.steps[rows.targets].argsort()].tensor_split(N_FOLDS)
        origins, rooms = [], []
        for fold in self.folds:
            picks = torch.arange(_ORIGINS_PER_FOLD, device=fold.device) * len(fold)
            before = fold[picks // (_ORIGINS_PER_FOLD + 2)] - 1
            origins.append(before)
            rooms.append(rows.room[before].minimum(rows.steps[fold[-1]] - rows.steps[before]))
        self.origins, room = torch.stack(origins), torch.cat(rooms)
        # A lead counts only while a quarter of the origins have that much of their fold left.
        self.n_steps = max(1, min(n_steps, int(room.double().quantile(0.75))))
        leads = torch.arange(1, self.n_steps + 1, device=room.device)
        steps = rows.steps[self.origins.flatten()]
        self.start = values[steps]
        self.tails = self.signal[self.origins[..., None] + torch.arange(-2, 1).to(self.origins)]
        self.truth = values[(steps[:, None] + leads).clamp_max(len(values) - 1)]
        known = (leads <= room[:, None]).to(values)
        self._weights = known / known.sum(0).clamp_min(1)
        self._centre, self._variance = values.mean(0), values.var(0).sum()

    def train(self, style: Style, n_units: int, ridges: Sequence[float], seed: int) -> Member:
        """Draw a reservoir, and keep the ridge whose free runs stay longest with the data."""
        signal, d = self.signal, self.signal.shape[1]
        n_units = min(n_units, len(self.rows.targets) // 3)
        reservoir = draw_second(d, n_units, style, seed, signal)
        states = states_of(reservoir, signal)
        tables = [
            torch.cat([features_at(fold - 1, signal, states), signal[fold]], dim=1)
            for fold in self.folds
        ]
        factors = [triangle(table) for table in tables]
        others = [triangle(*factors[:fold], *factors[fold + 1 :]) for fold in range(N_FOLDS)]
        penalties = signal.new_tensor(ridges) * len(self.rows.targets)
        readouts = torch.stack([ridge_path(factor, d, penalties) for factor in others], dim=1)
        before = states[self.origins - 1]
        scores = [
            self._score(self.forecast([self._loop(reservoir, each) for each in row], before)[0])
            for row in readouts
        ]
        best = scores.index(max(scores))
        pairs = zip(tables, readouts[best], strict=True)
        errors = torch.cat([table[:, -d:] - table[:, :-d] @ readout for table, readout in pairs])
        errors = errors[:: -(-len(errors) // _MOST_RESIDUALS)]
        noise = ResidualNoise(errors - errors.mean(0))
        loops = [self._loop(reservoir, readout, noise) for readout in readouts[best]]
        whole = triangle(others[0], factors[0])
        return Member(scores[best], style, ridges[best], loops, before, whole)

    def final_loop(self, member: Member) -> ClosedLoop:
        """The member's loop, with its readout fitted on every fold."""
        penalty = self.signal.new_tensor([member.ridge * len(self.rows.targets)])
        readout = ridge_path(member.factor, self.signal.shape[1], penalty)[0]
        return self._loop(member.fold_loops[0].reservoir, readout, member.fold_loops[0].noise)

    def forecast(
        self,
        fold_loops: list[ClosedLoop],
        states: Tensor,
        noise_scale: float = 0.0,
        n_draws: int = 1,
        seed: int = 0,
    ) -> Tensor:
        """Forecasts ``(n_draws, n_origins, n_steps, d)``, each fold by its own loop."""
        paths = []
        for draw in range(seed * n_draws, (seed + 1) * n_draws):
            settings = (self.n_steps, self.rows.stride, noise_scale)
            runs = [
                run_freely(loop, self.tails[fold], states[fold], *settings, draw * N_FOLDS + fold)
                for fold, loop in enumerate(fold_loops)
            ]
            forcing = torch.cat([predicted * trusted for predicted, trusted in map(next, runs)])
            paths.append(self.flow.integrate(self.start, forcing * self.scale))
        return torch.stack(paths)

    def ranked_probability_score(self, ensemble: Tensor) -> float:
        """The fair CRPS, relative at each lead to the data's own change. Lower is better."""
        n = len(ensemble)
        ranks = (2 * torch.arange(n).to(ensemble) - n + 1) / (n * (n - 1))
        spread = ensemble.movedim(0, -1).sort().values @ ranks
        score = self._by_lead(((ensemble - self.truth).abs().mean(0) - spread).sum(-1))
        change = self._by_lead((self.truth - self.start[:, None]).abs().sum(-1))
        return float((score / change.clamp_min(1e-12)).mean())

    def horizon(self, ensemble: Tensor) -> int:
        """Steps for which the ensemble's mean has under half the RMS error of the best plain guess.

        The guesses are the flow alone, the last value, and the mean. Measurement noise can mask
        the first few steps, so the skill may begin a little late.
        """
        unforced = self.flow.integrate(self.start, torch.zeros_like(self.truth))
        guesses = (unforced, self.start[:, None], self._centre)
        plain = torch.stack([self._by_lead(self._square_error(guess)) for guess in guesses])
        skilful = self._by_lead(self._square_error(ensemble.mean(0))) < plain.amin(0) / 4
        first = int(skilful.int().argmax())
        if not skilful[first] or first > 5 * self.rows.stride:
            return 0
        return first + int(skilful[first:].cummin(0).values.sum())

    def _loop(
        self, reservoir: Reservoir, readout: Tensor, noise: ResidualNoise | None = None
    ) -> ClosedLoop:
        low, high = self.signal[self.rows.targets].aminmax(dim=0)
        margin = 0.2 * (high - low) + 1e-3
        return ClosedLoop(
            reservoir,
            RidgeReadout(len(readout) - 1, readout.shape[1]).to(readout).assign(readout),
            noise,
            lower=low - margin,
            upper=high + margin,
        )

    def _score(self, paths: Tensor) -> float:
        """A smooth count of the steps before the forecast first leaves the data."""
        worst = self._square_error(paths).cummax(1).values / (self._variance * _TOLERANCE**2)
        return float(self._by_lead(1 / (1 + worst)).sum())

    def _square_error(self, paths: Tensor) -> Tensor:
        return (paths - self.truth).square().sum(-1)

    def _by_lead(self, values: Tensor) -> Tensor:
        return (values * self._weights).sum(0)
