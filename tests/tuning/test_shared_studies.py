import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from rctorch.tuning import tune
from rctorch.tuning._studies import open_storage
from tests.tuning.bowl import ROWS, SPACE, Bowl, work

POSTGRES = os.environ.get("RCTORCH_TEST_POSTGRES")


@pytest.fixture
def start_workers():
    """Starts processes that all begin to tune at the same moment."""
    started = []

    def start(n_workers, *arguments):
        command = [sys.executable, "-m", "tests.tuning.bowl", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        root = Path(__file__).parents[2]
        started.extend(subprocess.Popen(command, cwd=root, **pipes) for _ in range(n_workers))
        assert all(worker.stdout.readline().strip() == b"ready" for worker in started)
        for worker in started:
            worker.stdin.write(b"\n")
            worker.stdin.flush()
        return started

    yield start
    for worker in started:
        worker.kill()
        worker.communicate()


def finished(storage, name="study"):
    study = optuna.create_study(
        storage=open_storage(storage), study_name=name, direction="maximize", load_if_exists=True
    )
    return [(t.number, t.params, t.value) for t in study.get_trials(states=[TrialState.COMPLETE])]


def wait_for_trials(journal, n_trials):
    deadline = time.monotonic() + 60
    while not journal.exists() or len(finished(journal)) < n_trials:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill", "Ctrl-C"])
def test_a_study_resumes_with_every_finished_trial(ending, start_workers, tmp_path):
    journal = tmp_path / "study.log"
    (worker,) = start_workers(1, journal, "study", 10**6, 0.05)
    wait_for_trials(journal, 3)
    worker.send_signal(ending)
    assert worker.wait(timeout=10) == -ending
    Path(f"{journal}.lock").unlink(missing_ok=True)  # saves the wait until it counts as stale
    before = finished(journal)
    result = work(journal, "study", len(before) + 4)
    after = finished(journal)
    assert after[: len(before)] == before
    assert len({repr(params) for _, params, _ in after}) == len(after) == len(before) + 4
    assert result.best_score_ == pytest.approx(max(value for *_, value in after))


@pytest.mark.parametrize("kind", ["journal", "postgres"])
def test_two_processes_share_one_study(kind, start_workers, tmp_path):
    if kind == "postgres" and not POSTGRES:
        pytest.skip("RCTORCH_TEST_POSTGRES is not set")
    storage, name = POSTGRES if kind == "postgres" else tmp_path / "study.log", uuid.uuid4().hex
    workers = start_workers(2, storage, name, 30, 0.03)
    for worker in workers:
        assert worker.wait(timeout=120) == 0, worker.stderr.read().decode()
    trials = finished(storage, name)
    assert len({repr(params) for _, params, _ in trials}) == len(trials)
    assert len(trials) in (30, 31)
    assert trials[0][1] == {"leak_rate": 0.02, "shift": 0}
    notes = optuna.load_study(study_name=name, storage=open_storage(storage)).user_attrs
    assert {notes[f"worker of {n}"] for n, *_ in trials[1:]} == {worker.pid for worker in workers}


@pytest.mark.parametrize("storage", ["study.log", "sqlite:///study.db"])
def test_a_study_in_two_parts_equals_one_in_a_single_call(storage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work(storage, "parts", 5)
    parts, whole = work(storage, "parts", 13), work(None, "whole", 13)
    assert [t.params for t in parts.study_.trials] == [t.params for t in whole.study_.trials]
    assert len(work(storage, "parts", 13).study_.trials) == 13


def test_a_seeded_sampler_does_not_repeat_itself_on_resuming(tmp_path):
    for n_trials in (4, 8):
        options = {"sampler": optuna.samplers.RandomSampler(0), "storage": tmp_path / "study.log"}
        result = tune(Bowl(), ROWS, n_trials=n_trials, space=SPACE, **options)
    assert len({trial.params["shift"] for trial in result.study_.trials}) == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": ROWS + 1}, "other data"),
        ({"estimator": Bowl(luck=1.0)}, "other starting settings"),
        ({"space": {"shift": [0.0, 1.0]}}, "other searched parameters"),
        ({"scoring": Bowl.score}, "other scoring"),
        ({"cv": 5}, "other folds"),
    ],
)
def test_a_study_of_another_task_is_refused(change, message, tmp_path):
    task = {"estimator": Bowl(), "X": ROWS, "space": SPACE, "storage": tmp_path / "study.log"}
    tune(n_trials=2, **task)
    with pytest.raises(ValueError, match=message):
        tune(n_trials=4, **task | change)


def test_a_file_that_is_no_journal_is_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("one line")
    with pytest.raises(ValueError, match="no Optuna journal"):
        work(notes, "study", 2)
    assert notes.read_text() == "one line"
