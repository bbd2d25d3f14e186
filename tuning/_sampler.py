"""A sampler that opens with planned trials."""

from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState


class PlannedSampler(BaseSampler):
    """Trial ``i`` takes the values ``plan[i]``, and later trials go to ``sampler``.

    Going by the trial's number needs no agreement between workers, where ``enqueue_trial`` would.
    A planned trial that was killed is made up for by the next one after the plan.
    Without a ``sampler``, each trial gets a TPE sampler seeded by its number, so that neither a
    resumed study nor a second worker repeats earlier draws.
    """

    def __init__(self, plan: list[dict[str, Any]], sampler: BaseSampler | None, seed: int) -> None:
        self.plan, self.seed, self.is_default = plan, seed, sampler is None
        self.sampler = sampler or TPESampler(seed=seed % 2**32)
        self.step: int | None = None  # of the plan, for the present trial

    def lost_steps(self, study: Study) -> list[int]:
        """The steps of the plan whose trials failed, and that no other trial has taken."""
        trials = study.get_trials(deepcopy=False)
        failed = {trial.number for trial in trials if trial.state == TrialState.FAIL}
        taken = {t.user_attrs.get("planned") for t in trials if t.number not in failed}
        return sorted(failed.intersection(range(len(self.plan))) - taken)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        in_turn = trial.number < len(self.plan)
        self.step = trial.number if in_turn else min(self.lost_steps(study), default=None)
        if self.is_default:
            seed = np.random.default_rng([self.seed, trial.number]).integers(2**31)
            self.sampler = TPESampler(seed=int(seed))
        if self.step is None:
            self.sampler.before_trial(study, trial)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        if self.step is not None:
            return {}
        return self.sampler.infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if self.step is not None:
            return {}
        return self.sampler.sample_relative(study, trial, search_space)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        if self.step is not None:
            return self.plan[self.step][param_name]
        return self.sampler.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(self, study: Study, trial: FrozenTrial, state: Any, values: Any) -> None:
        if trial.params and "planned" not in trial.user_attrs:
            self.sampler.after_trial(study, trial, state, values)
