"""Judges a host's status: each replica's health, and where the host has drifted from its plan or its inventory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._base.units import format_size

# What the kernel keeps for itself varies a little from boot to boot.
MEMORY_TOLERANCE = 0.01
SETTINGS = ("model", "served_names", "dtype", "kv_cache_dtype", "max_model_len", "block_size", "enforce_eager")


def replica_health(replica: Mapping[str, Any], state: str) -> str:
    if state == "stopped" and not replica["running"]:
        return "stopped"
    if not replica["answers"]:
        return "silent" if replica["running"] else "down"
    if state != "present":
        return state
    return "ok" if replica["in_rotation"] else "out of rotation"


def problems(status: Mapping[str, Any]) -> Iterator[str]:
    if not status["gateway_running"]:
        yield "The gateway is not running. Run deploy."
    if not status["proven"] or status["strays"]:
        yield "A deployment or a tuning run has not finished. Wait for it, or run deploy."
    for service in status["services"].values():
        for name, replica in service["replicas"].items():
            if service["state"] == "present" and replica["health"] != "ok":
                cause = f": {replica['cause']}" if replica["cause"] else ""
                yield f"{name} is {replica['health']}{cause}. If it is not just starting, run deploy."
            if replica["memory_bytes"] > replica["planned_memory_bytes"]:
                used, planned = (format_size(replica[key]) for key in ("memory_bytes", "planned_memory_bytes"))
                yield f"{name} uses {used}, over its planned {planned}. Run restart."


def drift(
    status: Mapping[str, Any], survey: Mapping[str, Any], facts: Mapping[str, Any], planned: Mapping[str, Any]
) -> Iterator[str]:
    for service in status["services"].values():
        for name, replica in service["replicas"].items():
            for path in replica["edited"]:
                yield f"{path} was {'added by hand' if '.service.d/' in path else 'edited; deploy would undo that'}."
            if replica["runs_other_settings"]:
                yield f"{name} was started with other settings than its plan's."
    then = survey["record"]["plan"]["host"]
    if abs((facts["memory_bytes"] or 0) - then["memory_bytes"]) > MEMORY_TOLERANCE * then["memory_bytes"]:
        sizes = f"{format_size(then['memory_bytes'])} to {format_size(facts['memory_bytes'] or 0)}"
        yield f"The RAM has gone from {sizes} since it was planned."
    for key in ("physical_cores", "isa"):
        if facts[key] != then[key]:
            yield f"The host's {key} has gone from {then[key]} to {facts[key]} since it was planned."
    yield from _inventory_drift(survey, planned)


def _inventory_drift(survey: Mapping[str, Any], planned: Mapping[str, Any]) -> Iterator[str]:
    if planned.get("refusal") or planned["change"] == "blocked":
        yield f"deploy would refuse this host: {planned.get('refusal', {}).get('text') or ' '.join(planned['notes'])}"
        return
    if planned.get("absent"):
        yield "The inventory says absent; deploy would remove it."
        return
    record = survey["record"]
    wanted = planned.get("stage", {}).get("configuration", {}).get("record", record)
    for name in sorted({*record["plan"]["services"], *wanted["plan"]["services"]}):
        now, then = (_settings(one, name) for one in (record, wanted))
        if not (now and then):
            yield f"deploy would {'remove' if now else 'add'} the service {name}."
            continue
        now["state"], then["state"] = survey["states"].get(name, "present"), planned["states"][name]
        changes = [f"{key} from {now[key]} to {then[key]}" for key in now if now[key] != then[key] and key != "files"]
        if now != then:
            yield f"deploy would change {name}: {', '.join(changes) or 'its arguments, environment or unit'}."
    if planned["listener"] != (survey["gateways"]["gateway"] or {}).get("listener"):
        yield "deploy would change the gateway's settings or keys."


def _settings(record: Mapping[str, Any], name: str) -> dict[str, Any]:
    service = record["plan"]["services"].get(name)
    if service is None:
        return {}
    first, model = service["instances"][0], service["model"]
    return {
        **{key: service[key] for key in SETTINGS},
        "model": model["name"] + (f"@{model['revision'][:7]}" if model["revision"] else ""),
        "vLLM": record["uses"][name]["version"],
        "replicas": len(service["instances"]),
        "KV cache": format_size(first["kv_cache_bytes"]),
        "max_requests": first["max_requests"],
        "files": [record["fingerprints"][instance["name"]] for instance in service["instances"]],
    }
