from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import torch

from rctorch._backend import serial_tasks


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
