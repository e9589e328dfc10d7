"""Whether a temporary replica fits beside a service's last one, to serve while that restarts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ...module_utils._contracts.plan import Instance, Plan
from ...module_utils._contracts.record import Record
from ...module_utils._contracts.survey import Survey
from ...module_utils._service import configs
from .._base.units import format_size
from .._plan.machine import os_room


def plan_overlaps(
    services: Iterable[str], config: str, record: Record, survey: Survey
) -> tuple[dict[str, str], dict[str, str]]:
    """Service -> the configuration of its temporary replica; and for those that can have none, the reason.

    It is a copy of the new replica, which is then proved before the old one is touched. Where that is the larger, it is
    a copy of the old one, so that the host never needs more than room for both.
    """
    links, overlaps, reasons = survey["links"], {}, {}
    before, after = configs.instances_of(survey["record"]), configs.instances_of(record)
    proven = links[configs.LAST_GOOD] if links[configs.LAST_GOOD] == links[configs.CURRENT] else None
    for service in services:
        name = record["plan"]["services"][service]["instances"][0]["name"]
        new = after[name][1]
        old = before.get(name, after[name])[1]
        source, copied = (proven, old) if proven and old["memory_bytes"] < new["memory_bytes"] else (config, new)
        # Replicas restart in turn, so each may be at the larger of its two sizes.
        peak = _by_node(copied)
        for other, (_service, planned) in after.items():
            peak += _by_node(planned) | _by_node(before.get(other, after[other])[1])
        if "disk_cache" in copied:
            reasons[service] = "two replicas cannot share a disk cache"
        elif lacking := _lacking(record["plan"], peak):
            reasons[service] = f"a temporary replica beside it would need {format_size(lacking)} more memory"
        elif copied["shared_memory_bytes"] > survey["disks"]["shm"]["free"]:
            reasons[service] = "/dev/shm has no room for a temporary replica"
        else:
            overlaps[service] = source
    return overlaps, reasons


def _by_node(instance: Instance) -> Counter[int]:
    used: Counter[int] = Counter()
    for rank in instance["ranks"]:
        used[rank["numa_node"]] += rank["weights_bytes"] + rank["runtime_bytes"] + instance["kv_cache_bytes"]
    return used


def _lacking(plan: Plan, peak: Counter[int]) -> int:
    """A replica is bound to its nodes' memory, and a cgroup's limit binds the sum."""
    nodes, memory = plan["nodes"], plan["host"]["memory_bytes"]
    on_nodes = (peak[node["id"]] + node["os_bytes"] + node["reserved_bytes"] - node["memory_bytes"] for node in nodes)
    in_all = peak.total() + os_room(memory) + sum(node["reserved_bytes"] for node in nodes) - memory
    return max(0, in_all, *on_nodes)
