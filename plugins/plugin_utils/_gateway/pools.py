"""Groups servers by the model names that they answer to."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from ...module_utils._contracts.gateway import Listener, Member, Offer
from ...module_utils._contracts.model import ModelName
from ...module_utils._contracts.plan import Plan
from ...module_utils._gateway.listener import reachable_address, trusted_by
from ...module_utils._system.haproxy import (
    SHARE_MARK,
    backend_name,
    fleet_backend_name,
    identifier,
    name_digest,
    route_names,
)
from .._engines.interfaces import default_routes
from .._settings.service import DEFAULT_SERVICE
from .members import model_label, refused_keys, with_old_models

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
    # The percentage of its names' conversations that it takes from the pools that have no share.
    share: int | None = None
    # On a host: the model, as a response's header names it.
    model: str = ""

    @property
    def capacity(self) -> int:
        return sum(server.max_requests for server in self.servers)

    @property
    def route_names(self) -> list[str]:
        return [name + SHARE_MARK * (self.share is not None) for name in self.names]


def health_paths(pools: list[Pool]) -> dict[str, list[str]]:
    """By backend. A host answers for a side that it lacks, so that no gateway in front sees a gap when a share ends."""
    taken = {name for pool in pools for name in pool.route_names}
    found = {}
    for pool in pools:
        other_side = {None: [name + SHARE_MARK for name in pool.names], 100: pool.names}.get(pool.share, [])
        names = [*pool.route_names, *(name for name in other_side if pool.announce and name not in taken)]
        own = [f"/health/services/{pool.announce}"] if pool.announce else []
        found[pool.backend] = [*["/health"] * pool.is_main, *own, *map(health_path, names)]
    return found


def splits(pools: list[Pool]) -> list[tuple[Pool, Pool]]:
    """Each pool without a share, with one that has a share of some of its names."""
    shared = [pool for pool in pools if pool.share is not None]
    return [(main, pool) for pool in shared for main in pools if main.share is None and {*main.names} & {*pool.names}]


def only_pool(pools: list[Pool]) -> Pool | None:
    """The one for a request that names no model, if there is no doubt."""
    sharing = [pool for _main, pool in splits(pools)]
    others = [pool for pool in pools if pool not in sharing]
    return others[0] if len(others) == 1 else None


def health_path(served_name: str) -> str:
    """By served name, so that it outlasts a change of model or of service name."""
    return f"/health/{name_digest(served_name).lower()[:16]}"


def routes_of(pools: list[Pool]) -> list[str]:
    """A gateway with no pool left still knows the usual routes, so that its clients hear that the model is missing."""
    return list(dict.fromkeys(route for pool in pools for route in pool.routes)) or default_routes("chat")


def host_pools(plan: Plan, states: Mapping[str, str]) -> list[Pool]:
    pools, services = [], plan["services"]

    def importance(name: str) -> tuple[bool, bool, bool, int]:
        cores = sum(len(instance["cpus"]) for instance in services[name]["instances"])
        is_whole = services[name].get("traffic_share", 100) == 100
        return states.get(name, "present") == "present", is_whole, name == DEFAULT_SERVICE, cores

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
                share=service.get("traffic_share"),
                model=_header_word(service["model"]),
            )
        )
    return pools


def _header_word(model: ModelName) -> str:
    """Clients are not told where a folder lies."""
    label = model_label(model) if model["source"] == "hub" else PurePosixPath(model["name"]).name
    return re.sub(r"[^\w./@:-]", "_", label, flags=re.ASCII)


def fleet_pools(gateway: str, listener: Listener, members: Mapping[str, Member]) -> list[Pool]:
    offers: dict[str, dict[str, Offer]] = {}
    for host, member in members.items():
        for offer in member["offers"]:
            for name in route_names(offer):
                offers.setdefault(name, {})[host] = offer
    # Names for the very same services share a pool, and so share its limits.
    aliases: dict[tuple[tuple[str, int], ...], list[str]] = {}
    for name, by_host in sorted(offers.items()):
        aliases.setdefault(tuple((host, id(offer)) for host, offer in by_host.items()), []).append(name)
    return [_fleet_pool(gateway, listener, names, offers[names[0]], members) for names in aliases.values()]


def _fleet_pool(
    gateway: str, listener: Listener, routed: list[str], offers: Mapping[str, Offer], members: Mapping[str, Member]
) -> Pool:
    names = [name.removesuffix(SHARE_MARK) for name in routed]
    # While hosts differ, as under --limit, the lowest counts: a retreat needs one host, and a promotion all.
    current = [offers[host] for host in offers if "missed_a_run" not in members[host]] or offers.values()
    share = min((offer["traffic_share"] for offer in current if "traffic_share" in offer), default=None)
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
            health_path=health_path(routed[0]),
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
        fleet_backend_name(routed[0]),
        names,
        shortest,
        servers,
        list(dict.fromkeys(routes)),
        takes_media=any(offer["takes_media"] for offer in offers.values()),
        accepting={label: hosts for label, hosts in accepting.items() if hosts},
        stale=stale | dict.fromkeys(outdated, f"the model that the others serve as {routed[0]}"),
        share=share,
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
