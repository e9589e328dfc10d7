"""One host's scrape targets, and its plan as the series that the alerts compare with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._service import configs
from .._base.units import ceil_div
from .._gateway.scrapes import GATEWAY_PATH, USAGE_PATH, replica_path
from .._settings.gateway import Listener

# The cache is nearly full when it lacks room for one more typical request, within these bounds.
NEARLY_FULL = (0.8, 0.95)
LONG_WAIT_SHARE = 0.25


def scrape_targets(host: str, address: str, survey: Mapping[str, Any]) -> list[dict[str, Any]]:
    targets = []
    for gateway, listener in _listeners(survey).items():
        pages = [(GATEWAY_PATH, {"cpuserve": gateway})]
        if gateway == "gateway":
            pages.append((USAGE_PATH, {"cpuserve": "usage"}))
            pages += [
                (replica_path(name), {"cpuserve": "replica", "service": service, "replica": name})
                for name, (service, _plan) in configs.instances_of(survey["record"]).items()
            ]
        reached = listener.model_copy(
            update={"bind_address": listener.metrics_bind_address, "port": listener.metrics_port}
        )
        authority = reached.url(address).partition("://")[2]
        targets += [
            {"targets": [authority], "labels": {"__metrics_path__": path, "host": host, **labels}}
            for path, labels in pages
        ]
    return targets


def plan_rules(host: str, survey: Mapping[str, Any]) -> dict[str, Any]:
    rules = [
        _constant("long_wait_seconds", LONG_WAIT_SHARE * listener.queue_timeout, host=host, cpuserve=gateway)
        for gateway, listener in _listeners(survey).items()
    ]
    for name, (service, instance) in configs.instances_of(survey["record"]).items():
        planned = survey["record"]["plan"]["services"][service]
        values = {
            "in_service": int(survey["states"].get(service, "present") == "present"),
            **dict(_limits(planned, instance)),
        }
        rules += [_constant(series, value, host=host, replica=name) for series, value in values.items()]
    return {"groups": [{"name": f"cpuserve plan of {host}", "rules": rules}]}


def _limits(service: Mapping[str, Any], instance: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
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


def _listeners(survey: Mapping[str, Any]) -> dict[str, Listener]:
    deployed = {name: Listener(**state["listener"]) for name, state in survey["gateways"].items() if state}
    return {name: listener for name, listener in deployed.items() if listener.metrics_port}


def _constant(series: str, value: float, **labels: str) -> dict[str, Any]:
    return {"record": f"cpuserve:{series}", "expr": f"vector({value})", "labels": labels}
