import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from rctorch.tuning import _workers, tune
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
@pytest.mark.slow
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
    assert not result.study_.get_trials(states=[TrialState.RUNNING])
    assert result.best_score_ == pytest.approx(max(value for *_, value in after))


@pytest.mark.parametrize("kind", ["journal", "postgres"])
@pytest.mark.slow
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
        ({"groups": np.arange(30) % 5}, "other groups"),
        ({"estimator": Bowl(cliff=np.array([9.0]))}, "other starting settings"),
        ({"space": SPACE | {"shift": [0.0, 1.0]}}, "other choices for shift.*study_name"),
    ],
)
def test_a_study_of_another_task_is_refused(change, message, tmp_path):
    task = {"estimator": Bowl(), "X": ROWS, "space": SPACE, "storage": tmp_path / "study.log"}
    tune(n_trials=2, **task)
    with pytest.raises(ValueError, match=message):
        tune(n_trials=4, **task | change)


def test_one_more_choice_is_refused_and_leaves_no_trial_behind(tmp_path):
    task = {"estimator": Bowl(), "X": ROWS, "storage": tmp_path / "study.log"}
    tune(n_trials=2, space={"shift": [0.0, 1.0]}, **task)
    with pytest.raises(ValueError, match="other choices for shift"):
        tune(n_trials=4, space={"shift": [0.0, 1.0, 0.5]}, **task)
    assert len(tune(n_trials=3, space={"shift": [0.0, 1.0]}, **task).study_.trials) == 3


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(_workers, "_SECONDS_TO_SIGN", 0)


def test_a_journal_that_is_cut_anywhere_resumes(tmp_path, no_waiting):
    work(journal := tmp_path / "study.log", "study", 2)
    whole = journal.read_bytes()
    for length in [3, *np.random.default_rng(0).integers(len(whole), size=14)]:
        journal.write_bytes(whole[:length])
        trials = work(journal, "study", 3).study_.trials
        done = [trial for trial in trials if trial.state != TrialState.FAIL]
        assert [trial.state for trial in done] == [TrialState.COMPLETE] * 3
        assert done[0].params == {"leak_rate": 0.02, "shift": 0}


def test_a_fragment_that_optuna_wrote_on_from_is_passed_over(tmp_path):
    work(journal := tmp_path / "study.log", "study", 2)
    before, lines = finished(journal), journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines[:5], lines[5][:30], *lines[5:]]))
    assert finished(journal) == before
    journal.write_bytes(b"".join([*lines[:5], b"?\n", *lines[5:]]))
    with pytest.raises(ValueError, match="Line 6 of the journal"):
        finished(journal)


def test_a_fragment_from_another_worker_does_not_stop_a_running_study(tmp_path):
    def score_and_tear(model, X):
        with (tmp_path / "study.log").open("ab") as file:
            file.write(b'{"op_code":4,"wor')
        return model.score(X)

    tune(
        Bowl(),
        ROWS,
        n_trials=2,
        space=SPACE,
        scoring=score_and_tear,
        storage=tmp_path / "study.log",
    )
    assert len(finished(tmp_path / "study.log", "rctorch")) == 2


@pytest.mark.parametrize(("silence", "state"), [(5, "RUNNING"), (500, "FAIL")])
@pytest.mark.parametrize("storage", ["study.log", "sqlite:///study.db"])
def test_a_trial_on_another_machine_fails_once_it_falls_silent(
    storage, silence, state, tmp_path, monkeypatch, no_waiting
):
    monkeypatch.chdir(tmp_path)
    study = optuna.create_study(storage=open_storage(storage), study_name="a", direction="maximize")
    study.ask().set_user_attr("worker", {"machine": "other", "seen": time.time() - silence})
    first, second = work(storage, "a", 1).study_.trials
    assert first.state.name == state
    assert (second.params == {"leak_rate": 0.02, "shift": 0}) == (state == "FAIL")


def test_a_long_trial_keeps_giving_signs_of_life(monkeypatch):
    monkeypatch.setattr(_workers, "_BEAT_SECONDS", 0.01)
    trial = (study := optuna.create_study()).ask()
    with _workers.signed(trial):
        first, deadline = study.trials[0].user_attrs["worker"]["seen"], time.monotonic() + 30
        while study.trials[0].user_attrs["worker"]["seen"] == first:
            assert time.monotonic() < deadline
        _workers.fail_abandoned_trials(study)
    assert study.trials[0].state == TrialState.RUNNING


def test_a_worker_that_was_taken_for_dead_goes_on(tmp_path):
    def give_up_on_the_first_trial(model, X):
        study = optuna.load_study(study_name="rctorch", storage=open_storage(tmp_path / "log"))
        study.tell(0, state=TrialState.FAIL, skip_if_finished=True)
        return model.score(X)

    options = {"scoring": give_up_on_the_first_trial, "storage": tmp_path / "log"}
    trials = tune(Bowl(), ROWS, n_trials=2, space=SPACE, **options).study_.trials
    assert [trial.state.name for trial in trials] == ["FAIL", "COMPLETE", "COMPLETE"]


def test_a_file_that_is_no_journal_is_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("one line")
    with pytest.raises(ValueError, match="no Optuna journal"):
        work(notes, "study", 2)
    assert notes.read_text() == "one line"
