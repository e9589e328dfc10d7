"""The order in which hosts are activated."""

from __future__ import annotations

from collections.abc import Mapping

from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.plan import Plan

DISRUPTIVE = ("restart", "remove")
ADDITIVE = ("new", "start")


def rollout_batches(hosts: Mapping[str, HostPlan], max_unavailable: str) -> list[list[str]]:
    """Returning capacity first; a canary for each kind of hardware; new capacity; the rest; the undisturbed."""
    limit = int(max_unavailable.rstrip("%"))
    if max_unavailable.endswith("%"):
        limit = max(1, len(hosts) * limit // 100)

    def doing(*changes: str) -> list[str]:
        return [name for name, host in hosts.items() if host["change"] in changes and not host.get("absent")]

    def chunked(names: list[str]) -> list[list[str]]:
        return [names[start : start + limit] for start in range(0, len(names), limit)]

    # A new host that also drops a running service loses traffic like any other.
    additive = [name for name in doing(*ADDITIVE) if "remove" not in hosts[name]["instance_changes"].values()]
    harmless = set(additive)
    disruptive = [name for name in doing(*DISRUPTIVE, *ADDITIVE) if name not in harmless]
    first_of_kind: dict[str, str] = {}
    for name in additive + disruptive:  # a host that serves nothing yet is the cheaper canary
        plan = hosts[name]["plan"]
        first_of_kind.setdefault(kind_of(plan) if plan else "", name)
    canaries = list(first_of_kind.values())
    batches = [
        doing("resume"),
        *chunked(canaries),
        [name for name in additive if name not in canaries],
        *chunked([name for name in disruptive if name not in canaries]),
    ]
    placed = {name for batch in batches for name in batch}
    return [batch for batch in (*batches, [name for name in hosts if name not in placed]) if batch]


def kind_of(plan: Plan) -> str:
    models = sorted(service["model"]["name"] for service in plan["services"].values())
    host = plan["host"]
    hardware = [host["arch"], host["isa"], host["cpu_model"], host["physical_cores"]]
    return repr([*hardware, plan["tier"], len(plan["nodes"]), models])
