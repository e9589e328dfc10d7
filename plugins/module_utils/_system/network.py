"""The machine's own IP addresses, ports and connections."""

from __future__ import annotations

import json
import re
import socket
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from .._base.system import attempt, read_text
from .._contracts.survey import OwnAddress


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
    return len(re.findall(rf"^ *\d+: \w+ 0100007F:{port:04X} 01 ", read_text(Path("/proc/net/tcp")) or "", re.M))


def free_port(near: int, planned: Container[int]) -> int:
    """Not one of the kernel's choice, which it could give to an outgoing connection before an engine has bound it."""
    for port in range(near + 1, 1 << 16):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in planned:
                return port
    raise OSError(f"No port above {near} is free")
