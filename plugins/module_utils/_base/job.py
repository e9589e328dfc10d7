"""Runs a long step detached from the SSH session, under the host's lock, and reports on it in slices.

A slice is one call of the module: it waits a few seconds for the step, and then answers with the step's progress.
Ansible's own async has no way to pass progress on, and kills a step that outlasts its limit.
A play that is killed therefore never leaves half a step: the step finishes, and the next run waits for it.
Only a measurement stops, since nobody would get its result.
"""

from __future__ import annotations

import fcntl
import json
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Callable

from .._contracts.raw import RawJson
from .._contracts.record import Holder
from . import paths, reservation
from .outcome import Answer, outcome
from .system import delete, locked, make_folder, read_text, write_text

Progress = Callable[[str], None]
Work = Callable[[Progress], Answer]
SLICE_SECONDS = 15
REPEAT_SECONDS = 5
ABANDONED_SECONDS = 4 * SLICE_SECONDS
ARGUMENTS = {
    "job": {"type": "str", "required": True},
    "job_started": {"type": "bool", "default": False},
    "holder": {"type": "dict", "required": True},
}


@contextmanager
def host_lock(holder: Holder, progress: Progress, is_change: bool = True) -> Iterator[None]:
    """A change asks a measurement that has the lock to give way."""

    def waiting() -> None:
        other: Holder | None = json.loads(read_text(paths.HOLDER) or "null")
        progress(f"waiting for {reservation.describe(other) if other else 'another run'}")
        if is_change:
            reservation.ask_to_give_way(reservation.describe(holder))

    with locked(paths.LOCK, waiting):
        write_text(paths.HOLDER, json.dumps(holder))
        reservation.ask_to_give_way(None)
        progress("working")
        try:
            yield
        finally:
            delete(paths.HOLDER)


def run_slice(params: RawJson, work: Work, is_change: bool = True) -> Answer:
    """The step's result; or ``pending``, with what it is doing, for the action plugin to print and ask again."""
    folder = paths.RUN / f"job-{params['job']}"
    if not params["job_started"]:
        make_folder(paths.RUN)
        folder.mkdir(0o700)
        _detach(folder, lambda: _locked(folder, params["holder"], work, is_change))
    with suppress(FileNotFoundError):
        os.utime(folder / "alive")
    deadline = time.monotonic() + SLICE_SECONDS
    while _is_running(folder):
        if time.monotonic() > deadline:
            return {"pending": read_text(folder / "progress") or "working"}
        time.sleep(0.05)
    text = read_text(folder / "result")
    delete(folder)
    if not text:
        return {"failed": True, "msg": "The step was killed, or the host rebooted. Run again to carry on."}
    result: Answer = json.loads(text)
    return result


def _is_running(folder: Path) -> bool:
    try:
        with (folder / "alive").open() as alive:
            fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _detach(folder: Path, step: Callable[[], Answer]) -> None:
    # The child inherits this lock, and the kernel drops it however the child ends.
    with (folder / "alive").open("w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        if os.fork():
            return
        try:
            os.setsid()
            os.chdir("/")
            os.umask(0o022)
            null = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(null, stream)
            (folder / "result").write_text(json.dumps(step()))
        finally:
            os._exit(0)


def _locked(folder: Path, holder: Holder, work: Work, is_change: bool) -> Answer:
    def progress(text: str) -> None:
        (folder / "progress").write_text(text, encoding="utf-8")

    try:
        with _renewing(holder), host_lock(holder, progress, is_change), _watching_the_play(folder):
            result = outcome(lambda: work(progress))
    except reservation.GaveWay as reason:
        result = {"failed": True, "msg": f"The measurement gave way to {reason}. Run it again after that."}
    except Exception as error:  # nobody else can see this process's traceback
        result = {"failed": True, "msg": f"Unexpected {error!r}.", "exception": traceback.format_exc()}
    if result.get("failed"):
        reservation.release(holder["run"])
    return result


def _renewing(holder: Holder) -> AbstractContextManager[None]:
    return _repeating(lambda: reservation.renew(holder["run"]))


def _watching_the_play(folder: Path) -> AbstractContextManager[None]:
    def look() -> None:
        if time.time() - (folder / "alive").stat().st_mtime > ABANDONED_SECONDS:
            reservation.ask_to_give_way("the end of its play")

    return _repeating(look)


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    """Does it every few seconds while the block runs, and once more at its end."""
    done = threading.Event()

    def repeat() -> None:
        while True:
            is_last = done.is_set()
            with suppress(OSError):  # the next turn may find room in /run
                action()
            if is_last:
                return
            done.wait(REPEAT_SECONDS)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
