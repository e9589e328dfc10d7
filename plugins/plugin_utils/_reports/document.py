"""The fleet's plan as JSON, for other programs and for planning again without the hosts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from .table import Hosts

FORMAT_VERSION = 1
PUBLIC_KEYS = ("facts", "plan", "change", "instance_changes", "states", "notes", "refusal", "problem")


def fleet_document(hosts: Hosts, gateways: Hosts) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "fleet_gateways": gateways,
        "hosts": {
            name: {key: host[key] for key in PUBLIC_KEYS if host.get(key) is not None} | {"ports": ports_of(host)}
            for name, host in hosts.items()
        },
    }


def ports_of(host: Mapping[str, Any]) -> list[dict[str, Any]]:
    listener, services = host.get("listener"), (host.get("plan") or {}).get("services", {})
    ports = [{"name": "gateway", "address": listener["bind_address"], "port": listener["port"]}] if listener else []
    if listener and listener["metrics_port"]:
        ports.append({"name": "metrics", "address": listener["metrics_bind_address"], "port": listener["metrics_port"]})
    instances = (instance for service in services.values() for instance in service["instances"])
    return ports + [{"name": item["name"], "address": "127.0.0.1", "port": item["port"]} for item in instances]


def summary(hosts: Hosts) -> dict[str, Any]:
    """Small enough for a workflow's artifacts, however large the fleet's plans are."""
    outcomes = {
        name: "refused" if host.get("refusal") else host.get("problem") or host["change"]
        for name, host in hosts.items()
    }
    return {
        "format_version": FORMAT_VERSION,
        "counts": dict(Counter(outcomes.values())),
        "hosts": outcomes,
        "services": {
            name: {service: _headline(planned) for service, planned in host["plan"]["services"].items()}
            for name, host in hosts.items()
            if host.get("plan")
        },
        "refusals": {name: host["refusal"]["text"] for name, host in hosts.items() if host.get("refusal")},
    }


def _headline(service: Mapping[str, Any]) -> dict[str, Any]:
    instances = service["instances"]
    return {
        **{key: service[key] for key in ("model", "dtype", "max_model_len", "tensor_parallel_size")},
        **{key: sum(instance[key] for instance in instances) for key in ("max_requests", "memory_bytes")},
        "replicas": len(instances),
        "kv_cache_bytes": instances[0]["kv_cache_bytes"],
    }
