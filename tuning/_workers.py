"""Telling a running trial from one whose worker has died.

Optuna's heartbeat serves databases alone, and always waits. Here a trial names its process, so a
death on the same machine is seen at once, and one elsewhere when its signs of life stop.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
import psutil
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

_BEAT_SECONDS, _SILENCE_SECONDS = 20.0, 120.0
_SECONDS_TO_SIGN = 1.0
_running_here: set[str] = set()


@contextmanager
def signed(trial: optuna.Trial) -> Iterator[None]:
    """Note on the trial who runs it, and renew the note for as long as the block lasts."""
    worker = {"machine": _machine(), "pid": os.getpid(), "token": (token := uuid.uuid4().hex)}
    ended = threading.Event()

    def sign() -> None:
        trial.set_user_attr("worker", worker | {"seen": time.time()})

    def keep_signing() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(Exception):  # the trial's own next write reports a broken storage
                sign()

    _running_here.add(token)
    try:
        sign()
        threading.Thread(target=keep_signing, daemon=True).start()
        yield
    finally:
        ended.set()
        _running_here.discard(token)


def fail_abandoned_trials(study: optuna.Study) -> None:
    """Mark as failed each running trial whose worker is gone."""

    def suspects() -> set[int]:
        running = study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        return {trial.number for trial in running if _seems_abandoned(trial)}

    # A trial that is just beginning or ending looks the same for a moment.
    deadline, abandoned = time.monotonic() + _SECONDS_TO_SIGN, suspects()
    while abandoned and time.monotonic() < deadline:
        time.sleep(_SECONDS_TO_SIGN / 50)
        abandoned &= suspects()
    for number in abandoned:
        with suppress(UpdateFinishedTrialError):  # another worker was first
            study.tell(number, state=TrialState.FAIL, skip_if_finished=True)


def _seems_abandoned(trial: FrozenTrial) -> bool:
    worker: dict[str, Any] | None = trial.user_attrs.get("worker")
    if worker is None or time.time() - worker["seen"] > _SILENCE_SECONDS:
        return True
    if worker["machine"] != _machine():
        return False
    if worker["pid"] == os.getpid():
        return worker["token"] not in _running_here
    try:
        return psutil.Process(worker["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _machine() -> str:
    """Containers may share a host's name, though not its process numbers."""
    return f"{socket.gethostname()} {Path('/proc/self/ns/pid').resolve().name}"
