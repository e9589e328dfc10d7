"""A host's reservation, by which a run tells all others that it is taking the host's capacity.

A run first reserves the hosts that are to leave, and then looks at those that it counts on. So of two runs that count
on each other's hosts, at least one sees the other. A reservation is a lease, which the run's steps renew.
"""

from __future__ import annotations

import json
import time
from pathlib import Path

from .._contracts.record import Holder
from . import paths
from .system import delete, locked, read_text, write_text

# It outlasts the tasks between two steps of a run.
LEASE_SECONDS = 45
# Where a host's gateway shows it to the fleet gateways' machines.
URL_PATH = "/health/reservation"


class GaveWay(Exception):
    """A measurement has been asked to stop. It is no OperatorError, which a search would take for one bad trial."""


def describe(holder: Holder) -> str:
    def clock(seconds: int) -> str:
        return time.strftime("%H:%M:%S UTC", time.gmtime(seconds))

    by = f" by {holder['by']}" if holder["by"] else ""
    end = f", which should end by {clock(holder['ends'])}" if holder["ends"] else ""
    return f"the run of {holder['playbook']}{by} since {clock(holder['since'])}{end}"


def current() -> Holder | None:
    expires, holder = _read()
    return holder if expires > time.time() else None


def reserve(holder: Holder, seconds: int = LEASE_SECONDS) -> Holder | None:
    """Returns the other run that has the host, if there is one."""
    with locked(_path("reservation-lock")):
        if (other := current()) and other["run"] != holder["run"]:
            return other
        _write(holder, seconds)
    return None


def renew(run: str) -> None:
    with locked(_path("reservation-lock")):
        if (holder := _read()[1]) and holder["run"] == run:
            _write(holder, LEASE_SECONDS)


def release(run: str) -> None:
    with locked(_path("reservation-lock")):
        if (holder := _read()[1]) and holder["run"] == run:
            delete(_public_copy())
            delete(_path("reservation"))


def ask_to_give_way(reason: str | None) -> None:
    """None takes the request back."""
    with locked(_path("reservation-lock")):
        write_text(_path("give-way"), reason) if reason else delete(_path("give-way"))


def give_way_if_asked() -> None:
    """A measurement calls this wherever it can stop."""
    if reason := read_text(_path("give-way")):
        raise GaveWay(reason)


def _path(name: str) -> Path:
    return paths.RUN / name


def _public_copy() -> Path:
    return paths.gateway_sockets(paths.HOST_GATEWAY) / "reservation"


def _read() -> tuple[int, Holder | None]:
    expires, _space, holder = (read_text(_path("reservation")) or "0 null").partition(" ")
    return int(expires), json.loads(holder)


def _write(holder: Holder, seconds: int) -> None:
    expires = int(time.time()) + seconds
    write_text(_path("reservation"), f"{expires} {json.dumps(holder)}")
    if _public_copy().parent.is_dir():
        # Anyone who can reach the gateway can read this one, so it names nobody.
        write_text(_public_copy(), f"{expires} {json.dumps({**holder, 'by': ''})}")
