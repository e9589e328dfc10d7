"""The machine's own IP addresses, ports and connections."""

from __future__ import annotations

import json
import socket
import sys
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from .._base.system import attempt, read_text
from .._contracts.survey import OwnAddress

# As /proc/net/tcp spells them: ESTABLISHED and SYN_SENT; and FIN_WAIT2, TIME_WAIT and LISTEN, with nothing to send.
OPEN, FINISHED = ("01", "02"), ("05", "06", "0A")
LOOPBACK = int.from_bytes(socket.inet_aton("127.0.0.1"), sys.byteorder)


def own_addresses() -> list[OwnAddress]:
    """Those of the default route's interface first. There are none without the command ip."""
    (status, links), (_status, routes) = (
        attempt(["ip", "-json", *words.split()]) for words in ("address show up scope global", "route show default")
    )
    if status:
        return []
    main = {route.get("dev") for route in json.loads(routes or "[]")}
    return [
        {"interface": link["ifname"], "address": entry["local"], "prefix": entry["prefixlen"]}
        for link in sorted(json.loads(links), key=lambda link: link.get("ifname") not in main)
        for entry in link.get("addr_info", ())
        if "local" in entry and not entry.get("temporary")
    ]


def connections_to(port: int) -> int:
    """How many are open to that port of loopback."""
    return sum(remote == f"{LOOPBACK:08X}:{port:04X}" and state in OPEN for _local, remote, state in _sockets())


def connections_at(port: int) -> int:
    """How many a server on that port has. HAProxy forgets one before a slow client has got the last of its answer."""
    return sum(local.endswith(f":{port:04X}") and state not in FINISHED for local, _remote, state in _sockets())


def _sockets() -> list[list[str]]:
    tables = (read_text(Path("/proc/net", table)) or "" for table in ("tcp", "tcp6"))
    return [line.split()[1:4] for table in tables for line in table.splitlines()[1:]]


def free_port(near: int, planned: Container[int]) -> int:
    """Not one of the kernel's choice, which it could give to an outgoing connection before an engine has bound it."""
    for port in range(near + 1, 1 << 16):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in planned:
                return port
    raise OSError(f"No port above {near} is free")
