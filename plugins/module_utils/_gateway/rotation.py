"""Takes replicas out of the host gateway's rotation, and puts them back, without losing a request."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._base.system import delete, write_text
from .._contracts.plan import Service
from .._system import network, systemd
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
        self._held: list[str] = []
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

    def is_last(self, instance: str) -> bool:
        """Whether it serves, and no other replica of its service does."""
        return [row["svname"] for row in self._servers() if row["pxname"] == _backend(instance) and is_up(row)] == [
            instance
        ]

    def would_misroute(self, instance: str, service: Service) -> bool:
        """Whether the gateway would send it only requests for names that it no longer has, or more than its share."""
        routed, shared = (
            {
                key
                for key, backend in map(str.split, files.read_file(paths.HOST_GATEWAY, file).splitlines())
                if backend == _backend(instance)
            }
            for file in (files.MODELS, files.SHARES)
        )
        gets_too_much = "traffic_share" in service and not shared
        return bool(routed) and (gets_too_much or not (shared or routed & {*map(name_digest, service["served_names"])}))

    def take_out(self, instance: str) -> bool:
        """Stops new requests to it, and waits for those that it has. Says whether it was serving."""
        self.require_control()
        service, was_serving = paths.service_of(instance), self.serves(instance)
        if self.is_last(instance) and service not in self._held:
            self._withdraw([service], instance)
        # Not "drain": in that state HAProxy goes on sending the conversations that stick to the server.
        self._order(_backend(instance), instance, "maint")
        self._drain(instance, lambda: self._haproxy.in_flight(instance))
        return was_serving

    def port_of(self, instance: str) -> int | None:
        """To which the gateway sends that replica's requests now."""
        rows = (row for row in self._servers() if (row["pxname"], row["svname"]) == (_backend(instance), instance))
        return next((int(row["addr"].rpartition(":")[2]) for row in rows), None)

    def redirect(self, instance: str, port: int) -> None:
        """Sends its new requests to that port, until the gateway's next reload, and waits for those at the old one."""
        old = self.port_of(instance)
        if old is not None and old != port:
            self._haproxy.set_server(_backend(instance), instance, f"addr 127.0.0.1 port {port}")
            if self.port_of(instance) != port:
                raise OperatorError(f"The gateway was told to send {instance}'s requests to port {port}, and does not.")
            self._drain(instance, lambda: network.connections_to(old))

    @contextmanager
    def holding(self, services: Iterable[str], seconds: int) -> Iterator[None]:
        """Their requests wait while no replica serves, and the health URLs do not fail.

        It is a lease, so that a rollout which is killed does not leave the host looking healthy for good.
        """
        self._held = [service for service in services if paths.hold_lease(service).parent.is_dir()]
        try:
            for service in self._held:
                write_text(paths.hold_lease(service), f"{int(time.time()) + seconds} true")
            yield
        finally:
            for service in self._held:
                delete(paths.hold_lease(service))
            self._held = []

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

    def _drain(self, instance: str, in_flight: Callable[[], int]) -> None:
        deadline = time.monotonic() + self._drain_timeout
        while busy := in_flight():
            if time.monotonic() > deadline:
                self.warnings.append(f"{instance} still had {busy} request(s) after vllm_drain_timeout.")
                return
            self._progress(f"{instance}: draining {busy} request(s)")
            time.sleep(0.2)

    def _withdraw(self, services: list[str], subject: str) -> None:
        """They serve on for a moment with their health URLs failing, so that no request is sent only to be refused."""
        self._progress(f"{subject}: telling the gateways in front to go elsewhere")
        for service in services:
            self._order(ANNOUNCE, service, "maint")
        time.sleep(NOTICE_SECONDS)

    def _order(self, backend: str, server: str, state: str) -> None:
        """HAProxy says nothing of an order that it has carried out, nor of one that was lost."""
        self._haproxy.set_server(backend, server, f"state {state}")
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
