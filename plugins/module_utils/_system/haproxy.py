"""Talks to a running gateway through HAProxy's master socket, and names things as its configuration does."""

from __future__ import annotations

import csv
import hashlib
import re
import socket
import time
from collections.abc import Mapping
from pathlib import Path

from .._base import paths
from .._base.errors import OperatorError
from .._contracts.gateway import Offer
from .._contracts.plan import Service

# A backend that is never routed to. Its servers are switches, one for each service, that the health URLs read.
ANNOUNCE = "announce"
SHARE_MARK = " (traffic share)"
ANSWER_SECONDS = 10
# For a moment during a reload, the master or its newest worker hangs up without a word.
TRIES, PAUSE_SECONDS = 30, 0.1
Row = dict[str, str]


def backend_name(service: str) -> str:
    return f"service-{service}"


def fleet_backend_name(served_name: str) -> str:
    return f"model-{identifier(served_name)}"


def route_names(service: Service | Offer) -> list[str]:
    """Its served names. With a traffic share they are marked, since gateways route to the two sides of a name apart."""
    return [f"{name}{SHARE_MARK * ('traffic_share' in service)}" for name in service["served_names"]]


def identifier(text: str) -> str:
    """Readable in a log, safe in a configuration, and still unique."""
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", text)[:60]
    return text if safe == text else f"{safe}-{name_digest(text).lower()[:6]}"


def name_digest(text: str) -> str:
    """As models.map has it."""
    return hashlib.sha256(text.encode()).hexdigest().upper()


def is_up(row: Row) -> bool:
    return row["status"].startswith("UP")


class Haproxy:
    """A gateway that is not running has no workers, so every order to it is a no-op. A silent one is an error."""

    def __init__(self, process: str) -> None:
        self._unit = paths.gateway_unit(process)
        self._folder = paths.gateway_sockets(process)

    def loaded_fingerprint(self) -> str | None:
        found = re.search(r"^description: (\w+)", self._ask_newest("show info"), re.MULTILINE | re.IGNORECASE)
        return found[1] if found else None

    def set_server(self, backend: str, server: str, setting: str) -> None:
        for master, worker in self._workers():
            self._ask(master, f"@!{worker} set server {backend}/{server} {setting}")

    def map_entries(self, file: str) -> dict[str, str]:
        return dict(re.findall(r"^0x\w+ (\S+) (\S+)$", self._ask_newest(f"show map {file}"), re.MULTILINE))

    def set_map(self, file: str, wanted: Mapping[str, str]) -> None:
        """In the newest worker, to which older ones pass their new requests."""
        if not self._workers():
            return
        loaded = self.map_entries(file)
        verbs = {key: "set" if key in loaded else "add" for key in wanted if loaded.get(key) != wanted[key]}
        orders = [f"{verb} map {file} {key} {wanted[key]}" for key, verb in verbs.items()]
        for order in (*orders, *(f"del map {file} {key}" for key in loaded if key not in wanted)):
            for master in self._masters():
                self._ask(master, f"@1 {order}")
        if self.map_entries(file) != wanted:
            raise OperatorError(f"{self._unit} did not take its new keys. Run systemctl reload {self._unit}.")

    def rows(self) -> list[Row]:
        """The figures of each server, and of each backend under the server name BACKEND."""
        return _rows(self._ask_newest("show stat -1 6 -1"))

    def refusals(self) -> str:
        """As a page of metrics. The gateway of release 0.1.0 answers with its help text, which has no samples."""
        return self._ask_newest("show refusals")

    def failures(self) -> dict[str, int]:
        """Server -> how many requests it has failed. With none, the answer is empty."""
        answer = self._ask(self._masters()[-1], "@1 show failures") or ""
        return {name: int(count) for name, count in re.findall(r"^(\S+) (\d+)$", answer, re.M)}

    def connected_peers(self) -> list[str]:
        return re.findall(r"id=(\S+)\(remote,active\) .*last_status=ESTA", self._ask_newest("show peers"))

    def server_states(self) -> str:
        """In the format of HAProxy's server-state-file."""
        return self._ask_newest("show servers state")

    def in_flight(self, server: str) -> int:
        """After a reload, old workers are still finishing their streams, so they count too."""
        answers = (self._ask(master, f"@!{worker} show stat -1 6 -1") for master, worker in self._workers())
        rows = (row for answer in answers for row in _rows(answer or ""))
        return sum(int(row["scur"] or 0) + int(row["qcur"] or 0) for row in rows if row["svname"] == server)

    def workers(self) -> list[str]:
        return [worker for _master, worker in self._workers()]

    def _masters(self) -> list[Path]:
        """While the service restarts, the relief is the one that takes new requests."""
        return [self._folder / "relief.sock", self._folder / "master.sock"]

    def _workers(self) -> list[tuple[Path, str]]:
        lists = {master: self._insist(master, "show proc") or "" for master in self._masters()}
        return [(master, pid) for master in lists for pid in re.findall(r"^(\d+)\s+worker", lists[master], re.M)]

    def _ask_newest(self, command: str) -> str:
        answers = (self._insist(master, f"@1 {command}") for master in self._masters())
        return next((answer for answer in answers if answer and not answer.startswith("Can't")), "")

    def _insist(self, master: Path, command: str) -> str | None:
        for _ in range(TRIES):
            answer = self._ask(master, command)
            if answer is None or answer.strip():
                return answer
            time.sleep(PAUSE_SECONDS)
        raise self._silent()

    def _ask(self, master: Path, command: str) -> str | None:
        """None if nothing listens there."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(ANSWER_SECONDS)
            try:
                connection.connect(str(master))
                connection.sendall(f"{command}\n".encode())
                connection.shutdown(socket.SHUT_WR)
                return b"".join(iter(lambda: connection.recv(65536), b"")).decode("utf-8", "replace")
            except (FileNotFoundError, ConnectionRefusedError):
                return None
            except (ConnectionResetError, BrokenPipeError):
                return ""
            except (socket.timeout, BlockingIOError):
                raise self._silent() from None

    def _silent(self) -> OperatorError:
        return OperatorError(
            f"{self._unit} does not answer on its admin socket, so nothing can be drained. If it stays that way, "
            f"run systemctl kill --signal=KILL {self._unit}, after which it starts again."
        )


def _rows(answer: str) -> list[Row]:
    return list(csv.DictReader(answer[2:].splitlines())) if answer.startswith("# pxname") else []
