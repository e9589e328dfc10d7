"""Online CPUs, the cores that they form, and the NUMA nodes that they sit on."""

from __future__ import annotations

from .tree import Tree

CPU = "sys/devices/system/cpu"
NODE = "sys/devices/system/node"
# The middle cores of a three-tier Arm design are within 20% of the big one; little ones are under half.
EFFICIENCY_CAPACITY = 0.6


def online_cpus(tree: Tree) -> set[int]:
    listed = tree.ids(f"{CPU}/online")
    return listed or {cpu for cpu in tree.numbered(CPU, "cpu") if tree.number(f"{CPU}/cpu{cpu}/online") != 0}


def cores(tree: Tree, cpus: set[int]) -> list[list[int]]:
    """Group by sibling sets: core_id repeats within a socket on several platforms."""
    found: list[list[int]] = []
    left = set(cpus)
    for cpu in sorted(cpus):
        if cpu in left:
            folder = f"{CPU}/cpu{cpu}/topology"
            siblings = (
                tree.ids(f"{folder}/thread_siblings_list")
                or tree.ids(f"{folder}/core_cpus_list")
                or tree.mask(f"{folder}/thread_siblings")
                or set()
            )
            found.append(sorted(siblings & left | {cpu}))
            left.difference_update(found[-1])
    return found


def node_cpus(tree: Tree) -> dict[int, set[int]]:
    """Node id -> the CPUs that it names, online or not. Empty on a kernel without NUMA."""
    return {
        node: tree.ids(f"{NODE}/node{node}/cpulist") or tree.mask(f"{NODE}/node{node}/cpumap") or set()
        for node in tree.numbered(NODE, "node")
    }


def isolated_cpus(tree: Tree) -> set[int]:
    return tree.ids(f"{CPU}/isolated") or set()


def efficiency_cpus(tree: Tree, cpus: set[int]) -> list[int] | None:
    """The slow cores of a hybrid CPU, or None where the kernel does not tell."""
    atoms = tree.ids("sys/devices/cpu_atom/cpus")
    if atoms is not None:
        return sorted(atoms & cpus)
    capacities = {cpu: size for cpu in sorted(cpus) if (size := tree.number(f"{CPU}/cpu{cpu}/cpu_capacity"))}
    if not capacities:
        return None
    threshold = EFFICIENCY_CAPACITY * max(capacities.values())
    return [cpu for cpu, size in capacities.items() if size < threshold]


def frequency_setting(tree: Tree, cpus: set[int], name: str) -> str | None:
    """A cpufreq setting; where CPUs differ, one that is not "performance"."""
    values = {value for cpu in cpus if (value := tree.text(f"{CPU}/cpu{cpu}/cpufreq/{name}"))}
    return min(values - {"performance"} or values, default=None)
