"""Who serves each model, who is healthy, and whether some hosts can be spared. It is pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ...module_utils._contracts.deployment import Leaver
from ...module_utils._contracts.gateway import FleetGatewayView
from ...module_utils._contracts.record import State
from .._gateway.members import served_names

MOST_NAMED = 5


@dataclass(frozen=True)
class Shortage:
    """A model that would be left with no healthy host, though it has others."""

    name: str
    going: list[str]
    others: list[str]
    gateway: str | None

    def __str__(self) -> str:
        where = f" behind {self.gateway}" if self.gateway else ""
        rest = f", and {_listed(self.others)} not serving it" if self.others else ""
        return f"{_listed(self.going)} all that serves {self.name}{where} now{rest}"


@dataclass(eq=False)
class Capacity:
    """The hosts that one set of clients can reach: those behind a fleet gateway, or else the whole fleet."""

    gateway: str | None = None
    # Both by served name.
    hosts: dict[str, dict[str, State]] = field(default_factory=dict)
    healthy: dict[str, set[str]] = field(default_factory=dict)
    members: set[str] = field(default_factory=set)

    @classmethod
    def behind(
        cls, gateway: str, view: FleetGatewayView, renamed: Mapping[str, str], dismissed: Collection[str] = ()
    ) -> Capacity:
        """``renamed`` is from the gateway's name for a host to the inventory's."""
        capacity = cls(gateway)
        for host, member in view["state"]["members"].items() if view["state"] else ():
            healthy = None if view["healthy"] is None else view["healthy"].get(host, [])
            if host not in dismissed:
                capacity.put(renamed.get(host, host), served_names(member), healthy)
        return capacity

    def put(self, host: str, offered: Mapping[str, State], healthy: Iterable[str] | None = None) -> None:
        """Without ``healthy``, whatever should be serving is taken to be."""
        self.members.add(host)
        up = {name for name, state in offered.items() if state == "present"} if healthy is None else set(healthy)
        for name in self.hosts.keys() - offered.keys():
            self.hosts[name].pop(host, None)
            self.healthy[name].discard(host)
        for name, state in offered.items():
            self.hosts.setdefault(name, {})[host] = state
            self.healthy.setdefault(name, set())
            (self.healthy[name].add if name in up else self.healthy[name].discard)(host)

    def expect(self, host: str, offered: Mapping[str, State]) -> None:
        """It is to serve these later in the run."""
        self.members.add(host)
        for name, state in offered.items():
            self.hosts.setdefault(name, {})[host] = state
            self.healthy.setdefault(name, set())

    def is_ailing(self, host: str) -> bool:
        return any(
            hosts.get(host) == "present" and host not in self.healthy[name] for name, hosts in self.hosts.items()
        )

    def emptied_by(self, leaving: Mapping[str, Leaver]) -> dict[str, list[str]]:
        """Each served name that would have no healthy host -> those of them that serve it now."""
        going: dict[str, dict[str, None]] = {}
        for host, leaver in leaving.items():
            for name in self.healthy if leaver["names"] is None else leaver["names"]:
                if host in self.healthy.get(name, ()):
                    going.setdefault(name, {})[host] = None
        return {name: list(hosts) for name, hosts in going.items() if len(hosts) == len(self.healthy[name])}

    def shortages(self, leaving: Mapping[str, Leaver]) -> list[Shortage]:
        """A model's only host may restart, and an operator may stop all that should serve a model."""
        found = []
        for name, going in self.emptied_by(leaving).items():
            returning = [host for host in going if name in leaving[host]["returns_with"]]
            others = [
                host
                for host, state in self.hosts[name].items()
                if host not in going and (returning or (state == "present" and not _gives_up(leaving.get(host), name)))
            ]
            if others or (returning and len(going) > 1):
                found.append(Shortage(name, going, others, self.gateway))
        return found


def _gives_up(leaver: Leaver | None, name: str) -> bool:
    return leaver is not None and name in (leaver["names"] or [name]) and name not in leaver["returns_with"]


def _listed(hosts: list[str]) -> str:
    more = " and others" if len(hosts) > MOST_NAMED else ""
    return f"{', '.join(hosts[:MOST_NAMED])}{more} {'is' if len(hosts) == 1 else 'are'}"
