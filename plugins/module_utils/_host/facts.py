"""Puts CPU, memory and cgroup readings together as the ``cpuserve_host`` fact."""

from __future__ import annotations

from .._base.errors import OperatorError
from .._contracts.host import FORMAT_VERSION, HostFacts, MeasuredFacts, NodeFacts
from . import topology
from .cgroups import Limits, read_limits
from .isa import read_isa
from .measured import read_measured
from .memory import Memory, host_memory, node_memory, transparent_huge_pages
from .tree import Tree


def read_host(root: str = "/") -> HostFacts:
    tree = Tree(root)
    if not (tree.children("proc") or tree.children("sys")):
        raise OperatorError(f"root={root} holds neither proc/ nor sys/. Name the folder that holds them.")
    limits = read_limits(tree)
    online = topology.online_cpus(tree)
    allowed = online if limits.cpus is None else online & limits.cpus
    isolated = allowed & topology.isolated_cpus(tree)
    usable = allowed - isolated
    memory = host_memory(tree)
    nodes = _nodes(tree, usable, isolated, memory, limits)
    confined = bool(limits.memory_nodes and topology.node_cpus(tree).keys() - limits.memory_nodes)
    measured = read_measured(tree)
    if_measured: MeasuredFacts = {"measured_speed": measured} if measured else {}
    return {
        "format_version": FORMAT_VERSION,
        **if_measured,
        **read_isa(tree),
        "logical_cpus": len(usable) if online else None,
        "physical_cores": len(topology.cores(tree, usable)) if online else None,
        "memory_bytes": _service_memory(memory, nodes, confined, limits),
        "numa_nodes": nodes,
        "online_cpus": sorted(online) or None,
        "online_cores": len(topology.cores(tree, online)) or None,
        "isolated_cpus": sorted(isolated),
        "efficiency_cpus": topology.efficiency_cpus(tree, allowed),
        "total_memory_bytes": memory.total,
        "huge_pages_bytes": memory.huge_pages,
        "cpu_quota": limits.cpu_quota,
        "cgroup": {
            "cpus": sorted(allowed if online else limits.cpus) if limits.cpus else None,
            "memory_nodes": sorted(limits.memory_nodes) if limits.memory_nodes else None,
            "memory_bytes": limits.memory_bytes,
        },
        "governor": topology.frequency_setting(tree, usable, "scaling_governor"),
        "energy_preference": topology.frequency_setting(tree, usable, "energy_performance_preference"),
        "transparent_huge_pages": transparent_huge_pages(tree),
    }


def _nodes(tree: Tree, usable: set[int], isolated: set[int], host: Memory, limits: Limits) -> list[NodeFacts]:
    found = {node: (cpus, node_memory(tree, node)) for node, cpus in topology.node_cpus(tree).items()}
    if not found and usable:
        found = {0: (usable | isolated, host)}
    nodes: list[NodeFacts] = []
    for node, (cpus, memory) in found.items():
        memory_allowed = limits.memory_nodes is None or node in limits.memory_nodes
        if memory_allowed or cpus & usable:
            nodes.append(
                {
                    "id": node,
                    "cores": topology.cores(tree, cpus & usable),
                    "isolated_cores": topology.cores(tree, cpus & isolated),
                    "memory_bytes": memory.usable if memory_allowed else 0,
                    "total_memory_bytes": memory.total,
                }
            )
    return nodes


def _service_memory(host: Memory, nodes: list[NodeFacts], confined: bool, limits: Limits) -> int | None:
    bounds = [host.usable, limits.memory_bytes]
    sizes = [node["memory_bytes"] for node in nodes if node["memory_bytes"] is not None]
    if sizes and len(sizes) == len(nodes) and (confined or host.total is None):
        bounds.append(sum(sizes))
    return min((bound for bound in bounds if bound is not None), default=None)
