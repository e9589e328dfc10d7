"""Loopback ports for the engines."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping

# Above the ports that well-known services use, and below those that Linux hands to clients.
FIRST, COUNT = 20000, 12000


class Ports:
    """An instance keeps its port. A new one starts from its service's name, so other services never move it."""

    def __init__(self, client_port: int, deployed: Mapping[str, int], busy: Collection[int]) -> None:
        self._client_port = client_port
        self._deployed = deployed
        self._taken = {client_port, *deployed.values(), *busy}

    def assign(self, service: str, instance: str) -> int:
        if self._deployed.get(instance, self._client_port) != self._client_port:
            return self._deployed[instance]
        start = zlib.crc32(f"{service}:{self._client_port}".encode())
        candidates = (FIRST + (start + step) % COUNT for step in range(COUNT))
        port = next(port for port in candidates if port not in self._taken)
        self._taken.add(port)
        return port
