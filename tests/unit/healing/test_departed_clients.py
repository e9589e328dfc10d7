"""A client that has left, or that only sits on a connection, costs nothing. With real HAProxy at both levels."""

import json
import socket
from contextlib import ExitStack, suppress

import pytest

from support import local, traffic, two_levels
from support.uploads import idle_connections, opening, slow_uploads


@pytest.fixture(scope="module")
def fleet():
    with two_levels.fleet(1) as running:
        yield running


@pytest.fixture(params=["host", "fleet"])
def level(request, fleet):
    return fleet.front if request.param == "fleet" else fleet.hosts[0]


@pytest.mark.parametrize("padding", [0, 100_000], ids=["small", "large"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_clients_that_give_up_before_their_answer_free_their_places(fleet, level, stream, padding):
    body = json.dumps({"model": "m", "token_seconds": 600, "stream": stream, "padding": "x" * padding}).encode()
    with ExitStack() as stack:
        for _ in range(6):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", level.port)))
            client.sendall(opening("app-key", len(body), 0).partition(b"{")[0] + body)
        local.wait_until(lambda: (two_levels.running_requests(fleet.instances), level.total("qcur")) == (4, 2))
    local.wait_until(lambda: two_levels.running_requests(fleet.instances) == level.total("scur") == 0, 10)
    assert fleet.hosts[0].ask("show failures").split() == []


def test_idle_connections_leave_room_for_others(level):
    with idle_connections("127.0.0.1", level.port, level.built.memory.connections + 40):
        assert traffic.stream(level.api().with_options(timeout=5), "m")


def test_one_source_cannot_take_every_connection(level):
    memory = level.built.memory
    with ExitStack() as stack:
        for _ in range(memory.connections + 40):
            with suppress(ConnectionError):
                stack.enter_context(socket.create_connection(("127.0.0.1", level.port), 5, ("127.0.0.9", 0)))
        assert traffic.stream(level.api().with_options(timeout=3), "m")


def test_one_key_cannot_take_every_connection_from_many_sources(level):
    sources = [f"127.0.1.{number}" for number in range(1, 33)]
    count = level.built.memory.connections + 40
    with slow_uploads("127.0.0.1", level.port, count, opening("other-key", 9000, 100), tls=False, sources=sources):
        assert traffic.stream(level.api().with_options(timeout=5), "m")
