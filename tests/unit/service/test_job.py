"""The job runner, with real processes and real locks."""

import os
import signal
import time

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import job, paths, reservation
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from support.local import wait_until


@pytest.fixture(autouse=True)
def _private_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "RUN", tmp_path / "run")
    monkeypatch.setattr(paths, "LOCK", tmp_path / "run/lock")
    monkeypatch.setattr(paths, "HOLDER", tmp_path / "run/holder")
    monkeypatch.setattr(job, "REPEAT_SECONDS", 0.1)
    monkeypatch.setattr(job, "SLICE_SECONDS", 0.05)


def holder(name, ends=None):
    return {"run": name, "playbook": f"{name}.yml", "by": "ops@desk", "since": 0, "ends": ends}


def start(name, work, ends=None):
    return job.run_slice({"job": name, "job_started": False, "holder": holder(name, ends)}, work, ends is None)


def measuring(progress):
    progress("measuring")
    wait_until(reservation.give_way_if_asked)


def ask(name):
    return job.run_slice({"job": name, "job_started": True}, None)


def until(name, wanted):
    return wait_until(lambda: (answer := ask(name)) and wanted(answer) and answer)


def result_of(work):
    first = start("only", work)
    return until("only", lambda answer: "pending" not in answer) if "pending" in first else first


def held_by(gate):
    def work(progress):
        progress("holding")
        wait_until(gate.exists)
        return {"changed": True}

    return work


def raising(error):
    def work(_progress):
        raise error

    return work


def test_a_long_step_reports_its_progress_then_its_result_and_leaves_nothing(tmp_path):
    start("long", held_by(tmp_path / "gate"))
    until("long", lambda answer: answer == {"pending": "holding"})
    (tmp_path / "gate").touch()
    assert until("long", lambda answer: "pending" not in answer) == {"changed": True}
    assert {path.name for path in paths.RUN.iterdir()} == {"lock", "reservation-lock"}


def test_a_second_run_waits_for_a_step_that_nobody_asks_about_any_more(tmp_path):
    start("abandoned", held_by(tmp_path / "gate"))
    until("abandoned", lambda answer: answer == {"pending": "holding"})
    start("next", lambda _progress: {"after_the_first": (tmp_path / "gate").exists()})
    until(
        "next",
        lambda answer: answer["pending"] == "waiting for the run of abandoned.yml by ops@desk since 00:00:00 UTC",
    )
    (tmp_path / "gate").touch()
    assert until("next", lambda answer: "pending" not in answer) == {"after_the_first": True}


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (raising(OperatorError("The disk is full.")), "The disk is full."),
        (raising(PermissionError("denied")), "denied. Put that right"),
        (raising(KeyError("slip")), "Unexpected KeyError('slip')"),
        (lambda _progress: os.kill(os.getpid(), signal.SIGKILL), "The step was killed"),
    ],
    ids=["refusal", "system", "bug", "killed"],
)
def test_each_way_of_failing_is_a_result_and_frees_the_lock(work, words):
    result = result_of(work)
    assert (result["failed"], words in result["msg"]) == (True, True)
    assert result_of(lambda _progress: {"changed": False}) == {"changed": False}


def test_a_measurement_holds_up_another_and_gives_way_to_a_change():
    start("tune", measuring, ends=3600)
    until("tune", lambda answer: answer == {"pending": "measuring"})
    start("benchmark", lambda _progress: {}, ends=60)
    until("benchmark", lambda answer: answer["pending"].endswith("which should end by 01:00:00 UTC"))
    assert ask("tune") == {"pending": "measuring"}
    assert result_of(lambda _progress: {"changed": True}) == {"changed": True}
    assert "gave way to the run of only.yml by ops@desk" in until("tune", lambda answer: "msg" in answer)["msg"]


def test_a_measurement_whose_play_has_ended_stops_and_releases_the_host(monkeypatch):
    monkeypatch.setattr(job, "ABANDONED_SECONDS", 0.5)
    reservation.reserve(holder("tune"))
    start("tune", measuring, ends=3600)
    wait_until(lambda: reservation.current() is None, 10)
    assert "the end of its play" in until("tune", lambda answer: "msg" in answer)["msg"]


def test_a_reservation_lasts_while_its_step_lives_and_then_lapses(tmp_path, monkeypatch):
    monkeypatch.setattr(reservation, "LEASE_SECONDS", 3)
    assert reservation.reserve(holder("first"), 3) is None
    start("first", held_by(tmp_path / "gate"))
    time.sleep(4)
    reservation.release("second")
    assert reservation.reserve(holder("second")) == holder("first")
    (tmp_path / "gate").touch()
    wait_until(lambda: reservation.reserve(holder("second")) is None)


def test_a_reboot_between_two_slices_is_reported():
    assert "the host rebooted" in ask("gone")["msg"]
