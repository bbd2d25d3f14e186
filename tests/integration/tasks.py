"""For each estimator, a small Pipeline and a grid whose last setting is clearly the better."""

from typing import Any, NamedTuple

from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from rctorch import systems
from rctorch.estimators import NoiseTransitionRC, TEPCTransformer
from rctorch.tuning import SeriesSplit


class Task(NamedTuple):
    pipeline: Pipeline
    grid: dict
    cv: Any
    X: Any
    y: Any = None

    @property
    def best(self):
        return {name: values[-1] for name, values in self.grid.items()}


def generator():
    return NoiseTransitionRC(30, self_check=False, random_state=0)


_digits, _labels = load_digits(return_X_y=True)
TASKS = {
    "NoiseTransitionRC": Task(
        Pipeline([("scale", StandardScaler()), ("rc", generator())]),
        {"rc__noise_scale": [0.3, 1.0]},
        SeriesSplit(2),
        systems.double_well(6000, random_state=0)[0],
    ),
    "TEPCTransformer": Task(
        Pipeline(
            [
                ("scale", MinMaxScaler()),
                ("tepc", TEPCTransformer()),
                ("ridge", RidgeClassifier()),
            ]
        ),
        {"tepc__n_components": [2, 30]},
        StratifiedKFold(2, shuffle=True, random_state=0),
        _digits[:300],
        _labels[:300],
    ),
}
