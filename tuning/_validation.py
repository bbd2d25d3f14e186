"""What a trial measures: which folds, which score, and which random draws."""

import math
import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import check_scoring
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
    cross_validate,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.multiclass import type_of_target

from rctorch._backend import to_host
from rctorch.estimators import NoiseTransitionRC
from rctorch.transitions import FitWarning
from rctorch.tuning._scorers import generation_score, neighbor_score
from rctorch.tuning._splits import SeriesSplit, Split, check_time_order, is_several
from rctorch.tuning._steps import names_ending_in, parts

_N_FOLDS, _N_TREES = 3, 50


class Validation:
    """Scores settings of one estimator on held-out data.

    A ``draw`` numbers one set of random choices: the estimator's seeds, and any shuffling of rows.
    All settings that are scored on one draw meet the same choices.
    """

    def __init__(
        self, estimator: Any, X: Any, y: Any, scoring: Any, cv: Any, groups: Any, seed: int
    ) -> None:
        self.estimator, self.seed = estimator, seed
        self.X, self.y, self.groups = _on_cpu(X), _on_cpu(y), to_host(groups)
        self.is_series = bool(parts(estimator, NoiseTransitionRC))
        self.cv = _N_FOLDS if cv is None else cv
        if not isinstance(self.cv, Integral):
            self.cv = check_cv(cv)  # an iterator of splits can be read only once
        self.probe = None
        if y is not None and not hasattr(estimator, "predict") and not callable(scoring):
            self.y, self.probe = to_host(y), _probe(to_host(y))
        self.scorer = check_scoring(self._whole({}), scoring or self._default_scoring())
        self.n_folds = len(self._splits(0))

    def scores(self, settings: dict[str, Any], draw: int) -> Iterator[float]:
        """The score on each fold in turn. Raises if a model cannot be fitted or scored."""
        for fold, split in enumerate(self._splits(draw)):
            model, generator = self._whole(settings), np.random.default_rng([self.seed, draw, fold])
            seeds = names_ending_in(model, "random_state")
            model.set_params(**{name: int(generator.integers(2**31)) for name in seeds})
            model.set_params(**dict.fromkeys(names_ending_in(model, "verbose"), False))
            with warnings.catch_warnings(action="ignore", category=FitWarning):
                result = cross_validate(
                    model, self.X, self.y, scoring=self.scorer, cv=[split], error_score="raise"
                )
            if not math.isfinite(score := float(result["test_score"][0])):
                raise FloatingPointError(f"The score on fold {fold} is {score}.")
            yield score

    def final_model(self, settings: dict[str, Any]) -> Any:
        """An unfitted copy of the estimator with these settings, and a seed where it had none."""
        model = self._configured(settings)
        unseeded = (
            n for n in names_ending_in(model, "random_state") if model.get_params()[n] is None
        )
        return model.set_params(**dict.fromkeys(unseeded, self.seed % 2**32))

    def _configured(self, settings: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(settings, safe=False))

    def _whole(self, settings: dict[str, Any]) -> Any:
        model = self._configured(settings)
        if self.probe is None:
            return model
        return make_pipeline(model, FunctionTransformer(_flat), clone(self.probe))

    def _default_scoring(self) -> Any:
        last = whole = self._whole({})
        while isinstance(last, Pipeline):
            last = last[-1]
        if isinstance(last, NoiseTransitionRC):
            return generation_score
        if is_classifier(whole):
            return "balanced_accuracy"
        return None if hasattr(whole, "score") else neighbor_score

    def _splits(self, draw: int) -> list[Split]:
        splits = list(self._splitter(draw).split(self.X, to_host(self.y), self.groups))
        if self.is_series and not is_several(self.X):
            check_time_order(splits)
        return splits

    def _splitter(self, draw: int) -> Any:
        if not isinstance(self.cv, Integral):
            return self.cv
        if self.is_series and self.groups is None:
            return SeriesSplit(int(self.cv))
        plain, stratified = (
            (KFold, StratifiedKFold) if self.groups is None else (GroupKFold, StratifiedGroupKFold)
        )
        kind = stratified if is_classifier(self._whole({})) else plain
        seed = int(np.random.default_rng([self.seed, draw]).integers(2**31))
        return kind(self.cv, shuffle=True, random_state=seed)


def _on_cpu(data: Any) -> Any:
    """scikit-learn's scorers read no card. An estimator computes on its ``device`` all the same."""
    if isinstance(data, list | tuple) and any(isinstance(part, torch.Tensor) for part in data):
        return [_on_cpu(part) for part in data]
    return data.detach().cpu() if isinstance(data, torch.Tensor) else data


def _probe(y: Any) -> Any:
    """The model by which a transformer's features are judged. Floats are never class labels."""
    is_label = np.asarray(y).dtype.kind != "f" and type_of_target(y) in ("binary", "multiclass")
    return (RandomForestClassifier if is_label else RandomForestRegressor)(
        _N_TREES, max_features="sqrt"
    )


def _flat(features: Any) -> np.ndarray:
    return np.asarray(to_host(features)).reshape(len(features), -1)
