from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch

from rctorch._backend import in_threads, serial_tasks
from rctorch._backend._threads import borrowing_torchs_threads


def threads_of_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.get_num_threads).result()


def test_overlapping_serial_tasks_leave_every_other_thread_alone():
    before, both_inside = torch.get_num_threads(), Barrier(2, timeout=30)

    def fit(_):
        with serial_tasks() as run:
            both_inside.wait()
            inside = [torch.get_num_threads(), *run(lambda _: torch.get_num_threads(), range(4))]
            both_inside.wait()
        return inside, torch.get_num_threads()

    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(fit, range(2))) == [([1] * 5, 3)] * 2
        assert threads_of_a_new_thread() == 3
    finally:
        torch.set_num_threads(before)


def test_borrowed_threads_keep_order_nest_and_pass_on_an_interrupt(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    both_running = Barrier(2, timeout=30)

    def nested(i):
        both_running.wait()
        return sum(in_threads(lambda j: i * j, range(3)))

    def interrupted(i):
        if i == 5:
            raise KeyboardInterrupt

    with borrowing_torchs_threads():
        assert in_threads(nested, range(4)) == [0, 3, 6, 9]
        with pytest.raises(KeyboardInterrupt):
            in_threads(interrupted, range(9))
