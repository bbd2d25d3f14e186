import multiprocessing
import os

import joblib
import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV, cross_val_score
from threadpoolctl import threadpool_info

from tests.integration.tasks import TASKS

pytestmark = [
    pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def grid_scores(name, n_jobs):
    task = TASKS[name]
    search = GridSearchCV(task.pipeline, task.grid, cv=task.cv, n_jobs=n_jobs, error_score="raise")
    assert search.fit(task.X, task.y).best_params_ == task.best
    return [search.cv_results_[f"split{fold}_test_score"].tolist() for fold in range(2)]


def fold_scores(name, n_jobs):
    task = TASKS[name]
    options = {"cv": task.cv, "n_jobs": n_jobs, "error_score": "raise"}
    return cross_val_score(task.pipeline, task.X, task.y, **options).tolist()


def all_scores(n_jobs):
    return [scores(name, n_jobs) for name in TASKS for scores in (grid_scores, fold_scores)]


@pytest.fixture(scope="module")
def serial():
    """Run on two threads, so that a later fork meets thread pools that have been used."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield all_scores(n_jobs=1)
    torch.set_num_threads(before)


@pytest.fixture
def no_thread_limits(monkeypatch):
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def most_threads(*_):
    return max(torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info()))


def threads_after_fitting():
    return np.concatenate(
        [
            cross_val_score(
                task.pipeline, task.X, task.y, cv=task.cv, scoring=most_threads, n_jobs=2
            )
            for task in TASKS.values()
        ]
    )


def test_spawned_workers_agree_and_share_the_cores(serial, no_thread_limits):
    assert all_scores(n_jobs=2) == serial
    assert threads_after_fitting().max() <= max(1, joblib.cpu_count() // 2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_agree(serial, monkeypatch):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        # In a pool of its own first, so that a deadlock fails the test and does not hang it.
        assert pool.apply_async(all_scores, [1]).get(timeout=60) == serial
    # joblib drops a context that is passed to it, and Python's default is no longer to fork.
    monkeypatch.setattr("joblib.parallel.DEFAULT_MP_CONTEXT", multiprocessing.get_context("fork"))
    with joblib.parallel_config("multiprocessing"):
        assert all_scores(n_jobs=2) == serial


def test_threads_agree(serial):
    with joblib.parallel_config("threading"):
        assert all_scores(n_jobs=2) == serial


@pytest.mark.slow
def test_dask_workers_agree_and_keep_to_one_thread(serial, no_thread_limits, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster),
        joblib.parallel_config("dask"),
    ):
        assert all_scores(n_jobs=2) == serial
        assert threads_after_fitting().max() == 1
