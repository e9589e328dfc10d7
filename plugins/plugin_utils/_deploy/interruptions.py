"""What a host's activation takes away from its clients, for a while or for good."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._base import paths
from ...module_utils._contracts.gateway import Listener
from ...module_utils._contracts.record import Record, States
from ...module_utils._contracts.survey import Survey
from ...module_utils._system.haproxy import SHARE_MARK, route_names
from .changes import services_with_a_gap


def deployed_port(survey: Survey) -> int | None:
    gateway = survey["gateways"][paths.HOST_GATEWAY]
    return gateway["listener"]["port"] if gateway else None


def moves(deployed: Listener | None, wanted: Listener) -> bool:
    """Whether a way to the gateway that works now may stop working."""
    if deployed is None:
        return False
    old, new = (set(item["certificate"]["names"]) if "certificate" in item else set() for item in (deployed, wanted))
    return not old <= new or any(deployed.get(key) != wanted.get(key) for key in ("bind_address", "port", "tls"))


def interrupted_names(
    survey: Survey, record: Record | None, states: States, changes: Mapping[str, str], is_moving: bool
) -> list[str]:
    before = survey["record"]["plan"]["services"] if survey["record"] else {}
    after, gaps = record["plan"]["services"] if record else {}, services_with_a_gap(record, changes)
    if survey["is_busy"]:
        gaps += [paths.service_of(instance) for instance, change in changes.items() if change == "start"]
    return [
        name
        for service in before
        if survey["states"].get(service, "present") == "present"
        for name in route_names(before[service])
        if is_moving or service in gaps or states.get(service) != "present" or name not in route_names(after[service])
    ]


def names_of(record: Record | None, services: Mapping[str, object] | None = None) -> list[str]:
    """Of all its services, or of those that are given."""
    planned = record["plan"]["services"] if record else {}
    return [name for own in planned if services is None or own in services for name in route_names(planned[own])]


def given_up(before: Record | None, after: Record | None, removed: Mapping[str, object] | None) -> list[str]:
    """Those of the ``removed`` services. A name also keeps a route when its share ends, or becomes the whole."""
    services = after["plan"]["services"].values() if after else ()
    promoted = [name for service in services if service.get("traffic_share") == 100 for name in service["served_names"]]
    return [*names_of(before, removed), *promoted, *(name for name in names_of(before) if name.endswith(SHARE_MARK))]
