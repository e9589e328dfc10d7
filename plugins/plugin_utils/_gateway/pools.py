"""Groups servers by the model names that they answer to."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...module_utils._contracts.gateway import Listener, Member, Offer
from ...module_utils._contracts.plan import Plan
from ...module_utils._gateway.listener import reachable_address, trusted_by
from ...module_utils._system.haproxy import backend_name, fleet_backend_name, identifier, name_digest
from .._engines.interfaces import default_routes
from .._settings.service import DEFAULT_SERVICE
from .members import refused_keys, with_old_models

# The largest weight that HAProxy allows a server.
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
    trusted: str | None = None
    # Only a replica has one. A fleet gateway does not pass on its hosts' metrics.
    metrics_path: str | None = None

    @property
    def id(self) -> int:
        """Remembered conversations name their server by it, so it must outlast a reload."""
        return zlib.crc32(self.name.encode()) % (1 << 30) + 1


@dataclass(frozen=True)
class Pool:
    """The servers that answer to the same model names: one backend of HAProxy."""

    backend: str
    names: list[str]
    max_model_len: int
    servers: list[Server]
    # The paths that clients may POST to.
    routes: list[str]
    # On a host: the switch that a rollout turns off before the last replica leaves.
    announce: str | None = None
    # Whether its health is the gateway's own.
    is_main: bool = True
    takes_media: bool = False
    # The label of each key that only some of the servers accept -> those.
    accepting: dict[str, list[str]] = field(default_factory=dict)
    # Host -> what it lacks of the fleet's keys and model, in words.
    stale: dict[str, str] = field(default_factory=dict)

    @property
    def capacity(self) -> int:
        return sum(server.max_requests for server in self.servers)

    @property
    def health_paths(self) -> list[str]:
        own = [f"/health/services/{self.announce}"] if self.announce else []
        return [*["/health"] * self.is_main, *own, *map(health_path, self.names)]


def health_path(served_name: str) -> str:
    """By served name, so that it outlasts a change of model or of service name."""
    return f"/health/{name_digest(served_name).lower()[:16]}"


def routes_of(pools: list[Pool]) -> list[str]:
    """A gateway with no pool left still knows the usual routes, so that its clients hear that the model is missing."""
    return list(dict.fromkeys(route for pool in pools for route in pool.routes)) or default_routes("chat")


def host_pools(plan: Plan, states: Mapping[str, str]) -> list[Pool]:
    pools, services = [], plan["services"]

    def importance(name: str) -> tuple[bool, bool, int]:
        cores = sum(len(instance["cpus"]) for instance in services[name]["instances"])
        return states.get(name, "present") == "present", name == DEFAULT_SERVICE, cores

    main = max(sorted(services), key=importance, default=None)
    for name, service in services.items():
        interface = service["interface"]
        most = max(len(instance["cpus"]) for instance in service["instances"])
        servers = [
            Server(
                name=instance["name"],
                address="127.0.0.1",
                port=instance["port"],
                max_requests=instance["max_requests"],
                weight=_weight(len(instance["cpus"]), most),
                health_path=interface["health_path"],
                metrics_path=interface["metrics_path"],
                enabled=states.get(name, "present") == "present",
            )
            for instance in service["instances"]
        ]
        pools.append(
            Pool(
                backend_name(name),
                service["served_names"],
                service["max_model_len"],
                servers,
                interface["routes"],
                announce=name,
                is_main=name == main,
                takes_media=service["takes_media"],
            )
        )
    return pools


def fleet_pools(gateway: str, listener: Listener, members: Mapping[str, Member]) -> list[Pool]:
    offers: dict[str, dict[str, Offer]] = {}
    for host, member in members.items():
        for offer in member["offers"]:
            for name in offer["served_names"]:
                offers.setdefault(name, {})[host] = offer
    # Names for the very same services share a pool, and so share its limits.
    aliases: dict[tuple[tuple[str, int], ...], list[str]] = {}
    for name, by_host in sorted(offers.items()):
        aliases.setdefault(tuple((host, id(offer)) for host, offer in by_host.items()), []).append(name)
    return [_fleet_pool(gateway, listener, names, offers[names[0]], members) for names in aliases.values()]


def _fleet_pool(
    gateway: str, listener: Listener, names: list[str], offers: Mapping[str, Offer], members: Mapping[str, Member]
) -> Pool:
    outdated = with_old_models(offers, members)
    refused = {host: refused_keys(listener, members[host]["listener"], names) for host in offers}
    accepting = {
        label: [identifier(host) for host in offers if label not in refused[host]]
        for label in sorted(set().union(*refused.values()))
    }
    most = max(offer["compute"] for offer in offers.values())
    servers = [
        Server(
            name=identifier(host),
            address=address_from(gateway, host, members[host]),
            port=members[host]["listener"]["port"],
            max_requests=offer["max_requests"],
            weight=_weight(offer["compute"], most),
            health_path=health_path(names[0]),
            enabled=host not in outdated,
            certificate_name=members[host]["certificate_name"] if members[host]["listener"]["tls"] else None,
            trusted=trusted_by(members[host]["listener"]),
        )
        for host, offer in offers.items()
    ]
    routes = [route for offer in offers.values() for route in offer["routes"]]
    shortest = min(offer["max_model_len"] for offer in offers.values())
    stale = {host: f"the key {min(labels)}" for host, labels in refused.items() if labels}
    return Pool(
        fleet_backend_name(names[0]),
        names,
        shortest,
        servers,
        list(dict.fromkeys(routes)),
        takes_media=any(offer["takes_media"] for offer in offers.values()),
        accepting={label: hosts for label, hosts in accepting.items() if hosts},
        stale=stale | dict.fromkeys(outdated, f"the model that the others serve as {names[0]}"),
    )


def stale_hosts(pools: list[Pool]) -> dict[str, str]:
    """Host -> a sentence on what it lacks."""
    return {
        host: f"{host} lacks {what}, and gets no requests that need it. Deploy that host."
        for pool in pools
        for host, what in pool.stale.items()
    }


def address_from(gateway: str, host: str, member: Member) -> str:
    if host != gateway:
        return member["address"]
    return reachable_address(member["listener"]["bind_address"], "127.0.0.1")


def _weight(compute: int, most: int) -> int:
    return max(1, HEAVIEST * compute // most)
