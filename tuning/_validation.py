"""What a trial measures: which folds, which score, and which random draws."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
    cross_validate,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.semi_supervised import LabelPropagation, LabelSpreading, SelfTrainingClassifier

from rctorch._backend import to_host
from rctorch.estimators import NoiseTransitionRC, TEPCClassifier, labelled_rows
from rctorch.transitions import FitWarning
from rctorch.tuning._controls import can_be_learned, controls_by_row, cut_in_time, take
from rctorch.tuning._labels import (
    ForestOfLabelledRows,
    choose_probe,
    labels_of,
    rows_to_hold_out,
    with_the_rest_in_training,
)
from rctorch.tuning._scorers import generation_score, neighbor_score
from rctorch.tuning._splits import SeriesSplit, Split, check_time_order, is_several
from rctorch.tuning._steps import names_ending_in, parts

_N_FOLDS = 3
_SEMI_SUPERVISED = (
    TEPCClassifier,
    ForestOfLabelledRows,
    LabelPropagation,
    LabelSpreading,
    SelfTrainingClassifier,
)


class Data(NamedTuple):
    """What the user gave, as it came."""

    X: Any
    y: Any
    groups: Any
    controls: Any


class Validation:
    """Scores settings of one estimator on held-out data.

    A ``draw`` numbers one set of random choices: the estimator's seeds, and any shuffling of rows.
    All settings that are scored on one draw meet the same choices.
    """

    def __init__(self, estimator: Any, data: Data, scoring: Any, cv: Any, seed: int) -> None:
        self.estimator, self.data, self.seed = estimator, data, seed
        self.X, self.y, self.groups = _on_cpu(data.X), _on_cpu(data.y), to_host(data.groups)
        self.is_series = bool(parts(estimator, NoiseTransitionRC))
        if data.controls is not None and not self.is_series:
            raise ValueError("controls need a NoiseTransitionRC, alone or in a Pipeline.")
        self.controls = None if data.controls is None else controls_by_row(data.controls, data.X)
        if data.y is None and is_several(self.X) and len(self.X) == 1:
            self.X, self.controls = self.X[0], self.controls and self.controls[0]
        self.cv = _N_FOLDS if cv is None else cv
        self.cv_names_rows = isinstance(cv, Iterable | PredefinedSplit)
        if not isinstance(self.cv, Integral):
            self.cv = check_cv(cv)  # an iterator of splits can be read only once
        self.probe, self.scorable = None, None
        if data.y is not None and not hasattr(estimator, "predict") and not callable(scoring):
            self.y, self.probe = to_host(self.y), choose_probe(to_host(self.y))
        is_semi_supervised = data.y is not None and parts(self._whole({}), _SEMI_SUPERVISED)
        if is_semi_supervised and not labelled_rows(to_host(self.y)).all():
            self.scorable, self.cv = rows_to_hold_out(to_host(self.y), self.cv)
        self.scorer = check_scoring(self._whole({}), scoring or self._default_scoring())
        self.n_folds = len(splits := self._splits(0))
        is_ours = isinstance(self.cv, Integral) and self.groups is None
        if is_ours and self.controls is not None and not can_be_learned(self.controls, splits):
            self.X, self.controls, splits = cut_in_time(self.X, self.controls, int(self.cv))
            self.cv, self.n_folds = check_cv(splits), len(splits)

    def scores(self, settings: dict[str, Any], draw: int) -> Iterator[float]:
        """The score on each fold in turn. Raises if a model cannot be fitted or scored."""
        for fold, split in enumerate(self._splits(draw)):
            yield self._score(self.scorer, settings, split, [self.seed, draw, fold])

    def fingerprint(self, settings: dict[str, Any]) -> float:
        """A number that is the same for two settings only if they generate the same paths."""
        return self._score(_sum_of_paths, settings, self._splits(0)[-1], [self.seed])

    def _score(self, scorer: Any, settings: dict[str, Any], split: Split, seed: list[int]) -> float:
        model, generator = self._whole(settings), np.random.default_rng(seed)
        seeds = names_ending_in(model, "random_state")
        model.set_params(**{name: int(generator.integers(2**31)) for name in seeds})
        model.set_params(**dict.fromkeys(names_ending_in(model, "verbose"), False))
        if self.scorable is not None:
            scorer = partial(_score_on_labels, scorer)
        if self.controls is not None:
            scorer = partial(scorer, controls=take(self.controls, split[1]))
        with warnings.catch_warnings(), self._passing(self.controls) as params:
            warnings.simplefilter("ignore", FitWarning)
            warnings.filterwarnings("ignore", "y_pred contains classes not in y_true")
            options = {"scoring": scorer, "cv": [split], "params": params}
            result = cross_validate(model, self.X, self.y, error_score="raise", **options)
        if not math.isfinite(score := float(result["test_score"][0])):
            raise FloatingPointError(f"The score on a fold is {score}.")
        return score

    def final_model(self, settings: dict[str, Any]) -> Any:
        """A copy with these settings, and a seed where it had none, fitted on all the data."""
        model = self._configured(settings)
        unseeded = (
            n for n in names_ending_in(model, "random_state") if model.get_params()[n] is None
        )
        model.set_params(**dict.fromkeys(unseeded, self.seed % 2**32))
        with self._passing(self.data.controls) as params:
            return model.fit(self.data.X, self.data.y, **params)

    @contextmanager
    def _passing(self, controls: Any) -> Iterator[dict[str, Any]]:
        """The arguments of ``fit``. They name their step, which metadata routing would refuse."""
        steps = [] if controls is None else parts(self.estimator, NoiseTransitionRC)
        with config_context(enable_metadata_routing=False if steps else None):
            yield {f"{prefix}controls": controls for prefix in steps}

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
        splitter, y, rows = self._splitter(draw), to_host(self.y), self.scorable
        if rows is not None and not self.cv_names_rows:
            groups = None if self.groups is None else np.asarray(self.groups)[rows]
            splits = [
                (rows[a], rows[b]) for a, b in splitter.split(rows, labels_of(y, rows), groups)
            ]
        else:
            splits = list(splitter.split(self.X, y, self.groups))
        if rows is not None:
            return with_the_rest_in_training(splits, rows, len(y))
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


def _score_on_labels(scorer: Any, model: Any, X: Any, y: Any) -> float:
    return scorer(model, X, labels_of(y, np.arange(len(y))))


def _sum_of_paths(estimator: Any, X: Any, y: Any = None, controls: Any = None) -> float:
    return sum(
        float(model.sample(100, controls=model.controls_ and model.controls_.mean).sum())
        for model in parts(estimator, NoiseTransitionRC).values()
    )


def _flat(features: Any) -> np.ndarray:
    return np.asarray(to_host(features)).reshape(len(features), -1)
