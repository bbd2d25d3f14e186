"""Ctrl-C stops long work. Each call here would take minutes."""

import _thread
import threading
import time

import pytest
import torch

from rctorch import systems
from rctorch.estimators import NoiseTransitionRC


def seconds_to_stop(call):
    """Processor time per thread, so that a busy machine cannot fail the test."""
    pressed = []

    def press():
        pressed.append(time.process_time())
        _thread.interrupt_main()

    timer = threading.Timer(1.0, press)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        timer.cancel()
    return (time.process_time() - pressed[0]) / torch.get_num_threads()


def test_sampling_and_fitting_stop_and_leave_the_model_whole():
    x = systems.double_well(2_000_000, random_state=0)
    model = NoiseTransitionRC(1000, leak_rate=0.5, ridge=1e-4, self_check=False, random_state=0)
    before = model.fit(x[:, :5000]).sample(100, 16)
    assert seconds_to_stop(lambda: model.sample(1_000_000, 64)) < 1
    assert seconds_to_stop(lambda: model.fit(x)) < 1
    assert (model.sample(100, 16) == before).all()
