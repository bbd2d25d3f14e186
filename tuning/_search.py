"""The stages of tuning: trials, a confirmation of the best on fresh draws, and the refit."""

import math
import time
import traceback
import warnings
from typing import Any, NamedTuple, cast

import numpy as np
import optuna
import torch
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState
from tqdm import tqdm

from rctorch.tuning._sampler import PlannedSampler
from rctorch.tuning._scorers import generation_score
from rctorch.tuning._spaces import SearchSpace
from rctorch.tuning._validation import Validation
from rctorch.tuning._workers import fail_abandoned_trials, signed

# What bad settings raise. Anything else is a fault in the code, and ends the study.
_FAILURES = (ValueError, ArithmeticError, MemoryError, torch.OutOfMemoryError)
_FAILURES_IN_A_ROW = 10
_N_FINALISTS, _N_DRAWS, _FEWEST_SCORES = 3, 3, 9
_STANDARD_ERRORS = 2.0
_MARGIN_ON_ALL_DATA = 0.25  # of generation_score, for settings that held-out data left undecided


class Finalist(NamedTuple):
    settings: dict[str, Any]
    score: float
    is_undecided: bool = False  # neither clearly better than the starting settings, nor worse


class Search:
    """One worker's part in a study. Planned step ``i`` changes only the names in ``opening[i]``."""

    def __init__(
        self, study: optuna.Study, space: SearchSpace, validation: Validation, opening: list[dict]
    ) -> None:
        self.study, self.space, self.validation, self.opening = study, space, validation, opening
        self.planned = cast(PlannedSampler, study.sampler)
        self.first_error: Exception | None = None

    def rest_idle_settings(self, deadline: float) -> None:
        """Search no setting that leaves a generator of this data as it is.

        ``fit`` chooses the kind of model from the data. If that has no memory, for instance, it
        does not use the connections between units.
        """
        if "idle" not in self.study.user_attrs:
            start = self._fingerprint({})
            planned = {name for changes in self.opening for name in changes}

            def is_idle(name: str) -> bool:
                return name not in planned and all(
                    time.monotonic() < deadline and self._fingerprint({name: value}) == start
                    for value in self.space.sweep(name, 2)
                )

            self.study.set_user_attr("idle", list(filter(is_idle, self.space.names)))
        self.space.idle = self.study.user_attrs["idle"]

    def run(self, n_trials: int, deadline: float, verbose: bool) -> None:
        """Add trials until the study has ``n_trials`` finished ones, or the time is up."""
        with tqdm(desc="tune", unit="trial", total=n_trials, disable=not verbose) as bar:

            def is_over() -> bool:
                fail_abandoned_trials(self.study)
                finished = self._trials(TrialState.COMPLETE, TrialState.PRUNED)
                bar.update(min(len(finished), n_trials) - bar.n)
                if complete := self._trials(TrialState.COMPLETE):
                    bar.set_postfix(best=max(trial.values[0] for trial in complete))
                elif self.first_error and len(finished) >= min(_FAILURES_IN_A_ROW, n_trials):
                    self.first_error.add_note("No trial succeeded. This is the first one's error.")
                    raise self.first_error
                is_full = len(finished) >= n_trials and 0 not in self.planned.lost_steps(self.study)
                return is_full or (bool(complete) and time.monotonic() > deadline)

            def stop_if_over(study: optuna.Study, _: FrozenTrial) -> None:
                if is_over():
                    study.stop()

            while not is_over():
                try:
                    self.study.optimize(self._objective, callbacks=[stop_if_over])
                    break
                except (UpdateFinishedTrialError, ValueError) as error:
                    if isinstance(error, ValueError) and "tell a FAIL trial" not in str(error):
                        raise
                    # Otherwise this worker was suspended for so long that it was taken for dead.

    def confirm(self, deadline: float, verbose: bool) -> list[Finalist]:
        """The leaders that are not clearly worse than the start, best first, and then the start.

        The best of many noisy scores is partly luck. So the leaders are scored again. A clear
        difference is one of two standard errors over fresh draws and folds.
        """
        candidates = [self.space.settings({})]
        for trial in sorted(self._trials(TrialState.COMPLETE), key=lambda trial: -trial.values[0]):
            settings = self._settings(trial)
            if len(candidates) <= _N_FINALISTS and repr(settings) not in map(repr, candidates):
                candidates.append(settings)
        n_draws = max(_N_DRAWS, math.ceil(_FEWEST_SCORES / self.validation.n_folds))
        rounds = []
        for draw in tqdm(range(1, n_draws + 1), desc="confirm", unit="draw", disable=not verbose):
            rounds.append([self._scores_or_worst(settings, draw) for settings in candidates])
            if time.monotonic() > deadline:
                break
        scores = np.concatenate(rounds, axis=1)
        means = scores.mean(axis=1)
        if not np.isfinite(means).any():
            raise self.first_error or RuntimeError("No settings could be scored.")
        leaders = [
            Finalist(candidates[i], float(means[i]), not _is_clear_gain(scores[i], scores[0]))
            for i in np.argsort(-means)
            if i and not _is_clear_gain(scores[0], scores[i])
        ]
        return [*leaders, Finalist(candidates[0], float(means[0]))]

    def refit(self, finalists: list[Finalist], deadline: float) -> tuple[Finalist, Any]:
        """The winner, and its model of all the data.

        A held-out stretch has few transitions, so a biased generator can match it by chance, and a
        much better one can fail to stand out. So the one that best reproduces all of X wins.
        """
        compares = self.validation.scorer is generation_score and time.monotonic() < deadline
        finalists = [
            finalist
            for finalist in finalists
            if math.isfinite(finalist.score) and (compares or not finalist.is_undecided)
        ]
        if len(finalists) == 1 or not compares:
            return finalists[0], self.validation.final_model(finalists[0].settings)
        fits, data = [], self.validation.data
        for finalist in finalists:
            with warnings.catch_warnings(record=True, action="always") as caught:
                model = self.validation.final_model(finalist.settings)
            score = generation_score(model, data.X, controls=data.controls)
            score -= _MARGIN_ON_ALL_DATA * finalist.is_undecided
            fits.append((score, finalist, model, caught))
        _, winner, model, caught = max(fits, key=lambda fit: fit[0])
        for warning in caught:
            warnings.warn(warning.message, stacklevel=3)
        return winner, model

    def _objective(self, trial: optuna.Trial) -> float:
        with signed(trial):
            if (step := self.planned.step) is not None:
                trial.set_user_attr("planned", step)
                trial.set_user_attr("varied", list(self.opening[step]))
            self.space.suggest(trial)
            return self._score(trial, may_prune=step != 0)

    def _score(self, trial: optuna.Trial, may_prune: bool) -> float:
        settings = self._settings(trial)
        scores: list[float] = []
        for earlier in self._trials(TrialState.COMPLETE):
            if earlier.params == trial.params and _varied(earlier) == _varied(trial):
                return earlier.values[0]  # the same settings would meet the same draw
        try:
            for fold, score in enumerate(self.validation.scores(settings, draw=0)):
                scores.append(score)
                trial.report(float(np.mean(scores)), fold)
                if may_prune and len(scores) < self.validation.n_folds and trial.should_prune():
                    raise optuna.TrialPruned
        except _FAILURES as error:
            self._keep_if_first(error)
            trial.set_user_attr("error", f"{type(error).__name__}: {error}")
            # Samplers learn to avoid a pruned trial, and would ignore a failed one.
            raise optuna.TrialPruned from error
        return float(np.mean(scores))

    def _scores_or_worst(self, settings: dict[str, Any], draw: int) -> list[float]:
        try:
            return list(self.validation.scores(settings, draw))
        except _FAILURES as error:
            self._keep_if_first(error)
            return [-math.inf] * self.validation.n_folds

    def _fingerprint(self, stored: dict[str, Any]) -> float:
        try:
            return self.validation.fingerprint(self.space.settings(stored))
        except _FAILURES:
            return math.nan

    def _keep_if_first(self, error: Exception) -> None:
        traceback.clear_frames(error.__traceback__)  # or they would hold the memory that ran out
        self.first_error = self.first_error or error

    def _settings(self, trial: optuna.Trial | FrozenTrial) -> dict[str, Any]:
        names = trial.user_attrs.get("varied", trial.params)
        return self.space.settings({name: trial.params[name] for name in names})

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states)


def _varied(trial: optuna.Trial | FrozenTrial) -> list[str] | None:
    return trial.user_attrs.get("varied")


def _is_clear_gain(scores: np.ndarray, starting_scores: np.ndarray) -> bool:
    if not np.isfinite(scores).all() or not np.isfinite(starting_scores).all():
        return bool(np.isfinite(scores).all())
    gains = scores - starting_scores
    error = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
    return bool(gains.mean() > _STANDARD_ERRORS * error)
