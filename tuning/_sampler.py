"""A sampler that opens with planned trials."""

from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial


class PlannedSampler(BaseSampler):
    """Trial ``i`` takes the values ``plan[i]``, and later trials go to ``sampler``.

    Going by the trial's number needs no agreement between workers, where ``enqueue_trial`` would.
    Without a ``sampler``, each trial gets a TPE sampler seeded by its number, so that neither a
    resumed study nor a second worker repeats earlier draws.
    """

    def __init__(self, plan: list[dict[str, Any]], sampler: BaseSampler | None, seed: int) -> None:
        self.plan, self.seed, self.is_default = plan, seed, sampler is None
        self.sampler = sampler or TPESampler(seed=seed % 2**32)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        if self.is_default:
            seed = np.random.default_rng([self.seed, trial.number]).integers(2**31)
            self.sampler = TPESampler(seed=int(seed))
        if not self._is_planned(trial):
            self.sampler.before_trial(study, trial)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        if self._is_planned(trial):
            return {}
        return self.sampler.infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if self._is_planned(trial):
            return {}
        return self.sampler.sample_relative(study, trial, search_space)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        if self._is_planned(trial):
            return self.plan[trial.number][param_name]
        return self.sampler.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(self, study: Study, trial: FrozenTrial, state: Any, values: Any) -> None:
        if not self._is_planned(trial):
            self.sampler.after_trial(study, trial, state, values)

    def _is_planned(self, trial: FrozenTrial) -> bool:
        return trial.number < len(self.plan)
