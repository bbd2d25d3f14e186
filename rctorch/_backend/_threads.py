"""The one thread pool, and linear algebra whose rounding does not depend on its size."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the controller looks)
import torch
from threadpoolctl import ThreadpoolController

if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork, and a child that waited for them would hang.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))

_lock = threading.Lock()
_limit = ExitStack()
_n_holders = 0
_borrowing: ContextVar[bool] = ContextVar("borrowing", default=False)
_Work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold NumPy's and SciPy's BLAS to one thread; callers share out fixed pieces of work instead.

    The limit is process-wide, so it is lifted only when the last thread leaves.
    """
    global _n_holders
    with _lock:
        if not _n_holders:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()


def in_threads[Item, Result](task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map ``task`` over ``items`` on up to ``torch.get_num_threads()`` threads, keeping order.

    Ctrl-C waits for the running tasks, so each should last well under a second. The pool lives
    for one call, because a lasting one would be dead in a forked child.
    """
    items = list(items)
    if _borrowing.get() and min(len(items), torch.get_num_threads()) > 1 and _openmp():
        return _on_torchs_threads(task, items)
    return list(streamed(task, items, len(items), backlog=len(items)))


@contextmanager
def borrowing_torchs_threads(borrow: bool = True) -> Iterator[None]:
    """Let ``in_threads`` use torch's own threads, for work that lies between torch operations.

    Those threads spin for milliseconds after each operation, on the cores that a pool would need.
    """
    token = _borrowing.set(borrow)
    try:
        yield
    finally:
        _borrowing.reset(token)


@cache
def _openmp() -> Any:
    """What starts a parallel region in the OpenMP library that torch is linked to, if any."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def _on_torchs_threads[Item, Result](
    task: Callable[[Item], Result], items: list[Item]
) -> list[Result]:
    waiting, results = deque(enumerate(items)), {}
    errors: list[BaseException] = []

    def work(_: Any) -> None:
        try:
            while not errors:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = task(item)
        except BaseException as error:  # it cannot pass through C
            errors.append(error)

    with borrowing_torchs_threads(False):
        _openmp()(_Work(work), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def streamed[Item, Result](
    task: Callable[[Item], Result], items: Iterable[Item], most_threads: int, backlog: int = 1
) -> Iterator[Result]:
    """``in_threads`` for items that are made on the way, of which only ``backlog`` may wait."""
    return _on_pool(task, items, min(torch.get_num_threads(), most_threads), backlog)


def _on_pool[Item, Result](
    task: Callable[[Item], Result], items: Iterable[Item], n_threads: int, backlog: int
) -> Iterator[Result]:
    if n_threads <= 1:
        yield from map(task, items)
        return
    pool = ThreadPoolExecutor(n_threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(task, item))
            if len(pending) > n_threads + backlog:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def serial_tasks(parallel: bool = True) -> Iterator[Callable[..., Iterator[Any]]]:
    """Hold torch to one thread, and give a lazy ``map`` that shares whole tasks among the cores.

    Threaded linear algebra rounds differently with the number of threads. Other threads of the
    program, running or yet to start, keep their own number.
    """

    def run[Item, Result](
        task: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        return _on_pool(_one_torch_thread()(task), items, n_threads if parallel else 1, n_threads)

    with _one_torch_thread() as n_threads:
        yield run


@contextmanager
def _one_torch_thread() -> Iterator[int]:
    with _lock:
        before = torch.get_num_threads()
    if before == 1:
        yield 1
        return
    _set_own_threads(1)
    try:
        yield before
    finally:
        _set_own_threads(before)


def _set_own_threads(n_threads: int) -> None:
    """``torch.set_num_threads`` also sets what new threads begin with, so that is put back."""
    with _lock, ThreadPoolExecutor(1) as fresh:
        default = fresh.submit(torch.get_num_threads).result()
        torch.set_num_threads(n_threads)
        fresh.submit(torch.set_num_threads, default).result()
