"""A host as a fleet gateway records it, and what that host may have missed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ...module_utils._contracts.deployment import HostPlan, Outcome
from ...module_utils._contracts.gateway import GatewayState, Listener, Member, Offer
from ...module_utils._contracts.model import ModelName
from ...module_utils._contracts.plan import Plan
from ...module_utils._contracts.record import State, States
from ...module_utils._system.haproxy import route_names
from ...module_utils._system.names import is_address
from .._settings.teams import SECOND_KEY

# How fast one core multiplies matrices with each instruction set, nominally and against AVX2. Native bf16 doubles it.
CORE_RATE = {"amx": 4, "avx512": 2}


def member_of(host: str, address: str, listener: Listener, plan: Plan, states: States | None = None) -> Member:
    rate = CORE_RATE.get(plan["host"]["isa"], 1) * (2 if plan["host"]["native_bf16"] else 1)
    offers: list[Offer] = [
        {
            "served_names": service["served_names"],
            "api": service["api"],
            "routes": service["interface"]["routes"],
            "max_model_len": service["max_model_len"],
            "max_requests": sum(instance["max_requests"] for instance in service["instances"]),
            "compute": rate * sum(len(instance["cpus"]) for instance in service["instances"]),
            "model": model_label(service["model"]),
            "takes_media": service["takes_media"],
            "state": (states or {}).get(name, "present"),
        }
        for name, service in plan["services"].items()
    ]
    for offer, service in zip(offers, plan["services"].values(), strict=True):
        if "traffic_share" in service:
            offer["traffic_share"] = service["traffic_share"]
    return {
        "address": address,
        "certificate_name": listener["certificate"]["names"][0]
        if "own_certificate" in listener
        else certificate_name(host, address),
        "listener": listener,
        "offers": offers,
    }


def model_label(model: ModelName) -> str:
    return f"{model['name']}@{model['revision'][:7]}" if model["revision"] else model["name"]


def certificate_name(host: str, address: str) -> str:
    """HAProxy matches a certificate's DNS names alone, so a host with a bare IP address goes by its inventory name."""
    return host if is_address(address) else address


def outcome_of(host: str, planned: HostPlan) -> Outcome | None:
    """What its activation makes of a host. None if that changes nothing for the fleet gateways."""
    ports = (planned.get("deployed_port"), planned["listener"]["port"] if "listener" in planned else None)
    places = [_place(planned["address"], port) for port in ports if port]
    if planned.get("absent"):
        return {"member": None, "gives_up": [], "places": places}
    if not (planned.get("config") and planned["plan"]):
        return None
    member = member_of(host, planned["address"], planned["listener"], planned["plan"], planned["states"])
    return {"member": member, "gives_up": planned["gives_up"], "places": places}


def outcomes_so_far(plans: Mapping[str, HostPlan], done: Mapping[str, bool], looking_ahead: bool) -> dict[str, Outcome]:
    """``done`` has the hosts that the run has finished with, and says whether it removed each."""
    outcomes: dict[str, Outcome] = {host: {"member": None, "gives_up": [], "places": []} for host in done if done[host]}
    for host, planned in plans.items():
        # A host's plan may be left from a play before the one that removed it.
        if "outcome" in planned and (looking_ahead or done.get(host) == (planned["outcome"]["member"] is None)):
            outcomes[host] = planned["outcome"]
    return outcomes


def served_names(member: Member) -> dict[str, State]:
    return {name: offer["state"] for offer in member["offers"] for name in route_names(offer)}


def way_to(member: Member) -> tuple[str, int, str | None]:
    listener = member["listener"]
    return member["address"], listener["port"], member["certificate_name"] if listener["tls"] else None


def former_names(recorded: Mapping[str, Member], outcomes: Mapping[str, Outcome]) -> dict[str, str]:
    """Host -> what the gateway has called it so far, where the inventory has given the same machine a new name."""
    unseen = {_place(*way_to(member)[:2]): name for name, member in recorded.items() if name not in outcomes}
    newcomers = ((name, place) for name in outcomes if name not in recorded for place in outcomes[name]["places"])
    return {name: unseen[place] for name, place in newcomers if place in unseen}


def still_dismissed(state: GatewayState, outcomes: Mapping[str, Outcome]) -> list[str]:
    """An earlier run's vllm_gateway_removed_hosts keeps those hosts out, but not a member that takes such a name."""
    members = {*state["members"], *former_names(state["members"], outcomes)}
    return [name for name in state.get("removed_hosts", []) if name not in members]


def _place(address: str, port: int) -> str:
    return f"{address} {port}"


@dataclass(frozen=True)
class Membership:
    """What one run knows of a gateway's hosts."""

    pattern: str
    # The hosts of the inventory that match it.
    assigned: Collection[str]
    outcomes: Mapping[str, Outcome]
    # vllm_gateway_removed_hosts.
    dismissed: Collection[str] = ()
    # Those that the run was to bring up to date, and could not reach.
    missed: Collection[str] = ()

    @property
    def fresh(self) -> dict[str, Member | None]:
        """The hosts that the run reached; None for one that it removed."""
        return {name: outcome["member"] for name, outcome in self.outcomes.items()}

    def applied_to(self, recorded: Mapping[str, Member]) -> dict[str, Member]:
        """A host leaves only when the operator has said so. That this run did not see it says nothing."""
        renamed = former_names(recorded, self.outcomes)
        known = {*self.assigned, *recorded, *renamed}
        merged: dict[str, Member | None] = {
            name: {**member, "missed_a_run": True} if name in self.missed else member
            for name, member in recorded.items()
        }
        merged |= {name: member for name, member in self.fresh.items() if name in known}
        leaving = {*self.dismissed, *renamed.values()}
        return {name: member for name, member in sorted(merged.items()) if member and name not in leaving}

    def lost_routes(self, recorded: Mapping[str, Member]) -> dict[str, list[str]]:
        """Served name -> its hosts so far, for each model that would be left with no route though nobody asked."""
        kept = {name for member in self.applied_to(recorded).values() for name in served_names(member)}
        renamed = {old: new for new, old in former_names(recorded, self.outcomes).items()}
        lost: dict[str, list[str]] = {}
        for old_name, member in recorded.items():
            outcome = self.outcomes.get(host := renamed.get(old_name, old_name))
            for offer in member["offers"] if outcome and outcome["member"] and host not in self.dismissed else ():
                # A model that keeps one of its names still has a route.
                if outcome and kept.union(outcome["gives_up"]).isdisjoint(route_names(offer)):
                    lost.setdefault(route_names(offer)[0], []).append(host)
        return lost


def with_old_models(offers: Mapping[str, Offer], members: Mapping[str, Member]) -> list[str]:
    """Of the hosts that offer one name, those that have missed a run, and whose model none of the others has."""
    current = {offer["model"] for host, offer in offers.items() if "missed_a_run" not in members[host]}
    if not current or None in current:
        return []
    return [host for host, offer in offers.items() if offer["model"] not in (None, *current)]


def refused_keys(gateway: Listener, host: Listener, names: Collection[str]) -> set[str]:
    """The labels of the keys that the gateway lets use one of those names, and the host does not."""

    def allowed(listener: Listener, label: str) -> set[str]:
        rules = listener.get("teams", {}).get(label.removesuffix(SECOND_KEY), {})
        return set(names).intersection(rules.get("models", names))

    if not host["key_ids"] or all(gateway.get(part) == host.get(part) for part in ("key_ids", "teams")):
        return set()
    theirs = {key_id: label for label, key_id in host["key_ids"].items()}
    return {
        label
        for label, key_id in gateway["key_ids"].items()
        if allowed(gateway, label) - (allowed(host, theirs[key_id]) if key_id in theirs else set())
    }
