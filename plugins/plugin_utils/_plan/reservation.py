"""Sets memory and cores aside for the other software on a host, before any service is placed."""

from __future__ import annotations

from ...module_utils._base.cpulist import format_list
from .._base.refusal import Refusal
from .._base.units import format_size
from .machine import Machine, os_room


def reserve_memory(machine: Machine, size: int) -> None:
    """Other software may run on any core, and takes memory near it. So nodes with cores give by their size."""
    if not size:
        return
    nodes = [node for node in machine.nodes if node.cores]
    left, memory_left = size, sum(node.memory for node in nodes)
    for node in nodes:
        node.reserved_bytes = left * node.memory // max(1, memory_left)
        left, memory_left = left - node.reserved_bytes, memory_left - node.memory
    usable = min(machine.memory - os_room(machine.memory), sum(node.memory - os_room(node.memory) for node in nodes))
    if size >= usable:
        raise Refusal(
            "does_not_fit",
            f"vllm_reserved_memory is {format_size(size)}, which leaves nothing for a model: the host has "
            f"{format_size(max(0, usable))} beside the room for the OS. Reserve less. A number without a unit is GiB.",
        )


def reserve_cores(machine: Machine, count: int) -> None:
    """Takes from the node with the most cores each time, which leaves equal nodes to the ranks.

    A node gives its first cores, where the kernel tends to put its own work. Which cores a deployed service holds
    changes the choice only if it holds one of these, so planning one service again moves no other.
    """
    if not count:
        return
    if count >= machine.core_allowance:
        text = f"vllm_reserved_cores is {count}, which leaves none of the {machine.core_allowance} usable physical"
        raise Refusal("cores", f"{text} core(s) for a model. Reserve fewer.")
    if count > machine.free_core_count:
        raise Refusal(
            "cores",
            f"vllm_reserved_cores is {count}, but deployed services leave only {machine.free_core_count} core(s) free. "
            "List them in vllm_services, so that they are planned again.",
        )
    free = [
        (len(node.cores) - position, node, core)
        for node in machine.nodes
        for position, core in enumerate(node.cores)
        if core in node.free_cores
    ]
    for _cores_left, node, core in sorted(free, key=lambda entry: -entry[0])[:count]:
        node.free_cores.remove(core)
        node.reserved_cores.append(core)


def reserved_cores_note(machine: Machine) -> str:
    """A sentence for a refusal that is about cores, or nothing."""
    cpus = [cpu for node in machine.nodes for core in node.reserved_cores for cpu in core]
    return f" vllm_reserved_cores keeps the CPUs {format_list(sorted(cpus))} for other software." if cpus else ""
