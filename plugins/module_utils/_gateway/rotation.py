"""Takes replicas out of the host gateway's rotation, and puts them back, without losing a request."""

from __future__ import annotations

import time
from collections.abc import Iterable

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._system import systemd
from .._system.haproxy import ANNOUNCE, Haproxy, Row, backend_name, is_up, name_digest
from . import files

# A fleet gateway checks every two seconds, and believes two failures half a second apart, or one success.
NOTICE_SECONDS = 4
RISE_SECONDS = 15


class Rotation:
    def __init__(self, drain_timeout: int, progress: Progress) -> None:
        self._haproxy = Haproxy(paths.HOST_GATEWAY)
        self._drain_timeout = drain_timeout
        self._progress = progress
        self.warnings: list[str] = []

    def require_control(self) -> None:
        """A gateway that serves, and takes no orders, would let a replica be stopped with requests on it."""
        unit = paths.gateway_unit(paths.HOST_GATEWAY)
        if not self._haproxy.rows() and systemd.is_active(unit):
            raise OperatorError(
                f"{unit} is running, but its admin socket is gone, so nothing can be drained. "
                f"Run systemctl restart {unit}, and try again."
            )

    def replicas(self) -> list[str]:
        return [row["svname"] for row in self._servers() if row["pxname"] == _backend(row["svname"])]

    def serves(self, instance: str) -> bool:
        return self._status(_backend(instance), instance).startswith("UP")

    def is_out(self, instance: str) -> bool:
        return self._status(_backend(instance), instance).startswith("MAINT")

    def would_misroute(self, instance: str, served_names: Iterable[str]) -> bool:
        """Whether the gateway sends that replica only requests for names that it no longer has."""
        rows = map(str.split, files.read_file(paths.HOST_GATEWAY, files.MODELS).splitlines())
        routed = {digest for digest, backend in rows if backend == _backend(instance)}
        return bool(routed) and routed.isdisjoint(map(name_digest, served_names))

    def take_out(self, instance: str) -> bool:
        """Stops new requests to it, and waits for those that it has. Says whether it was serving."""
        self.require_control()
        backend = _backend(instance)
        serving = [row["svname"] for row in self._servers() if row["pxname"] == backend and is_up(row)]
        if serving == [instance]:
            self._withdraw([paths.service_of(instance)], instance)
        # Not "drain": in that state HAProxy goes on sending the conversations that stick to the server.
        self._order(backend, instance, "maint")
        deadline = time.monotonic() + self._drain_timeout
        while busy := self._haproxy.in_flight(instance):
            if time.monotonic() > deadline:
                self.warnings.append(f"{instance} still had {busy} request(s) after vllm_drain_timeout.")
                break
            self._progress(f"{instance}: draining {busy} request(s)")
            time.sleep(0.2)
        return instance in serving

    def put_back(self, instance: str) -> bool:
        """Waits until the gateway sends it requests again. Says whether anything had to change."""
        was_out = self.is_out(instance)
        if was_out:
            self._order(_backend(instance), instance, "ready")
            deadline = time.monotonic() + RISE_SECONDS
            while not self.serves(instance) and time.monotonic() < deadline:
                time.sleep(0.1)
        was_silent = self._status(ANNOUNCE, paths.service_of(instance)).startswith("MAINT")
        if was_silent:
            self._order(ANNOUNCE, paths.service_of(instance), "ready")
            # The next host may leave as soon as this one is done, so this one must have been seen to be back.
            time.sleep(NOTICE_SECONDS / 2)
        return was_out or was_silent

    def withdraw_host(self) -> None:
        """Until the gateway's next reload."""
        if services := [row["svname"] for row in self._servers() if row["pxname"] == ANNOUNCE]:
            self._withdraw(services, "gateway")

    def _withdraw(self, services: list[str], subject: str) -> None:
        """They serve on for a moment with their health URLs failing, so that no request is sent only to be refused."""
        self._progress(f"{subject}: telling the gateways in front to go elsewhere")
        for service in services:
            self._order(ANNOUNCE, service, "maint")
        time.sleep(NOTICE_SECONDS)

    def _order(self, backend: str, server: str, state: str) -> None:
        """HAProxy says nothing of an order that it has carried out, nor of one that was lost."""
        self._haproxy.set_state(backend, server, state)
        status = self._status(backend, server)
        if status and status.startswith("MAINT") != (state == "maint"):
            raise OperatorError(f"The gateway was told to set {server} to {state}, but it is still {status}.")

    def _servers(self) -> list[Row]:
        return [row for row in self._haproxy.rows() if row["svname"] != "BACKEND"]

    def _status(self, backend: str, server: str) -> str:
        return next(
            (row["status"] for row in self._servers() if (row["pxname"], row["svname"]) == (backend, server)), ""
        )


def _backend(instance: str) -> str:
    return backend_name(paths.service_of(instance))
