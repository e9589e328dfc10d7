"""Groups servers by the model names that they answer to."""

from __future__ import annotations

import hashlib
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...module_utils._system.haproxy import backend_name
from .members import Member, Offer

HEAVIEST = 256


@dataclass(frozen=True)
class Server:
    name: str
    address: str
    port: int
    max_requests: int
    weight: int
    health_path: str
    enabled: bool = True
    certificate_name: str | None = None

    @property
    def id(self) -> int:
        """Remembered conversations name their server by it, so it must outlast a reload."""
        return zlib.crc32(self.name.encode()) % (1 << 30) + 1


@dataclass(frozen=True)
class Pool:
    backend: str
    names: list[str]
    max_model_len: int
    servers: list[Server]
    # On a host: the switch that a rollout turns off before the last replica leaves.
    announce: str | None = None

    @property
    def capacity(self) -> int:
        return sum(server.max_requests for server in self.servers)

    @property
    def health_paths(self) -> list[str]:
        return [health_path(name) for name in self.names]

    @property
    def enabled(self) -> bool:
        return any(server.enabled for server in self.servers)


def health_path(served_name: str) -> str:
    """By served name, so that it outlasts a change of model or of service name."""
    return f"/health/{_digest(served_name)}"


def host_pools(plan: Mapping[str, Any], states: Mapping[str, str]) -> list[Pool]:
    pools = []
    for name, service in plan["services"].items():
        most = max(len(instance["cpus"]) for instance in service["instances"])
        servers = [
            Server(
                name=instance["name"],
                address="127.0.0.1",
                port=instance["port"],
                max_requests=instance["max_requests"],
                weight=_weight(len(instance["cpus"]), most),
                health_path="/health",
                enabled=states.get(name, "present") == "present",
            )
            for instance in service["instances"]
        ]
        pools.append(
            Pool(backend_name(name), service["served_names"], service["max_model_len"], servers, announce=name)
        )
    return pools


def fleet_pools(gateway: str, members: Mapping[str, Member]) -> list[Pool]:
    offers: dict[str, dict[str, Offer]] = {}
    for host, member in members.items():
        for offer in member.offers:
            for name in offer.served_names:
                offers.setdefault(name, {})[host] = offer
    # Names for the very same services share a pool, and so share its limits.
    aliases: dict[tuple[tuple[str, int], ...], list[str]] = {}
    for name, by_host in sorted(offers.items()):
        aliases.setdefault(tuple((host, id(offer)) for host, offer in by_host.items()), []).append(name)
    return [_fleet_pool(gateway, names, offers[names[0]], members) for names in aliases.values()]


def _fleet_pool(gateway: str, names: list[str], offers: Mapping[str, Offer], members: Mapping[str, Member]) -> Pool:
    most = max(offer.compute for offer in offers.values())
    servers = [
        Server(
            name=_identifier(host),
            address=address_from(gateway, host, members[host]),
            port=members[host].listener.port,
            max_requests=offer.max_requests,
            weight=_weight(offer.compute, most),
            health_path=health_path(names[0]),
            certificate_name=members[host].certificate_name if members[host].listener.tls else None,
        )
        for host, offer in offers.items()
    ]
    return Pool(f"model-{_identifier(names[0])}", names, min(offer.max_model_len for offer in offers.values()), servers)


def address_from(gateway: str, host: str, member: Member) -> str:
    if host != gateway:
        return member.address
    return "127.0.0.1" if member.listener.is_wildcard else member.listener.bind_address


def _weight(compute: int, most: int) -> int:
    return max(1, HEAVIEST * compute // most)


def _identifier(text: str) -> str:
    """Readable in a log, safe in a configuration, and still unique."""
    safe = re.sub(r"[^A-Za-z0-9._-]", "_", text)[:60]
    return text if safe == text else f"{safe}-{_digest(text)[:6]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
