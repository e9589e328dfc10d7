"""Talks to a running gateway through HAProxy's master socket."""

from __future__ import annotations

import csv
import re
import socket

# A backend that is never routed to. Its servers are switches, one for each service, that the health URLs read.
ANNOUNCE = "announce"


def backend_name(service: str) -> str:
    return f"service-{service}"


class Haproxy:
    """A gateway that is not running has no workers, so every order to it is a no-op."""

    def __init__(self, gateway: str) -> None:
        self._path = f"/run/cpuserve-{gateway}/master.sock"

    def loaded_fingerprint(self) -> str | None:
        found = re.search(r"^description: (\w+)", self._ask("@1 show info"), re.MULTILINE | re.IGNORECASE)
        return found[1] if found else None

    def set_state(self, backend: str, server: str, state: str) -> None:
        for worker in self.workers():
            self._ask(f"@!{worker} set server {backend}/{server} state {state}")

    def rows(self) -> list[dict[str, str]]:
        """The figures of each server, and of each backend under the server name BACKEND."""
        return self._stats("@1")

    def in_flight(self, server: str) -> int:
        """After a reload, old workers are still finishing their streams, so they count too."""
        rows = (row for worker in self.workers() for row in self._stats(f"@!{worker}"))
        return sum(int(row["scur"] or 0) + int(row["qcur"] or 0) for row in rows if row["svname"] == server)

    def workers(self) -> list[str]:
        return re.findall(r"^(\d+)\s+worker", self._ask("show proc"), re.MULTILINE)

    def _stats(self, worker: str) -> list[dict[str, str]]:
        answer = self._ask(f"{worker} show stat -1 6 -1")
        return list(csv.DictReader(answer[2:].splitlines())) if answer.startswith("# pxname") else []

    def _ask(self, command: str) -> str:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(10)
            try:
                connection.connect(self._path)
                connection.sendall(f"{command}\n".encode())
                connection.shutdown(socket.SHUT_WR)
                return b"".join(iter(lambda: connection.recv(65536), b"")).decode("utf-8", "replace")
            except OSError:
                return ""
