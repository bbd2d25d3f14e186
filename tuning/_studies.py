"""Opening a study that other processes may share, or may have left unfinished."""

import os
import time
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import optuna
from optuna.storages import JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from scipy import sparse

from rctorch._backend import to_host
from rctorch.tuning._splits import is_several
from rctorch.tuning._validation import Validation

_JOURNAL_START = b'{"op_code"'
_STALE_LOCK_SECONDS = 10  # a killed worker may leave the lock behind
_WAITS = (0.5, 2.0)
_OF_THE_WORKER = ("device", "verbose", "n_jobs", "memory", "random_state")


def open_storage(storage: Any) -> Any:
    """A database for a URL, a journal for a path; None and Optuna's storages pass through."""
    if not isinstance(storage, str | os.PathLike):
        return storage
    if "://" in str(storage):
        return _open_database(str(storage))
    with Path(storage).open("a+b") as file:
        file.seek(0)
        if not _JOURNAL_START.startswith(file.read(len(_JOURNAL_START))):
            raise ValueError(
                f"storage={str(storage)!r} exists and is no Optuna journal. Name a new file, or "
                "give a database as a URL such as 'sqlite:///study.db'."
            )
    lock = JournalFileOpenLock(str(storage), grace_period=_STALE_LOCK_SECONDS)
    return JournalStorage(JournalFileBackend(str(storage), lock))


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
        name: repr(value)
        for name, value in validation.estimator.get_params().items()
        if isinstance(value, str | int | float | tuple | None)
        and name.rpartition("__")[2] not in _OF_THE_WORKER
    }
    return {
        "data": joblib.hash([_arrays(validation.X), _arrays(validation.y)]),
        "folds": validation.n_folds,
        "starting settings": settings,
        "scoring": scoring if isinstance(scoring, str) else getattr(scoring, "__name__", ""),
        "searched parameters": sorted(names),
    }


def _arrays(data: Any) -> Any:
    if sparse.issparse(data):
        return list(sparse.find(data))
    if is_several(data):
        return [_arrays(recording) for recording in data]
    array = np.ascontiguousarray(to_host(data))
    return array.astype(str) if array.dtype == object else array


def claim(study: optuna.Study, task: dict[str, Any]) -> None:
    """Note the task in a new study, or refuse a study that was made for another."""
    if "task" not in study.user_attrs:
        study.set_user_attr("task", task)
    earlier = study.user_attrs["task"]
    if different := [name for name in task if task[name] != earlier.get(name)]:
        raise ValueError(
            f"The study {study.study_name!r} in this storage was made with other "
            f"{' and '.join(different)}, so its scores do not apply. Pass another study_name."
        )
