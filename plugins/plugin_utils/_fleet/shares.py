"""Holds the hosts' traffic shares against each other, and finds a name that different models serve without one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.plan import Service
from ...module_utils._system.haproxy import route_names
from .._gateway.members import model_label
from .fronts import Front


def share_problems(
    plans: Mapping[str, HostPlan],
    fronts: Sequence[Front],
    has_gateway: bool,
    is_served_elsewhere: Callable[[str], bool],
) -> Iterator[tuple[str, str]]:
    """Each host whose share could not be obeyed, with the reason. A rollback or a restart brings in none."""
    services = list(_services(plans))
    apis = {
        name: offer["api"]
        for front in fronts
        for host, member in front.state["members"].items()
        for offer in member["offers"]
        for name in route_names(offer) * (host not in plans)
    } | {name: service["api"] for _host, service in services for name in route_names(service)}
    first: dict[str, tuple[str, int]] = {}
    for host, service in services:
        if "traffic_share" not in service or plans[host].get("keeps_gateway"):
            continue
        share, names = service["traffic_share"], service["served_names"]
        subject = f"vllm_traffic_share is {share} for {names[0]}"
        other, theirs = first.setdefault(names[0], (host, share))
        beside = {name for _host, own in _services({host: plans[host]}) for name in route_names(own)}
        if theirs != share and has_gateway:
            yield (
                host,
                f"{subject} here, and {theirs} on {other}. It is a share of the fleet's traffic: give both the same.",
            )
        elif unlike := next((name for name in names if apis.get(name, service["api"]) != service["api"]), None):
            text = f"{subject}, a model for {service['api']}, but the rest of {unlike} goes to one for {apis[unlike]}."
            yield host, f"{text} Serve it under a name of its own."
        elif share == 100 or not beside.isdisjoint(names):
            continue
        elif not any(name in apis or is_served_elsewhere(name) for name in names):
            yield host, f"{subject}, and no service takes the rest. Keep one with that name and no share, or unset it."
        elif not has_gateway:
            text = f"{subject}, and only a fleet gateway could send the rest to other hosts."
            yield host, f"{text} Add one to the group vllm_gateway, or put both services on this host."


def accidental_splits(plans: Mapping[str, HostPlan]) -> Iterator[tuple[str, str]]:
    """Each host whose model is not the first host's of that name, with a note."""
    first: dict[str, tuple[str, str]] = {}
    for host, service in _services(plans):
        name, model = route_names(service)[0], model_label(service["model"])
        other, theirs = first.setdefault(name, (host, model))
        if theirs != model and service["api"] != "embedding":
            text = f"{name} is {model} here, and {theirs} on {other}, so a conversation may get either."
            yield host, f"{text} To give one of them a stated part, set vllm_traffic_share."


def _services(plans: Mapping[str, HostPlan]) -> Iterator[tuple[str, Service]]:
    for host, planned in plans.items():
        yield from ((host, service) for service in plan["services"].values()) if (plan := planned.get("plan")) else ()
