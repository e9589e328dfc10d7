"""Holds the hosts' plans against the fleet gateways as they are now, before any host changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import GatewayIntent, HostPlan, Outcome
from ...module_utils._contracts.gateway import FleetGatewayView, GatewayState, Member
from .._base.certificates import tidy_pem
from .._gateway import checks
from .._gateway.members import Membership, former_names, served_names, still_dismissed, way_to


@dataclass(frozen=True)
class Front:
    """A fleet gateway that is deployed, and the run's hosts as they bear on it."""

    name: str
    view: FleetGatewayView
    state: GatewayState
    plans: Mapping[str, HostPlan]
    # The hosts that its pattern matches.
    assigned: set[str]
    # None unless this run goes on to set it up.
    intent: GatewayIntent | None

    @cached_property
    def outcomes(self) -> dict[str, Outcome]:
        return {host: planned["outcome"] for host, planned in self.plans.items() if "outcome" in planned}

    @cached_property
    def former_names(self) -> dict[str, str]:
        return former_names(self.state["members"], self.outcomes)

    @cached_property
    def dismissed(self) -> list[str]:
        return self.intent["removed_hosts"] if self.intent else still_dismissed(self.state, self.outcomes)

    def recorded(self, host: str) -> Member | None:
        return self.state["members"].get(self.former_names.get(host, host))

    def planned(self, host: str) -> Member | None:
        return self.outcomes[host]["member"] if host in self.outcomes else None

    def is_outdated_by(self, host: str) -> bool:
        """Whether it would be unable to use that host, or some name of it, until its routes are updated."""
        old, new = self.recorded(host), self.planned(host)
        if not (old and new):
            return bool(old) and host in self.outcomes
        return (
            host in self.former_names
            or "missed_a_run" in old
            or way_to(old) != way_to(new)
            or served_names(old).keys() != served_names(new).keys()
        )

    def can_take_in(self, host: str) -> bool:
        """Whether a host that is new to it can be added in the middle of the rollout."""
        return self._is_joining(host) and not any(self._problems(host, with_keys=True))

    def refusals(self, with_keys: bool) -> Iterator[tuple[str, str, str]]:
        """Host, code and text. In a site's own playbook, a later play may yet change the gateway, so fewer apply."""
        membership = Membership(self.state["hosts"], self.assigned, self.outcomes, self.dismissed)
        for name, hosts in membership.lost_routes(self.state["members"]).items():
            yield from ((host, "downtime", checks.lost_route_text(name, self.name)) for host in hosts)
        for host in () if self.intent else self.outcomes:
            if self.planned(host) and (self.recorded(host) or (with_keys and self._is_joining(host))):
                yield from ((host, code, text) for code, text in self._problems(host, with_keys))

    def _is_joining(self, host: str) -> bool:
        is_new = self.planned(host) is not None and self.recorded(host) is None
        return is_new and host in self.assigned and host not in (*self.dismissed, *self.state.get("removed_hosts", []))

    def _problems(self, host: str, with_keys: bool) -> checks.Problems:
        member, listener = self.planned(host), self.state["listener"]
        if member is None:
            return
        ca = tidy_pem(str((self.intent and self.intent["ca"]) or self.view["ca"]))
        found = [*checks.member_problems(self.name, listener, bool(ca), {host: member})]
        found += checks.key_problems(listener, {host: member})
        yield from (
            (code, f"For the fleet gateway {self.name}: {text}")
            for code, text in found
            if with_keys or code != "api_keys"
        )
        if reason := self.plans[host].get("distrusted_by", {}).get(paths.fingerprint([ca])):
            yield "tls", checks.distrust_text(host, self.name, reason)
