"""Takes replicas out of the host gateway's rotation, and puts them back, without losing a request."""

from __future__ import annotations

import time

from . import paths
from .haproxy import ANNOUNCE, Haproxy, backend_name
from .job import Progress

# A fleet gateway checks each second, and believes two failures or one success.
NOTICE_SECONDS = 4
RISE_SECONDS = 15


class Rotation:
    def __init__(self, drain_timeout: int, progress: Progress) -> None:
        self._haproxy = Haproxy(paths.HOST_GATEWAY)
        self._drain_timeout = drain_timeout
        self._progress = progress
        self.warnings: list[str] = []

    def is_out(self, instance: str) -> bool:
        return self._status(_backend(instance), instance).startswith("MAINT")

    def take_out(self, instance: str) -> bool:
        backend = _backend(instance)
        servers = (row for row in self._haproxy.rows() if row["pxname"] == backend and row["svname"] != "BACKEND")
        serving = [row["svname"] for row in servers if _is_up(row["status"])]
        if serving == [instance]:
            # The last replica serves on while its health URL tells those upstream to go elsewhere.
            self._progress(f"{instance}: telling the gateways in front to go elsewhere")
            self._haproxy.set_state(ANNOUNCE, _service(instance), "maint")
            time.sleep(NOTICE_SECONDS)
        # Not "drain": in that state HAProxy goes on sending the conversations that stick to the server.
        self._haproxy.set_state(backend, instance, "maint")
        deadline = time.monotonic() + self._drain_timeout
        while busy := self._haproxy.in_flight(instance):
            if time.monotonic() > deadline:
                self.warnings.append(f"{instance} still had {busy} request(s) after vllm_drain_timeout.")
                break
            self._progress(f"{instance}: draining {busy} request(s)")
            time.sleep(0.2)
        return instance in serving

    def put_back(self, instance: str) -> bool:
        backend, was_out = _backend(instance), self.is_out(instance)
        if was_out:
            self._haproxy.set_state(backend, instance, "ready")
            deadline = time.monotonic() + RISE_SECONDS
            while not _is_up(self._status(backend, instance)) and time.monotonic() < deadline:
                time.sleep(0.1)
        was_silent = self._status(ANNOUNCE, _service(instance)).startswith("MAINT")
        if was_silent:
            self._haproxy.set_state(ANNOUNCE, _service(instance), "ready")
            self.let_gateways_notice()
        return was_out or was_silent

    def let_gateways_notice(self) -> None:
        """The next host may leave as soon as this one is done, so this one must have been seen to be back."""
        time.sleep(NOTICE_SECONDS / 2)

    def _status(self, backend: str, server: str) -> str:
        rows = self._haproxy.rows()
        return next((row["status"] for row in rows if (row["pxname"], row["svname"]) == (backend, server)), "")


def _service(instance: str) -> str:
    return instance.rpartition("-")[0]


def _backend(instance: str) -> str:
    return backend_name(_service(instance))


def _is_up(status: str) -> bool:
    return status.startswith("UP")
