"""One host's scrape targets, and its plan as the series that the alerts compare with."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypedDict

from ...module_utils._base import paths
from ...module_utils._contracts.gateway import GatewayState, Listener
from ...module_utils._contracts.plan import Instance, Service
from ...module_utils._contracts.record import Record, States
from ...module_utils._gateway.listener import host_and_port, reachable_address, sockets
from ...module_utils._service import configs
from .._base.units import ceil_div
from .._gateway.scrapes import CERTIFICATE_PATH, GATEWAY_PATH, REFUSALS_PATH, USAGE_PATH, replica_path

# The cache is nearly full when it lacks room for one more typical request, within these bounds.
NEARLY_FULL = (0.8, 0.95)
# A wait at the gateway is long from this share of the time after which the gateway gives up.
LONG_WAIT_SHARE = 0.25


class Deployment(TypedDict):
    """The part of a host's survey that monitoring needs."""

    record: Record | None
    states: States
    gateways: dict[str, GatewayState | None]


# These four follow Prometheus's formats for file-based discovery and for rules.
class TargetGroup(TypedDict):
    targets: list[str]
    labels: dict[str, str]


class RecordingRule(TypedDict):
    record: str
    expr: str
    labels: dict[str, str]


class RuleGroup(TypedDict):
    name: str
    rules: list[RecordingRule]


class RuleFile(TypedDict):
    groups: list[RuleGroup]


def scrape_targets(host: str, address: str, survey: Deployment) -> list[TargetGroup]:
    targets: list[TargetGroup] = []
    for gateway, listener in _listeners(survey).items():
        pages = [(GATEWAY_PATH, {"cpuserve": gateway}), (REFUSALS_PATH, {"cpuserve": "refusals", "gateway": gateway})]
        if "certificate" in listener or "ca_expires" in (survey["gateways"][gateway] or {}):
            pages.append((CERTIFICATE_PATH, {"cpuserve": "certificate", "gateway": gateway}))
        if gateway == paths.HOST_GATEWAY:
            pages.append((USAGE_PATH, {"cpuserve": "usage"}))
            pages += [
                (replica_path(name), {"cpuserve": "replica", "service": service, "replica": name})
                for name, (service, _plan) in configs.instances_of(survey["record"]).items()
            ]
        bind_address, port = sockets(listener)["metrics_port"]
        authority = host_and_port(reachable_address(bind_address, address), port)
        targets += [
            {"targets": [authority], "labels": {"__metrics_path__": path, "host": host, **labels}}
            for path, labels in pages
        ]
    return targets


def plan_rules(host: str, survey: Deployment) -> RuleFile:
    rules = [
        _constant("long_wait_seconds", LONG_WAIT_SHARE * listener["queue_timeout"], host=host, cpuserve=gateway)
        for gateway, listener in _listeners(survey).items()
    ]
    services = survey["record"]["plan"]["services"] if survey["record"] else {}
    for name, service in services.items():
        in_service = int(survey["states"].get(name, "present") == "present")
        for instance in service["instances"]:
            values = {"in_service": in_service, **dict(_limits(service, instance))}
            rules += [_constant(series, value, host=host, replica=instance["name"]) for series, value in values.items()]
    return {"groups": [{"name": f"cpuserve plan of {host}", "rules": rules}]}


def _limits(service: Service, instance: Instance) -> Iterator[tuple[str, float]]:
    yield "max_requests", instance["max_requests"]
    yield "planned_memory_bytes", instance["memory_bytes"]
    yield "memory_near_limit_bytes", (instance["memory_bytes"] + instance["memory_limit_bytes"]) // 2
    if not instance["kv_blocks"]:
        return
    request_blocks = ceil_div(service["longest_request_blocks"] * service["request_tokens"], service["max_model_len"])
    yield (
        "kv_nearly_full_share",
        round(min(NEARLY_FULL[1], max(NEARLY_FULL[0], 1 - request_blocks / instance["kv_blocks"])), 3),
    )
    traffic = service["traffic"]
    reused = traffic["shared_prefix_tokens"] // service["block_size"] * service["block_size"]
    if reused and service["prefix_caching"]:
        yield "planned_prefix_hit_share", round(reused / traffic["input_tokens"], 3)


def _listeners(survey: Deployment) -> dict[str, Listener]:
    deployed = {name: state["listener"] for name, state in survey["gateways"].items() if state}
    return {name: listener for name, listener in deployed.items() if listener["metrics_port"]}


def _constant(series: str, value: float, **labels: str) -> RecordingRule:
    return {"record": f"cpuserve:{series}", "expr": f"vector({value})", "labels": labels}
