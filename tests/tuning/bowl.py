"""An instant estimator whose best settings are known, and a worker process that tunes it.

python -m tests.tuning.bowl STORAGE STUDY_NAME N_TRIALS SECONDS_PER_FIT
"""

import os
import sys
import time

import numpy as np
from optuna.distributions import FloatDistribution
from optuna.pruners import NopPruner
from sklearn.base import BaseEstimator

from rctorch.tuning import tune

ROWS = np.arange(30.0)[:, None]
SPACE = {"leak_rate": FloatDistribution(0.01, 1, log=True), "shift": FloatDistribution(-1, 1)}


class Bowl(BaseEstimator):
    """Scores zero at leak_rate=0.3 and shift=0.5, plus ``luck`` that varies with the seed."""

    def __init__(self, leak_rate=0.02, shift=0.0, luck=0.0, cliff=np.inf, random_state=None):
        self.leak_rate, self.shift, self.luck, self.cliff = leak_rate, shift, luck, cliff
        self.random_state = random_state

    def fit(self, X, y=None):
        if self.shift > self.cliff:
            raise ValueError("The paths diverged.")
        self.n_rows_ = len(X)
        return self

    def score(self, X, y=None):
        generator = np.random.default_rng([self.random_state, abs(hash(self.shift))])
        distance = np.log10(self.leak_rate / 0.3) ** 2 + (self.shift - 0.5) ** 2
        return self.luck * generator.standard_normal() - distance


class SigningPruner(NopPruner):
    """Notes which process ran each trial."""

    def prune(self, study, trial):
        study.set_user_attr(f"worker of {trial.number}", os.getpid())
        return False


def work(storage, study_name, n_trials, seconds_per_fit=0.0):
    def slow_score(model, X):
        time.sleep(seconds_per_fit)
        return model.score(X)

    shared = {"storage": storage, "study_name": study_name, "pruner": SigningPruner()}
    return tune(Bowl(), ROWS, n_trials=n_trials, space=SPACE, scoring=slow_score, **shared)


if __name__ == "__main__":
    print("ready", flush=True)
    input()
    work(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
