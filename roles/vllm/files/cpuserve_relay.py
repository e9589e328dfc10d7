"""Stands before a server that cannot load our guard: it guards, counts, and adds the key. Managed by cpuserve.llm."""

from __future__ import annotations

import http.client
import json
import os
import secrets
import socket
import threading
from collections.abc import Collection
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cpuserve_guard as guard
from cpuserve_meter import Tally, page


def start_relay(port: int, key_variable: str, dropped: Collection[str] = ()) -> int:
    """It takes the planned port. The server is to use the one returned, with a key that only the two of them know.

    ``dropped`` are the fields of a request with which a client could get round the plan.
    """
    key = os.environ[key_variable] = secrets.token_hex()
    with Relay(("127.0.0.1", port), _Request) as relay:
        with socket.create_server(("127.0.0.1", 0)) as free:
            relay.own_port = free.getsockname()[1]
        relay.key, relay.dropped, relay.callers = key, dropped, guard.allowed_users()
        # The server stays the unit's main process, and systemd ends the relay with it.
        if not os.fork():
            relay.serve_forever()
        return int(relay.own_port)


class Relay(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN
    own_port: int
    key: str
    dropped: Collection[str]
    callers: set[int]


class _Request(BaseHTTPRequestHandler):
    server: Relay
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self) -> None:
        # Either side may hang up, and a health check does so with a reset.
        with suppress(OSError, http.client.HTTPException):
            if guard.owner_of(self.client_address, self.connection.getsockname()) in self.server.callers:
                self.handle_one_request()
            else:
                self._turn_away()

    def do_GET(self) -> None:
        self._pass_on(None, Tally({}))

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        tally, team = Tally(headers), guard.team_in(headers) or guard.Team("", 0)
        try:
            body = guard.checked(self._body(), self.path, headers.get("x-cpuserve-name", ""), team)
        except (ValueError, RecursionError) as error:
            tally.status = self._refuse(400, "bad_request", f"The request was refused: {error}.")
        else:
            allowed = {key: value for key, value in json.loads(body).items() if key not in self.server.dropped}
            self._pass_on(tally.asking_for_usage(self.path, json.dumps(allowed).encode()), tally)
        finally:
            tally.finish()

    def parse_request(self) -> bool:
        """No route needs a query, and Anthropic's clients add one."""
        is_valid = super().parse_request()
        self.path = getattr(self, "path", "").partition("?")[0]
        return is_valid

    def log_message(self, *_args: object, **_options: object) -> None:
        """The tally logs each request."""

    def _body(self) -> bytes:
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def _pass_on(self, body: bytes | None, tally: Tally) -> None:
        headers = {"Authorization": f"Bearer {self.server.key}", "Content-Type": "application/json"}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.own_port)) as server:
            try:
                server.request(self.command, self.path, body, headers)
            except ConnectionRefusedError:
                tally.status = self._refuse(503, "unavailable", "The engine is starting.")
                return
            threading.Thread(target=self._cancel_at_hang_up, args=(server.sock,), daemon=True).start()
            answer = server.getresponse()
            kind = answer.getheader("Content-Type", "text/plain")
            tally.status, tally.streams = answer.status, kind.startswith("text/event-stream")
            self._begin(answer.status, kind)
            while data := answer.read1():
                self._send(tally.passed_on(data))
            # Without its last chunk, an answer that the server broke off stays broken for the gateway.
            if not answer.length:
                self._send(tally.passed_on(b"") + page() * (self.path == "/metrics"), is_last=True)

    def _cancel_at_hang_up(self, server: socket.socket) -> None:
        with suppress(OSError):
            self._wait_for_hang_up()
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def _begin(self, status: int, kind: str) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Type": kind, "Transfer-Encoding": "chunked", "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, data: bytes, is_last: bool = False) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) * bool(data) + b"0\r\n\r\n" * is_last)

    def _refuse(self, status: int, code: str, message: str) -> int:
        self._begin(status, "application/json")
        self._send(guard.error_body(code, message), is_last=True)
        return status

    def _turn_away(self) -> None:
        self.request_version = self.protocol_version
        self.connection.settimeout(5)
        self._refuse(403, "forbidden", "Only the gateway may call a replica.")
        self.connection.shutdown(socket.SHUT_WR)
        # Closing with the request unread would reset the connection, and lose the answer.
        self._wait_for_hang_up()

    def _wait_for_hang_up(self) -> None:
        while self.connection.recv(1 << 16):
            pass
