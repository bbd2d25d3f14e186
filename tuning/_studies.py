"""Opening a study that other processes may share, or may have left unfinished."""

import os
import time
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import optuna
from optuna.distributions import check_distribution_compatibility
from optuna.storages import RDBStorage
from scipy import sparse

from rctorch._backend import to_host
from rctorch.tuning._journal import open_journal
from rctorch.tuning._spaces import SearchSpace
from rctorch.tuning._splits import is_several
from rctorch.tuning._validation import Validation

_WAITS = (0.5, 2.0)
_OF_THE_WORKER = ("device", "verbose", "n_jobs", "memory", "random_state")


def open_storage(storage: Any) -> Any:
    """A database for a URL, a journal for a path; None and Optuna's storages pass through."""
    if not isinstance(storage, str | os.PathLike):
        return storage
    return _open_database(str(storage)) if "://" in str(storage) else open_journal(Path(storage))


def _open_database(url: str) -> RDBStorage:
    """Workers that start together all create the tables, and all but one must try again."""
    from sqlalchemy.exc import DBAPIError

    for wait in _WAITS:
        try:
            return RDBStorage(url)
        except (DBAPIError, AssertionError):
            time.sleep(wait)
    return RDBStorage(url)


def describe_task(validation: Validation, scoring: Any, names: list[str]) -> dict[str, Any]:
    """What must agree between two calls for their trials to be comparable."""
    settings = {
        name: joblib.hash(_arrays(value)) if hasattr(value, "__array__") else repr(value)
        for name, value in validation.estimator.get_params().items()
        if _is_data(value) and name.rpartition("__")[2] not in _OF_THE_WORKER
    }
    return {
        "data": joblib.hash([_arrays(validation.X), _arrays(validation.y)]),
        "groups": joblib.hash(_arrays(validation.groups)),
        "controls": joblib.hash(_arrays(validation.controls)),
        "folds": validation.n_folds,
        "starting settings": settings,
        "scoring": scoring if isinstance(scoring, str) else getattr(scoring, "__name__", ""),
        "searched parameters": sorted(names),
    }


def _is_data(value: Any) -> bool:
    """The text of code holds an address, which differs from process to process."""
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return isinstance(value, str | int | float | range | None) or hasattr(value, "__array__")


def _arrays(data: Any) -> Any:
    if sparse.issparse(data):
        return list(sparse.find(data))
    if is_several(data):
        return [_arrays(recording) for recording in data]
    array = np.ascontiguousarray(to_host(data))
    return array.astype(str) if array.dtype == object else array


def claim(study: optuna.Study, task: dict[str, Any], space: SearchSpace) -> None:
    """Note the task in a new study, or refuse a study that was made for another."""
    if "task" not in study.user_attrs:
        study.set_user_attr("task", task)
    earlier = study.user_attrs["task"]
    different = [name for name in task if task[name] != earlier.get(name, task[name])]
    if different := different or _changed_choices(study, space):
        raise ValueError(
            f"The study {study.study_name!r} in this storage was made with other "
            f"{' and '.join(different)}, so its scores do not apply. Pass another study_name."
        )


def _changed_choices(study: optuna.Study, space: SearchSpace) -> list[str]:
    """A range may be moved. A list of choices may not, since trials store places in it."""
    trials = study.get_trials(deepcopy=False)
    changed = []
    for name, earlier in {n: d for trial in trials for n, d in trial.distributions.items()}.items():
        try:
            check_distribution_compatibility(earlier, space.distribution(name))
        except ValueError:
            changed.append(f"choices for {name}")
    return changed
