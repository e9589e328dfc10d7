"""A host's hardware, as host_facts returns it. It is stored in plan.json, and by operators."""

from __future__ import annotations

from typing import TypedDict

FORMAT_VERSION = 1
# The logical CPUs of one physical core.
Core = list[int]


class Processor(TypedDict):
    arch: str | None
    isa: str | None
    native_bf16: bool | None
    cpu_flags: list[str] | None
    cpu_model: str | None


class NodeFacts(TypedDict):
    id: int
    cores: list[Core]
    isolated_cores: list[Core]
    memory_bytes: int | None
    total_memory_bytes: int | None


class CgroupFacts(TypedDict):
    cpus: list[int] | None
    memory_nodes: list[int] | None
    memory_bytes: int | None


class HostFacts(Processor):
    format_version: int
    logical_cpus: int | None
    physical_cores: int | None
    memory_bytes: int | None
    numa_nodes: list[NodeFacts]
    online_cpus: list[int] | None
    online_cores: int | None
    isolated_cpus: list[int]
    efficiency_cpus: list[int] | None
    total_memory_bytes: int | None
    huge_pages_bytes: int | None
    cpu_quota: float | None
    cgroup: CgroupFacts
    governor: str | None
    energy_preference: str | None
    transparent_huge_pages: str | None
