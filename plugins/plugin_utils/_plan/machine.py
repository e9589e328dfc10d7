"""A host's cores and memory, node by node, as services take their share."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._base.refusal import Refusal
from .._base.units import GIB, MIB
from .._settings.host import Host, NumaNode

Core = list[int]


def os_room(memory: int) -> int:
    return max(GIB, memory // 20)


@dataclass
class Node:
    id: int
    memory: int
    cores: list[Core]
    free_cores: list[Core]
    # Isolated and efficiency cores are used only when the operator names them.
    spare_cores: list[Core]
    used: int = 0
    # Left to other software.
    reserved_bytes: int = 0
    reserved_cores: list[Core] = field(default_factory=list)

    @property
    def free(self) -> int:
        return self.memory - os_room(self.memory) - self.reserved_bytes - self.used


class Machine:
    def __init__(self, host: Host) -> None:
        if host.memory_bytes is None:
            raise Refusal("unknown_memory", "The host's memory is unknown. Give memory_bytes in its facts.")
        if host.memory_bytes < MIB:
            text = f"memory_bytes is {host.memory_bytes}. Give it in bytes, or with a unit as in 64GiB."
            raise Refusal("unknown_memory", text)
        self.memory = host.memory_bytes
        self.nodes = _nodes(host, self.memory)
        # Those that the services with `cores: shared` have together.
        self.shared_cpus: set[int] = set()
        self.by_id = {node.id: node for node in self.nodes}
        cores = sum(len(node.cores) for node in self.nodes)
        if not cores:
            text = "The host's cores are unknown, or none may be used. Give physical_cores in its facts."
            if host.numa_nodes and host.physical_cores:
                text = "No node in numa_nodes has cores. Give each a list of CPUs for each core: cores: [[0], [1]]."
            raise Refusal("unknown_cores", text)
        # More threads than the quota pays for are throttled together, which is slower than fewer threads.
        self.core_allowance = min(cores, max(1, int(host.cpu_quota))) if host.cpu_quota else cores

    @property
    def free(self) -> int:
        """A cgroup's limit binds the sum, even where each node has room."""
        return self.memory - os_room(self.memory) - sum(node.reserved_bytes + node.used for node in self.nodes)

    @property
    def free_core_count(self) -> int:
        taken = sum(len(node.cores) - len(node.free_cores) for node in self.nodes)
        return max(0, self.core_allowance - taken)

    def take_cpus(self, cpus: set[int]) -> None:
        for node in self.nodes:
            node.free_cores = [core for core in node.free_cores if cpus.isdisjoint(core)]
            node.spare_cores = [core for core in node.spare_cores if cpus.isdisjoint(core)]


def _nodes(host: Host, memory: int) -> list[Node]:
    listed = host.numa_nodes or [NumaNode(id=0, cores=[[cpu] for cpu in range(host.physical_cores or 0)])]
    slow = set(host.efficiency_cpus or ())
    if all(core[0] in slow for node in listed for core in node.cores):
        slow = set()
    sizes = {node.id: memory // len(listed) if node.memory_bytes is None else node.memory_bytes for node in listed}
    nodes = []
    for node in sorted(listed, key=lambda node: node.id):
        # Threads meet at a barrier after each operation, so one slow core would pace them all.
        cores = [core for core in node.cores if core[0] not in slow] if sizes[node.id] else []
        spare = [core for core in node.cores if core[0] in slow] + node.isolated_cores
        nodes.append(Node(node.id, min(sizes[node.id], memory), cores, list(cores), spare))
    if not any(node.cores for node in nodes):
        # No node has both CPUs and memory: a rank then binds to the first node whose memory it may use.
        home = next((node for node in nodes if node.memory), nodes[0])
        home.cores = [core for node in listed for core in node.cores]
        home.free_cores = list(home.cores)
    return nodes
