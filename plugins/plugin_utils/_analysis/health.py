"""Judges a host's status: each replica's health, and where the host has drifted from its plan or its inventory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.host import HostFacts
from ...module_utils._contracts.load import HostStatus, ReplicaStatus
from ...module_utils._contracts.record import Record, State
from ...module_utils._contracts.reports import ReplicaReport, ServiceReport
from ...module_utils._contracts.survey import Survey
from .._base.units import format_size
from .._deploy.changes import setting_changes
from .._engines.registry import engine_of

# What the kernel keeps for itself varies a little from boot to boot.
MEMORY_TOLERANCE = 0.01
Services = Mapping[str, ServiceReport]


def service_reports(status: HostStatus, record: Record, states: Mapping[str, State]) -> dict[str, ServiceReport]:
    """What the host found, beside what was planned for it."""
    reports: dict[str, ServiceReport] = {}
    for name, service in record["plan"]["services"].items():
        found, state = status["services"][name], states.get(name, "present")
        replicas: dict[str, ReplicaReport] = {}
        for instance in service["instances"]:
            replica = found["replicas"][instance["name"]]
            replicas[instance["name"]] = {
                **replica,
                "max_requests": instance["max_requests"],
                "planned_memory_bytes": instance["memory_bytes"],
                "health": replica_health(replica, state),
            }
        model = record["models"][name]
        reports[name] = {
            "state": state,
            "model": {"name": model["name"], "source": model["source"], "revision": model["revision"]},
            "engine": engine_of(service).title,
            "vllm_version": record["uses"][name]["version"],
            "gateway": found["gateway"],
            "side": found["side"],
            "capacity_record": found["capacity_record"],
            "replicas": replicas,
        }
    return reports


def replica_health(replica: ReplicaStatus, state: State) -> str:
    if state == "stopped" and not replica["running"]:
        return "stopped"
    if not replica["answers"]:
        return "silent" if replica["running"] else "down"
    if state != "present":
        return state
    return "ok" if replica["in_rotation"] else "out of rotation"


def problems(status: HostStatus, services: Services) -> Iterator[str]:
    if not status["gateway_running"]:
        yield "The gateway is not running. Run deploy."
    yield from status["gateway_problems"]
    if not status["proven"] or status["strays"]:
        yield "A deployment or a tuning run has not finished. Wait for it, or run deploy."
    for service in services.values():
        for name, replica in service["replicas"].items():
            if service["state"] == "present" and replica["health"] != "ok":
                cause = f": {replica['cause']}" if replica["cause"] else ""
                yield f"{name} is {replica['health']}{cause}. If it is not just starting, run deploy."
            if replica["running"] and replica.get("disk_cache_running") is False:
                yield f"The disk cache of {name} is down, so its prompts are computed anew. Run deploy."
            if replica["memory_bytes"] > replica["planned_memory_bytes"]:
                used, planned = format_size(replica["memory_bytes"]), format_size(replica["planned_memory_bytes"])
                yield f"{name} uses {used}, over its planned {planned}. Run restart."


def incidents(status: HostStatus) -> Iterator[str]:
    for kind, cause in (("hang", "hung"), ("failure", "failed real requests")):
        if logs := [path for path in status["incidents"] if path.startswith(f"{paths.LOGS}/{kind}-")]:
            yield f"In the last day, a replica {cause} {len(logs)} time(s), and was restarted. See {logs[-1]}."


def damage(survey: Survey) -> Iterator[str]:
    for path, is_replaced in survey["damaged"].items():
        state = "was damaged when the replicas loaded it" if is_replaced else "does not match its checksum"
        yield f"{path} {state}. Run deploy, which fetches it again and restarts them."


def drift(services: Services, record: Record, survey: Survey, facts: HostFacts, planned: HostPlan) -> Iterator[str]:
    for service in services.values():
        for name, replica in service["replicas"].items():
            for path in replica["edited"]:
                yield f"{path} was {'added by hand' if '.service.d/' in path else 'edited; deploy would undo that'}."
            if replica["runs_other_settings"]:
                yield f"{name} was started with other settings than its plan's."
    then = record["plan"]["host"]
    if abs((facts["memory_bytes"] or 0) - then["memory_bytes"]) > MEMORY_TOLERANCE * then["memory_bytes"]:
        sizes = f"{format_size(then['memory_bytes'])} to {format_size(facts['memory_bytes'] or 0)}"
        yield f"The RAM has gone from {sizes} since it was planned."
    for key in ("physical_cores", "isa"):
        if facts[key] != then[key]:
            yield f"The host's {key} has gone from {then[key]} to {facts[key]} since it was planned."
    yield from _inventory_drift(record, survey, planned)


def _inventory_drift(record: Record, survey: Survey, planned: HostPlan) -> Iterator[str]:
    refusal = planned.get("refusal")
    if refusal or planned["change"] == "blocked":
        yield f"deploy would refuse this host: {refusal['text'] if refusal else ' '.join(planned['notes'])}"
        return
    if planned.get("absent"):
        yield "The inventory says absent; deploy would remove it."
        return
    wanted = planned["stage"]["configuration"]["record"] if "stage" in planned else record
    for change in setting_changes(record, wanted, survey["states"], planned["states"]):
        yield f"deploy would {change}."
    gateway = survey["gateways"][paths.HOST_GATEWAY]
    if not gateway or gateway["listener"] != planned["listener"]:
        yield "deploy would change the gateway's settings or keys."
