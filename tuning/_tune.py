"""The one call that tunes an estimator."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import optuna

from rctorch._checks import check_number, draw_seed
from rctorch.tuning._sampler import PlannedSampler
from rctorch.tuning._search import Search
from rctorch.tuning._spaces import SearchSpace, default_space
from rctorch.tuning._steps import names_ending_in
from rctorch.tuning._studies import claim, describe_task, open_storage
from rctorch.tuning._validation import Data, Validation

_SHARE_FOR_PROBES, _SHARE_FOR_TRIALS = 0.2, 0.7  # of the timeout
_N_LEAK_RATES = 8


@dataclass(frozen=True)
class TuningResult:
    """What ``tune`` found.

    Attributes
    ----------
    best_estimator_ : estimator
        A copy with the winning settings, fitted on all the data.
    best_params_ : dict
        The winning value of each searched parameter, for ``set_params``.
    best_score_, starting_score_ : float
        The mean validation scores of the winning and the starting settings, on fresh draws.
    study_ : optuna.Study
        Every trial. Its ``best_trial`` led before the confirmation, and may not have won.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> result = tune(RidgeClassifier(1e6), X, y, n_trials=2, space={"alpha": [0.1]})
    >>> result.best_score_ > result.starting_score_, len(result.study_.trials)
    (True, 2)
    """

    best_estimator_: Any
    best_params_: dict[str, Any]
    best_score_: float
    starting_score_: float
    study_: optuna.Study


def tune(
    estimator: Any,
    X: Any,
    y: Any = None,
    n_trials: int = 50,
    *,
    space: Mapping[str, Any] | None = None,
    scoring: Any = None,
    cv: Any = None,
    groups: Any = None,
    controls: Any = None,
    leak_rate_first: bool = False,
    sampler: optuna.samplers.BaseSampler | None = None,
    pruner: optuna.pruners.BasePruner | None = None,
    timeout: float | None = None,
    storage: Any = None,
    study_name: str = "rctorch",
    random_state: Any = 0,
    verbose: bool = False,
) -> TuningResult:
    """Search an estimator's settings with Optuna, confirm the winner, and refit it.

    The first trial is ``estimator`` as given. After the search, the three best trials and those
    starting settings are scored again on fresh random draws. The starting settings stay unless
    others beat them by two standard errors. Under ``generation_score``, those that are not clearly
    worse are then fitted to all of X, and compete in reproducing it.

    Parameters
    ----------
    estimator : estimator or Pipeline
        It is not changed.
    X, y : array-like
        As for its ``fit``. For a semi-supervised classifier or a transformer, -1 in ``y`` marks a
        row with no label. Such rows train in every fold, and are never scored.
    n_trials : int
        How many finished trials the study should hold, with those of earlier calls and other
        workers. A trial that diverges or is pruned counts.
    space : dict, optional
        For each parameter name, a list of choices or an Optuna distribution. It replaces
        ``default_space(estimator)``.
    scoring : str or callable, optional
        As in scikit-learn. The default is ``generation_score`` for ``NoiseTransitionRC``, balanced
        accuracy for a classifier, and else the estimator's ``score``. A transformer is scored
        through a random forest on its features, or by ``neighbor_score`` if there is no ``y``.
    cv : int or splitter, optional
        Three folds by default: ``SeriesSplit`` for series, and shuffled rows for tables.
    groups : array, optional
        A label for each row, or for each of several recordings. No label is split over folds.
    controls : array-like, optional
        As for ``NoiseTransitionRC.fit``. They are split into folds with X, and a ``scoring`` of
        your own is called as ``scoring(model, X, controls=...)``.
    leak_rate_first : bool
        Follow the paper: sweep the leak rate alone, before anything else moves.
    sampler, pruner : Optuna sampler and pruner, optional
        Any of Optuna's. The defaults are TPE, and dropping a trial that is below the median.
    timeout : float, optional
        Seconds. No trial starts after 70% of it, and no second round of confirmation after all of
        it. One trial, one round and the refit always run.
    storage : path, URL or Optuna storage, optional
        A journal file or a database that keeps every finished trial. Calling again with the same
        ``storage`` and ``study_name`` resumes the study, or joins it as another worker.
    study_name : str
        Tells apart the studies in one storage.
    random_state : int, generator or None
        Seeds the default sampler, the folds, every trial's model, and the refit unless the
        estimator has a seed of its own.
    verbose : bool
        Show progress bars.

    Returns
    -------
    TuningResult
        The fitted winner, its settings and scores, and the study.

    References
    ----------
    Akiba, Sano, Yanase, Ohta and Koyama, "Optuna", Proceedings of KDD, 2623 (2019).

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.linear_model import RidgeClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> tune(RidgeClassifier(1e6), X, y, n_trials=2, space={"alpha": [0.1]}).best_params_
    {'alpha': 0.1}
    """
    began, seed = time.monotonic(), draw_seed(random_state)
    _check_kinds(estimator, y, sampler, pruner)
    check_number("n_trials", n_trials, 1, integer=True)
    check_number("timeout", timeout, 0, above=True, also=[None])
    allowed = math.inf if timeout is None else timeout
    searched = SearchSpace(default_space(estimator) if space is None else space, estimator)
    opening = [{}, *(_leak_sweep(searched, estimator) if leak_rate_first else [])]
    start = {name: searched.nearest_to_start(name) for name in searched.names}
    planned = PlannedSampler([start | changes for changes in opening], sampler, seed)
    validation = Validation(estimator, Data(X, y, groups, controls), scoring, cv, seed)

    with _quiet_optuna():
        study = optuna.create_study(
            storage=open_storage(storage),
            sampler=planned,
            pruner=pruner,
            study_name=study_name,
            direction="maximize",
            load_if_exists=True,
        )
        if storage is not None:
            claim(study, describe_task(validation, scoring, searched.names), searched)
        if sampler is not None and study.get_trials(deepcopy=False):
            sampler.reseed_rng()  # or it would propose what the earlier call did
        search = Search(study, searched, validation, opening)
        if space is None and validation.is_series and n_trials > 1:
            search.rest_idle_settings(began + _SHARE_FOR_PROBES * allowed)
        search.run(n_trials, began + _SHARE_FOR_TRIALS * allowed, verbose)
        finalists = search.confirm(began + allowed, verbose)
    study.sampler = planned.sampler
    winner, model = search.refit(finalists, began + allowed)
    return TuningResult(model, winner.settings, winner.score, finalists[-1].score, study)


def _check_kinds(estimator: Any, y: Any, sampler: Any, pruner: Any) -> None:
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise TypeError(
            f"estimator must be an instance, such as TEPCTransformer(); got {estimator!r}."
        )
    if isinstance(y, int):
        raise TypeError(f"y must be labels or None; got {y}. Pass n_trials={y} by name.")
    if not isinstance(sampler, optuna.samplers.BaseSampler | None):
        raise TypeError(
            f"sampler must be one such as optuna.samplers.GPSampler(); got {sampler!r}."
        )
    if not isinstance(pruner, optuna.pruners.BasePruner | None):
        raise TypeError(f"pruner must be one such as optuna.pruners.NopPruner(); got {pruner!r}.")


def _leak_sweep(space: SearchSpace, estimator: Any) -> list[dict[str, Any]]:
    names = [name for name in names_ending_in(estimator, "leak_rate") if name in space.names]
    if not names:
        raise ValueError(
            f"leak_rate_first needs a leak_rate in the space, which holds {', '.join(space.names)}."
        )
    return [{name: value} for name in names for value in space.sweep(name, _N_LEAK_RATES)]


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    """Optuna would log a line for every trial."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(before, optuna.logging.ERROR))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
